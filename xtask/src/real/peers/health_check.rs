//! medik8s' Node Health Check operator drives the fence controller, under its own role and the chart's. The kubelets are
//! simulated.

use std::fs;

use taintgate_e2e::{ntp, prelude::*};
use taintgate_testbed::{ports::Port, process::Process, tls};

use super::Flags;
use crate::real::lab::{IMAGE, NAMESPACE, chart};

pub const FILES: [&str; 2] = ["crd/bases/remediation.medik8s.io_nodehealthchecks.yaml", "rbac/role.yaml"];
/// The operator expects this name of its Deployment and of its account.
const MANAGER: &str = "node-healthcheck-controller-manager";
const CHECK: &str = "/apis/remediation.medik8s.io/v1alpha1/nodehealthchecks/workers";
const REQUESTS: &str = "/apis/taintgate.dev/v1alpha1/namespaces/taintgate/nodefenceremediations";
const FENCES: &str = "/apis/taintgate.dev/v1alpha1/nodefences";

async fn start_controller(world: &World) -> Operator {
    let unhealthy = json!([{"type": "Ready", "status": "Unknown"}]);
    let policy =
        json!({"requestsOnly": true, "unhealthy": unhealthy, "releaseAfter": "5s", "proofs": {"margin": "2s"}});
    let fence = json!({"enabled": true, "remediation": {"enabled": true}, "policies": {"all": policy}});
    let (chart, image) = (chart().display().to_string(), format!("--set=image.repository={IMAGE}"));
    let args = ["template", "taintgate", &chart, &image, &format!("--set-json=fence={fence}")];
    let objects = api::documents(&world.helm_in(NAMESPACE, &args, "").await.ok()).into_iter();
    world
        .apply(
            objects.filter(|object| object["metadata"]["labels"]["app.kubernetes.io/component"] == "fence-controller"),
        )
        .await;
    let kubeconfig = world.write_kubeconfig(&world.url, &world.token(NAMESPACE, "taintgate-fence").await, NAMESPACE);
    Operator::spawn(world, &kubeconfig, &["fence", "controller", "--remediations"]).ready().await
}

async fn start_health_check(world: &World, flags: &Flags) -> Process {
    let (program, config) =
        flags.node_healthcheck.as_ref().zip(flags.node_healthcheck_config.as_ref()).expect("its flags");
    let [crd, role] =
        FILES.map(|file| api::documents(&fs::read_to_string(config.join(file)).expect("read its config")).remove(0));
    let deployment = daemon_set(MANAGER).merged(json!({"kind": "Deployment"}));
    world.apply(super::account(MANAGER, role["rules"].clone()).into_iter().chain([crd, deployment])).await;
    found("its CRD", async || world.api.try_get(CHECK.trim_end_matches("/workers")).await.ok()).await;

    // Its webhook is not registered, and needs a certificate all the same. It listens on every address, and the scene's
    // network has loopback alone.
    let folder = world.scratch("node-healthcheck");
    tls::write_certificate(&folder.join("k8s-webhook-server/serving-certs"));
    let kubeconfig = world.write_kubeconfig(&world.url, &world.token("kube-system", MANAGER).await, "kube-system");
    let mut command = world.command(program);
    command.env("KUBECONFIG", kubeconfig).env("TMPDIR", &folder).env("DEPLOYMENT_NAMESPACE", "kube-system");
    command.args([
        "--leader-elect=false",
        "--metrics-bind-address=0",
        "--health-probe-bind-address",
        &Port::reserve().address(),
    ]);
    Process::spawn(&mut command, &folder.join("log"))
}

pub async fn play(flags: &Flags) {
    let options = Options { controllers: vec!["clusterrole-aggregation-controller"], ..Options::api_only() };
    let world = World::around(Cluster::with(options).await).await;
    for number in 0..4 {
        let kubelet = world.join(node(&format!("n{number}"))).await;
        world.label(&kubelet.name, "node-role.kubernetes.io/worker", Some("")).await;
    }
    let (controller, health_check) = (start_controller(&world).await, start_health_check(&world, flags).await);
    let template = json!({"apiVersion": "taintgate.dev/v1alpha1", "kind": "NodeFenceRemediationTemplate", "namespace": NAMESPACE, "name": "taintgate"});
    let spec = json!({
        "selector": {"matchLabels": {"node-role.kubernetes.io/worker": ""}}, "minHealthy": "51%", "remediationTemplate": template,
        "unhealthyConditions": [{"type": "Ready", "status": "Unknown", "duration": "3s"}],
    });
    let check = json!({"apiVersion": "remediation.medik8s.io/v1alpha1", "kind": "NodeHealthCheck", "metadata": {"name": "workers"}, "spec": spec});
    world.api.create(&check).await;
    let state = async |node: &str| {
        assert!(health_check.status().is_none(), "the health check exited:\n{}", health_check.tail(20));
        let request = world.api.list(REQUESTS).await.into_iter().find(|request| api::name(request).starts_with(node));
        json!([
            world.api.get(CHECK).await["status"]["phase"],
            condition_of(&request.unwrap_or_default(), "Succeeded")["reason"],
            world.api.get(&format!("{FENCES}/{node}")).await["status"]["phase"],
        ])
    };
    let expect = async |node, expected: Value| {
        eventually("the check, the request and the NodeFence", expected, async || state(node).await).await
    };
    let set_ready = async |node, status| world.kubelet(node).set_condition("Ready", status, "").await;
    expect("n0", json!(["Enabled", null, null])).await;

    set_ready("n0", "Unknown").await;
    expect("n0", json!(["Remediating", "Admitted", "Admitted"])).await;
    ntp(&world, &["confirm-off", "n0", "--yes"]).await.ok();
    expect("n0", json!(["Remediating", "Fenced", "Drained"])).await;
    world.kubelet("n0").reboot().await;
    set_ready("n0", "True").await;
    expect("n0", json!(["Enabled", null, null])).await;
    assert_eq!(world.taints("n0").await, NONE);
    println!("an unhealthy node got a request, was fenced, and was released once it was back");

    let step = json!({"remediationTemplate": template, "order": 1, "timeout": "20s"});
    world.api.patch(CHECK, &json!({"spec": {"remediationTemplate": null, "escalatingRemediations": [step]}})).await;
    set_ready("n1", "Unknown").await;
    expect("n1", json!(["Remediating", "Admitted", "Admitted"])).await;
    expect("n1", json!(["Remediating", "TimedOut", null])).await;
    let given_up = async || controller.metric("taintgate_fence_given_up_nodes").await;
    eventually("the alert's metric", Some(1.0), given_up).await;
    set_ready("n1", "True").await;
    expect("n1", json!(["Enabled", null, null])).await;
    eventually("the alert's metric", Some(0.0), given_up).await;
    println!("its timeout ended a fence that had no proof, and the metric counted the node until it was back");
}
