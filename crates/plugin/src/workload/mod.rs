//! The few facts of a DaemonSet, a Deployment or a StatefulSet that say what it is for, what it talks to, who manages
//! it and how it rolls out.

pub mod pod;
mod role;
pub mod wire;

use std::{collections::BTreeSet, fmt, time::Duration};

use taintgate_base::{Key, Text, selector::Labels};
use taintgate_cluster::watch::Target;
use taintgate_core::facts::placement::Placement;

pub use self::role::{Role, Sign, only_observes};

/// The least time in which a pod is replaced, but for its probes' delays.
const QUICKEST_START: Duration = Duration::from_secs(10);
/// What is allowed for pulling an image and starting.
const SLOW_START: Duration = Duration::from_secs(90);

/// A DaemonSet comes after the others, so that what an agent needs is patched before the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Deployment,
    StatefulSet,
    DaemonSet,
    /// It stands for a workload of any other kind.
    Pod,
}

impl Kind {
    pub fn target(self) -> Target {
        match self {
            Self::Deployment => Target::all("apps", "v1", "deployments"),
            Self::StatefulSet => Target::all("apps", "v1", "statefulsets"),
            Self::DaemonSet => Target::all("apps", "v1", "daemonsets"),
            Self::Pod => Target::all("", "v1", "pods"),
        }
    }
}

/// It prints as `DaemonSet kube-system/cilium`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    pub kind: Kind,
    pub key: Key,
}

impl Id {
    pub fn daemon_set(key: &Key) -> Self {
        Self { kind: Kind::DaemonSet, key: key.clone() }
    }

    pub fn is_daemon_set(&self) -> bool {
        self.kind == Kind::DaemonSet
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.kind, self.key)
    }
}

/// What keeps applying a workload, and so would undo a patch.
#[derive(Clone, PartialEq)]
pub enum Manager {
    /// The file that the command was given.
    File,
    /// Kubernetes' add-on manager, as on GKE and AKS. The user cannot change what it applies.
    AddOns,
    /// An object of this kind.
    Controller(Text),
    Tool(Text),
}

#[derive(Clone)]
pub struct Profile {
    pub id: Id,
    pub placement: Placement,
    pub pod_labels: Labels,
    pub role: Option<(Role, Sign)>,
    pub manager: Option<Manager>,
    /// The Helm release.
    pub release: Option<Text>,
    /// Whether a label says that no agent needs it, whatever the signs.
    pub is_unneeded: bool,
    /// The words of its containers' commands, arguments and variables. Only a DaemonSet and cluster-autoscaler keep
    /// all of them, and the others those that may be addresses.
    pub settings: Box<[Text]>,
    /// The host's paths that it writes to.
    pub paths: Box<[Text]>,
    /// The CSI drivers whose volumes are in its pod spec.
    pub inline_drivers: BTreeSet<Text>,
    pub claims_a_volume: bool,
    /// Whether its pod is Ready only once a probe has passed.
    pub has_probe: bool,
    /// Whether it looks up names in the cluster's DNS although it is on the host's network.
    pub asks_for_dns: bool,
    /// Whether a rollout leaves a node with no pod.
    pub rolls_with_a_gap: bool,
    stopping: Duration,
    starting: Duration,
}

impl Profile {
    pub fn role(&self) -> Option<&Role> {
        self.role.as_ref().map(|(role, _)| role)
    }

    /// The values that it is given for a flag.
    pub fn flag(&self, name: &str) -> impl Iterator<Item = &Text> {
        let is_it = move |word: &Text| word.starts_with('-') && word.trim_start_matches('-') == name;
        self.settings.windows(2).filter(move |pair| is_it(&pair[0])).map(|pair| &pair[1])
    }

    /// No replacement of its pod is ready sooner.
    pub fn shortest_gap(&self) -> Duration {
        self.starting + QUICKEST_START
    }

    /// A `retaint.after` that outlasts the replacement of its pod, in whole minutes.
    pub fn patience(&self) -> Duration {
        Duration::from_secs((self.stopping + self.starting + SLOW_START).as_secs().next_multiple_of(60))
    }
}

/// A Service, by the pods that it selects.
#[derive(Clone)]
pub struct Service {
    pub key: Key,
    pub selector: Labels,
}
