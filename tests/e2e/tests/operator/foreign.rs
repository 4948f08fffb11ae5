//! Other people's taints: those that come and go, and those that are fought over.

use taintgate_testbed::history::Task;

use crate::*;

const PARKED: &str = "example.com/parked";

async fn set_taint(world: &World, node: &str, key: &str, present: bool) {
    let edit = |taints: &mut Vec<Value>| {
        taints.retain(|taint| taint["key"] != key);
        taints.extend(present.then(|| taint(key)));
    };
    world.api.edit_taints(node, edit).await.unwrap();
}

async fn start(world: &World) {
    world.enforce([daemon_set("agent").tolerating(&[T]), policy("gate", &["agent"]).prompt()]).await;
}

#[tokio::test]
async fn a_hold_outlasts_a_taint_that_arrives_after_it_and_a_restart_too() {
    let mut world = World::start().await;
    start(&world).await;
    let kubelet = world.join(node("n1")).await;
    world.expect_waiting("gate", "n1", "PodNotReady").await;
    world.apply([pod("workload")]).await;

    set_taint(&world, "n1", PARKED, true).await;
    kubelet.stop("agent").await;
    world.start_operator(&[]).await;
    let message = async || world.policy("gate").await["status"]["waiting"][0]["message"].clone();
    let expected = "DaemonSet kube-system/agent has no pod on the node, and its DaemonSet does not tolerate";
    eventually("the message", format!("{expected} {PARKED}:NoSchedule"), message).await;
    world.expect_waiting("gate", "n1", "TaintNotTolerated").await;
    assert_says(
        &ntp(&world, &["why", "n1"]).await.stdout,
        &["If it is there to stay", "patch daemonset agent", PARKED],
    );

    set_taint(&world, "n1", PARKED, false).await;
    kubelet.pod("agent").await;
    assert_eq!(world.taint_history("n1").await, ["", T, &format!("{PARKED},{T}"), T]);
    assert!(kubelet.pods("workload").await.is_empty());
    kubelet.start("agent").await;
    kubelet.pod("workload").await;
}

#[tokio::test]
async fn a_daemon_set_applies_where_its_pod_has_stayed_behind_a_taint_and_the_hold_outlasts_that_pod() {
    let world = World::start().await;
    start(&world).await;
    let kubelet = released(&world, "n1").await;
    set_taint(&world, "n1", PARKED, true).await;

    kubelet.fail("agent").await;
    world.expect_taints("n1", [PARKED, T]).await;
    kubelet.stop("agent").await;
    world.expect_waiting("gate", "n1", "TaintNotTolerated").await;
    assert_eq!(world.taints("n1").await, [PARKED, T]);
}

#[tokio::test]
async fn a_key_that_says_it_will_pass_does() {
    let world = World::start().await;
    start(&world).await;
    let vendor = "agent.datadoghq.com/not-ready";
    world.join(node("vendor").tainted(&[vendor])).await;
    world.join(node("mute").tainted(&["example.com/wait"])).await;
    world.apply([pod("system").in_namespace("kube-system")]).await;
    world.expect_taints("vendor", [vendor, T]).await;

    assert_eq!(world.taints("mute").await, ["example.com/wait"]);
    let why = ntp_json(&world, &["why", "pod/system", "-n", "kube-system"]).await.0;
    assert_eq!((&why["gates"][0]["nodes"], &why["otherwiseTainted"]), (&json!(["vendor"]), &json!(1)));
}

#[tokio::test]
async fn a_rival_that_puts_the_taint_back_is_named_and_waited_out_and_holds_up_no_other_gate() {
    let world = World::with(Options::api_only()).await;
    let other = policy("other", &[])
        .spec(json!({"conditions": [{"type": "Other", "status": "True", "ifAbsent": "Pass"}]}))
        .prompt();
    world.enforce([health_policy("gate", json!({})), other]).await;
    let kubelet = world.join(healthy(node("n1"))).await;
    world.expect_counts("gate", [1, 1, 0, 0]).await;
    let api = world.api.with_header("user-agent", "pool-keeper");
    let rival = Task::spawn(async move {
        loop {
            let put_back =
                |taints: &mut Vec<Value>| taints.extend(taints.iter().all(|taint| taint["key"] != T).then(|| taint(T)));
            api.edit_taints("n1", put_back).await.unwrap();
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    });

    assert_eq!(world.expect_event("n1", "TaintContested", "\"pool-keeper\"").await["type"], "Warning");
    world.expect_condition("gate", "Ready", "False", "TaintContested").await;
    let named = async || findings(&world).await.1.to_string().contains("pool-keeper");
    eventually("check to name the rival", true, named).await;
    kubelet.set_condition("Other", "False", "").await;
    world.expect_taints("n1", [T, "taintgate.dev/other"]).await;
    // Without a back-off there are dozens of rounds a second.
    stays("the number of rounds", true, QUIET, async || world.taint_history("n1").await.len() < 30).await;

    drop(rival);
    world.expect_taints("n1", ["taintgate.dev/other"]).await;
    world.expect_condition("gate", "Ready", "True", "Enforced").await;
}

#[tokio::test]
async fn a_taint_that_nothing_will_remove_is_stranded_in_the_status_and_to_every_command() {
    let world = World::with(Options::api_only()).await;
    world.enforce([health_policy("gate", json!({})), health_policy("dry", json!({"dryRun": true}))]).await;
    let cases = [
        ("effect", "taintgate.dev/gate:NoExecute", "has that key with the effect NoSchedule"),
        ("dry", "taintgate.dev/dry:NoSchedule", "is in dryRun"),
        ("orphan", "taintgate.dev/nobody:NoSchedule", "No policy has the taint"),
    ];
    for (name, taint, _) in cases {
        world.join(healthy(node(name)).tainted(&[taint])).await;
    }
    for (policy, (name, _, cause)) in ["gate", "dry"].into_iter().zip(cases) {
        world.expect_counts(policy, [3, 3, 0, 1]).await;
        world.expect_event(name, "TaintStranded", cause).await;
    }
    for (name, taint, cause) in cases {
        let (why, wait) = tokio::join!(async { ntp(&world, &["why", name]).await }, async {
            ntp(&world, &["wait", &format!("node/{name}"), "--timeout=0"]).await
        });
        assert_eq!([why.code, wait.code], [Some(1); 2], "{why:?} {wait:?}");
        assert_says(&why.stdout, &[taint, cause]);
        assert_says(&wait.stdout, &[taint]);
    }
    assert_says(&ntp(&world, &["wait", "--timeout=0"]).await.stdout, &["0 of 3 open"]);

    let (names, all) = findings(&world).await;
    assert_eq!(names.len(), 3, "{names:?}");
    for finding in items(&all) {
        run_fix(&world, finding).await;
    }
    ntp(&world, &["wait", "--timeout=0"]).await.ok();
}
