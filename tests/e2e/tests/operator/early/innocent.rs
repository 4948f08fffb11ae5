//! What evicts nothing.

use super::*;

#[tokio::test]
async fn turning_it_on_in_a_running_cluster() {
    let world = World::start().await;
    world.allow_eviction().await;
    let [agent, policy] = gate(json!({}));
    world.apply([agent]).await;
    let older = world.kubelet("older");
    older.register(node("older")).await;
    settle(&world, &older, pod("before-the-policy")).await;
    next_second().await;
    world.enforce([policy]).await;
    world.expect_taints("older", [T]).await;
    let rebooted = running(&world, "rebooted", 0).await;
    settle(&world, &rebooted, pod("before-the-setting")).await;
    reboot(&world, &rebooted, &["before-the-setting"]).await;

    world.edit_policy("gate", json!({"earlyPods": evict()})).await;
    world.observed("gate").await;
    older.start("agent").await;
    expect_early(&world, 1, 0).await;
    expect_no_eviction(&world).await;
    assert_eq!(told(&world).await, ["before-the-setting"]);
}

#[tokio::test]
async fn an_agents_restart_or_rollout_a_kubelets_restart_or_a_crash() {
    let mut world = world(evict()).await;
    let kubelet = running(&world, "n1", 0).await;
    reboot(&world, &kubelet, &[]).await;
    settle(&world, &kubelet, pod("app")).await;
    let trouble = async |world: &World, name: &str| {
        kubelet.fail("agent").await;
        settle(world, &kubelet, pod(&format!("restart-{name}"))).await;
        next_second().await;
        kubelet.start("agent").await;
        kubelet.stop("agent").await;
        settle(world, &kubelet, pod(&format!("rollout-{name}"))).await;
        kubelet.fail("app").await;
        kubelet.start("app").await;
        next_second().await;
        kubelet.start("agent").await;
        kubelet.restart("app").await;
        kubelet.restart("agent").await;
    };
    trouble(&world, "watched").await;
    expect_no_eviction(&world).await;
    world.kill_operator();
    trouble(&world, "unwatched").await;
    world.start_operator(&[]).await;
    expect_no_eviction(&world).await;
    assert_eq!(told(&world).await, NONE);
}

#[tokio::test]
async fn trouble_after_a_reboot_that_no_operator_saw() {
    let mut world = world(evict()).await;
    let names = ["crashed", "replaced", "flapped", "plain"];
    let mut kubelets = Vec::new();
    for name in names {
        kubelets.push(running(&world, name, 0).await);
        settle(&world, &kubelets[kubelets.len() - 1], pod(name)).await;
    }
    world.kill_operator();
    let play = async |kubelet: &Kubelet| {
        let name = &*kubelet.name;
        reset(kubelet, &[]).await;
        kubelet.lose(name).await;
        if name != "plain" {
            kubelet.start("agent").await;
        }
        kubelet.start(name).await;
        next_second().await;
        match name {
            "crashed" => drop(kubelet.fail("agent").await),
            "replaced" => kubelet.stop("agent").await,
            "flapped" => return kubelet.restart("agent").await,
            _ => {}
        }
        kubelet.start("agent").await;
    };
    futures::future::join_all(kubelets.iter().map(play)).await;

    world.start_operator(&[]).await;
    eventually("the one that was early", ["plain"], async || evicted(&world.proxy)).await;
    stays("the evictions", 1, SETTLED, async || world.proxy.count(is_eviction)).await;
}

#[tokio::test]
async fn a_replacement_of_the_same_name() {
    let world = world(evict()).await;
    let kubelet = running(&world, "n1", 0).await;
    settle(&world, &kubelet, pod("db-0")).await;
    world.proxy.inject(|call| if is_eviction(call) { Fault::Delay(SETTLED) } else { Fault::None });
    reboot(&world, &kubelet, &["db-0"]).await;
    eventually("an eviction on its way", 1, async || world.proxy.count(is_eviction)).await;
    kubelet.stop("db-0").await;
    let replacement = settle(&world, &kubelet, pod("db-0")).await;

    expect_early(&world, 0, 0).await;
    let answers =
        async || world.proxy.calls().into_iter().filter(is_eviction).map(|call| call.status).collect::<Vec<_>>();
    eventually("the answer", [Some(409)], answers).await;
    stays("the answers", [Some(409)], SETTLED, answers).await;
    assert_eq!(kubelet.pod("db-0").await["metadata"]["uid"], replacement["metadata"]["uid"]);
}

#[tokio::test]
async fn a_mirror_pod_a_bare_pod_a_bypass_an_override_or_a_dry_run() {
    let world = world(evict()).await;
    let names = ["bare", "bypassed", "overridden"];
    let kubelets = futures::future::join_all(names.map(|name| running(&world, name, 0))).await;
    let [bare, bypassed, overridden] = &kubelets[..] else { unreachable!() };
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": "bare", "uid": world.node("bare").await["metadata"]["uid"], "controller": true});
    let mirror = pod("mirror")
        .annotated("kubernetes.io/config.mirror", "hash")
        .merged(json!({"metadata": {"ownerReferences": [owner]}}));
    for pod in [pod("bare"), mirror] {
        world.api.create(&pod.spec(json!({"nodeName": "bare"}))).await;
    }
    settle(&world, bypassed, pod("bypassed")).await;
    settle(&world, overridden, pod("overridden")).await;
    tokio::join!(reset(bare, &["bare", "mirror"]), reset(bypassed, &["bypassed"]), reset(overridden, &["overridden"]));
    world.label("bypassed", BYPASS, Some("true")).await;
    world.apply([open_for_an_hour("outage").spec(json!({"allNodes": false, "nodes": ["overridden"]}))]).await;
    world.expect_taints("overridden", NONE).await;
    for kubelet in &kubelets {
        kubelet.start("agent").await;
    }
    expect_early(&world, 4, 0).await;
    expect_no_eviction(&world).await;

    world.edit_policy("gate", json!({"dryRun": true})).await;
    world.observed("gate").await;
    settle(&world, bare, pod("dry")).await;
    reset(bare, &["dry"]).await;
    bare.start("agent").await;
    world.expect_event("dry", "StartedEarly", "it is not evicted").await;
    expect_no_eviction(&world).await;
}

#[tokio::test]
async fn a_pod_that_has_lost_its_controller_or_whose_policy_was_made_anew() {
    let mut world = world(json!({})).await;
    let kubelet = running(&world, "n1", 0).await;
    let orphan = settle(&world, &kubelet, pod("orphan")).await;
    reboot(&world, &kubelet, &["orphan"]).await;
    expect_early(&world, 1, 0).await;
    world.api.patch(&api::pod_path(&orphan), &json!({"metadata": {"ownerReferences": null}})).await;
    world.edit_policy("gate", json!({"earlyPods": evict()})).await;
    expect_no_eviction(&world).await;

    world.kill_operator();
    world
        .api
        .patch(
            &api::pod_path(&orphan),
            &json!({"metadata": {"ownerReferences": orphan["metadata"]["ownerReferences"]}}),
        )
        .await;
    world.delete_policy("gate").await;
    world.apply(gate(json!({"earlyPods": evict()}))).await;
    world.start_operator(&[]).await;
    expect_no_eviction(&world).await;
}

#[tokio::test]
async fn a_node_that_is_made_again_after_a_rollout_has_no_early_pod() {
    let world = world(evict()).await;
    let kubelet = running(&world, "n1", 0).await;
    next_second().await;
    settle(&world, &kubelet, pod("app")).await;
    next_second().await;
    world.api.delete(&api::pod_path(&kubelet.pod("agent").await)).await;
    kubelet.start("agent").await;
    world.kubectl_with_input(&["replace", "--force", "-f", "-"], &world.node("n1").await.to_string()).await.ok();
    world.expect_counts("gate", [1, 1, 0, 0]).await;
    expect_no_eviction(&world).await;
    assert_eq!(told(&world).await, NONE);
}

#[tokio::test]
async fn a_jobs_pod_and_one_on_the_hosts_network_are_only_reported() {
    let world = world(evict()).await;
    let kubelet = running(&world, "n1", 0).await;
    for (app, spec) in
        [("app", json!({})), ("batch", json!({"restartPolicy": "OnFailure"})), ("host", json!({"hostNetwork": true}))]
    {
        settle(&world, &kubelet, pod(app).spec(spec)).await;
    }
    reboot(&world, &kubelet, &["app", "batch", "host"]).await;
    world.expect_event("batch", "StartedEarly", "could fail its Job").await;
    world.expect_event("host", "StartedEarly", "earlyPods.hostNetwork").await;
    expect_early(&world, 2, 0).await;
    assert_eq!(evicted(&world.proxy), ["app"]);
}
