//! Counting devices, and waiting for labels.

use super::*;

#[tokio::test]
async fn since_1_34_a_node_is_held_until_either_source_has_all_its_devices() {
    let world = World::with(Options::api_only()).await;
    world.enforce([policy("gate", &[]).spec(json!({"resources": [RESOURCE]}))]).await;
    assert_eq!(world.proxy.count(|call| call.path.contains("resourceslices") || call.path.contains("nodeclaims")), 0);
    let devices = json!([{"resource": RESOURCE, "driver": DRIVER, "atLeast": 8}]);
    world.enforce([policy("gate", &[]).spec(json!({"devices": devices}))]).await;

    let plugin = world.join(with_gpus("plugin", 7)).await;
    expect_message(&world, "plugin", "DevicesMissing", "7 of 8").await;
    assert_says(
        &ntp(&world, &["why", "plugin"]).await.stdout,
        &["the node has 7 of 8 devices", "describe node plugin"],
    );
    let series = r#"taintgate_policy_waiting_nodes{policy="gate",requirement="8 devices of example.com/gpu or gpu.example.com",reason="DevicesMissing"}"#;
    assert_eq!(world.operator().metric(series).await, Some(1.0));
    plugin.post_status(json!({"allocatable": {RESOURCE: "8"}})).await;
    world.expect_taints("plugin", NONE).await;

    world.join(node("dra")).await;
    let part = |name: &str, devices, generation: u32| {
        let pool = json!({"pool": {"generation": generation, "resourceSliceCount": 2}});
        slice("dra", devices).spec(pool).merged(json!({"metadata": {"name": name}}))
    };
    world.apply([part("a", 3, 1), part("b", 3, 1)]).await;
    expect_message(&world, "dra", "DevicesMissing", "6 of 8").await;
    // Half of a newer generation voids the older one, and does not count itself.
    world.apply([part("a", 8, 2)]).await;
    expect_message(&world, "dra", "DevicesMissing", "0 of 8").await;
    world.apply([part("b", 0, 2)]).await;
    world.expect_taints("dra", NONE).await;
    assert_eq!(ntp(&world, &["why", "dra"]).await.code, Some(0));
}

#[tokio::test]
async fn since_1_34_a_tainted_device_does_not_count() {
    let mut options = Options::api_only();
    options.api_server_flags.push("--feature-gates=DRADeviceTaints=true".to_owned());
    let world = World::with(options).await;
    world.enforce([policy("gate", &[]).spec(json!({"devices": [{"driver": DRIVER, "atLeast": 2}]}))]).await;
    world.join(node("n1")).await;
    let mut tainted = slice("n1", 2);
    tainted["spec"]["devices"][0]["taints"] = json!([{"key": "example.com/xid", "effect": "NoSchedule"}]);
    world.apply([tainted]).await;
    expect_message(&world, "n1", "DevicesMissing", "1 of 2").await;
    world.apply([slice("n1", 2)]).await;
    world.expect_taints("n1", NONE).await;
}

#[tokio::test]
async fn a_cluster_without_dra_says_so_and_the_operator_starts_all_the_same() {
    let mut options = Options::api_only();
    let has_dra = taintgate_testbed::tools::kubernetes_minor() >= 34;
    options.api_server_flags.extend(has_dra.then(|| "--runtime-config=resource.k8s.io/v1=false".to_owned()));
    options.api_server_flags.extend(has_dra.then(|| "--feature-gates=DynamicResourceAllocation=false".to_owned()));
    let mut world = World::idle(options).await;
    let either = policy("either", &[]).spec(json!({"devices": [{"resource": RESOURCE, "driver": DRIVER}]}));
    world.apply([policy("gate", &[]).spec(json!({"devices": [{"driver": DRIVER}]})), either]).await;
    world.start_operator(&[]).await;
    world.join(with_gpus("n1", 1)).await;

    assert_says(&world.expect_condition("gate", "Ready", "False", "DRAUnavailable").await, &["resource.k8s.io/v1"]);
    world.expect_condition("either", "Ready", "True", "Enforced").await;
    world.expect_taints("n1", [T]).await;
    assert_says(&ntp(&world, &["why", "n1"]).await.stdout, &["does not serve resource.k8s.io/v1"]);
    assert_eq!(world.operator().metric("taintgate_synced").await, Some(1.0));
}

#[tokio::test]
async fn a_label_gives_the_count_and_another_is_awaited() {
    let world = World::with(Options::api_only()).await;
    let devices = json!([{"resource": RESOURCE, "atLeastFromLabel": "example.com/count"}]);
    let spec = json!({"devices": devices, "nodeLabels": {"matchLabels": {"example.com/mig": "success"}}});
    world.enforce([policy("gate", &[]).prompt().spec(spec)]).await;
    world.join(with_gpus("n1", 4).labelled("example.com/mig", "pending")).await;
    expect_message(&world, "n1", "DeviceCountUnknown", "lacks the label example.com/count").await;
    world.label("n1", "example.com/count", Some("four")).await;
    expect_message(&world, "n1", "DeviceCountUnknown", "\"four\", which is no number").await;
    world.label("n1", "example.com/count", Some("4")).await;
    expect_message(&world, "n1", "LabelMismatch", "has the label example.com/mig=pending").await;
    for (state, taints) in [("success", 0), ("failed", 1)] {
        world.label("n1", "example.com/mig", Some(state)).await;
        eventually("the taints", taints, async || world.taints("n1").await.len()).await;
    }

    let refusals = [
        (json!({"devices": [{"atLeast": 8}]}), "set resource, driver or both"),
        (json!({"devices": [{"resource": RESOURCE, "atLeast": 0}]}), "atLeast"),
        (json!({"devices": [{"resource": RESOURCE, "atLeast": 8, "atLeastFromLabel": "a"}]}), "and not both"),
        (json!({"jobs": [{"podTemplate": "jobs/burn-in"}]}), "without its namespace"),
        (json!({"jobs": [{"podTemplate": "burn-in", "retries": 11}]}), "retries"),
    ];
    for (spec, cause) in refusals {
        let bad = policy("bad", &[]).spec(spec);
        assert_says(&world.api.try_create(&bad).await.unwrap_err().message, &[cause]);
        assert_says(&ntp_with_input(&world, &["validate", "-f", "-"], &bad.to_string()).await.stdout, &[cause]);
    }
}
