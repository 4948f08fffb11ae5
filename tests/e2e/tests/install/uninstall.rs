//! `helm uninstall` while nodes are held, and while more of them join.

use taintgate_e2e::prelude::*;

use crate::{
    pods::{self, Replica},
    site::{GATE, NAMESPACE, Site, gated, with_workloads},
};

const FOREIGN: &str = "example.com/theirs";

#[tokio::test]
async fn uninstalling_with_held_nodes_leaves_no_taint_and_no_object() {
    // A webhook that fails closed must be gone before the operator is, or no node could join meanwhile.
    uninstall(json!({"webhook": {"failurePolicy": "Fail"}, "cleanup": {"deletePolicies": true}})).await;
}

#[tokio::test]
async fn since_1_34_uninstalling_stops_the_admission_policy_before_it_cleans_the_nodes() {
    uninstall(json!({"webhook": {"enabled": false}})).await;
}

async fn uninstall(admission: Value) {
    let site = Site::start(with_workloads()).await;
    let deletes_policies = admission["cleanup"]["deletePolicies"] == true;
    let replica = hold_every_node(&site, admission).await;
    assert!(leftovers(&site).await.contains(&"deployment.apps/taintgate".to_owned()));

    let kubelets = async {
        let job = pods::scheduled(&site, "cleanup", 1).await.remove(0);
        let fence =
            json!({"apiVersion": "taintgate.dev/v1alpha1", "kind": "NodeFence", "metadata": {"name": "a"}, "spec": {}});
        site.apply([fence]).await;
        let refusal = pods::run(&site, &job).await.err();
        assert!(refusal.contains("kubectl delete nodefences --all"), "{refusal}");
        let operator = site.api.get(&format!("/apis/apps/v1/namespaces/{NAMESPACE}/deployments/taintgate")).await;
        assert_eq!(operator["spec"]["replicas"], 1);
        site.api.delete("/apis/taintgate.dev/v1alpha1/nodefences/a").await;

        let slow_operator = async {
            replica.told_to_stop(&site).await;
            // It has not had its SIGTERM yet, and still taints.
            site.join(node("while-stopping")).await;
            site.expect_taints("while-stopping", ["example.com/logs", GATE]).await;
            replica.stop(&site).await;
        };
        tokio::join!(async { pods::run(&site, &job).await.ok() }, slow_operator);
        // Helm has deleted nothing yet, and nothing will clean this node.
        site.join(node("after-cleanup")).await;
        pods::report_success(&site, &job).await;
    };
    tokio::join!(async { site.helm(&["uninstall", "gate", "--wait", "--timeout=3m"], "").await.ok() }, kubelets);

    site.join(node("after-uninstall")).await;
    let nodes = site.api.list(NODES).await;
    assert_eq!(nodes.len(), 5);
    for node in &nodes {
        let expected: &[&str] = if api::name(node) == "b" { &[FOREIGN] } else { &[] };
        assert_eq!(taints(node), expected, "{}", api::name(node));
        let marks = json!([node["metadata"]["annotations"], node["status"]["conditions"]]).to_string();
        assert!(!marks.contains("taintgate") && !has_marker(node), "{}: {marks}", api::name(node));
    }
    let kept = [site.api.list(POLICIES).await, site.api.list(OVERRIDES).await].concat();
    let expected: &[&str] = if deletes_policies { &[] } else { &["kube-system.logs", "elsewhere"] };
    assert_eq!(kept.iter().map(api::name).collect::<Vec<_>>(), expected);
    eventually("what is left", NONE, async || leftovers(&site).await).await;
}

/// Installs the chart. Nodes `a` and `b` end up held by a policy of the values and by one of an annotation.
async fn hold_every_node(site: &Site, admission: Value) -> Replica {
    site.join(node("a")).await;
    site.join(node("b").tainted(&[FOREIGN])).await;
    let logs = daemon_set("logs").tolerating_all().annotated("taintgate.dev/taint", "example.com/logs");
    site.apply([daemon_set("agent").tolerating_all(), logs]).await;
    let values = json!({"replicas": 1, "policies": {"network": {"publishCondition": true}}});
    site.release("install", gated().merged(values).merged(admission)).await;
    let replica = Replica::start(site, &pods::scheduled(site, "operator", 1).await[0], true).await;
    site.expect_taints("a", ["example.com/logs", GATE]).await;
    site.expect_taints("b", ["example.com/logs", FOREIGN, GATE]).await;
    site.observed("kube-system.logs").await;
    site.api.create(&open_for_an_hour("elsewhere").spec(json!({"allNodes": false, "nodes": ["absent"]}))).await;
    eventually("the condition", "False", async || condition_of(&site.node("a").await, GATE)["status"].clone()).await;
    let admitted =
        async || taints(&site.api.dry_run(&node("new")).await.unwrap_or_default()).contains(&GATE.to_owned());
    eventually("admission to taint", true, admitted).await;
    replica
}

/// The objects, of any kind that the cluster serves, that carry the chart's label.
async fn leftovers(site: &Site) -> Vec<String> {
    let kinds = site.kubectl(&["api-resources", "--verbs=list,delete", "--output=name"]).await.ok();
    let kinds = kinds.lines().collect::<Vec<_>>().join(",");
    let get = ["get", &kinds, "--namespace", NAMESPACE, "--selector=app.kubernetes.io/name=taintgate", "--output=name"];
    // Kubernetes 1.30 gives some empty lists no `items`, and kubectl then prints the list itself.
    site.kubectl(&get).await.ok().lines().filter(|line| !line.ends_with("/<unknown>")).map(str::to_owned).collect()
}
