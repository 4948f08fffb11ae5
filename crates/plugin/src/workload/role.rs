//! The part that a workload plays on a node or in a cluster, told from its pod spec.

use taintgate_base::{Text, selector::is_subdomain, text::one_line};

use super::{Container, Kind, Workload};

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    /// A CNI plugin.
    Network,
    /// kube-proxy, or a DNS cache on the node.
    Services,
    /// A CSI node plugin, with the driver that it seems to register.
    Storage(Option<Text>),
    Credentials,
    Mesh,
    Devices,
    Dns,
    CloudController,
    FeatureDiscovery,
    ProblemDetector,
}

/// Programs that no host path gives away, by a part of their name or image. With `true`, only as a DaemonSet.
const KNOWN: [(&str, Role, bool); 18] = [
    ("ztunnel", Role::Mesh, true),
    ("istio-cni", Role::Mesh, true),
    ("linkerd-cni", Role::Mesh, true),
    ("kuma-cni", Role::Mesh, true),
    ("consul-cni", Role::Mesh, true),
    ("pod-identity", Role::Credentials, true),
    ("metadata-server", Role::Credentials, true),
    ("kube2iam", Role::Credentials, true),
    ("kiam", Role::Credentials, true),
    ("spire-agent", Role::Credentials, true),
    ("kube-proxy", Role::Services, true),
    ("dns-node-cache", Role::Services, true),
    ("node-problem-detector", Role::ProblemDetector, true),
    ("node-feature-discovery", Role::FeatureDiscovery, false),
    ("cloud-controller-manager", Role::CloudController, false),
    ("cloud-node-manager", Role::CloudController, false),
    ("cloud-provider-", Role::CloudController, false),
    ("vsphere-cpi", Role::CloudController, false),
];

/// The addresses at which pods ask for a cloud's credentials.
const METADATA: [&str; 2] = ["169.254.169.254", "169.254.170.23"];

/// Its role, and the sign of that, which completes "it ...".
pub(super) fn of(kind: Kind, workload: &Workload) -> Option<(Role, String)> {
    let (metadata, pods) = (&workload.metadata, workload.pods());
    let is_daemon_set = kind == Kind::DaemonSet;
    let names = || pods.containers.iter().map(|container| program(&container.image)).chain([&*metadata.name]);
    let runs = |word: &str| names().any(|name| name.contains(word) && !only_observes(name));
    let known = KNOWN.into_iter().find(|(word, _, on_nodes)| (is_daemon_set || !on_nodes) && runs(word));
    let known = known.map(|(word, role, _)| (role, format!("runs {}", word.trim_end_matches('-'))));
    if !is_daemon_set {
        let is_dns = matches!(&*metadata.name, "coredns" | "kube-dns") || metadata.labels.has("k8s-app", "kube-dns");
        return known.or_else(|| is_dns.then(|| (Role::Dns, "is the cluster's DNS".to_owned())));
    }
    let paths = pods.written_paths();
    let mounts = |role: Role, ends: &[&str]| {
        let path = paths.iter().find(|path| ends.iter().any(|end| path.ends_with(end)))?;
        Some((role, format!("writes to {}", one_line(path, 100))))
    };
    let driver = pods.containers.iter().find_map(registered_driver);
    let serves_metadata = || {
        let address = METADATA.iter().find(|address| pods.settings().any(|setting| setting.contains(*address)))?;
        mounts(Role::Credentials, &["/xtables.lock"]).map(|(role, _)| (role, format!("redirects {address}")))
    };
    (driver.map(|driver| (Role::Storage(Some(driver.clone())), format!("registers the CSI driver {driver}"))))
        .or_else(|| mounts(Role::Mesh, &["/ztunnel", "/istio-cni"]))
        .or(known)
        .or_else(|| mounts(Role::Network, &["/cni/net.d", "/cni/bin", "/azurecni", "/azurecni/netconf"]))
        .or_else(|| mounts(Role::Devices, &["/device-plugins", "/run/cdi"]))
        .or_else(|| mounts(Role::Storage(None), &["/plugins_registry"]))
        .or_else(|| mounts(Role::Credentials, &["/spire/sockets", "/spire/agent-sockets"]))
        .or_else(serves_metadata)
}

/// An image's last name. What comes before it tells only who publishes it.
fn program(image: &str) -> &str {
    image.rsplit('/').next().and_then(|name| name.split([':', '@']).next()).unwrap_or(image)
}

/// Whether the name is of something that watches the program that it is named after.
pub(super) fn only_observes(name: &str) -> bool {
    ["exporter", "metrics", "monitor"].iter().any(|word| name.contains(word))
}

/// By convention the socket that the registrar announces is in a folder that is named after the driver.
fn registered_driver(container: &Container) -> Option<Text> {
    let words = container.command.iter().chain(&container.args).flat_map(|word| word.split([' ', '=']));
    let given = words.skip_while(|word| word.trim_start_matches('-') != "kubelet-registration-path").nth(1)?;
    let expand =
        |path: String, variable: &super::Variable| path.replace(&format!("$({})", variable.name), &variable.value);
    let path = container.env.iter().rev().fold(given.to_owned(), expand);
    let folder = path.rsplit(['/', '\\']).filter(|part| !part.is_empty()).nth(1)?;
    (folder.len() <= 53 && is_subdomain(folder)).then(|| folder.into())
}
