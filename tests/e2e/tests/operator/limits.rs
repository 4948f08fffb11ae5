//! Delays, the cap on re-tainting, modes and timeouts.

use futures::future::join_all;
use taintgate_testbed::history::Task;

use crate::*;

/// When the watch first showed the node without the taint, after it had it.
async fn release_times(world: &World) -> Vec<Instant> {
    let mut held = std::collections::HashSet::new();
    let released = world.nodes.all().await.into_iter().filter(|revision| {
        let name = api::name(&revision.object).to_owned();
        let carries = taints(&revision.object).contains(&T.to_owned());
        let carried = if carries { !held.insert(name) } else { held.remove(&name) };
        carried && !carries
    });
    released.map(|revision| revision.at).collect()
}

/// The most nodes that carried the taint at once, in any revision.
async fn peak(world: &World, taint: &str) -> usize {
    let mut carrying = std::collections::HashSet::new();
    let sizes = world.nodes.all().await.into_iter().map(|revision| {
        let name = api::name(&revision.object).to_owned();
        _ = if taints(&revision.object).iter().any(|carried| carried == taint) {
            carrying.insert(name)
        } else {
            carrying.remove(&name)
        };
        carrying.len()
    });
    sizes.max().unwrap_or_default()
}

#[tokio::test]
async fn fifty_busy_nodes_each_wait_out_the_release_delay_side_by_side() {
    let world = World::start().await;
    world.enforce(gate(json!({"releaseDelay": "10s"}))).await;
    let kubelets = join_all((0..50).map(|number| world.join(node(&format!("n{number}"))))).await;
    world.expect_counts("gate", [50, 0, 50, 0]).await;
    eventually("the pods", 50, async || world.api.list(&format!("{PODS}?fieldSelector=spec.nodeName!%3D")).await.len())
        .await;
    let api = world.api.clone();
    let _rival = Task::spawn(async move {
        for count in 0.. {
            api.patch(&format!("{NODES}/n{}", count % 50), &json!({}).annotated("count", &count.to_string())).await;
            tokio::time::sleep(Duration::from_millis(40)).await;
        }
    });

    let start = Instant::now();
    join_all(kubelets.iter().map(|kubelet| kubelet.start("agent"))).await;
    // The status shows only the twenty that happened to join first.
    let reason = async || world.policy("gate").await["status"]["waiting"][0]["reason"].clone();
    eventually("why the oldest waits", "ReleaseDelay", reason).await;
    // Delays that ran one after another, or restarted with each patch, would outlast the bed's patience.
    world.expect_counts("gate", [50, 50, 0, 0]).await;
    let times = release_times(&world).await;
    assert_eq!(times.len(), 50);
    assert!(times.iter().all(|at| *at >= start + Duration::from_secs(10)));
}

#[tokio::test]
async fn a_flap_starts_the_release_delay_again() {
    let world = World::start().await;
    world.enforce(gate(json!({"releaseDelay": "8s"}))).await;
    let kubelet = world.join(node("n1").tainted(&[T])).await;
    kubelet.start("agent").await;
    stays("the hold", [T], Duration::from_secs(3), async || world.taints("n1").await).await;

    let pod = kubelet.fail("agent").await;
    let flap = Instant::now();
    kubelet.report(&pod, None).await.unwrap();
    world.expect_taints("n1", NONE).await;
    assert!(release_times(&world).await[0] >= flap + Duration::from_secs(8));
}

#[tokio::test]
async fn a_failure_shorter_than_retaint_after_causes_no_write_and_a_longer_one_uses_the_retaint_key() {
    let world = World::start().await;
    world.enforce(gate(json!({"retaint": {"after": "10s", "key": "example.com/again"}}))).await;
    let kubelet = released(&world, "n1").await;
    let writes = world.proxy.node_writes();

    kubelet.fail("agent").await;
    world.expect_no_node_writes(Duration::from_secs(2)).await;
    kubelet.start("agent").await;
    let failed = Instant::now();
    kubelet.fail("agent").await;
    world.expect_taints("n1", ["example.com/again"]).await;
    assert!(failed.elapsed() >= Duration::from_secs(10));
    assert_eq!(world.proxy.node_writes(), writes + 1);
}

#[tokio::test]
async fn a_fleet_wide_failure_stops_at_retaint_max_across_a_restart_and_new_nodes_are_still_held() {
    let mut world = World::start().await;
    let again = "example.com/again";
    world.enforce(gate(json!({"retaint": {"max": "25%", "key": again}}))).await;
    let names: Vec<String> = (0..19).map(|number| format!("n{number}")).collect();
    let kubelets = join_all(names.iter().map(|name| released(&world, name))).await;
    // Slow writes overlap, so that the count has to include those under way.
    world
        .proxy
        .inject(|call| if call.is_node_write() { Fault::Delay(Duration::from_millis(300)) } else { Fault::None });

    join_all(kubelets.iter().map(|kubelet| kubelet.fail("agent"))).await;
    world.expect_counts("gate", [19, 0, 5, 0]).await;
    let message = world.expect_condition("gate", "Limited", "True", "RetaintMaxReached").await;
    assert_says(&message, &["(5)", "14 nodes", "DaemonSet kube-system/agent"]);
    world.start_operator(&[]).await;
    world.join(node("new")).await;
    world.expect_taints("new", [T]).await;

    let first = world.carrying(again).await;
    world.kubelet(&first[0]).start("agent").await;
    let refilled = async || world.carrying(again).await;
    eventually("the freed place to be taken", true, async || refilled().await.len() == 5 && refilled().await != first)
        .await;
    assert_eq!(peak(&world, again).await, 5);
}

#[tokio::test]
async fn in_startup_mode_a_release_survives_a_kill_and_a_later_failure() {
    let mut world = World::start().await;
    world.enforce(gate(json!({"mode": "Startup"}))).await;
    let kubelet = released(&world, "n1").await;
    world.kill_operator();
    kubelet.fail("agent").await;

    world.start_operator(&[]).await;
    world.join(node("later")).await;
    world.expect_counts("gate", [2, 0, 1, 0]).await;
    assert_eq!(world.taint_history("n1").await, ["", T, ""]);
}

#[tokio::test]
async fn a_timeout_counts_from_the_start_of_the_hold_across_a_restart() {
    let mut world = World::with(Options::api_only()).await;
    world.enforce([health_policy("gate", json!({"timeout": {"after": "3s"}}))]).await;
    world.join(node("n1")).await;
    let since = world.expect_waiting("gate", "n1", "ConditionNotMet").await["since"].take();
    let message = world.expect_condition("gate", "NodesStalled", "True", "TimeoutExceeded").await;
    assert_says(&message, &["1 node held for longer than 3s", "condition Healthy=True"]);

    world.kill_operator();
    world.edit_policy("gate", json!({"retaint": {"max": 7}})).await;
    let statuses = History::record(&world.api, POLICIES).await;
    world.start_operator(&[]).await;
    assert_eq!(world.observed("gate").await["status"]["waiting"][0]["since"], since);
    assert!(statuses.of("gate").await.iter().all(|policy| policy["status"]["summary"] == "NodesStalled"));
    assert_eq!(world.taints("n1").await, [T]);
}

#[tokio::test]
async fn a_timeout_with_release_lets_go_until_the_requirements_have_held_once() {
    let mut world = World::with(Options::api_only()).await;
    world.enforce([health_policy("gate", json!({"timeout": {"after": "2s", "action": "Release"}}))]).await;
    let kubelet = world.join(node("n1")).await;
    assert_eq!(world.expect_event("n1", "TaintsChanged", "the timeout has passed").await["type"], "Warning");
    world.edit_policy("gate", json!({"timeout": {"after": "1h"}})).await;
    world.start_operator(&[]).await;
    world.observed("gate").await;
    assert_eq!(world.taint_history("n1").await, ["", T, ""]);

    kubelet.set_condition("Healthy", "True", "").await;
    eventually("the release", true, async || {
        text(&world.node("n1").await["metadata"]["annotations"][STATE]).contains("Released")
    })
    .await;
    kubelet.set_condition("Healthy", "False", "").await;
    world.expect_taints("n1", [T]).await;
}

#[tokio::test]
async fn no_execute_is_limited_on_a_first_install_and_a_reboot_but_not_on_a_new_node() {
    let world = World::with(Options::api_only()).await;
    let evicts = "taintgate.dev/gate:NoExecute";
    join_all((0..5).map(|number| world.join(node(&format!("old{number}"))))).await;
    let rebooting = world.join(healthy(node("rebooting"))).await;
    let applied = Instant::now();
    world
        .apply([health_policy("gate", json!({"taint": {"effect": "NoExecute"}, "retaint": {"after": "3s", "max": 2}}))])
        .await;

    world.expect_counts("gate", [6, 1, 2, 0]).await;
    let first = world.nodes.all().await.into_iter().find(|revision| taints(&revision.object) == [evicts]).unwrap();
    assert!(first.at >= applied + Duration::from_secs(3));
    rebooting
        .post_status(json!({"nodeInfo": {"bootID": "second"}, "conditions": [condition("Healthy", "False", "")]}))
        .await;
    let spared = async || {
        world.expect_condition("gate", "Limited", "True", "RetaintMaxReached").await.contains("leaves 4 nodes")
    };
    eventually("the rebooted node to be spared", true, spared).await;
    assert_eq!(peak(&world, evicts).await, 2);
    world.join(node("new")).await;
    world.expect_taints("new", [evicts]).await;
}
