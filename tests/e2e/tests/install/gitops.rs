//! An install that a GitOps controller can keep: the same bytes each time, and a certificate of the operator's own.

use taintgate_e2e::prelude::*;
use taintgate_testbed::{helm::helm, process::Output, repository};

use crate::{
    pods::{self, Replica},
    site::{GATE, NAMESPACE, Site, gated, template, with_workloads},
};

const CONFIGURATION: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/taintgate";

#[tokio::test]
async fn the_operator_makes_and_renews_a_certificate_that_applying_again_leaves_alone() {
    let webhook = json!({"certificate": {"source": "operator"}, "timeoutSeconds": 30, "daemonSets": {"enabled": true}});
    let values = json!({"webhook": webhook, "extraArgs": ["--webhook-cert-lifetime=18s"], "policies": {"network": {"injectTolerations": true}}});
    let render = async || template(gated().merged(values.clone()), &["--no-hooks"]).await.ok();
    let rendered = render().await;
    assert_eq!(render().await, rendered);

    let site = Site::start(with_workloads()).await;
    site.install_crds().await;
    site.join(node("system").labelled("pool", "system")).await;
    let sync =
        async |flags: &[&str]| site.kubectl_with_input(&[&["apply", "-f", "-"], flags].concat(), &rendered).await.ok();
    sync(&[]).await;
    let pods = pods::scheduled(&site, "operator", 2).await;
    let replicas = tokio::join!(Replica::start(&site, &pods[0], false), Replica::start(&site, &pods[1], true));
    site.observed("network").await;
    let agent = daemon_set("agent").pod_spec(json!({"nodeSelector": {"pool": "work"}}));
    eventually("the injection", true, async || site.api.dry_run(&agent).await.unwrap().to_string().contains(GATE))
        .await;
    site.api.create(&agent).await;
    let worker = node("worker").labelled("pool", "work");
    site.expect_admitted(&worker, [GATE]).await;

    // The third bundle is the first without the first certificate. Each change makes the API server connect anew.
    let bundle = async || site.api.get(CONFIGURATION).await["webhooks"][0]["clientConfig"]["caBundle"].take();
    let bundles = std::cell::RefCell::new(vec![bundle().await]);
    sync(&[]).await;
    sync(&["--server-side", "--force-conflicts"]).await;
    let renewals = async || {
        assert_eq!(taints(&site.api.dry_run(&worker).await.unwrap()), [GATE]);
        let now = bundle().await;
        let mut seen = bundles.borrow_mut();
        seen.push(now);
        seen.dedup();
        seen.len() >= 4
    };
    eventually("two renewals", true, renewals).await;

    // It restores a bundle that someone has overwritten, and may change nothing else.
    let wipe = json!([{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]);
    site.api.request(http::Method::PATCH, CONFIGURATION, "application/json-patch+json", &wipe).await.unwrap();
    eventually("the bundle", true, async || bundle().await.is_string()).await;
    site.expect_admitted(&worker, [GATE]).await;
    let operator = site.api.with_header("impersonate-user", &format!("system:serviceaccount:{NAMESPACE}:taintgate"));
    let widen = json!([{"op": "add", "path": "/webhooks/0/rules/0/resources/-", "value": "pods"}]);
    let refusal =
        operator.request(http::Method::PATCH, CONFIGURATION, "application/json-patch+json", &widen).await.unwrap_err();
    assert!(refusal.message.contains("may change only the caBundle"), "{refusal:?}");
    drop(replicas);
}

#[tokio::test]
async fn the_chart_works_as_a_subchart_and_renders_nothing_when_it_is_off() {
    let parent = tempfile::tempdir().unwrap();
    let dependency =
        json!({"name": "taintgate", "version": env!("CARGO_PKG_VERSION"), "condition": "taintgate.enabled"});
    let chart = json!({"apiVersion": "v2", "name": "platform", "version": "1.0.0", "dependencies": [dependency]});
    std::fs::write(parent.path().join("Chart.yaml"), chart.to_string()).unwrap();
    std::fs::create_dir(parent.path().join("charts")).unwrap();
    std::os::unix::fs::symlink(repository("deploy/helm/taintgate"), parent.path().join("charts/taintgate")).unwrap();
    let kinds = async |enabled: bool| {
        let own = gated().merged(json!({"enabled": enabled, "image": {"repository": "example.invalid/taintgate"}}));
        let mut helm = helm();
        helm.args(["template", "platform", "--kube-version=1.30.0", "--values=-"]).arg(parent.path());
        let rendered =
            Output::of(helm, &json!({"global": {"region": "north"}, "taintgate": own}).to_string()).await.ok();
        api::documents(&rendered).into_iter().map(|mut object| object["kind"].take()).collect::<Vec<_>>()
    };
    let on = kinds(true).await;
    assert!(on.contains(&json!("Deployment")) && on.contains(&json!("NodeTaintPolicy")), "{on:?}");
    assert_eq!(kinds(false).await, NONE);

    let all = json!({"enabled": false, "image": {"repository": ""}, "monitor": {"enabled": true}, "fence": {"enabled": true}});
    assert_eq!(api::documents(&template(gated().merged(all), &[]).await.ok()), NONE);
}
