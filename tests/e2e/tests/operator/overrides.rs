//! NodeTaintOverrides, as the operator and its webhook honour them.

use taintgate_testbed::{operator::Webhook, proxy::Call};

use crate::*;

async fn expect_status(world: &World, name: &str, state: &str, nodes: u32) {
    let status = async || world.api.get(&format!("{OVERRIDES}/{name}")).await["status"].take();
    eventually("the override's status", json!({"state": state, "nodes": nodes}), status).await;
}

#[tokio::test]
async fn it_opens_held_and_joining_nodes_across_a_restart_and_stays_as_the_record() {
    let mut world = World::idle(Options::api_only()).await;
    let webhook = Webhook::new(&world);
    world.start_operator(&webhook.flags()).await;
    world.enforce([webhook.configuration(), health_policy("gate", json!({}))]).await;
    let admitted = async |world: &World| taints(&world.api.dry_run(&node("new")).await.unwrap());
    eventually("admission", [T], async || admitted(&world).await).await;
    world.join(node("held")).await;
    world.join(healthy(node("sound"))).await;
    let column = async || world.kubectl(&["get", "ntp"]).await.ok().split_whitespace().collect::<Vec<_>>().join(" ");
    eventually("the column", true, async || column().await.ends_with("condition Healthy=True: ConditionNotMet")).await;
    assert_says(&column().await, &["AGE WAITING-FOR gate"]);

    world.api.create(&open_for_an_hour("outage").spec(json!({"policies": ["gate", "typo"]}))).await;
    world.expect_taints("held", NONE).await;
    assert_eq!(admitted(&world).await, NONE);
    world.join(node("pooled").tainted(&[T])).await;
    world.expect_taints("pooled", NONE).await;
    expect_status(&world, "outage", "Active", 2).await;
    let told = async || {
        let status = world.policy("gate").await["status"].take();
        json!([status["summary"], status["nodes"]["bypassed"], status["waitingFor"], status["conditions"][0]["status"]])
    };
    eventually("the policy's status", json!(["Overridden", 2, null, "True"]), told).await;
    world.expect_event("outage", "OverrideActive", "a test; there is no policy typo").await;
    world.expect_event("held", "TaintsChanged", "the NodeTaintOverride outage opens the gate").await;
    assert_says(&world.kubectl(&["get", "nto"]).await.ok(), &["outage", "Active", "a test"]);

    let slow = Fault::Delay(Duration::from_secs(2));
    world.proxy.inject(move |call| if call.is_list_of("nodetaintoverrides") { slow.clone() } else { Fault::None });
    world.start_operator(&webhook.flags()).await;
    world.expect_no_node_writes(QUIET).await;
    assert_eq!(world.taint_history("held").await, [T, ""]);

    world.api.patch(&format!("{OVERRIDES}/outage"), &json!({"spec": {"until": timestamp_in(2)}})).await;
    world.expect_taints("held", [T]).await;
    world.expect_taints("pooled", [T]).await;
    expect_status(&world, "outage", "Expired", 0).await;
    world.expect_event("outage", "OverrideExpired", "opens no gate").await;
    assert_eq!(admitted(&world).await, [T]);
    assert_eq!(world.taints("sound").await, NONE);
}

#[tokio::test]
async fn those_that_are_known_last_while_they_cannot_be_read_and_the_status_says_so() {
    let world = World::with(Options::api_only()).await;
    world.enforce([health_policy("gate", json!({}))]).await;
    world.join(node("n1")).await;
    world.expect_taints("n1", [T]).await;
    world.api.create(&open_for_an_hour("o").merged(json!({"metadata": {"finalizers": ["example.com/keep"]}}))).await;
    world.expect_taints("n1", NONE).await;

    // A 403 would fail the test, as a permission that the chart lacks.
    let is_read = |call: &Call| call.path.contains("nodetaintoverrides") && !call.is_write();
    world.proxy.inject(move |call| if is_read(call) { Fault::Refuse(401) } else { Fault::None });
    world.proxy.cut();
    world.api.delete(&format!("{OVERRIDES}/o")).await;
    assert_says(&world.expect_condition("gate", "Ready", "Unknown", "WatchFailing").await, &["NodeTaintOverrides"]);
    assert_eq!(world.taints("n1").await, NONE);

    world.proxy.heal();
    world.expect_taints("n1", [T]).await;
    world.expect_condition("gate", "Ready", "True", "Enforced").await;
}

#[tokio::test]
async fn an_operator_without_the_permission_works_names_the_rule_and_picks_it_up() {
    let world = World::idle(Options::api_only()).await;
    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/taintgate";
    let mut rules = items(&world.api.get(role).await["rules"]).to_vec();
    rules.retain(|rule| rule["resources"] != json!(["nodetaintoverrides"]));
    world.api.patch(role, &json!({"rules": rules})).await;
    // The proxy would fail the test for the 403s.
    let operator = Operator::start(&world, &world.url, &[]).await;
    world.enforce([health_policy("gate", json!({}))]).await;
    world.join(node("n1")).await;
    world.expect_taints("n1", [T]).await;
    operator.logs("add this RBAC rule").await;
    assert_says(&world.expect_condition("gate", "Ready", "Unknown", "WatchFailing").await, &["NodeTaintOverrides"]);

    world.apply_file("deploy/base/rbac.yaml").await;
    world.api.create(&open_for_an_hour("late")).await;
    world.expect_taints("n1", NONE).await;
}

#[tokio::test]
async fn one_that_was_stored_with_no_reach_still_opens_every_node_and_can_be_edited() {
    let mut world = World::idle(Options::api_only()).await;
    let crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/nodetaintoverrides.taintgate.dev";
    let rules = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/x-kubernetes-validations";
    let patch = async |patch: Value| {
        world.api.request(http::Method::PATCH, crd, "application/json-patch+json", &patch).await.unwrap()
    };
    let stored = world.api.get(crd).await.pointer(rules).cloned();
    patch(json!([{"op": "remove", "path": rules}])).await;
    let old = |name| open_for_an_hour(name).spec(json!({"allNodes": null}));
    found("the old CRD", async || world.api.try_create(&old("old")).await.ok()).await;
    patch(json!([{"op": "add", "path": rules, "value": stored}])).await;
    found("the new CRD", async || world.api.dry_run(&old("new")).await.err()).await;

    world.start_operator(&[]).await;
    world.enforce([health_policy("gate", json!({}))]).await;
    world.join(node("n1").tainted(&[T])).await;
    expect_status(&world, "old", "Active", 1).await;
    world.api.patch(&format!("{OVERRIDES}/old"), &json!({"spec": {"until": timestamp()}})).await;
    world.expect_taints("n1", [T]).await;
}

#[tokio::test]
async fn the_api_server_refuses_one_that_is_incomplete_or_would_open_more_than_it_says() {
    let cluster = Cluster::shared(Options::api_only()).await;
    let cases = [
        (json!({"until": null}), "spec.until"),
        (json!({"until": "tomorrow"}), "date-time"),
        (json!({"until": "9999-12-31T23:59:59Z"}), "before the year 9000"),
        (json!({"reason": ""}), "spec.reason"),
        (json!({"allNodes": null, "nodes": []}), "must not be empty"),
        (json!({"allNodes": null, "nodes": null}), "say which nodes it opens"),
        (json!({"allNodes": false, "nodeSelector": {"matchLabels": {}}}), "say which nodes it opens"),
        (json!({"nodes": ["n1"]}), "allNodes contradicts"),
        (json!({"policies": ["Not A Name"]}), "spec.policies[0]"),
        (json!({"nodeSelector": {"matchExpressions": [{"key": "k", "operator": "In"}]}}), "give values"),
    ];
    for (spec, said) in cases {
        assert_says(&cluster.api.dry_run(&open_for_an_hour("o").spec(spec)).await.unwrap_err().message, &[said]);
    }
}
