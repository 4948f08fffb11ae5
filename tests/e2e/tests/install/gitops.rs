//! An install that a GitOps controller can keep: the same bytes each time, and a certificate of the operator's own.

use base64::{Engine, prelude::BASE64_STANDARD};
use taintgate_e2e::prelude::*;
use taintgate_testbed::{helm::helm, process::Output, repository};

use crate::{
    pods::{self, Replica},
    site::{GATE, NAMESPACE, Site, gated, template, with_workloads},
};

const CONFIGURATION: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/taintgate";

#[tokio::test]
async fn the_operator_makes_and_renews_a_certificate_that_applying_again_leaves_alone() {
    let webhook = json!({"timeoutSeconds": 30});
    let values = json!({"webhook": webhook, "extraArgs": ["--webhook-cert-lifetime=18s"]});
    let render = async || template(gated().merged(values.clone()), &[]).await.ok();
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
async fn a_damaged_certificate_in_the_secret_is_replaced_and_never_published() {
    let (site, _replica) = Site::install(json!({"webhook": {"timeoutSeconds": 30}})).await;
    let bundles =
        History::record(&site.api, "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations").await;
    let secret = format!("/api/v1/namespaces/{NAMESPACE}/secrets/taintgate-certificate");
    let decoded = |encoded: &Value| String::from_utf8(BASE64_STANDARD.decode(text(encoded)).unwrap()).unwrap();
    let pairs = async || {
        serde_json::from_str::<Value>(&decoded(&site.api.get(&secret).await["data"]["certificates.json"])).unwrap()
    };
    let mut damaged = pairs().await;
    let whole = text(&damaged[0]["certificate"]).to_owned();
    damaged[0]["certificate"] = json!(whole[..200]);
    site.api.patch(&secret, &json!({"stringData": {"certificates.json": damaged.to_string()}})).await;

    let replaced = found("a new pair", async || Some(pairs().await).filter(|pairs| *pairs != damaged)).await;
    let new = text(&replaced[0]["certificate"]);
    let bundle = |configuration: &Value| decoded(&configuration["webhooks"][0]["clientConfig"]["caBundle"]);
    eventually("the bundle", new, async || bundle(&site.api.get(CONFIGURATION).await)).await;
    assert!(bundles.of("taintgate").await.iter().all(|revision| [&whole, new].contains(&&*bundle(revision))));
    site.enforce([policy("network", &["absent"])]).await;
    site.expect_admitted(&node("new"), [GATE]).await;
}

#[tokio::test]
async fn an_upgrade_succeeds_after_a_provider_has_edited_the_webhooks_namespace_selectors() {
    let values = json!({"webhook": {"daemonSets": {"namespaces": ["kube-system"]}}});
    let (site, _replica) = Site::install(values.clone()).await;
    let mut configuration = site.api.get(CONFIGURATION).await;
    let selector = json!({"matchExpressions": [{"key": "control-plane", "operator": "NotIn", "values": ["true"]}]});
    configuration["webhooks"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|webhook| webhook["namespaceSelector"] = selector.clone());
    let provider = site.api.with_header("user-agent", "admissionsenforcer");
    provider.request(http::Method::PUT, CONFIGURATION, "application/json", &configuration).await.unwrap();

    site.release("upgrade", values.merged(json!({"webhook": {"timeoutSeconds": 30}}))).await;
    let upgraded = site.api.get(CONFIGURATION).await;
    assert_eq!(upgraded["webhooks"][0]["clientConfig"], configuration["webhooks"][0]["clientConfig"]);
    site.enforce([policy("network", &["agent"]).spec(json!({"pods": [{"namespace": "default"}]}))]).await;
    for (namespace, is_injected) in [("kube-system", true), ("default", false)] {
        let admitted = site.api.dry_run(&daemon_set("agent").in_namespace(namespace)).await.unwrap();
        assert_eq!(admitted.to_string().contains(GATE), is_injected);
    }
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
