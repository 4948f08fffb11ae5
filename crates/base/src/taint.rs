//! Taints, tolerations, and the keys that taintgate must leave alone or look past.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
pub use taintgate_api::policy::Effect;
use taintgate_api::{Problem, keys};

use crate::{
    Text, Time,
    selector::{check_key, check_value},
};

/// The `timeAdded` of the taints that admission adds: 1970-01-01T00:00:01Z.
///
/// It marks them as taintgate's while no record names them, even once their policy is gone. An annotation cannot do
/// that, because a kubelet may not register with one of ours and could forge any other. The chart's
/// MutatingAdmissionPolicy, which has no clock, writes the same value.
const SIGNATURE: Time = Time(1000);

/// A taint with every field that Kubernetes stores, so that writing a list back loses nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Taint {
    pub key: Text,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub value: Text,
    pub effect: Effect,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_added: Option<Time>,
}

/// What makes a taint unique on a node: its key and effect.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct TaintId {
    pub key: Text,
    pub effect: Effect,
}

impl Taint {
    pub fn id(&self) -> TaintId {
        TaintId { key: self.key.clone(), effect: self.effect }
    }

    pub fn is(&self, id: &TaintId) -> bool {
        self.key == id.key && self.effect == id.effect
    }

    /// The same with the [signature](SIGNATURE).
    pub fn signed(&self) -> Self {
        Self { time_added: Some(SIGNATURE), ..self.clone() }
    }

    pub fn is_signed(&self) -> bool {
        self.time_added == Some(SIGNATURE)
    }

    /// The taint that tells cluster-autoscaler that a held node is still starting.
    pub fn marker() -> Self {
        let (key, effect) = (keys::AUTOSCALER_MARKER.into(), Effect::PreferNoSchedule);
        Self { key, value: Text::default(), effect, time_added: Some(SIGNATURE) }
    }

    pub fn is_marker(&self) -> bool {
        self.effect == Effect::PreferNoSchedule && self.key == keys::AUTOSCALER_MARKER
    }

    /// Builds a taint that a policy may own. The error names the part that is wrong.
    pub fn ownable(key: &str, value: &str, effect: Effect) -> Result<Self, Problem> {
        check_key(key)?;
        check_value(value)?;
        if is_reserved(key) {
            let fix = "use a prefix of your own, readiness.k8s.io/ or *.cluster-autoscaler.kubernetes.io/";
            return Err(Problem::new(format!("the key {key} is reserved"), fix));
        }
        Ok(Self { key: key.into(), value: value.into(), effect, time_added: None })
    }
}

impl TaintId {
    /// The toleration for this taint.
    pub fn toleration(&self) -> serde_json::Value {
        serde_json::json!({"key": self.key, "operator": "Exists", "effect": self.effect})
    }
}

/// Parses `KEY[=VALUE][:EFFECT]` into a taint that a policy may own.
impl FromStr for Taint {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let (rest, effect) = match text.split_once(':') {
            Some((rest, effect)) => (rest, effect.parse().map_err(|error| format!("the effect {error}"))?),
            None => (text, Effect::NoSchedule),
        };
        let (key, value) = rest.split_once('=').unwrap_or((rest, ""));
        Self::ownable(key, value, effect)
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect)
    }
}

impl fmt::Display for TaintId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.key, self.effect)
    }
}

impl From<TaintId> for String {
    fn from(id: TaintId) -> Self {
        id.to_string()
    }
}

/// Reserved keys do not parse, so no stored record can make the operator remove one.
impl TryFrom<String> for TaintId {
    type Error = Problem;

    fn try_from(text: String) -> Result<Self, Problem> {
        text.parse().map(|taint: Taint| taint.id())
    }
}

/// A pod's toleration. Operator and effect stay strings, because later Kubernetes versions add to them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Toleration {
    pub key: Text,
    pub operator: Text,
    pub value: Text,
    pub effect: Text,
}

/// The same as [`TaintId::toleration`].
impl From<&TaintId> for Toleration {
    fn from(id: &TaintId) -> Self {
        Self {
            key: id.key.clone(),
            operator: "Exists".into(),
            value: Text::default(),
            effect: id.effect.to_string().into(),
        }
    }
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        let compare = || Some(taint.value.parse::<i64>().ok()?.cmp(&self.value.parse().ok()?));
        (self.key.is_empty() || self.key == taint.key)
            && (self.effect.is_empty() || self.effect.parse() == Ok(taint.effect))
            && match &*self.operator {
                "" | "Equal" => self.value == taint.value,
                "Exists" => true,
                "Gt" => compare().is_some_and(|order| order.is_gt()),
                "Lt" => compare().is_some_and(|order| order.is_lt()),
                _ => false,
            }
    }
}

/// Whether the key belongs to Kubernetes or to fencing, so that no policy may own it.
pub fn is_reserved(key: &str) -> bool {
    let Some((prefix, _)) = key.split_once('/') else { return false };
    let under = |domain: &str| prefix.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    let open = prefix == "readiness.k8s.io" || prefix.ends_with(".cluster-autoscaler.kubernetes.io");
    key == keys::FENCING || ((under("kubernetes.io") || under("k8s.io")) && !open)
}

/// Whether the key is under `taintgate.dev/`, where only a policy gives it a meaning. Fencing's is not one of those.
pub fn is_prefixed(key: &str) -> bool {
    key.starts_with(keys::PREFIX) && key != keys::FENCING
}

/// Whether the key marks a new node whose labels may still arrive.
pub fn awaits_labels(key: &str) -> bool {
    matches!(key, "karpenter.sh/unregistered" | "node.cloudprovider.kubernetes.io/uninitialized")
}

/// Whether the key is one that an agent removes once it has started on the node.
pub fn is_startup(key: &str) -> bool {
    const PREFIXES: [&str; 4] = [
        "startup-taint.cluster-autoscaler.kubernetes.io/",
        "ignore-taint.cluster-autoscaler.kubernetes.io/",
        "readiness.k8s.io/",
        "nidhogg.uswitch.com/",
    ];
    key.ends_with("/agent-not-ready")
        || PREFIXES.iter().any(|prefix| key.starts_with(prefix))
        || (says_it_passes(key) && !is_reserved(key))
}

/// Whether the key's name ends in words that say that something has yet to start: `example.com/agent-not-ready`.
pub fn says_it_passes(key: &str) -> bool {
    const ENDINGS: [&str; 6] = ["notready", "unready", "uninitialized", "notinitialized", "initializing", "starting"];
    let key = key.to_ascii_lowercase();
    let mut words = key.rsplit(|c: char| !c.is_ascii_alphanumeric());
    let (last, before) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    ENDINGS.iter().any(|ending| last.ends_with(ending) || ending.strip_suffix(last) == Some(before))
}

/// Whether the key is known to pass, so that a DaemonSet that does not tolerate it will still run on the node.
pub fn is_transient(key: &str) -> bool {
    const KEYS: [&str; 7] = [
        "node.kubernetes.io/not-ready",
        "node.kubernetes.io/unreachable",
        "node.kubernetes.io/network-unavailable",
        "node.kubernetes.io/out-of-service",
        "node.cloudprovider.kubernetes.io/shutdown",
        "node.cluster.x-k8s.io/uninitialized",
        keys::FENCING,
    ];
    KEYS.contains(&key)
        || awaits_labels(key)
        || is_startup(key)
        || says_it_passes(key)
        || key.starts_with("status-taint.cluster-autoscaler.kubernetes.io/")
}
