//! A policy's spec, checked and with its defaults filled in.
//!
//! The CRD refuses most bad input, but an annotation or a file given to `plan` may not have met it.

use std::time::Duration;

use taintgate_api::{
    NodeTaintPolicySpec, Problem, duration, keys,
    policy::{EarlyPodAction, EarlyPods, Mode, TimeoutAction},
};
use taintgate_base::{
    Cap, Text,
    selector::{Selector, check_key},
    taint::{Effect, Taint, TaintId},
};

use crate::{
    facts::shared::Shared,
    rules::{need, validation::Errors},
};

/// The most entries in each list of requirements, and in each half of a selector.
pub const MAX_ENTRIES: usize = 32;
/// It outlasts the replacement of an agent's pod, and a kubelet's restart.
pub const DEFAULT_RETAINT_AFTER: Duration = Duration::from_secs(2 * 60);
const DEFAULT_RETAINT_MAX: Cap = Cap::Percent(20);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15 * 60);
const DEFAULT_PER_MINUTE: u32 = 30;
const MOST_PER_MINUTE: u32 = 6000;

/// A taint and the nodes on which it is a policy's own.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub selector: Selector,
    pub taint: Taint,
    /// The taint for nodes that were released before. Without `retaint.key` it equals `taint`.
    pub retaint: Taint,
    /// Each of the two as a record's entry lists it.
    pub(crate) entries: [Shared<Vec<TaintId>>; 2],
}

impl Claim {
    pub fn taints(&self) -> impl Iterator<Item = &Taint> {
        [&self.taint].into_iter().chain((self.retaint != self.taint).then_some(&self.retaint))
    }

    pub fn owns(&self, id: &TaintId) -> bool {
        self.taint.is(id) || self.retaint.is(id)
    }
}

/// `spec.earlyPods`, checked.
#[derive(Clone, Debug, PartialEq)]
pub struct EarlyPodSettings {
    pub action: EarlyPodAction,
    pub pods: Selector,
    pub namespaces: Selector,
    pub host_network: bool,
    /// The least time between two evictions.
    pub spacing: Duration,
}

impl EarlyPodSettings {
    fn read(spec: &EarlyPods, errors: &mut Errors) -> Option<Self> {
        let pods = errors.check("earlyPods.selector", Selector::try_from(&spec.selector));
        let namespaces = errors.check("earlyPods.namespaceSelector", Selector::try_from(&spec.namespace_selector));
        let rate =
            Some(spec.max_per_minute.unwrap_or(DEFAULT_PER_MINUTE)).filter(|rate| (1..=MOST_PER_MINUTE).contains(rate));
        let rate = errors
            .check("earlyPods.maxPerMinute", rate.ok_or(format!("write a number from 1 to {MOST_PER_MINUTE}")))?;
        Some(Self {
            action: spec.action,
            pods: pods?,
            namespaces: namespaces?,
            host_network: spec.host_network,
            spacing: Duration::from_millis(60_000_u32.div_ceil(rate).into()),
        })
    }
}

/// Everything in a spec but its requirements.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    /// Absent when the taint or the selector is invalid.
    pub claim: Option<Claim>,
    pub mode: Mode,
    pub release_delay: Duration,
    pub retaint_after: Duration,
    pub cap: Cap,
    pub timeout: Duration,
    pub timeout_action: TimeoutAction,
    pub early_pods: Option<EarlyPodSettings>,
    /// The type of the Node condition that it publishes, if it does.
    pub published_condition: Option<Text>,
    pub injects_tolerations: bool,
    pub dry_run: bool,
}

impl Default for Policy {
    /// What an empty spec says, but for its taint, whose key comes from the policy's name.
    fn default() -> Self {
        Self::read("", &NodeTaintPolicySpec::default()).0
    }
}

impl Policy {
    /// Reads a spec, and lists what is wrong with it. The parts that are right are kept, because an invalid policy
    /// still times out and still protects its taint.
    pub fn read(name: &str, spec: &NodeTaintPolicySpec) -> (Self, Vec<Problem>) {
        let mut errors = Errors::default();
        let mut duration = |field: &str, text: &Option<String>, default: Duration| match text {
            Some(text) => errors.check(field, duration::parse(text)),
            None => Some(default),
        };
        let release_delay = duration("releaseDelay", &spec.release_delay, Duration::ZERO);
        let retaint_after = duration("retaint.after", &spec.retaint.after, DEFAULT_RETAINT_AFTER);
        let timeout = duration("timeout.after", &spec.timeout.after, DEFAULT_TIMEOUT);
        let policy = Self {
            claim: claim(name, spec, &mut errors),
            mode: spec.mode,
            release_delay: release_delay.unwrap_or_default(),
            retaint_after: retaint_after.unwrap_or_default(),
            cap: errors
                .check("retaint.max", spec.retaint.max.as_ref().map_or(Ok(DEFAULT_RETAINT_MAX), Cap::try_from))
                .unwrap_or(Cap::Count(0)),
            timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
            timeout_action: if timeout.is_some() { spec.timeout.action } else { TimeoutAction::Hold },
            early_pods: spec.early_pods.as_ref().and_then(|settings| EarlyPodSettings::read(settings, &mut errors)),
            published_condition: (spec.publish_condition.then(|| condition_type(name)))
                .filter(|kind| errors.check("publishCondition", check_key(kind)).is_some()),
            injects_tolerations: spec.inject_tolerations.unwrap_or(true),
            dry_run: spec.dry_run,
        };
        check_requirements(spec, &mut errors);
        check_mode(spec, &mut errors);
        (policy, errors.0)
    }
}

/// The type of the Node condition that a policy publishes.
pub fn condition_type(name: &str) -> Text {
    format!("{}{name}", keys::PREFIX).into()
}

fn claim(name: &str, spec: &NodeTaintPolicySpec, errors: &mut Errors) -> Option<Claim> {
    let key = if spec.taint.key.is_empty() { format!("{}{name}", keys::PREFIX) } else { spec.taint.key.clone() };
    let with_key = |key: &str| Taint::ownable(key, &spec.taint.value, spec.taint.effect);
    let selector = errors.check("nodeSelector", Selector::try_from(&spec.node_selector));
    let taint = errors.check("taint", with_key(&key))?;
    let retaint = match spec.retaint.key.as_str() {
        "" => None,
        key => errors.check("retaint.key", with_key(key)),
    };
    let retaint = retaint.unwrap_or_else(|| taint.clone());
    let entries = [&taint, &retaint].map(|taint| vec![taint.id()].into());
    Some(Claim { selector: selector?, taint, retaint, entries })
}

fn check_requirements(spec: &NodeTaintPolicySpec, errors: &mut Errors) {
    let selector = [
        ("nodeSelector.matchLabels", spec.node_selector.match_labels.len()),
        ("nodeSelector.matchExpressions", spec.node_selector.match_expressions.len()),
    ];
    let kinds = need::entries(spec);
    for (field, count) in kinds.iter().map(|entries| entries.size()).chain(selector) {
        errors.require(field, count <= MAX_ENTRIES, format!("list at most {MAX_ENTRIES} entries"));
    }
    kinds.iter().for_each(|entries| entries.validate(errors));
}

fn check_mode(spec: &NodeTaintPolicySpec, errors: &mut Errors) {
    if spec.mode == Mode::Always {
        let selects = spec.node_selector != Default::default();
        errors.require(
            "nodeSelector",
            selects,
            Problem::new("mode Always would taint every node for good", "set a selector"),
        );
        errors.require(
            "earlyPods",
            spec.early_pods.is_none(),
            Problem::new("mode Always waits for nothing", "remove it"),
        );
        for (field, count) in need::entries(spec).iter().map(|entries| entries.size()) {
            errors.require(field, count == 0, Problem::new("mode Always waits for nothing", "remove it"));
        }
    } else if spec.taint.effect == Effect::NoExecute {
        let limited = spec.retaint.after.is_some() && spec.retaint.max.is_some();
        errors.require(
            "retaint",
            limited,
            Problem::new("the effect NoExecute evicts running pods", "set after and max"),
        );
    }
}
