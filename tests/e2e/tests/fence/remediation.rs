//! Requests as NodeHealthCheck and Cluster API's MachineHealthCheck make them, under the rights that the chart gives them.

use taintgate_e2e::{assert_says, prelude::*};
use taintgate_testbed::Api;

use crate::lab::*;

const REQUESTS: &str = "/apis/taintgate.dev/v1alpha1/namespaces/taintgate/nodefenceremediations";
const TEMPLATE: &str = "/apis/taintgate.dev/v1alpha1/namespaces/taintgate/nodefenceremediationtemplates/taintgate";

/// A cluster that fences only on request, and a health check whose role gathers those with this label.
async fn start(label: &str) -> (Lab, Api) {
    let options = Options { controllers: vec!["clusterrole-aggregation-controller"], ..Options::api_only() };
    let lab = Lab::with(options, fence_policy().spec(json!({"requestsOnly": true}))).await;
    let object =
        |kind| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": "check"}});
    let role = object("ClusterRole")
        .merged(json!({"aggregationRule": {"clusterRoleSelectors": [{"matchLabels": {label: "true"}}]}}));
    let binding =
        json!({"roleRef": {"kind": "ClusterRole", "name": "check"}, "subjects": [{"kind": "User", "name": "check"}]});
    lab.apply([role, object("ClusterRoleBinding").merged(binding)]).await;
    let check = lab.api.with_header("impersonate-user", "check");
    found("the health check's rights", async || check.try_get(TEMPLATE).await.ok()).await;
    (lab, check)
}

/// Both take the kind, the namespace and the spec from the template.
async fn request(check: &Api, metadata: Value) -> String {
    let template = check.get(TEMPLATE).await;
    let request = json!({
        "apiVersion": template["apiVersion"], "kind": text(&template["kind"]).trim_end_matches("Template"),
        "metadata": metadata.merged(json!({"namespace": template["metadata"]["namespace"]})), "spec": template["spec"]["template"]["spec"],
    });
    api::name(&check.create(&request).await).to_owned()
}

fn owner(api_version: &str, kind: &str, name: &str) -> Value {
    json!([{"apiVersion": api_version, "kind": kind, "name": name, "uid": "1", "controller": false}])
}

fn by_node_health_check(node: &str) -> Value {
    json!({
        "name": node, "labels": {"app.kubernetes.io/part-of": "node-healthcheck-controller"},
        "annotations": {"remediation.medik8s.io/node-name": node, "remediation.medik8s.io/template-name": "taintgate"},
        "ownerReferences": owner("remediation.medik8s.io/v1alpha1", "NodeHealthCheck", "workers"),
    })
}

/// Waits for Processing, Succeeded and the reason, and returns the message.
async fn expect_outcome(check: &Api, name: &str, expected: [&str; 3]) -> String {
    let path = format!("{REQUESTS}/{name}");
    let outcome = async || {
        let request = check.get(&path).await;
        let (processing, succeeded) = (condition_of(&request, "Processing"), condition_of(&request, "Succeeded"));
        [&processing["status"], &succeeded["status"], &succeeded["reason"]].map(|field| text(field).to_owned())
    };
    eventually(&format!("the request {name}"), expected, outcome).await;
    text(&condition_of(&check.get(&path).await, "Succeeded")["message"]).to_owned()
}

#[tokio::test]
async fn a_node_health_checks_request_needs_proof_and_ends_its_fence_when_it_is_given_up() {
    let (lab, check) = start("rbac.ext-remediation/aggregate-to-ext-remediation").await;
    lab.join(node("well")).await;
    for name in ["proven", "late", "dropped"] {
        lab.dead_node(node(name)).await;
    }
    stays("the NodeFences", 0, QUIET, async || lab.api.list(FENCES).await.len()).await;
    for name in ["proven", "late", "well", "absent"] {
        request(&check, by_node_health_check(name)).await;
    }
    // As for a template that is one of several of its kind.
    let generated =
        request(&check, by_node_health_check("dropped").merged(json!({"name": "", "generateName": "dropped-"}))).await;
    expect_outcome(&check, "well", ["False", "False", "NodeHealthy"]).await;
    expect_outcome(&check, "absent", ["False", "False", "NodeNotFound"]).await;
    for name in ["proven", "late", &generated] {
        expect_outcome(&check, name, ["True", "Unknown", "Admitted"]).await;
    }
    lab.expect_fence("proven", "Admitted", "NoProof").await;
    assert_eq!((lab.out_of_service_at("proven").await, lab.fence("well").await), (None, Value::Null));

    let timed_out = json!({}).annotated("remediation.medik8s.io/nhc-timed-out", &timestamp());
    check.patch(&format!("{REQUESTS}/late"), &timed_out).await;
    check.delete(&format!("{REQUESTS}/{generated}")).await;
    expect_outcome(&check, "late", ["False", "False", "TimedOut"]).await;
    tokio::join!(lab.expect_released("late"), lab.expect_released("dropped"));
    let given_up = async || lab.controller.metric("taintgate_fence_given_up_nodes").await;
    eventually("the nodes that nothing will fence", Some(1.0), given_up).await;
    lab.set_ready("late", "True").await;
    eventually("the nodes that nothing will fence", Some(0.0), given_up).await;

    lab.confirm_off("proven").await;
    assert_says(&expect_outcome(&check, "proven", ["False", "True", "Fenced"]).await, &["Confirmation"]);
    check.delete(&format!("{REQUESTS}/proven")).await;
    stays("the fence", ["Drained", "NodeUnhealthy"], QUIET, async || lab.phase_and_reason("proven").await).await;
    lab.edit_fence_policy(json!({"releaseAfter": "1h"})).await;
    lab.set_ready("proven", "True").await;
    lab.expect_fence("proven", "Recovering", "Holding").await;
    lab.set_ready("proven", "Unknown").await;
    lab.expect_event("proven", "FenceEnding", "has failed again").await;
    lab.expect_released("proven").await;
}

#[tokio::test]
async fn a_machine_health_checks_request_fences_its_machines_node_and_no_namesake() {
    let (lab, check) = start("cluster.x-k8s.io/aggregate-to-manager").await;
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    lab.apply([json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "machines.cluster.x-k8s.io"},
        "spec": {
            "group": "cluster.x-k8s.io", "scope": "Namespaced", "names": {"kind": "Machine", "plural": "machines"},
            "versions": [{"name": "v1beta2", "served": true, "storage": true, "schema": schema}],
        },
    })])
    .await;
    for (name, provider) in [("ours", "metal://ours"), ("theirs", "metal://elsewhere")] {
        lab.dead_node(node(name).spec(json!({"providerID": format!("metal://{name}")}))).await;
        let machine = json!({
            "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine", "metadata": {"name": format!("m-{name}"), "namespace": "taintgate"},
            "spec": {"providerID": provider}, "status": {"nodeRef": {"name": name}},
        });
        let machine = found("the Machine", async || lab.api.try_create(&machine).await.ok()).await;
        let owners = owner("cluster.x-k8s.io/v1beta2", "Machine", api::name(&machine));
        let labels = json!({"cluster.x-k8s.io/cluster-name": "production"});
        request(&check, json!({"name": api::name(&machine), "labels": labels, "ownerReferences": owners})).await;
    }
    assert_says(&expect_outcome(&check, "m-theirs", ["False", "False", "NodeNotFound"]).await, &["providerID"]);
    expect_outcome(&check, "m-ours", ["True", "Unknown", "Admitted"]).await;
    assert!(lab.fence("theirs").await.is_null());

    lab.set_ready("ours", "True").await;
    expect_outcome(&check, "m-ours", ["False", "True", "NodeRecovered"]).await;
    lab.expect_released("ours").await;
}

#[tokio::test]
async fn a_tenants_request_is_not_served_and_one_that_cannot_be_resolved_keeps_no_other_alive() {
    let (lab, check) = start("cluster.x-k8s.io/aggregate-to-manager").await;
    lab.dead_node(node("n0")).await;
    lab.dead_node(node("drained").spec(json!({"unschedulable": true}))).await;
    let tenants = json!({"apiVersion": "taintgate.dev/v1alpha1", "kind": "NodeFenceRemediation", "metadata": {"name": "n0"}, "spec": {}});
    let tenants = api::path_of(&lab.api.create(&tenants.in_namespace("default")).await);
    let reason = async || condition_of(&lab.api.get(&tenants).await, "Succeeded")["reason"].clone();
    eventually("the tenant's request", "NamespaceNotServed", reason).await;
    request(&check, by_node_health_check("drained")).await;
    expect_outcome(&check, "drained", ["False", "False", "NodeInMaintenance"]).await;
    assert_eq!(lab.api.list(FENCES).await.len(), 0);

    lab.proxy.inject(|call| if call.path.contains("/machines/") { Fault::Refuse(500) } else { Fault::None });
    request(&check, json!({"name": "m", "ownerReferences": owner("cluster.x-k8s.io/v1beta2", "Machine", "m")})).await;
    request(&check, by_node_health_check("n0")).await;
    expect_outcome(&check, "n0", ["True", "Unknown", "Admitted"]).await;
    check.delete(&format!("{REQUESTS}/n0")).await;
    lab.expect_released("n0").await;
}
