//! A cluster's first node, with no CNI and no working Service, as docs/install.md and docs/recipes.md describe it.

use taintgate_e2e::{assert_says, prelude::*};
use taintgate_testbed::{
    guest::{
        Machine,
        files::BUSYBOX,
        network::{API_PORT, HOST},
    },
    repository,
};

use super::lab::{Lab, NAMESPACE, OPERATORS, WORKER, chart, is_ready, is_running, is_unschedulable, workload};

const EXAMPLE: &str = "examples/bootstrap.yaml";
const GATE: &str = "taintgate.dev/no-cni";

pub async fn play(lab: &Lab) {
    let first = lab.power_on(&Machine { lacks_cni: true, ..lab.machine(WORKER) });
    lab.api.create(&namespace(NAMESPACE).labelled("pod-security.kubernetes.io/enforce", "privileged")).await;
    let values = format!("--set=hostNetwork=true,apiServer.host={HOST},apiServer.port={API_PORT}");
    lab.release("install", &chart(), &[&values]).await;
    let replicas = async || {
        let pods = lab.api.list(OPERATORS).await;
        [is_ready, is_unschedulable].map(|test| pods.iter().filter(|pod| test(pod)).count())
    };
    eventually("one replica to be Ready, and the other to wait for a node of its own", [1, 1], replicas).await;
    assert_says(text(&condition_of(&lab.node(WORKER).await, "Ready")["message"]), &["NetworkReady=false"]);
    lab.say("the operator is Ready on the host's network, on a node that is not");

    let example = repository(EXAMPLE);
    let objects = api::documents(&std::fs::read_to_string(&example).expect("read the example"));
    let image = text(&objects[1]["spec"]["containers"][0]["image"]);
    first.run(&format!("ctr --namespace k8s.io images tag {BUSYBOX} {image}")).await;
    lab.api.apply(&objects[0]).await;
    lab.expect_taints(WORKER, [GATE]).await;
    assert_says(
        text(&lab.expect_waiting("no-cni", WORKER, "ConditionNotMet").await["message"]),
        &["NetworkReady=false"],
    );
    lab.kubectl(&["apply", "--filename", &example.to_string_lossy()]).await.ok();
    let not_ready = json!({"key": "node.kubernetes.io/not-ready", "operator": "Exists"});
    lab.api.create(&workload().spec(json!({"tolerations": [not_ready]}))).await;
    lab.expect_pod("bootstrap", "to run", is_running).await;
    lab.expect_pod("workload", "to wait", is_unschedulable).await;
    lab.say("the bootstrap pod runs on the held node, and a workload waits");

    first.install_cni().await;
    lab.expect_taints(WORKER, NONE).await;
    lab.expect_pod("workload", "to run", is_running).await;
    lab.say("with a CNI the node is released, and the workload runs");
}
