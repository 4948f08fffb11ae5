//! What the chart makes of its values, with no cluster.

use taintgate_e2e::prelude::*;
use taintgate_testbed::repository;

use crate::site::{NAMESPACE, template, the};

const BETA: &str = "--api-versions=admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy";
const STABLE: &str = "--api-versions=admissionregistration.k8s.io/v1/MutatingAdmissionPolicy";

#[tokio::test]
async fn bad_values_are_refused_by_name() {
    let policy = |spec: Value| json!({"policies": {"network": spec}});
    let cases = [
        (json!({"image": {"repository": ""}}), "use a released chart, or run `cargo xtask image"),
        (json!({"commonLabels": {"helm.sh/chart": "mine"}}), "commonLabels sets helm.sh/chart"),
        (json!({"serviceAccount": {"name": "it's"}}), "name"),
        (json!({"image": {"repository": "example.invalid/taintgate:1"}}), "move that to image.tag"),
        (json!({"replicaCount": 3}), "replicaCount"),
        (json!({"webhook": {"enable": false}}), "enable"),
        (json!({"webhook": {"failurePolicy": "Deny"}}), "failurePolicy"),
        (json!({"webhook": {"port": 8080}}), "webhook.port and metrics.port are the same"),
        (json!({"webhook": {"certificate": {"issuerRef": {"name": "ca"}}}}), "source=cert-manager"),
        (json!({"resources": {"limits": {"memory": "128MB"}}}), "memory"),
        (json!({"apiServer": {"host": "https://127.0.0.1:6443"}}), "leave out the scheme"),
        (json!({"podLabels": {"app.kubernetes.io/name": "mine"}}), "podLabels sets app.kubernetes.io/name"),
        (json!({"policies": {"Not_A_Name": {}}}), "Not_A_Name"),
        (policy(json!({"nodeSelecter": {}})), "policies.network.nodeSelecter is not a field"),
        (
            policy(json!({"daemonSets": [{"nam": "a"}]})),
            "daemonSets[0].nam is not a field of a NodeTaintPolicy: use one of",
        ),
        (json!({"admissionPolicies": {"taintNewNodes": "yes"}}), "taintNewNodes"),
    ];
    for (values, expected) in cases {
        let error = template(values.clone(), &[BETA]).await.err();
        assert!(error.contains(expected), "{values}: {error}");
    }
}

#[tokio::test]
async fn the_mutating_policy_takes_the_newest_version_that_is_served() {
    let tainting = |value: Value| json!({"admissionPolicies": {"taintNewNodes": value}});
    let cases = [(json!({}), &[BETA][..], "v1beta1"), (tainting(json!({"network": {}})), &[BETA, STABLE], "v1")];
    for (values, flags, version) in cases {
        let objects = api::documents(&template(values.clone(), flags).await.ok());
        for kind in ["MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding"] {
            assert_eq!(
                the(&objects, kind, "taintgate")["apiVersion"],
                format!("admissionregistration.k8s.io/{version}")
            );
        }
    }
    for (values, flags) in [(json!({}), &[][..]), (tainting(json!(false)), &[BETA])] {
        assert!(!template(values, flags).await.ok().contains("kind: MutatingAdmissionPolicy"));
    }
}

#[tokio::test]
async fn the_marker_can_be_turned_off() {
    for marker in [true, false] {
        let rendered = template(json!({"clusterAutoscaler": {"marker": marker}}), &[BETA]).await.ok();
        assert_eq!([rendered.contains(MARKER), !rendered.contains("--no-autoscaler-marker")], [marker; 2]);
    }
}

#[tokio::test]
async fn what_helm_template_prints_has_no_uninstall_job_and_is_the_same_each_time() {
    let rendered = template(json!({"cleanup": {"deletePolicies": true}}), &[]).await.ok();
    assert!(!rendered.contains("helm.sh/hook") && !rendered.contains("taintgate-cleanup"), "{rendered}");
    assert_eq!(template(json!({}), &[]).await.ok(), rendered);
}

#[tokio::test]
async fn text_in_values_stays_text() {
    let odd = "yes: [{{ .Release.Name }}] # \"'\n---\nkind: Secret";
    let spec = json!({"conditions": [{"type": "Ready", "status": "True", "messageExcludes": odd}]});
    let values = json!({
        "webhook": {"enabled": false}, "image": {"tag": "1.10"}, "priorityClassName": "true",
        "extraArgs": [odd], "transientTaints": ["example.com/*"], "podAnnotations": {"note": odd}, "policies": {"123": spec},
    });
    let objects = api::documents(&template(values, &[]).await.ok());
    let pod = &the(&objects, "Deployment", "taintgate")["spec"]["template"];
    let container = &pod["spec"]["containers"][0];
    assert!(
        items(&container["args"]).ends_with(&[json!("--transient-taint=example.com/*"), json!(odd)]),
        "{container}"
    );
    assert_eq!(container["image"], "example.invalid/taintgate:1.10");
    assert_eq!(pod["metadata"]["annotations"]["note"], odd);
    assert_eq!(pod["spec"]["priorityClassName"], "true");
    assert_eq!(the(&objects, "NodeTaintPolicy", "123")["spec"], spec);
}

#[tokio::test]
async fn the_monitoring_objects_find_the_operator_and_carry_the_tested_files() {
    let on = json!({"enabled": true, "labels": {"release": "prometheus"}});
    let values = json!({"webhook": {"enabled": false}, "metrics": {"serviceMonitor": on, "prometheusRule": on, "dashboard": on}});
    let objects = api::documents(&template(values, &[]).await.ok());
    let selects = |selector: &Value, object: &Value| {
        selector.as_object().expect("labels").iter().all(|(key, value)| object["metadata"]["labels"][key] == *value)
    };
    let (monitor, service) =
        (the(&objects, "ServiceMonitor", "taintgate"), the(&objects, "Service", "taintgate-metrics"));
    assert!(selects(&monitor["spec"]["selector"]["matchLabels"], service));
    assert!(selects(&service["spec"]["selector"], &the(&objects, "Deployment", "taintgate")["spec"]["template"]));
    assert_eq!(monitor["spec"]["endpoints"][0]["port"], service["spec"]["ports"][0]["name"]);

    let file = |name: &str| std::fs::read_to_string(repository("deploy/helm/taintgate/files").join(name)).expect(name);
    let (rule, dashboard) =
        (the(&objects, "PrometheusRule", "taintgate"), the(&objects, "ConfigMap", "taintgate-dashboard"));
    assert_eq!(rule["spec"], api::documents(&file("alerts.yaml"))[0]);
    assert_eq!(dashboard["data"]["taintgate.json"], file("dashboard.json"));
    for object in [monitor, rule, dashboard] {
        assert!(
            selects(&on["labels"], object) && object["metadata"]["namespace"] == NAMESPACE,
            "{}",
            object["metadata"]
        );
    }
}

#[tokio::test]
async fn the_right_to_evict_is_granted_only_when_asked_for() {
    for enabled in [false, true] {
        let rendered = template(json!({"earlyPods": {"evict": {"enabled": enabled}}}), &[]).await.ok();
        assert_eq!(rendered.contains("pods/eviction"), enabled);
    }
}
