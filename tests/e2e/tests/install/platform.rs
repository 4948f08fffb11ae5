//! The values that a platform team sets on every chart, and the limit on the operator's writes.

use taintgate_e2e::{assert_says, prelude::*};

use crate::site::{GATE, NAMESPACE, Site, gated, template, the};

/// With every component on.
async fn render(values: Value, flags: &[&str]) -> Vec<Value> {
    let on = json!({"enabled": true});
    let agent = json!({"enabled": true, "keySecret": "key"});
    let fence = json!({"enabled": true, "power": on, "remediation": on, "agent": agent});
    let all = json!({"monitor": {"enabled": true, "replicas": 2}, "fence": fence, "jobs": on, "networkPolicy": on});
    api::documents(&template(all.merged(values), flags).await.ok())
}

fn pods(objects: &[Value]) -> Vec<&Value> {
    let workloads = objects.iter().filter(|object| matches!(text(&object["kind"]), "Deployment" | "DaemonSet"));
    let pods: Vec<&Value> = workloads.map(|workload| &workload["spec"]["template"]).collect();
    assert_eq!(pods.len(), 4);
    pods
}

#[tokio::test]
async fn common_labels_reach_every_object_and_pod_and_no_selector() {
    let objects = render(json!({"commonLabels": {"team": "007"}}), &[]).await;
    for object in objects.iter().chain(pods(&objects)) {
        assert_eq!(object["metadata"]["labels"]["team"], "007", "{object}");
        assert!(!object["spec"]["selector"].to_string().contains("team"));
    }
}

#[tokio::test]
async fn openshift_assigns_the_user_and_given_security_contexts_replace_the_defaults() {
    for pod in pods(&render(json!({}), &[]).await) {
        assert_eq!(pod["spec"]["securityContext"]["runAsUser"], 65532);
    }
    for pod in pods(&render(json!({}), &["--api-versions=security.openshift.io/v1"]).await) {
        assert!(pod["spec"]["securityContext"]["runAsNonRoot"] == true && !pod.to_string().contains("65532"), "{pod}");
    }
    let values =
        json!({"podSecurityContext": {"runAsUser": 1000670000}, "securityContext": {"readOnlyRootFilesystem": false}});
    for pod in pods(&render(values.clone(), &[]).await) {
        assert_eq!(pod["spec"]["securityContext"], values["podSecurityContext"]);
        assert_eq!(pod["spec"]["containers"][0]["securityContext"], values["securityContext"]);
    }
}

#[tokio::test]
async fn without_rbac_only_the_roles_and_bindings_go_and_the_account_can_be_the_users_own() {
    let is_rbac = |object: &Value| text(&object["apiVersion"]).starts_with("rbac.");
    let mut expected = render(json!({}), &[]).await;
    expected.retain(|object| !is_rbac(object));
    assert_eq!(render(json!({"rbac": {"create": false}}), &[]).await, expected);

    let objects = render(json!({"serviceAccount": {"create": false, "name": "mine"}}), &[]).await;
    assert!(!objects.iter().any(|object| object["kind"] == "ServiceAccount" && api::name(object) == "mine"));
    assert_eq!(the(&objects, "RoleBinding", "taintgate-jobs")["subjects"][0]["name"], "mine");
    assert!(!json!(objects).to_string().contains(&format!("serviceaccount:{NAMESPACE}:taintgate'")));
}

#[tokio::test]
async fn the_operator_gates_under_those_values_and_may_write_nothing_else_of_a_node() {
    let peer = json!([{"namespaceSelector": {"matchLabels": {"team": "monitoring"}}}]);
    let values = json!({
        "serviceAccount": {"name": "mine", "annotations": {"example.com/role": "gate"}},
        "env": [{"name": "HTTPS_PROXY", "value": ""}], "commonLabels": {"team": "platform"},
        "networkPolicy": {"enabled": true, "metricsFrom": peer}, "policies": {"network": {"publishCondition": true}},
    });
    let (site, replica) = Site::install(gated().merged(values)).await;
    assert_eq!(replica.pod["spec"]["serviceAccountName"], "mine");
    assert_eq!(replica.pod["spec"]["containers"][0]["env"][0]["name"], "HTTPS_PROXY");
    let rules =
        site.api.get(&format!("/apis/networking.k8s.io/v1/namespaces/{NAMESPACE}/networkpolicies/taintgate")).await;
    let port = |number: u16| json!([{"port": number, "protocol": "TCP"}]);
    assert_eq!(rules["spec"]["ingress"], json!([{"ports": port(9443)}, {"ports": port(8080), "from": peer}]));
    assert_eq!(rules["spec"]["egress"], json!([{}]));

    let kubelet = site.join(node("a").labelled("pool", "work").annotated("example.com/note", "kept")).await;
    let operator = site.api.with_header("impersonate-user", &format!("system:serviceaccount:{NAMESPACE}:mine"));
    let refusal = async |part: &str, patch: &Value| {
        let (path, kind) = (format!("{NODES}/a{part}?dryRun=All"), "application/strategic-merge-patch+json");
        operator.request(http::Method::PATCH, &path, kind, patch).await.err().map(|refusal| refusal.message)
    };
    let cordon = json!({"spec": {"unschedulable": true}});
    eventually("the limit to take effect", true, async || refusal("", &cordon).await.is_some()).await;
    let cases = [
        ("", cordon, "but its taints"),
        ("", json!({"metadata": {"labels": {"pool": "other"}}}), "labels"),
        ("/status", json!({"metadata": {"labels": {"pool": null}}}), "labels"),
        ("", json!({"metadata": {"finalizers": ["example.com/stay"]}}), "finalizers"),
        ("", json!({"metadata": {"annotations": {"example.com/note": null}}}), "annotations under"),
        ("", json!({"metadata": {"annotations": {"example.com/new": ""}}}), "annotations under"),
        ("/status", json!({"status": {"allocatable": {"example.com/gpu": "8"}}}), "conditions under"),
        ("/status", json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}), "conditions under"),
        ("/status", json!({"status": {"conditions": [{"type": "Ready", "$patch": "delete"}]}}), "conditions under"),
    ];
    for (part, patch, cause) in cases {
        assert_says(
            &refusal(part, &patch).await.unwrap_or_else(|| panic!("{patch} passed")),
            &["taintgate may", cause],
        );
    }

    site.api.create(&daemon_set("agent").tolerating_all()).await;
    let published = async || condition_of(&site.node("a").await, GATE)["status"].clone();
    site.expect_taints("a", [GATE]).await;
    eventually("the condition", "False", published).await;
    kubelet.start("agent").await;
    site.expect_taints("a", NONE).await;
    eventually("the condition", "True", published).await;
}
