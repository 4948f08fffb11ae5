//! Gating by DaemonSet annotation, with no policy of one's own.

use crate::*;

const MIRROR: &str = "kube-system.agent";
const AGENT: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets/agent";

fn annotated(taint: &str) -> Value {
    daemon_set("agent").tolerating_all().annotated("taintgate.dev/taint", taint)
}

#[tokio::test]
async fn one_annotation_gates_the_nodes_through_a_mirrored_policy_that_goes_with_it() {
    let world = World::start().await;
    let agent = annotated("example.com/agent=starting").annotated("taintgate.dev/mode", "Startup");
    world
        .apply([agent.annotated("taintgate.dev/release-delay", "1.5s").annotated("taintgate.dev/retaint-after", "90s")])
        .await;
    let (kubelet, _) = (world.join(node("n1")).await, world.join(node("n2")).await);
    world.expect_counts(MIRROR, [2, 0, 2, 0]).await;
    let mirror = world.policy(MIRROR).await;
    assert_eq!(mirror["metadata"]["labels"]["taintgate.dev/source"], "annotation");
    let spec = &mirror["spec"];
    assert_eq!([&spec["mode"], &spec["releaseDelay"], &spec["retaint"]["after"]], ["Startup", "1s500ms", "1m30s"]);
    kubelet.start("agent").await;
    world.expect_taints("n1", NONE).await;

    world.edit_policy(MIRROR, json!({"dryRun": true})).await;
    eventually("the edit to be undone", spec.clone(), async || world.policy(MIRROR).await["spec"].take()).await;
    world.delete_policy(MIRROR).await;
    world.expect_counts(MIRROR, [2, 1, 1, 0]).await;
    world.api.patch(AGENT, &json!({}).annotated("taintgate.dev/release-delay", "soon")).await;
    world.expect_event("agent", "AnnotationIgnored", "90s or 1m30s").await;
    assert_eq!(world.taint_history("n2").await, ["", "example.com/agent=starting"]);

    world.api.patch(AGENT, &json!({"metadata": {"annotations": {"taintgate.dev/taint": null}}})).await;
    world.expect_taints("n2", NONE).await;
    eventually("the mirror to go", Value::Null, async || world.policy(MIRROR).await).await;
}

#[tokio::test]
async fn annotations_count_only_in_namespaces_that_allow_them() {
    let world = World::with(Options::api_only()).await;
    let long = "a".repeat(60);
    let agent =
        daemon_set(&long).in_namespace("team").tolerating_all().annotated("taintgate.dev/taint", "example.com/team");
    world.apply([namespace("team"), agent.clone()]).await;
    world.join(node("n1")).await;
    let event = world
        .expect_event(&long, "AnnotationIgnored", "kubectl label namespace team taintgate.dev/annotations=allowed")
        .await;
    assert_eq!(event["type"], "Warning");
    assert_eq!(world.proxy.node_writes(), 0);

    world.apply([namespace("team").labelled("taintgate.dev/annotations", "allowed")]).await;
    world.expect_taints("n1", ["example.com/team"]).await;
    let mirror = found("the mirror", async || world.api.list(POLICIES).await.pop()).await;
    let (stem, hash) = api::name(&mirror).rsplit_once('-').unwrap();
    assert!(stem.starts_with("team.aaa") && hash.len() == 8 && api::name(&mirror).len() <= 63);

    world.api.delete(&api::path_of(&agent)).await;
    world.expect_taints("n1", NONE).await;
    eventually("the mirror to go", 0, async || world.api.list(POLICIES).await.len()).await;
}

#[tokio::test]
async fn a_daemon_set_joins_policies_by_annotation() {
    let world = World::start().await;
    world.enforce([policy("gate", &[]).prompt()]).await;
    world.expect_condition("gate", "Ready", "False", "NoRequirements").await;
    let kubelet = world.join(node("n1").tainted(&[T])).await;
    world.expect_waiting("gate", "n1", "NoRequirements").await;

    world.apply([daemon_set("agent").tolerating_all().annotated("taintgate.dev/policy", "gate, absent")]).await;
    world.expect_event("agent", "AnnotationIgnored", "absent, which does not exist").await;
    kubelet.start("agent").await;
    world.expect_taints("n1", NONE).await;
    kubelet.fail("agent").await;
    world.expect_taints("n1", [T]).await;
    world.api.patch(AGENT, &json!({"metadata": {"annotations": {"taintgate.dev/policy": null}}})).await;
    world.expect_taints("n1", NONE).await;
}

#[tokio::test]
async fn an_annotation_that_cannot_count_gets_a_warning_with_the_fix() {
    let world = World::with(Options::api_only()).await;
    let evicting =
        health_policy("evicting", json!({"taint": {"effect": "NoExecute"}, "retaint": {"after": "1h", "max": 1}}));
    let own = health_policy("kube-system.taken", json!({"dryRun": true}));
    world.join(healthy(node("n1"))).await;
    world.enforce([evicting, own]).await;
    let with = |name: &str, key: &str, value: &str| daemon_set(name).annotated(&format!("taintgate.dev/{key}"), value);
    let on_template = json!({"template": {"metadata": {"annotations": {"taintgate.dev/taint": "k"}}}});
    let cases = [
        (with("misspelt", "tiant", "k"), "rename it to taintgate.dev/taint"),
        (daemon_set("domain").annotated("taintgate.io/taint", "k"), "rename it to taintgate.dev/taint"),
        (daemon_set("template").spec(on_template), "move it to the DaemonSet's own metadata"),
        (with("invalid", "taint", "bad key\n"), "KEY[=VALUE][:EFFECT]"),
        (with("switch", "taint", "true"), "takes a taint's key"),
        (with("reserved", "taint", "node.kubernetes.io/x"), "reserved"),
        (with("evicts", "taint", "k:NoExecute"), "cannot ask for NoExecute"),
        (with("always", "taint", "k").annotated("taintgate.dev/mode", "Always"), "cannot ask for Always"),
        (with("alone", "mode", "Startup"), "does nothing alone"),
        (with("joins", "policy", "evicting"), "cannot be joined"),
        (with("taken", "taint", "k"), "is not the operator's"),
    ];
    world.apply(cases.iter().map(|(daemon_set, _)| daemon_set.clone())).await;

    for (daemon_set, fix) in &cases {
        world.expect_event(api::name(daemon_set), "AnnotationIgnored", fix).await;
    }
    assert_says(
        &world.kubectl(&["-n", "kube-system", "describe", "daemonset", "misspelt"]).await.ok(),
        &["AnnotationIgnored"],
    );
    assert_eq!(world.api.list(POLICIES).await.len(), 2);
    assert_eq!(world.policy("kube-system.taken").await["metadata"]["generation"], 1);
    assert_eq!(world.taint_history("n1").await, [""]);
}

#[tokio::test]
async fn a_mirror_left_behind_is_deleted_and_a_users_copy_of_one_is_kept() {
    let mut world = World::idle(Options::api_only()).await;
    let labelled = |name| policy(name, &["agent"]).labelled("taintgate.dev/source", "annotation");
    world.apply([daemon_set("agent").tolerating_all(), labelled(MIRROR), labelled("gate")]).await;
    world.join(node("n1")).await;
    world.start_operator(&[]).await;
    world.expect_counts("gate", [1, 0, 1, 0]).await;
    eventually("the mirror to go", Value::Null, async || world.policy(MIRROR).await).await;
    assert_eq!(world.taint_history("n1").await, ["", T]);
}
