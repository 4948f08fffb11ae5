//! The few facts of a DaemonSet or a Deployment that say what it is for, what it talks to and how it rolls out.

use std::{collections::BTreeSet, fmt, time::Duration};

use serde::Deserialize;
use serde_json::json;
use taintgate_api::keys;
use taintgate_base::{Key, Text};
use taintgate_cluster::watch::{Slim, Target};
use taintgate_core::facts::placement::Placement;

use super::{Container, Role, Workload, role};

/// The least time in which a pod is replaced, but for its probes' delays.
const QUICKEST_START: Duration = Duration::from_secs(10);
/// What is allowed for pulling an image and starting.
const SLOW_START: Duration = Duration::from_secs(90);

/// A Deployment comes first, so that what an agent needs is patched before the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Deployment,
    DaemonSet,
}

impl Kind {
    pub fn target(self) -> Target {
        Target::all("apps", "v1", if self == Self::Deployment { "deployments" } else { "daemonsets" })
    }
}

/// As kubectl takes it.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Deployment { "deployment" } else { "daemonset" })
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
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.kind, self.key)
    }
}

pub struct Profile {
    pub id: Id,
    pub placement: Placement,
    pub role: Option<Role>,
    /// What shows the role. It completes "it ...".
    pub sign: String,
    /// If it runs cluster-autoscaler, the words of its command line.
    pub autoscaler: Option<Vec<String>>,
    /// Whether Kubernetes' add-on manager, as on GKE and AKS, keeps applying it.
    pub is_reset: bool,
    /// The kind of the object that controls it, and so may undo a patch.
    pub controller: Option<Text>,
    /// Whether a label says that no agent needs it, whatever the signs.
    pub(super) is_unneeded: bool,
    /// Whether it comes from the user's file and not from the cluster.
    pub is_in_file: bool,
    /// The rest is for a DaemonSet only. These are the Services that it is told of, by their names in DNS.
    pub(super) services: BTreeSet<Key>,
    /// Its containers' arguments and variables.
    pub(super) settings: Vec<Text>,
    /// Whether a rollout leaves a node with no pod.
    pub rolls_with_a_gap: bool,
    stopping: Duration,
    starting: Duration,
}

impl Profile {
    fn of(kind: Kind, workload: Workload) -> Self {
        let (role, sign) = role::of(kind, &workload).unzip();
        let autoscaler = workload.pods().containers.iter().find_map(Container::cluster_autoscaler);
        let Workload { metadata, spec } = workload;
        let (pods, strategy) = (spec.template.spec, spec.update_strategy);
        let settings: Vec<Text> =
            pods.settings().filter(|_| kind == Kind::DaemonSet).map(|setting| setting.as_str().into()).collect();
        let delays = pods.containers.iter().map(|container| {
            container.startup_probe.initial_delay_seconds.max(container.readiness_probe.initial_delay_seconds)
        });
        let surge = &strategy["rollingUpdate"]["maxSurge"];
        Self {
            id: Id { kind, key: metadata.identity().0 },
            role,
            sign: sign.unwrap_or_default(),
            autoscaler,
            is_reset: metadata.labels.has("addonmanager.kubernetes.io/mode", "Reconcile"),
            controller: metadata.owner_references.iter().find(|owner| owner.controller).map(|owner| owner.kind.clone()),
            is_unneeded: metadata.labels.has(keys::NEEDED, "false"),
            is_in_file: false,
            services: settings.iter().flat_map(|setting| services(setting)).collect(),
            settings,
            rolls_with_a_gap: surge.is_null() || [json!(0), json!("0%")].contains(surge),
            stopping: Duration::from_secs(pods.termination_grace_period_seconds.unwrap_or(30).into()),
            starting: Duration::from_secs(delays.max().unwrap_or_default().into()),
            placement: pods.scheduling.into(),
        }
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

impl Container {
    fn cluster_autoscaler(&self) -> Option<Vec<String>> {
        let words: Vec<String> =
            self.command.iter().chain(&self.args).flat_map(|arg| arg.split_whitespace()).map(str::to_owned).collect();
        let names_it = |path: &str| path.rsplit('/').next().is_some_and(|name| name.starts_with("cluster-autoscaler"));
        (names_it(&self.image) || words.first().is_some_and(|program| names_it(program))).then_some(words)
    }
}

/// Each `NAME.NAMESPACE.svc` in the text.
fn services(text: &str) -> impl Iterator<Item = Key> {
    let hosts = text.split(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '.' | '-'));
    hosts.filter_map(|host| match host.split('.').collect::<Vec<_>>()[..] {
        [name, namespace, "svc", ..] => Some(Key::new(namespace, name)),
        _ => None,
    })
}

#[derive(Deserialize)]
pub struct DaemonSet(Workload);

#[derive(Deserialize)]
pub struct Deployment(Workload);

impl Slim for DaemonSet {
    type Fact = Profile;

    fn identity(&self) -> (Key, &str) {
        self.0.metadata.identity()
    }

    fn shrink(self) -> Profile {
        Profile::of(Kind::DaemonSet, self.0)
    }
}

impl Slim for Deployment {
    type Fact = Profile;

    fn identity(&self) -> (Key, &str) {
        self.0.metadata.identity()
    }

    fn shrink(self) -> Profile {
        Profile::of(Kind::Deployment, self.0)
    }
}
