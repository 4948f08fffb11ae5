//! The kubelet's part for taintgate's own pods: each runs the shipped binary with its container's command and
//! arguments, its Secret volumes and its ServiceAccount's token. Only paths and listening addresses are changed.

use std::{fs, path::PathBuf};

use base64::{Engine, prelude::BASE64_STANDARD};
use taintgate_e2e::prelude::*;
use taintgate_testbed::{operator::binary, ports::Port, process::Output};

/// A pod of the operator that runs.
pub struct Replica {
    pub pod: Value,
    pub operator: Operator,
    _spare: Port,
}

/// Waits until this many pods of a component are bound to nodes.
pub async fn scheduled(world: &World, component: &str, count: usize) -> Vec<Value> {
    let path =
        format!("{PODS}?labelSelector=app.kubernetes.io/component%3D{component}&fieldSelector=spec.nodeName!%3D");
    let bound = async || Some(world.api.list(&path).await).filter(|pods| pods.len() == count);
    found(&format!("{count} scheduled pods of the {component}"), bound).await
}

impl Replica {
    /// Starts the pod and waits for its probes. With no kube-proxy, the one replica that is `behind_service` listens
    /// on the webhook Service's own address, which is on loopback.
    pub async fn start(world: &World, pod: &Value, behind_service: bool) -> Self {
        let container = &pod["spec"]["containers"][0];
        assert!(container["command"].is_null(), "the image's entry point should run");
        let spare = Port::reserve();
        let mut args = arguments(world, pod).await;
        for arg in &mut args {
            if let Some(port) = arg.strip_prefix("--metrics-addr=:") {
                assert_eq!(port, port_of(pod, &container["readinessProbe"]["httpGet"]["port"]));
                assert_eq!(port, port_of(pod, &container["livenessProbe"]["httpGet"]["port"]));
                // The bed adds the address that counts.
                *arg = "--metrics-addr=0".to_owned();
            } else if let Some(port) = arg.strip_prefix("--webhook-addr=:") {
                let address = if behind_service { service_address(world, pod, port).await } else { spare.address() };
                *arg = format!("--webhook-addr={address}");
            }
        }
        let args: Vec<&str> = args.iter().map(String::as_str).collect();
        let operator = Operator::spawn(world, &kubeconfig(world, pod).await, &args).ready().await;
        for probe in ["livenessProbe", "readinessProbe"] {
            assert_eq!(operator.http(text(&container[probe]["httpGet"]["path"])).await.0, 200, "{probe}");
        }
        let kubelet = world.kubelet(text(&pod["spec"]["nodeName"]));
        found("the pod's status to be taken", async || kubelet.report(pod, None).await.ok()).await;
        Self { pod: pod.clone(), operator, _spare: spare }
    }

    pub async fn told_to_stop(&self, world: &World) {
        let path = api::pod_path(&self.pod);
        let terminating = async || world.api.get(&path).await["metadata"]["deletionTimestamp"].is_string();
        eventually("the operator's pod to be terminating", true, terminating).await;
    }

    pub async fn stop(&self, world: &World) {
        assert!(self.operator.stop().await.success());
        world.api.delete(&api::pod_path(&self.pod)).await;
    }
}

/// Runs a Job's pod to its end, and does not report that yet.
pub async fn run(world: &World, pod: &Value) -> Output {
    let command = text(&pod["spec"]["containers"][0]["command"][0]);
    let program = command.strip_prefix("/usr/local/bin/").expect("a program of the image");
    let mut command = world.command(binary(program));
    let kubeconfig = kubeconfig(world, pod).await;
    command.args(arguments(world, pod).await).arg("--kubeconfig").arg(&kubeconfig).env("KUBECONFIG", &kubeconfig);
    Output::of(command, "").await
}

pub async fn report_success(world: &World, pod: &Value) {
    let (kubelet, path) = (world.kubelet(text(&pod["spec"]["nodeName"])), format!("{}/status", api::pod_path(pod)));
    let status = json!({"status": {"phase": "Succeeded"}});
    found("the pod's status to be taken", async || kubelet.api.try_patch(&path, &status).await.ok()).await;
}

/// Requests go through the world's proxy, so a 403 fails the test.
async fn kubeconfig(world: &World, pod: &Value) -> PathBuf {
    let namespace = text(&pod["metadata"]["namespace"]);
    let token = world.token(namespace, text(&pod["spec"]["serviceAccountName"])).await;
    world.write_kubeconfig(&world.proxy.url, &token, namespace)
}

/// The container's arguments, with each mount's path changed to a folder that holds its Secret.
async fn arguments(world: &World, pod: &Value) -> Vec<String> {
    let container = &pod["spec"]["containers"][0];
    let mut args: Vec<String> = items(&container["args"]).iter().map(|arg| text(arg).to_owned()).collect();
    for mount in items(&container["volumeMounts"]) {
        let volume =
            items(&pod["spec"]["volumes"]).iter().find(|volume| volume["name"] == mount["name"]).expect("a volume");
        let (namespace, name) = (text(&pod["metadata"]["namespace"]), text(&volume["secret"]["secretName"]));
        let secret = world.api.get(&format!("/api/v1/namespaces/{namespace}/secrets/{name}")).await;
        let folder = world.scratch(name);
        fs::create_dir(&folder).expect("create a folder");
        for (file, contents) in secret["data"].as_object().expect("a Secret") {
            fs::write(folder.join(file), BASE64_STANDARD.decode(text(contents)).expect("base64")).expect("write");
        }
        args.iter_mut().for_each(|arg| *arg = arg.replace(text(&mount["mountPath"]), &folder.to_string_lossy()));
    }
    args
}

/// Where the API server calls the webhook, after a check that the Service would forward that to the pod's port.
async fn service_address(world: &World, pod: &Value, port: &str) -> String {
    let namespace = text(&pod["metadata"]["namespace"]);
    let service = world.api.get(&format!("/api/v1/namespaces/{namespace}/services/taintgate-webhook")).await;
    let spec = &service["spec"];
    let selector = spec["selector"].as_object().expect("a selector");
    assert!(selector.iter().all(|(key, value)| pod["metadata"]["labels"][key] == *value), "{selector:?}");
    assert_eq!(port, port_of(pod, &spec["ports"][0]["targetPort"]));
    assert!(text(&spec["clusterIP"]).starts_with("127."));
    format!("{}:{}", text(&spec["clusterIP"]), spec["ports"][0]["port"])
}

fn port_of(pod: &Value, name: &Value) -> String {
    let ports = items(&pod["spec"]["containers"][0]["ports"]);
    ports.iter().find(|port| port["name"] == *name).expect("a named port")["containerPort"].to_string()
}
