//! The part that a workload plays on a node or in a cluster, told from its pod spec.

use taintgate_base::Text;

use super::Profile;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// A CNI plugin, or what enforces network policy beside one.
    Network,
    Proxy,
    DnsCache,
    Credentials,
    Mesh,
    /// A CSI node plugin.
    Storage,
    Devices,
    /// A mirror of the image registries on each node.
    Registry,
    Dns,
    CloudController,
    CsiController,
    /// Whatever labels nodes by what they have.
    FeatureDiscovery,
    ProblemDetector,
    Autoscaler,
    Nidhogg,
}

/// What shows a role.
#[derive(Clone)]
pub enum Sign {
    Runs(&'static str),
    Writes(Text),
    Registers,
    Redirects(&'static str),
}

/// Agents that no host path gives away, by a part of their name or image.
const AGENTS: [(&str, Role); 22] = [
    ("discovery", Role::FeatureDiscovery),
    ("labeler", Role::FeatureDiscovery),
    ("labeller", Role::FeatureDiscovery),
    ("ztunnel", Role::Mesh),
    ("istio-cni", Role::Mesh),
    ("linkerd-cni", Role::Mesh),
    ("kuma-cni", Role::Mesh),
    ("consul-cni", Role::Mesh),
    ("pod-identity", Role::Credentials),
    ("metadata-server", Role::Credentials),
    ("kube2iam", Role::Credentials),
    ("kiam", Role::Credentials),
    ("spire-agent", Role::Credentials),
    ("calico-node", Role::Network),
    ("azure-npm", Role::Network),
    ("kube-network-policies", Role::Network),
    ("kube-proxy", Role::Proxy),
    ("dns-node-cache", Role::DnsCache),
    ("node-local-dns", Role::DnsCache),
    ("device-plugin", Role::Devices),
    ("nvidia-operator-validator", Role::Devices),
    ("node-problem-detector", Role::ProblemDetector),
];

/// The same for workloads of any kind.
const HELPERS: [(&str, Role); 5] = [
    ("node-feature-discovery", Role::FeatureDiscovery),
    ("cloud-controller-manager", Role::CloudController),
    ("cloud-node-manager", Role::CloudController),
    ("cloud-provider-", Role::CloudController),
    ("vsphere-cpi", Role::CloudController),
];

/// The same for all but DaemonSets.
const CONTROLLERS: [(&str, Role); 5] = [
    ("csi-provisioner", Role::CsiController),
    ("csi-attacher", Role::CsiController),
    ("csi-controller", Role::CsiController),
    ("cluster-autoscaler", Role::Autoscaler),
    ("nidhogg", Role::Nidhogg),
];

/// The ends of the host's paths that give an agent away.
const PATHS: [(&str, Role); 10] = [
    ("/cni/net.d", Role::Network),
    ("/cni/bin", Role::Network),
    ("/azurecni", Role::Network),
    ("/azurecni/netconf", Role::Network),
    ("/device-plugins", Role::Devices),
    ("/cdi", Role::Devices),
    ("/plugins_registry", Role::Storage),
    ("/spire/sockets", Role::Credentials),
    ("/spire/agent-sockets", Role::Credentials),
    ("/containerd/certs.d", Role::Registry),
];

/// The addresses at which pods ask for a cloud's credentials.
const METADATA: [&str; 2] = ["169.254.169.254", "169.254.170.23"];

/// `names` are those of the workload, its containers and their images.
pub(super) fn of(workload: &Profile, names: &[&str]) -> Option<(Role, Sign)> {
    let name = &*workload.id.key.name;
    let runs = |known: &[(&'static str, Role)]| {
        let is_run =
            |word| !only_observes(name) && names.iter().any(|name| name.contains(word) && !only_observes(name));
        known.iter().find(|(word, _)| is_run(word)).map(|(word, role)| (*role, Sign::Runs(word.trim_end_matches('-'))))
    };
    if !workload.id.is_daemon_set() {
        let is_dns = matches!(name, "coredns" | "kube-dns") || workload.pod_labels.has("k8s-app", "kube-dns");
        return is_dns
            .then_some((Role::Dns, Sign::Runs("DNS")))
            .or_else(|| runs(&HELPERS))
            .or_else(|| runs(&CONTROLLERS));
    }
    let written = |end: &str| workload.paths.iter().find(|path| path.ends_with(end));
    let writes = |known: &[(&str, Role)]| {
        known.iter().find_map(|(end, role)| Some((*role, Sign::Writes(written(end)?.clone()))))
    };
    let redirects = || {
        let address =
            METADATA.into_iter().find(|address| workload.settings.iter().any(|word| word.contains(address)))?;
        written("/xtables.lock").map(|_| (Role::Credentials, Sign::Redirects(address)))
    };
    (workload.flag("kubelet-registration-path").next().map(|_| (Role::Storage, Sign::Registers)))
        .or_else(|| writes(&[("/ztunnel", Role::Mesh), ("/istio-cni", Role::Mesh)]))
        .or_else(|| runs(&HELPERS))
        // A mesh's CNI plugin writes to the same folders as the network's.
        .or_else(|| runs(&AGENTS).filter(|(role, _)| *role == Role::Mesh))
        .or_else(|| writes(&PATHS))
        .or_else(|| runs(&AGENTS))
        .or_else(redirects)
}

/// Whether the name is of something that only watches, shows or tidies up after the program that it is named after.
pub fn only_observes(name: &str) -> bool {
    const WORDS: [&str; 9] =
        ["exporter", "metrics", "monitor", "monitoring", "ui", "dashboard", "pinger", "hubble", "gc"];
    name.split('-').any(|word| WORDS.contains(&word)) || name.ends_with("kube-controllers")
}
