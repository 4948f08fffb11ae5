//! What an agent is taken to need, where names and images mislead.

use super::*;
use crate::analyse::validate::Validation;

/// The workloads that `validate` finds kept out by a policy that waits for the agent.
fn kept_out(agent: Value, others: &[Value]) -> Vec<String> {
    let mut gate = policy("gate", &[], json!({}));
    gate["spec"]["daemonSets"] = json!([agent["metadata"]]);
    let result = json!(Validation::of(cluster::manifest(&[&[gate, agent], others].concat()), Cluster::default().now()));
    findings(&result).iter().map(|finding| finding.rsplit('/').next().unwrap().to_owned()).collect()
}

fn plain(kind: &str, key: &str) -> Value {
    workload(kind, key, json!({}))
}

#[test]
fn a_publishers_name_or_an_exporters_makes_no_role() {
    let running = |kind, name, image| workload(kind, name, json!({"container": {"image": image}}));
    let others = [
        running("Deployment", "disks", "example.invalid/cloud-provider-gcp/persistent-disk-csi-driver:v1"),
        running("DaemonSet", "kube-proxy-metrics-exporter", "example.invalid/agent"),
        running("Deployment", "cloud", "example.invalid/cloud-provider-gcp/cloud-controller-manager:v1"),
    ];
    assert_eq!(kept_out(agent("agent", json!({})), &others), ["cloud"]);
}

#[test]
fn a_device_plugin_needs_the_daemon_sets_that_come_with_it() {
    let plugin = agent("nvidia-device-plugin", json!({"writes": ["/var/lib/kubelet/device-plugins"]}));
    let others = ["nvidia-driver", "nvidia-operator-validator", "nvidia-dcgm-exporter", "usb-device-logger"]
        .map(|name| plain("DaemonSet", name));
    assert_eq!(kept_out(plugin, &others), ["nvidia-driver", "nvidia-operator-validator"]);
}

#[test]
fn in_a_shared_namespace_only_a_related_name_counts_and_a_label_dismisses_the_guess() {
    let mut others = [plain("Deployment", "weft-controller"), plain("Deployment", "snapshot-operator")];
    assert_eq!(kept_out(cni("weft-agent"), &others), ["weft-controller"]);
    assert_eq!(kept_out(agent("weft-logs", json!({})), &others), NONE);
    others[0]["metadata"]["labels"] = json!({"taintgate.dev/needed": "false"});
    assert_eq!(kept_out(cni("weft-agent"), &others), NONE);
}

#[test]
fn in_its_own_namespace_an_agent_needs_all_that_does_more_than_watch() {
    let others =
        [plain("StatefulSet", "quay/ledger"), plain("Deployment", "quay/quay-ui"), plain("Deployment", "shop/web")];
    assert_eq!(kept_out(agent("quay/node", json!({})), &others), ["ledger"]);
}

#[test]
fn a_service_is_followed_to_a_workload_of_any_kind_and_takes_dns() {
    let service = service("kube-system/silo-api", "keeper");
    let plugin = agent("disks", json!({"container": {"args": ["--endpoint=http://silo-api:443"]}}));
    let others = [service, plain("DaemonSet", "keeper"), plain("Deployment", "coredns"), plain("DaemonSet", "logs")];
    assert_eq!(kept_out(plugin, &others), ["coredns", "keeper"]);
}

fn service(key: &str, app: &str) -> Value {
    let (namespace, name) = key.split_once('/').unwrap();
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": namespace, "name": name}, "spec": {"selector": {"app": app}}})
}

#[test]
fn a_pods_own_name_a_bare_name_at_the_second_hop_and_a_volume_are_followed() {
    let calling = |address: &str| json!({"container": {"env": [{"name": "HOST", "value": address}]}});
    let filer = [service("files/filer", "filer"), plain("StatefulSet", "files/filer")];
    for address in ["filer-0.filer.files.svc.cluster.local:8888", "filer-0.filer.files"] {
        assert_eq!(kept_out(agent("agent", calling(address)), &filer), ["filer"], "{address}");
    }
    let chain = [
        service("db/api", "api"),
        workload("Deployment", "db/api", calling("postgres")),
        service("db/postgres", "pg"),
        plain("StatefulSet", "db/pg"),
    ];
    assert_eq!(kept_out(agent("agent", calling("api.db:80")), &chain), ["api", "pg"]);

    let plugin = [workload(
        "DaemonSet",
        "vault/store",
        json!({"container": {"args": ["--kubelet-registration-path=/plugins/store.example.com/csi.sock"]}}),
    )];
    for volume in [json!({"csi": {"driver": "store.example.com"}}), json!({"persistentVolumeClaim": {}})] {
        let mut mounting = agent("agent", json!({}));
        mounting["spec"]["template"]["spec"]["volumes"] = json!([volume]);
        assert_eq!(kept_out(mounting, &plugin), ["store"]);
    }
}

#[test]
fn what_asks_for_a_label_that_no_known_node_has_is_kept_out_all_the_same() {
    let controller = workload("Deployment", "weft-controller", json!({"nodeSelector": {"role": "infra"}}));
    assert_eq!(kept_out(cni("weft-agent"), &[controller]), ["weft-controller"]);
}
