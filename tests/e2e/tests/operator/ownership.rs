//! Whose taint is whose, and what is left when a policy changes or goes.

use taintgate_testbed::history::Task;

use crate::*;

#[tokio::test]
async fn rival_controllers_taints_are_never_lost_or_brought_back() {
    let world = World::with(Options::api_only()).await;
    world.enforce([health_policy("gate", json!({"retaint": {"max": "100%"}}))]).await;
    let lasting = json!({"key": "lasting", "value": "v", "effect": "NoExecute", "timeAdded": "2020-01-02T03:04:05Z"});
    let kubelet = world.join(node("n1").spec(json!({"taints": [lasting]}))).await;
    // Each counts upwards, replacing its own last taint. A lost or revived taint would show as a gap or a step back.
    let rivals = ["a", "b"].map(|rival| {
        let api = world.api.clone();
        Task::spawn(async move {
            for count in 1.. {
                let step = |taints: &mut Vec<Value>| {
                    taints.retain(|taint| taint["key"] != format!("{rival}{}", count - 1));
                    taints.push(taint(&format!("{rival}{count}")));
                };
                api.edit_taints("n1", step).await.unwrap();
                tokio::time::sleep(Duration::from_millis(30)).await;
            }
        })
    });
    for (status, held) in [("False", true), ("True", false)].repeat(10) {
        kubelet.set_condition("Healthy", status, "").await;
        eventually("our taint", held, async || world.taints("n1").await.contains(&T.to_owned())).await;
    }
    drop(rivals);

    let revisions = world.nodes.of("n1").await;
    assert!(revisions.iter().all(|revision| items(&revision["spec"]["taints"]).contains(&lasting)));
    for rival in ["a", "b"] {
        let counts =
            |revision| taints(revision).iter().filter_map(|taint| taint.strip_prefix(rival)?.parse().ok()).collect();
        let mut seen: Vec<Vec<usize>> = revisions.iter().map(counts).skip_while(Vec::is_empty).collect();
        seen.dedup();
        assert!(seen.len() > 3);
        assert_eq!(seen, (1..=seen.len()).map(|count| vec![count]).collect::<Vec<_>>());
    }
}

#[tokio::test]
async fn a_taint_put_back_on_a_healthy_node_is_removed_again_in_any_mode() {
    let world = World::with(Options::api_only()).await;
    world
        .enforce([
            health_policy("gate", json!({"releaseDelay": "1h"})),
            health_policy("startup", json!({"mode": "Startup"})),
        ])
        .await;
    world.join(healthy(node("n1"))).await;
    world.expect_counts("startup", [1, 1, 0, 0]).await;
    for key in [T, "taintgate.dev/startup", T] {
        world.api.edit_taints("n1", |taints| taints.push(taint(key))).await.unwrap();
        world.expect_taints("n1", NONE).await;
    }
}

#[tokio::test]
async fn the_taint_goes_when_the_node_is_relabelled_or_the_policy_is_deleted_behind_the_operators_back() {
    let mut world = World::with(Options::api_only()).await;
    world.enforce([health_policy("gate", json!({"nodeSelector": {"matchLabels": {"pool": "a"}}}))]).await;
    for name in ["moved", "stays"] {
        world.join(node(name).labelled("pool", "a").tainted(&["taintgate.dev/someone-elses"])).await;
    }
    world.expect_counts("gate", [2, 0, 2, 0]).await;

    world.label("moved", "pool", Some("b")).await;
    world.expect_taints("moved", ["taintgate.dev/someone-elses"]).await;
    world.kill_operator();
    world.delete_policy("gate").await;
    world.start_operator(&[]).await;
    world.expect_taints("stays", ["taintgate.dev/someone-elses"]).await;
    for name in ["moved", "stays"] {
        assert!(world.node(name).await["metadata"]["annotations"][STATE].is_null());
    }
}

#[tokio::test]
async fn editing_the_key_swaps_the_taints_in_one_write() {
    let world = World::with(Options::api_only()).await;
    world.enforce([health_policy("gate", json!({}))]).await;
    world.join(node("n1")).await;
    world.expect_taints("n1", [T]).await;

    world.edit_policy("gate", json!({"taint": {"key": "example.com/new", "value": "v"}})).await;
    world.expect_taints("n1", ["example.com/new=v"]).await;
    assert_eq!(world.taint_history("n1").await, ["", T, "example.com/new=v"]);
    assert_eq!(world.proxy.node_writes(), 2);
}

#[tokio::test]
async fn a_dry_run_touches_no_node_and_turning_it_on_cleans_up() {
    let world = World::with(Options::api_only()).await;
    world.join(node("failing").tainted(&[T])).await;
    world.join(healthy(node("healthy")).tainted(&[T])).await;
    world.join(node("bare")).await;
    let dry = health_policy("gate", json!({"dryRun": true, "publishCondition": true}));
    world.enforce([dry.clone()]).await;
    world.expect_counts("gate", [3, 1, 2, 2]).await;
    assert_eq!(world.policy("gate").await["status"]["summary"], "DryRun");
    world.delete_policy("gate").await;
    world.expect_no_node_writes(QUIET).await;
    assert_eq!(world.proxy.node_writes(), 0);

    world.enforce([dry.clone().spec(json!({"dryRun": false}))]).await;
    eventually("the held nodes", ["bare", "failing"], async || world.carrying(T).await).await;
    world.enforce([dry]).await;
    eventually("the held nodes", NONE, async || world.carrying(T).await).await;
}

#[tokio::test]
async fn a_shared_taint_stays_while_any_policy_holds_and_the_younger_of_two_values_is_in_conflict() {
    let world = World::with(Options::api_only()).await;
    let sharing = |name: &str, kind: &str, value: &str| {
        policy(name, &[])
            .spec(json!({"taint": {"key": "shared", "value": value}, "conditions": [{"type": kind, "status": "True"}]}))
    };
    world.enforce([sharing("one", "One", "v"), sharing("two", "Two", "v")]).await;
    next_second().await;
    world.enforce([sharing("a-latecomer", "Never", "w")]).await;
    assert_says(&world.expect_condition("a-latecomer", "Ready", "False", "Conflict").await, &["one", "shared=v"]);
    let kubelet = world.join(node("n1")).await;
    world.expect_taints("n1", ["shared=v"]).await;

    kubelet.set_condition("One", "True", "").await;
    world.expect_counts("one", [1, 1, 0, 0]).await;
    assert_eq!(world.taints("n1").await, ["shared=v"]);
    kubelet.set_condition("Two", "True", "").await;
    world.expect_taints("n1", NONE).await;
}

#[tokio::test]
async fn a_taint_preset_outside_the_selector_is_left_alone_and_counted_as_stranded() {
    let world = World::with(Options::api_only()).await;
    world.enforce([health_policy("gate", json!({"nodeSelector": {"matchLabels": {"pool": "a"}}}))]).await;
    world.join(healthy(node("outside")).tainted(&[T])).await;

    world.expect_counts("gate", [0, 0, 0, 1]).await;
    assert_eq!(world.expect_event("outside", "TaintStranded", "nodeSelector").await["type"], "Warning");
    assert_eq!(world.proxy.node_writes(), 0);
}

#[tokio::test]
async fn a_corrupt_record_is_reported_and_rebuilt_and_removes_no_reserved_taint() {
    let world = World::with(Options::api_only()).await;
    world.enforce([health_policy("gate", json!({}))]).await;
    let reserved = "node.kubernetes.io/out-of-service:NoExecute";
    world.join(node("n1").tainted(&[reserved])).await;
    world.expect_taints("n1", [reserved, T]).await;
    let record = async || text(&world.node("n1").await["metadata"]["annotations"][STATE]).to_owned();
    let good = record().await;

    for (bad, why) in
        [(good.replace("taintgate.dev/gate:NoSchedule", reserved), "reserved"), ("{\"v\":".to_owned(), "EOF")]
    {
        world.api.patch(&format!("{NODES}/n1"), &json!({}).annotated(STATE, &bad)).await;
        world.expect_event("n1", "StateCorrupt", why).await;
        eventually("the record to be rebuilt", true, async || record().await.contains("taintgate.dev/gate:NoSchedule"))
            .await;
    }
    assert_eq!(world.taint_history("n1").await, [reserved.to_owned(), format!("{reserved},{T}")]);
}
