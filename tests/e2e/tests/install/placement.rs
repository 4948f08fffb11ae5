//! Where the operator's own pods go when their node is drained or dies.

use taintgate_e2e::prelude::*;

use crate::{
    pods::{self, Replica},
    site::{GATE, NAMESPACE, Site, gated, with_workloads},
};

/// Deletes one of the operator's pods, and gives its replacement once that is bound.
async fn replace(site: &Site, pod: &Value) -> Value {
    let before = pods::scheduled(site, "operator", 2).await;
    site.api.delete(&api::pod_path(pod)).await;
    let is_new = |pod: &Value| before.iter().all(|old| api::name(old) != api::name(pod));
    found("the replacement", async || pods::scheduled(site, "operator", 2).await.into_iter().find(is_new)).await
}

#[tokio::test]
async fn a_replacement_goes_to_a_sound_node_and_to_any_node_when_there_is_none() {
    let site = Site::start(with_workloads()).await;
    site.apply([daemon_set("agent").tolerating_all()]).await;
    for name in ["a", "b"] {
        site.join(node(name).tainted(&[GATE, "example.com/pool=system", "example.com/any:NoExecute"])).await;
    }
    site.release("install", gated()).await;
    let pods = pods::scheduled(&site, "operator", 2).await;
    let survivor = Replica::start(&site, &pods[0], true).await;
    let [kept, drained] = [0, 1].map(|at| text(&pods[at]["spec"]["nodeName"]));
    // The scheduler prefers each of these, since they have no replica.
    let silent = json!({"status": {"conditions": [condition("Ready", "Unknown", "NodeStatusUnknown")]}});
    site.join(node("dead").tainted(&["node.kubernetes.io/unreachable"]).merged(silent)).await;
    site.join(node("going").tainted(&["karpenter.sh/disrupted"])).await;
    let probe = pod("probe").in_namespace(NAMESPACE).merged(json!({
        "metadata": {"labels": pods[0]["metadata"]["labels"]}, "spec": pods[0]["spec"],
    }));
    let is_narrowed = async || {
        let admitted = site.api.dry_run(&probe).await.expect("a pod");
        items(&admitted["spec"]["tolerations"]).iter().any(|toleration| toleration["key"] == GATE)
    };
    eventually("the webhook to answer for a replica", true, is_narrowed).await;

    site.kubectl(&["cordon", drained]).await.ok();
    let second = replace(&site, &pods[1]).await;
    assert_eq!(second["spec"]["nodeName"], kept);

    let leaving = taint("ToBeDeletedByClusterAutoscaler");
    for name in [kept, drained] {
        site.api.edit_taints(name, |all| all.push(leaving.clone())).await.expect("a taint");
    }
    eventually("the webhook to find no sound node", false, is_narrowed).await;
    assert_eq!(replace(&site, &second).await["spec"]["tolerations"], survivor.pod["spec"]["tolerations"]);
}
