//! `check`'s fixes, pasted while a node is held: the finding goes, no other comes, and the gate never opens.

use super::*;

/// Pastes each command of the only finding's fix.
async fn paste(world: &World, expected: &str) {
    let (names, all) = findings(world).await;
    assert_eq!(names, [expected]);
    follow(world, &all[0], &mut Value::Null).await;
}

#[tokio::test]
async fn the_fix_for_a_toleration_covers_what_the_agent_needs_and_that_for_a_stray_taint_every_node() {
    let world = World::with(Options::api_only()).await;
    let [agent, operator] = cilium().map(|workload| workload.tolerating(&[]));
    let gate = policy("gate", &["cilium"]).spec(json!({"mode": "Startup"}));
    world.enforce([agent.clone(), operator.clone(), gate.clone()]).await;
    let stale = findings(&world).await.1[0].take();
    paste(&world, "TolerationMissing DaemonSet kube-system/cilium").await;
    assert_eq!(strict(&world, &[gate]).await.1, NONE);

    // A command that was printed for an empty list must not replace a later one.
    world.apply([agent.clone().tolerating(&[T, "later"])]).await;
    shell(&world, text(&stale["fix"]).lines().last().unwrap()).await.err();
    assert_eq!(tolerated(&world, &agent).await, [T, "later"]);

    world.delete_policy("gate").await;
    for name in ["n1", "n2"] {
        world.join(node(name).tainted(&["taintgate.dev/old"])).await;
    }
    paste(&world, "TaintStranded Taint taintgate.dev/old:NoSchedule").await;
    assert_eq!(findings(&world).await.0, NONE);
}

#[tokio::test]
async fn a_fix_that_rolls_an_agent_taints_no_running_node() {
    let world = World::start().await;
    let _kubelets = world.run_kubelets(|_| Some(Duration::from_millis(500)));
    world.apply([daemon_set("agent")]).await;
    let kubelet = world.join(node("n1")).await;
    let is_ready = |pod: &Value| condition_of(pod, "Ready")["status"] == "True";
    eventually("the agent", true, async || is_ready(&kubelet.pod("agent").await)).await;
    world.enforce([policy("gate", &["agent"]).prompt()]).await;
    let preview = ntp(&world, &["tolerate", "gate", "--dry-run"]).await;
    assert_says(&preview.stderr, &["taints each running node in turn", "kubectl patch ntp gate"]);

    paste(&world, "TolerationMissing DaemonSet kube-system/agent").await;
    let is_new = |pod: Value| is_ready(&pod) && pod["spec"]["tolerations"].to_string().contains(T);
    eventually("the rollout", true, async || is_new(kubelet.pod("agent").await)).await;
    world.expect_counts("gate", [1, 1, 0, 0]).await;
    assert_eq!(world.taint_history("n1").await, [""]);
}
