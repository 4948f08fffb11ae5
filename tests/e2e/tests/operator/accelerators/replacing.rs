//! Deleting NodeClaims. The tests stand in for Karpenter.

use super::*;

fn replacing(after: &str) -> Value {
    let spec =
        json!({"devices": [{"resource": RESOURCE, "atLeast": 8}], "timeout": {"after": after, "action": "Replace"}});
    policy("gate", &[]).spec(spec).spec(json!({"publishCondition": true}))
}

async fn start(options: Options) -> World {
    let world = World::idle(options).await;
    taintgate_e2e::install_karpenter_kind(&world, "NodeClaim").await;
    world
}

async fn launch(world: &World, node: Value) -> Kubelet {
    let kubelet = world.join(node).await;
    world.claim(&kubelet.name).await;
    kubelet
}

async fn claims(world: &World) -> Vec<String> {
    world.api.list(NODE_CLAIMS).await.iter().map(|claim| api::name(claim).to_owned()).collect()
}

/// Waits until the policy has deleted a NodeClaim, and then removes its Node as Karpenter would.
async fn expect_replaced(world: &World, name: &str) {
    eventually(name, false, async || claims(world).await.contains(&name.to_owned())).await;
    world.api.delete(&format!("{NODES}/{name}")).await;
}

#[tokio::test]
async fn three_nodes_are_replaced_one_at_a_time_and_a_pass_or_an_edit_starts_the_count_again() {
    let mut world = start(Options::api_only()).await;
    world.start_operator(&[]).await;
    world.enforce([replacing("1s")]).await;
    for name in ["a", "b", "c", "d", "e", "f", "g", "h"] {
        launch(&world, with_gpus(name, 7)).await;
    }
    assert_says(
        &world.expect_condition("gate", "ReplacementPaused", "True", "NotPermitted").await,
        &["replace.enabled"],
    );
    world.expect_event("a", "Stalled", "7 of 8").await;
    eventually("its condition", "Stalled", async || condition_of(&world.node("a").await, T)["reason"].clone()).await;

    world.grant("replace.enabled=true").await;
    world.expect_event("a", "Replaced", "gate has deleted the NodeClaim a: the node has 7 of 8").await;
    assert_eq!(world.operator().metric(r#"taintgate_node_replacements_total{policy="gate"}"#).await, Some(1.0));
    world.start_operator(&[]).await;
    stays("the NodeClaims while the first Node exists", 7, 2 * QUIET, async || claims(&world).await.len()).await;
    let row = async || {
        for _ in 0..3 {
            let is_present = async |entry: &Value| !world.node(text(&entry["node"])).await.is_null();
            let last = async || {
                let last = items(&world.policy("gate").await["status"]["replaced"]).last()?.clone();
                is_present(&last).await.then_some(last)
            };
            expect_replaced(&world, text(&found("a replacement", last).await["node"])).await;
        }
        world.expect_condition("gate", "ReplacementPaused", "True", "TooManyInARow").await;
    };
    row().await;
    stays("the NodeClaims", 5, 2 * QUIET, async || claims(&world).await.len()).await;
    let why = ntp(&world, &["why", "policy/gate"]).await.stdout;
    assert_says(&why, &["a, because the node has 7 of 8", "3 nodes were replaced with no new node passing"]);

    world.join(with_gpus("good", 8)).await;
    row().await;
    world.edit_policy("gate", json!({"releaseDelay": "1s"})).await;
    eventually("the NodeClaims", 1, async || claims(&world).await.len()).await;
    assert_eq!(world.policy("gate").await["status"]["replacedInARow"], 1);
}

#[tokio::test]
async fn a_node_that_is_protected_or_in_use_stays_and_so_does_one_that_only_a_mistake_holds() {
    let mut world = start(Options::api_only()).await;
    world.grant("replace.enabled=true").await;
    world.start_operator(&[]).await;
    world.enforce([replacing("1h").prompt()]).await;
    let served = launch(&world, with_gpus("served", 8)).await;
    world.expect_counts("gate", [1, 1, 0, 0]).await;
    launch(&world, with_gpus("marked", 7).annotated("karpenter.sh/do-not-disrupt", "true")).await;
    launch(&world, with_gpus("busy", 7)).await;
    world.api.create(&pod("tenant").spec(json!({"nodeName": "busy"}))).await;
    launch(&world, with_gpus("bypassed", 7)).await;
    world.label("bypassed", BYPASS, Some("true")).await;
    world.join(with_gpus("unclaimed", 7)).await;
    // A kubelet cannot have another machine deleted.
    let owners = world.node("served").await["metadata"]["ownerReferences"].take();
    world.api.create(&with_gpus("liar", 7).merged(json!({"metadata": {"ownerReferences": owners}}))).await;
    found("the release", async || {
        world.node("served").await["metadata"]["annotations"].get("taintgate.dev/ready-since").cloned()
    })
    .await;
    served.post_status(json!({"allocatable": {RESOURCE: "7"}})).await;
    world.enforce([replacing("1s").prompt()]).await;
    for (node, why) in [
        ("marked", "do-not-disrupt"),
        ("busy", "default/tenant"),
        ("unclaimed", "no Karpenter"),
        ("liar", "no Karpenter"),
    ] {
        world.expect_event(node, "NotReplaced", why).await;
    }

    launch(&world, with_gpus("new", 7)).await;
    assert_says(&world.expect_condition("gate", "ReplacementPaused", "True", "MetNowhere").await, &["8 devices"]);
    let unreadable = json!({"devices": [{"resource": RESOURCE, "atLeastFromLabel": "example.com/absent"}]});
    world.enforce([replacing("1s").spec(unreadable)]).await;
    world.expect_condition("gate", "ReplacementPaused", "False", "Replacing").await;
    stays("the NodeClaims", 5, 2 * QUIET, async || claims(&world).await.len()).await;
    world.enforce([replacing("1s").spec(json!({"dryRun": true}))]).await;
    world.expect_event("new", "NotReplaced", "the policy is a dry run").await;
    assert_eq!((claims(&world).await.len(), world.policy("gate").await["status"]["replaced"].take()), (5, Value::Null));
}

#[tokio::test]
async fn a_job_that_fails_for_good_does_not_wait_for_the_timeout_unless_its_command_is_missing() {
    let mut world = start(with_jobs()).await;
    world.grant("jobs.enabled=true,replace.enabled=true").await;
    world.apply([pod_template("first")]).await;
    world.start_operator(&WITH_JOBS).await;
    world.enforce([replacing("1h").spec(json!({"jobs": [{"podTemplate": "first", "retries": 0}]}))]).await;
    for (name, exit_code) in [("typo", 127), ("starved", 137), ("bad", 1)] {
        let kubelet = launch(&world, with_gpus(name, 8)).await;
        kubelet.end(&kubelet.job_pod().await, exit_code, "").await;
    }
    world.expect_event("bad", "Replaced", "Job first failed with exit code 1").await;
    _ = world.api.try_delete(&format!("{NODES}/bad")).await;
    expect_message(&world, "typo", "JobFailed", "could not run its program").await;
    stays("the NodeClaims", ["starved", "typo"], 2 * QUIET, async || claims(&world).await).await;
}

#[tokio::test]
async fn a_failure_under_a_template_that_has_been_corrected_is_tested_again_and_replaces_nothing() {
    let mut world = start(with_jobs()).await;
    world.grant("jobs.enabled=true,replace.enabled=true").await;
    world.apply([pod_template("first")]).await;
    world.start_operator(&WITH_JOBS).await;
    let tested = json!({"jobs": [{"podTemplate": "first", "retries": 0}]});
    world.enforce([policy("gate", &[]).spec(tested.clone())]).await;
    let kubelet = launch(&world, with_gpus("n1", 8)).await;
    kubelet.end(&kubelet.job_pod().await, 1, "").await;
    world.expect_waiting("gate", "n1", "JobFailed").await;

    world.apply([pod_template("first").merged(json!({"template": {"spec": {"hostname": "corrected"}}}))]).await;
    world.enforce([replacing("1h").spec(tested)]).await;
    let pod = kubelet.job_pod().await;
    assert_eq!(pod["spec"]["hostname"], "corrected");
    kubelet.end(&pod, 0, "").await;
    world.expect_taints("n1", NONE).await;
    assert_eq!(claims(&world).await, ["n1"]);
}

#[tokio::test]
async fn what_no_new_node_has_had_replaces_none_and_a_node_that_lingers_is_named() {
    let mut world = start(Options::api_only()).await;
    world.grant("replace.enabled=true").await;
    world.start_operator(&[]).await;
    world.join(with_gpus("old", 8)).await;
    next_second().await;
    world.enforce([replacing("1s")]).await;
    launch(&world, with_gpus("bare", 0)).await;
    assert_says(
        &world.expect_condition("gate", "ReplacementPaused", "True", "MetNowhere").await,
        &["no new node has 8"],
    );
    assert_eq!(claims(&world).await, ["bare"]);

    world.join(with_gpus("good", 8)).await;
    world.expect_event("bare", "Replaced", "0 of 8").await;
    let mut replaced = world.policy("gate").await["status"]["replaced"].take();
    replaced[0]["at"] = json!("2020-01-01T00:00:00Z");
    let status = "/apis/taintgate.dev/v1alpha1/nodetaintpolicies/gate/status";
    world.api.patch(status, &json!({"status": {"replaced": replaced}})).await;
    assert_says(&world.expect_condition("gate", "ReplacementPaused", "True", "NodeNotGone").await, &["of bare"]);
    world.api.delete(&format!("{NODES}/bare")).await;
    world.expect_condition("gate", "ReplacementPaused", "False", "Replacing").await;
}
