//! NodeTaintOverrides, as the operator and its webhook honour them.

use taintgate_testbed::operator::Webhook;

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
async fn an_operator_without_the_permission_works_says_so_once_and_picks_it_up() {
    let mut world = World::idle(Options::api_only()).await;
    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/taintgate";
    let mut rules = items(&world.api.get(role).await["rules"]).to_vec();
    rules.retain(|rule| rule["resources"] != json!(["nodetaintoverrides"]));
    world.api.patch(role, &json!({"rules": rules})).await;
    // The proxy would fail the test for the 403s.
    let operator = Operator::start(&world, &world.url, &[]).await;
    world.kill_operator();
    world.enforce([health_policy("gate", json!({}))]).await;
    world.join(node("n1")).await;
    world.expect_taints("n1", [T]).await;
    let said = |what: &str| operator.log().lines().filter(|line| line.contains(what)).count();
    stays("the warnings", 1, Duration::from_secs(6), async || said("add this RBAC rule")).await;
    assert_eq!(operator.metric("taintgate_errors_total{operation=\"watch\"}").await, Some(0.0));
    assert_eq!(operator.metric("taintgate_synced").await, Some(1.0));

    world.apply_file("deploy/base/rbac.yaml").await;
    world.api.create(&open_for_an_hour("late").merged(json!({"metadata": {"finalizers": ["example.com/keep"]}}))).await;
    world.expect_taints("n1", NONE).await;
    assert_eq!(said("cannot read NodeTaintOverrides"), 1);
    world.api.delete(&format!("{OVERRIDES}/late")).await;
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
        (json!({"nodes": []}), "leave the field out"),
        (json!({"policies": ["Not A Name"]}), "spec.policies[0]"),
        (json!({"nodeSelector": {"matchExpressions": [{"key": "k", "operator": "In"}]}}), "give values"),
    ];
    for (spec, said) in cases {
        assert_says(&cluster.api.dry_run(&open_for_an_hour("o").spec(spec)).await.unwrap_err().message, &[said]);
    }
}
