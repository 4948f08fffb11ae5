//! The chart, installed and upgraded by Helm.

use taintgate_e2e::prelude::*;
use taintgate_testbed::repository;

use crate::{
    pods::{self, Replica},
    site::{GATE, NAMESPACE, Site, gated, with_workloads},
};

#[tokio::test]
async fn the_whole_lifecycle_runs_under_the_charts_service_account() {
    let site = Site::start(with_workloads()).await;
    site.join(node("system").labelled("pool", "system")).await;
    site.apply([daemon_set("agent").tolerating_all().pod_spec(json!({"nodeSelector": {"pool": "work"}}))]).await;
    let values = gated().merged(json!({"policies": {"network": {"publishCondition": true}}}));
    // On a busy machine a late answer would count as none.
    let values = values.merged(json!({"webhook": {"timeoutSeconds": 30, "certificate": {"source": "helm"}}}));
    site.release("install", values.clone()).await;
    let pods = pods::scheduled(&site, "operator", 2).await;
    let first = Replica::start(&site, &pods[0], false).await;
    site.observed("network").await;
    let second = Replica::start(&site, &pods[1], true).await;
    assert!(first.operator.is_leader().await && !second.operator.is_leader().await);

    // The standby answers the API server, which trusts the certificate that Helm made.
    let worker = node("worker").labelled("pool", "work");
    site.expect_admitted(&worker, [GATE]).await;
    let kubelet = site.join(worker.clone()).await;
    assert_eq!(site.taint_history("worker").await[0], GATE);
    kubelet.start("agent").await;
    site.expect_taints("worker", NONE).await;
    let published = async || condition_of(&site.node("worker").await, GATE)["status"].clone();
    eventually("the published condition", "True", published).await;
    site.expect_event("worker", "TaintsChanged", "removed").await;
    let described = site.kubectl(&["describe", "node", "worker"]).await.ok();
    assert!(described.contains("TaintsChanged") && described.contains(&format!("removed {GATE}")), "{described}");

    // An upgrade keeps the certificate that the pods have mounted, and changes the policies.
    let secret = format!("/api/v1/namespaces/{NAMESPACE}/secrets/taintgate-webhook");
    let certificate = site.api.get(&secret).await["data"].take();
    let dedicated = json!({"mode": "Always", "nodeSelector": {"matchLabels": {"pool": "gpu"}}});
    let crds = repository("deploy/helm/taintgate/crds");
    site.kubectl(&["apply", "--server-side", "--force-conflicts", "-f", &crds.to_string_lossy()]).await.ok();
    site.release("upgrade", values.merged(json!({"policies": {"gpu": dedicated}}))).await;
    assert_eq!(site.api.get(&secret).await["data"], certificate);
    site.expect_admitted(&node("gpu").labelled("pool", "gpu"), ["taintgate.dev/gpu"]).await;

    // The standby takes over, and needs the remaining rights: for an annotation's policy, and for CSINodes.
    assert!(first.operator.stop().await.success());
    kubelet.fail("agent").await;
    site.expect_taints("worker", [GATE]).await;
    let logs = daemon_set("logs").tolerating_all().annotated("taintgate.dev/taint", "example.com/logs");
    site.apply([logs.clone()]).await;
    site.observed("kube-system.logs").await;
    site.api.delete(&api::path_of(&logs)).await;
    eventually("the annotation's policy", Value::Null, async || site.policy("kube-system.logs").await).await;
    site.enforce([policy("disks", &[]).spec(json!({"csiDrivers": ["disk.example.com"]}))]).await;
    site.expect_taints("system", ["taintgate.dev/disks"]).await;

    let forbidden: Vec<_> = site.proxy.calls().into_iter().filter(|call| call.status == Some(403)).collect();
    assert!(forbidden.is_empty(), "{forbidden:#?}");
}

#[tokio::test]
async fn with_every_node_held_the_operator_schedules_and_spreads_and_leaves_a_failed_node() {
    let site = Site::start(with_workloads()).await;
    site.join(node("a").tainted(&[GATE])).await;
    site.join(node("b").tainted(&[GATE, "example.com/any-key=1:NoExecute"])).await;
    site.api.create(&pod("workload")).await;
    site.release("install", gated()).await;

    let pods = pods::scheduled(&site, "operator", 2).await;
    let mut nodes: Vec<&str> = pods.iter().map(|pod| text(&pod["spec"]["nodeName"])).collect();
    nodes.sort_unstable();
    assert_eq!(nodes, ["a", "b"]);
    assert!(pods.iter().all(|pod| pod["spec"]["priority"] == 1_000_000_000));
    let workload = async || site.api.get("/api/v1/namespaces/default/pods/workload").await;
    eventually("the workload", "Unschedulable", async || {
        condition_of(&workload().await, "PodScheduled")["reason"].clone()
    })
    .await;

    let failed = taint("node.kubernetes.io/out-of-service=nodeshutdown:NoExecute");
    site.api.edit_taints(text(&pods[0]["spec"]["nodeName"]), |all| all.push(failed.clone())).await.expect("a taint");
    let running_on = async || {
        let pods = site.api.list(&format!("/api/v1/namespaces/{NAMESPACE}/pods")).await;
        let live = pods.into_iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        live.map(|mut pod| pod["spec"]["nodeName"].take()).collect::<Vec<_>>()
    };
    eventually("the replicas' nodes", vec![pods[1]["spec"]["nodeName"].clone(); 2], running_on).await;
}

#[tokio::test]
async fn on_the_hosts_network_the_operator_schedules_before_there_is_a_cni() {
    let site = Site::start(with_workloads()).await;
    site.apply([namespace(NAMESPACE).labelled("pod-security.kubernetes.io/enforce", "privileged")]).await;
    let not_ready = json!({"status": {"conditions": [condition("Ready", "False", "NetworkReady=false")]}});
    site.join(node("first").tainted(&[GATE, "node.kubernetes.io/network-unavailable"]).merged(not_ready)).await;
    let values = json!({"replicas": 1, "hostNetwork": true, "apiServer": {"host": "127.0.0.1", "port": 7445}});
    site.release("install", values).await;

    let spec = pods::scheduled(&site, "operator", 1).await[0]["spec"].take();
    assert_eq!((&spec["hostNetwork"], &spec["dnsPolicy"]), (&json!(true), &json!("Default")));
    let address = json!([
        {"name": "KUBERNETES_SERVICE_HOST", "value": "127.0.0.1"}, {"name": "KUBERNETES_SERVICE_PORT", "value": "7445"},
    ]);
    assert_eq!(spec["containers"][0]["env"], address);
    assert!(
        items(&spec["tolerations"]).iter().all(|toleration| toleration["key"] != "node.kubernetes.io/not-ready"),
        "{spec}"
    );
}
