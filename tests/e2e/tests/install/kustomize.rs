//! The base and its webhook overlay, applied by kubectl.

use std::process::Command;

use taintgate_e2e::prelude::*;
use taintgate_testbed::{operator::binary, process::Output, repository, tools::Kit};

use crate::{
    pods::{self, Replica},
    site::{GATE, template, the, with_workloads},
};

#[tokio::test]
async fn the_base_installs_the_crds_and_an_operator_that_works() {
    let world = World::idle(with_workloads()).await;
    let kubelet = world.join(node("a")).await;
    let applied = world.kubectl(&["apply", "-k", &repository("deploy/base").to_string_lossy()]).await;
    assert_eq!(applied.stderr, "");
    applied.ok();

    let mut crds = Command::new(binary("taintgate"));
    crds.arg("crds");
    for crd in api::documents(&Output::of(crds, "").await.ok()) {
        let established =
            async || condition_of(&world.api.get(&api::path_of(&crd)).await, "Established")["status"].clone();
        eventually(api::name(&crd), "True", established).await;
        // kubectl reads YAML 1.1, in which a bare `On` is a boolean.
        let schema =
            |crd: &Value| crd["spec"]["versions"][0]["schema"].to_string().replace(".0,", ",").replace(".0}", "}");
        assert_eq!(schema(&world.api.get(&api::path_of(&crd)).await), schema(&crd));
    }
    let _replica = Replica::start(&world, &pods::scheduled(&world, "operator", 2).await[0], true).await;
    world.enforce([daemon_set("agent").tolerating_all(), policy("network", &["agent"])]).await;
    world.expect_taints("a", [GATE]).await;
    kubelet.start("agent").await;
    world.expect_taints("a", NONE).await;
    eventually("the webhook", [GATE], async || taints(&world.api.dry_run(&node("b")).await.unwrap())).await;
}

#[tokio::test]
async fn the_webhook_overlay_gives_the_charts_pod_and_takes_its_certificate_from_cert_manager() {
    let mut kubectl = Command::new(Kit::kubernetes().program("kubectl"));
    kubectl.args(["kustomize", "--kubeconfig=/dev/null"]).arg(repository("deploy/webhook"));
    let overlay = api::documents(&Output::of(kubectl, "").await.ok());
    let chart =
        api::documents(&template(json!({"webhook": {"certificate": {"source": "cert-manager"}}}), &[]).await.ok());
    let deployment = &the(&overlay, "Deployment", "taintgate")["spec"];
    assert_eq!(deployment, &the(&chart, "Deployment", "taintgate")["spec"]);
    assert!(overlay.iter().all(|object| api::name(object) != "taintgate-certificate"));

    let webhook = the(&overlay, "MutatingWebhookConfiguration", "taintgate");
    let source = text(&webhook["metadata"]["annotations"]["cert-manager.io/inject-ca-from"]);
    let certificate = &the(&overlay, "Certificate", source.strip_prefix("taintgate/").expect("a namespace"))["spec"];
    let service = &webhook["webhooks"][0]["clientConfig"]["service"];
    the(&overlay, "Service", text(&service["name"]));
    the(&overlay, "Issuer", text(&certificate["issuerRef"]["name"]));
    assert_eq!(
        certificate["dnsNames"],
        json!([format!("{}.{}.svc", text(&service["name"]), text(&service["namespace"]))])
    );
    assert_eq!(certificate["secretName"], deployment["template"]["spec"]["volumes"][0]["secret"]["secretName"]);
}
