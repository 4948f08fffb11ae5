//! The admission policies, which the API server runs by itself.

use http::Method;
use taintgate_e2e::prelude::*;
use taintgate_testbed::{api::Refusal, tools::kubernetes_minor};

use crate::site::{GATE, Site, api_only, gated};

const STATE: &str = "taintgate.dev/state";
const KEPT: [&str; 3] = [STATE, "taintgate.dev/first-time-ready", "taintgate.dev/ready-since"];

#[tokio::test]
async fn a_kubelet_cannot_forge_or_erase_the_operators_annotations_and_its_other_writes_pass() {
    let world = World::with(Options::api_only()).await;
    world.apply_file("deploy/base/protect-annotations.yaml").await;
    let kubelet = world.kubelet("a");
    let forged = async |key: &str| kubelet.api.dry_run(&node("a").annotated(key, "{}")).await;
    eventually("the policy to take effect", true, async || forged(STATE).await.is_err()).await;
    for key in KEPT {
        assert_refused(forged(key).await, key);
    }

    // It registers, and cannot add what is not there yet.
    world.join(node("a")).await;
    let paths = [format!("{NODES}/a"), format!("{NODES}/a/status")];
    let annotate = async |path: &str, annotations: Value| {
        kubelet.api.try_patch(path, &json!({"metadata": {"annotations": annotations}})).await
    };
    for path in &paths {
        assert_refused(annotate(path, json!({STATE: "{}"})).await, STATE);
    }

    // The operator writes all three.
    world.enforce([policy("network", &[]).spec(json!({"conditions": [{"type": "Ready", "status": "True"}]}))]).await;
    let annotations = async || world.node("a").await["metadata"]["annotations"].take();
    let written = found("the annotations", async || {
        Some(annotations().await).filter(|annotations| KEPT.iter().all(|key| annotations[key].is_string()))
    })
    .await;
    for path in &paths {
        for key in KEPT {
            assert_refused(annotate(path, json!({key: "2020-01-01T00:00:00Z"})).await, key);
            assert_refused(annotate(path, json!({key: null})).await, key);
        }
        assert_refused(annotate(path, Value::Null).await, "taintgate.dev/");
        let mut replaced = world.node("a").await;
        replaced["metadata"]["annotations"].take();
        assert_refused(kubelet.api.request(Method::PUT, path, "application/json", &replaced).await, "taintgate.dev/");

        annotate(path, json!({"csi.volume.kubernetes.io/nodeid": "{}"})).await.expect("its own annotation");
        annotate(path, json!({"csi.volume.kubernetes.io/nodeid": null})).await.expect("the removal of its own");
        kubelet.api.request(Method::PUT, path, "application/json", &world.node("a").await).await.expect("a whole Node");
    }
    assert_eq!(annotations().await, written);
    kubelet.api.patch(&paths[0], &json!({"metadata": {"labels": {"rack": "7"}}})).await;
    kubelet.set_condition("Ready", "False", "").await;
    world.expect_taints("a", [GATE]).await;
    world.join(node("b").annotated("volumes.kubernetes.io/controller-managed-attach-detach", "true")).await;
    world.api.patch(&paths[0], &json!({"metadata": {"annotations": {STATE: null}}})).await;
}

#[track_caller]
fn assert_refused(answer: Result<Value, Refusal>, key: &str) {
    let refusal = answer.expect_err("the write should be refused");
    assert_eq!(refusal.code, 403, "{refusal:?}");
    assert!(refusal.message.contains(&format!("may not set, change or remove the annotation {key}")), "{refusal:?}");
}

#[tokio::test]
async fn since_1_34_the_charts_policy_taints_the_chosen_nodes_with_the_operator_stopped() {
    let site = Site::start(api_only()).await;
    let pool = json!({"matchExpressions": [{"key": "pool", "operator": "In", "values": ["gpu", "true"]}]});
    let gpu = json!({"taint": {"key": "example.com/gpu", "value": "007", "effect": "NoExecute"}, "nodeSelector": pool});
    let values = json!({
        "webhook": {"enabled": false},
        "policies": {"network": {"taint": {"key": "example.com/cni"}, "nodeSelector": {"matchLabels": {"cni": "yes"}}}},
        "admissionPolicies": {"taintNewNodes": {"network": {}, "gpu": gpu}},
    });
    site.release("install", gated().merged(values)).await;

    let (cni, gpu) = ("example.com/cni", "example.com/gpu=007:NoExecute");
    site.expect_admitted(&node("probe").labelled("cni", "yes").labelled("pool", "gpu"), [cni, gpu]).await;
    let cases: [(Value, &[&str]); 5] = [
        (node("unselected").labelled("pool", "web"), &[]),
        (node("bare").labelled("pool", "true"), &[gpu]),
        (node("other-taint").labelled("cni", "yes").tainted(&["a"]), &["a", cni]),
        (node("pre-tainted").labelled("cni", "yes").tainted(&["example.com/cni=pool"]), &["example.com/cni=pool"]),
        (node("other-effect").labelled("pool", "gpu").tainted(&["example.com/gpu"]), &["example.com/gpu", gpu]),
    ];
    for (node, expected) in cases {
        let name = site.join(node).await.name;
        assert_eq!(site.taints(&name).await, expected, "{name}");
    }

    // It leaves existing nodes alone, so a taint can be removed and the kubelet can go on writing.
    site.api.edit_taints("bare", Vec::clear).await.expect("a release");
    site.kubelet("bare").api.patch(&format!("{NODES}/bare"), &json!({"metadata": {"labels": {"cni": "yes"}}})).await;
    assert_eq!(site.taints("bare").await, NONE);
}

#[tokio::test]
async fn since_1_34_the_plain_policy_keeps_a_waiting_pod_off_a_new_node_until_the_operator_releases_it() {
    let mut site = Site::start(Options::default()).await;
    let version = if kubernetes_minor() < 36 { "v1beta1" } else { "v1" };
    site.apply_file(&format!("deploy/admission/taint-new-nodes-{version}.yaml")).await;
    site.apply([daemon_set("agent").tolerating_all(), policy("network", &["agent"]), pod("workload")]).await;
    site.expect_admitted(&node("a"), [GATE]).await;

    let kubelet = site.join(node("a")).await;
    kubelet.start("agent").await;
    let only_ours = async || site.node("a").await["spec"]["taints"].take();
    eventually("Kubernetes to lift its own taint", json!([taint(GATE)]), only_ours).await;
    stays("the workloads on the node", 0, QUIET, async || kubelet.pods("workload").await.len()).await;

    site.0.start_operator(&[]).await;
    kubelet.pod("workload").await;
    assert_eq!(site.taint_history("a").await, [GATE, ""]);
}
