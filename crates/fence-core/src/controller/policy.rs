//! A NodeFencePolicy, checked once and with its defaults filled in.

use std::{sync::LazyLock, time::Duration};

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use taintgate_api::{
    duration,
    fence::{agent::Standby, policy::NodeFencePolicySpec, power::PowerProof},
    policy::ConditionStatus,
};
use taintgate_base::{
    Cap, Text,
    selector::{Labels, Selector, is_subdomain},
};

use super::Node;
use crate::job::order_life;

const UNHEALTHY_AFTER: Duration = Duration::from_secs(300);
/// A server can take this long to boot.
const RETURN_TIMEOUT: Duration = Duration::from_secs(600);
const LEAST_MARGIN: Duration = Duration::from_secs(2);
/// A running kubelet renews its Lease this often.
const LEAST_SETTLE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct Policy {
    pub name: Text,
    pub selector: Selector,
    /// The error names the field and the fix.
    pub rules: Result<Rules, String>,
}

impl Policy {
    /// A selector that cannot be read selects every node, so that no younger policy acts on one that it may have meant.
    pub fn new(name: Text, spec: Result<NodeFencePolicySpec, String>) -> Self {
        let selector = spec.as_ref().map_err(String::clone).and_then(|spec| {
            Selector::try_from(&spec.node_selector).map_err(|error| format!("spec.nodeSelector: {error}"))
        });
        match selector {
            Ok(selector) => Self { name, selector, rules: spec.and_then(|spec| Rules::new(&spec)) },
            Err(error) => Self { name, selector: Selector::default(), rules: Err(error) },
        }
    }

    pub(super) fn selects(&self, labels: &Labels) -> bool {
        self.selector.matches(labels) && !crate::is_excluded(labels)
    }
}

/// The policy of a node with these labels. `policies` must be sorted oldest first.
pub fn governing<'a>(policies: &'a [Policy], labels: &Labels) -> Option<&'a Policy> {
    policies.iter().find(|policy| policy.selects(labels))
}

/// Why no policy would count on the watchdog of a node with these labels, if so.
pub fn standby(policies: &[Policy], labels: &Labels) -> Option<Standby> {
    match governing(policies, labels).map(|policy| &policy.rules) {
        None => Some(Standby::NoPolicy),
        Some(Err(_)) => Some(Standby::PolicyInvalid),
        Some(Ok(rules)) if rules.paused => Some(Standby::Paused),
        Some(Ok(rules)) if crate::is_control_plane(labels) && !rules.control_plane => Some(Standby::ControlPlane),
        Some(Ok(rules)) => (!rules.watchdog).then_some(Standby::WatchdogOff),
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct PowerRules {
    pub pod_template: String,
    pub timeout: Duration,
    pub power_on: bool,
}

impl PowerRules {
    fn new(spec: &PowerProof) -> Result<Self, String> {
        if !is_subdomain(&spec.pod_template) {
            return Err("spec.proofs.power.podTemplate: write the name of a PodTemplate".to_owned());
        }
        let [usual, least] = [120, 5].map(Duration::from_secs);
        Ok(Self {
            pod_template: spec.pod_template.clone(),
            timeout: time("proofs.power.timeout", spec.timeout.as_deref(), usual, least)?,
            power_on: spec.power_on.unwrap_or(true),
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Symptom {
    pub kind: Text,
    pub status: ConditionStatus,
    pub after: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rules {
    pub symptoms: Vec<Symptom>,
    pub min_healthy: Cap,
    pub max_concurrent: Cap,
    pub return_timeout: Duration,
    pub paused: bool,
    pub requests_only: bool,
    pub control_plane: bool,
    pub power: Option<PowerRules>,
    pub watchdog: bool,
    pub softdog: bool,
    /// The settling time, if the cloud's shutdown taint counts.
    pub cloud_shutdown: Option<Duration>,
    pub margin: Duration,
    pub release_after: Duration,
}

impl Rules {
    /// What governs a node that no policy selects.
    pub fn defaults() -> &'static Self {
        static DEFAULTS: LazyLock<Rules> =
            LazyLock::new(|| Rules::new(&NodeFencePolicySpec::default()).expect("the defaults are valid"));
        &DEFAULTS
    }

    fn new(spec: &NodeFencePolicySpec) -> Result<Self, String> {
        let symptoms = spec.unhealthy.iter().map(|symptom| {
            if symptom.kind == "Ready" && symptom.status == ConditionStatus::True {
                return Err("spec.unhealthy: Ready \"True\" is every healthy node; remove it".to_owned());
            }
            let after = time("unhealthy.after", symptom.after.as_deref(), UNHEALTHY_AFTER, Duration::ZERO)?;
            Ok(Symptom { kind: symptom.kind.as_str().into(), status: symptom.status, after })
        });
        let mut symptoms = symptoms.collect::<Result<Vec<_>, _>>()?;
        if symptoms.is_empty() {
            let not_ready = |status| Symptom { kind: "Ready".into(), status, after: UNHEALTHY_AFTER };
            symptoms.extend([ConditionStatus::False, ConditionStatus::Unknown].map(not_ready));
        }
        let proofs = &spec.proofs;
        let settle = time("proofs.cloudSettle", proofs.cloud_settle.as_deref(), Duration::from_secs(60), LEAST_SETTLE)?;
        let power = proofs.power.as_ref().map(PowerRules::new).transpose()?;
        let hold = time("releaseAfter", spec.release_after.as_deref(), Duration::from_secs(120), Duration::ZERO)?;
        Ok(Self {
            // A node is not released while an order to switch it off could still be carried out.
            release_after: power.as_ref().map_or(hold, |power| hold.max(order_life(power.timeout))),
            return_timeout: time("returnTimeout", spec.return_timeout.as_deref(), RETURN_TIMEOUT, Duration::ZERO)?,
            symptoms,
            min_healthy: cap("minHealthy", spec.min_healthy.as_ref(), Cap::Percent(51))?,
            max_concurrent: cap("maxConcurrent", spec.max_concurrent.as_ref(), Cap::Count(1))?,
            paused: spec.paused,
            requests_only: spec.requests_only,
            control_plane: spec.control_plane,
            power,
            watchdog: proofs.watchdog.unwrap_or(true),
            softdog: proofs.softdog,
            cloud_shutdown: proofs.cloud_shutdown.then_some(settle),
            margin: time("proofs.margin", proofs.margin.as_deref(), Duration::from_secs(15), LEAST_MARGIN)?,
        })
    }

    /// Whether the policy opens an episode when this node fails.
    pub(super) fn covers(&self, node: &Node) -> bool {
        !self.paused && (self.control_plane || !node.is_control_plane())
    }
}

fn time(field: &str, text: Option<&str>, default: Duration, least: Duration) -> Result<Duration, String> {
    match text.map_or(Ok(default), duration::parse) {
        Ok(time) if time >= least => Ok(time),
        Ok(_) => Err(format!("spec.{field} cannot be safe; raise it to {} or more", duration::format(least))),
        Err(error) => Err(format!("spec.{field}: {error}")),
    }
}

fn cap(field: &str, written: Option<&IntOrString>, default: Cap) -> Result<Cap, String> {
    written.map_or(Ok(default), Cap::try_from).map_err(|error| format!("spec.{field}: {error}"))
}
