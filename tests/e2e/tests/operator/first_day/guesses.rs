//! What an agent is taken to need, where names and images mislead.

use super::*;

/// The workloads that `validate` finds kept out by a policy that waits for `kube-system/agent`.
async fn kept_out(agent: Value, others: &[Value]) -> Vec<String> {
    let gate = policy("gate", &[api::name(&agent)]);
    let mut command = std::process::Command::new(binary("kubectl-ntp"));
    command.args(["validate", "-o", "json", "-f", "-"]);
    let output = Output::of(command, &stream(&[&[gate, agent.tolerating_all()], others].concat())).await;
    let result: Value = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    items(&result["findings"])
        .iter()
        .map(|finding| text(&finding["object"]).rsplit('/').next().unwrap().to_owned())
        .collect()
}

fn running(kind: &str, name: &str, image: &str) -> Value {
    workload(kind, &format!("kube-system/{name}"), json!({"container": {"image": image}}))
}

#[tokio::test]
async fn a_publishers_name_or_an_exporters_makes_no_role() {
    let others = [
        running("Deployment", "disks", "example.invalid/cloud-provider-gcp/persistent-disk-csi-driver:v1"),
        running("DaemonSet", "kube-proxy-metrics-exporter", "example.invalid/agent"),
        running("Deployment", "cloud", "example.invalid/cloud-provider-gcp/cloud-controller-manager:v1"),
    ];
    assert_eq!(kept_out(daemon_set("agent"), &others).await, ["cloud"]);
}

#[tokio::test]
async fn a_device_plugin_needs_the_daemon_sets_that_come_with_it() {
    let paths = json!({"hostPaths": ["/var/lib/kubelet/device-plugins"]});
    let plugin = workload("DaemonSet", "kube-system/nvidia-device-plugin", paths);
    let others =
        ["nvidia-driver", "nvidia-operator-validator", "nvidia-dcgm-exporter", "usb-device-logger"].map(daemon_set);
    assert_eq!(kept_out(plugin, &others).await, ["nvidia-driver", "nvidia-operator-validator"]);
}

#[tokio::test]
async fn an_operator_is_needed_only_by_a_known_kind_of_agent_and_a_label_dismisses_the_guess() {
    let [agent, operator] = cilium();
    assert_eq!(kept_out(agent.clone(), std::slice::from_ref(&operator)).await, ["cilium-operator"]);
    assert_eq!(kept_out(daemon_set("cilium-logs"), std::slice::from_ref(&operator)).await, NONE);
    assert_eq!(kept_out(agent, &[operator.labelled("taintgate.dev/needed", "false")]).await, NONE);
}
