//! A policy's status, built from its tally.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use taintgate_api::{
    duration,
    policy::ConditionStatus::{self, False, True, Unknown},
    status::{
        DaemonSetCounts, EVICTION_DENIED, LIMITED, NODES_STALLED, NodeCounts, NodeTaintPolicyStatus, OVERRIDDEN, READY,
        TAINT_CONTESTED, WATCH_FAILING, Waiting,
    },
};

use super::{
    Engine,
    tally::{Mark, Tally, concerns},
};
use crate::{
    Text, Time,
    decide::Decision,
    facts::StoredPolicy,
    index::Feed,
    rules::{Gate, Rules},
    text::one_line,
};

const ADVICE_SHOWN: usize = 8;

/// A status that differs from the stored one.
#[derive(Clone, Debug, PartialEq)]
pub struct StatusWrite {
    pub policy: Text,
    pub uid: Text,
    pub status: NodeTaintPolicyStatus,
}

/// The nodes that have been decided for one batch of statuses. Most policies list the same ones.
struct Decided<'r> {
    rules: &'r Rules,
    nodes: HashMap<Text, Option<Decision<'r>>>,
}

/// A condition's status, reason and message.
type Finding = (ConditionStatus, &'static str, String);

impl Engine {
    /// The statuses that need writing. Each is handed out once: after a failure, call [`Self::status_failed`].
    pub fn status_writes(&mut self, now: Time) -> Vec<StatusWrite> {
        let write = |stored: &StoredPolicy, status: NodeTaintPolicyStatus| {
            (status != stored.status).then(|| StatusWrite {
                policy: stored.name.clone(),
                uid: stored.uid.clone(),
                status,
            })
        };
        if !self.takes_a_look(now) {
            return Vec::new();
        }
        if self.is_blind(now) {
            self.unreported.extend(self.index.policies().map(|stored| stored.name.clone()));
            return self.index.policies().filter_map(|stored| write(stored, self.unknown(stored, now))).collect();
        }
        if !self.may_write() || !self.index.is_current(&Feed::Nodes) {
            return Vec::new();
        }
        let (rules, mut writes) = (Arc::clone(&self.rules), Vec::new());
        let mut decided = Decided { rules: &rules, nodes: HashMap::new() };
        for policy in std::mem::take(&mut self.unreported) {
            let (Some(gate), Some(stored)) = (self.rules.gate(&policy), self.index.policy(&policy)) else { continue };
            // A watch that is back soon leaves no trace in the status.
            if self.sees(gate) || !self.lost(Some(gate), now).is_empty() {
                let status = self.status_among(gate, &mut decided, now);
                let is_repeat = self.reported.insert(policy.clone(), status.clone()).as_ref() == Some(&status);
                if !(is_repeat && as_first_crd(&status) == stored.status) {
                    writes.extend(write(stored, status));
                }
            }
            self.unreported.extend((!self.sees(gate)).then_some(policy));
        }
        writes
    }

    /// The stored status, marked as out of date.
    fn unknown(&self, stored: &StoredPolicy, now: Time) -> NodeTaintPolicyStatus {
        let mut status = NodeTaintPolicyStatus { summary: WATCH_FAILING.to_owned(), ..stored.status.clone() };
        status.conditions.retain(|condition| condition.type_ != READY);
        status.conditions.insert(0, condition(READY, blindness(&self.lost(None, now)), Some(stored), now));
        status
    }

    pub fn status_failed(&mut self, policy: Text) {
        self.reported.remove(&policy);
        self.unreported.insert(policy);
    }

    pub fn status(&self, gate: &Gate, now: Time) -> NodeTaintPolicyStatus {
        self.status_among(gate, &mut Decided { rules: &self.rules, nodes: HashMap::new() }, now)
    }

    fn status_among(&self, gate: &Gate, decided: &mut Decided<'_>, now: Time) -> NodeTaintPolicyStatus {
        let tally = self.tally(&gate.name);
        let conditions = self.conditions(gate, now);
        let summary = match conditions.each_ref().map(|condition| condition.status == "True") {
            [false, ..] => &conditions[0].reason,
            _ if self.is_overridden(gate, now) => OVERRIDDEN,
            _ if gate.policy.dry_run => "DryRun",
            [_, true, _] => NODES_STALLED,
            [_, _, true] => LIMITED,
            _ => READY,
        };
        let stored = self.index.policy(&gate.name);
        let (mut nodes, mut daemon_sets) = (tally.nodes, daemon_set_counts(gate, tally));
        if let Some(last) = stored.map(|stored| &stored.status).filter(|_| !self.sees(gate)) {
            nodes.ready = last.nodes.map_or(0, |last| last.ready.min(nodes.matched));
            daemon_sets.clone_from(&last.daemon_sets);
        }
        NodeTaintPolicyStatus {
            observed_generation: stored.map(|stored| stored.generation),
            taint: gate.taints().next().map(ToString::to_string).unwrap_or_default(),
            summary: summary.to_owned(),
            waiting_for: self.waiting_for(&gate.name),
            nodes: Some(nodes),
            daemon_sets,
            early_pods: self.early_pod_counts(&gate.name),
            early_pods_settled: self.early.settled(&gate.name).map(api_time),
            waiting: tally.shown().filter_map(|it| self.waiting(gate, it, decided, now)).collect(),
            conditions: conditions.into(),
        }
    }

    pub fn node_counts(&self, policy: &Text) -> NodeCounts {
        self.tally(policy).nodes
    }

    /// `Ready`, `NodesStalled` and `Limited`, in that order.
    pub fn conditions(&self, gate: &Gate, now: Time) -> [meta::Condition; 3] {
        let (tally, stored) = (self.tally(&gate.name), self.index.policy(&gate.name));
        let cause = self.most_awaited(&gate.name);
        let cause =
            &cause.map(|(label, count)| format!("; {} waiting for {label}", nodes(count as usize))).unwrap_or_default();
        [
            (READY, self.readiness(gate, tally, cause, now)),
            (NODES_STALLED, stall(gate, tally, cause)),
            (LIMITED, limit(gate, tally, cause)),
        ]
        .map(|(kind, finding)| condition(kind, finding, stored, now))
    }

    pub(super) fn tally(&self, policy: &Text) -> &Tally {
        static EMPTY: LazyLock<Tally> = LazyLock::new(Tally::default);
        self.tallies.get(policy).unwrap_or(&EMPTY)
    }

    fn waiting(
        &self,
        gate: &Gate,
        (since, node): (Time, &Text),
        decided: &mut Decided<'_>,
        now: Time,
    ) -> Option<Waiting> {
        let decide = || Some(self.decide(decided.rules, self.index.node(node)?, &[], now));
        let decision = decided.nodes.entry(node.clone()).or_insert_with(decide).as_ref()?;
        let wait = decision.verdicts.iter().find(|verdict| verdict.gate.name == gate.name)?.waits_for();
        let message = one_line(&wait.message, 1000);
        Some(Waiting { node: node.to_string(), since: api_time(since), reason: wait.reason.to_owned(), message })
    }

    /// `cause` is the clause that says what most held nodes wait for, and may be empty.
    fn readiness(&self, gate: &Gate, tally: &Tally, cause: &str, now: Time) -> Finding {
        let lost = self.lost(Some(gate), now);
        if !lost.is_empty() {
            return blindness(&lost);
        }
        if let Some(fault) = &gate.fault {
            return (False, fault.kind.reason(), fault.message.clone());
        }
        if let Some(node) = tally.denied.first() {
            let why = self.denial(gate, node, now).unwrap_or_default();
            return (
                False,
                "WriteDenied",
                format!("the API server denies writes to {}; {node}: {why}", nodes(tally.denied.len())),
            );
        }
        if let Some(count) = tally.marks.get(&Mark::Contested) {
            let on = nodes(*count as usize);
            let message =
                format!("another controller keeps undoing changes to the taint on {on}; kubectl ntp check names it");
            return (False, TAINT_CONTESTED, message);
        }
        let advice = tally
            .marks
            .keys()
            .filter_map(|mark| if let Mark::Deadlock(advice) = mark { Some(&**advice) } else { None });
        let advice: Vec<&str> = advice.take(ADVICE_SHOWN).collect();
        if !advice.is_empty() {
            return (False, "TolerationMissing", advice.join("; "));
        }
        if self.cannot_evict(gate) {
            let message = "the gate is enforced, but the operator may not evict early pods; set the chart's \
                           earlyPods.evict.enabled, or allow it to create pods/eviction";
            return (False, EVICTION_DENIED, message.to_owned());
        }
        if gate.policy.dry_run {
            return (True, "DryRun", "the policy is sound; dryRun is on, so no node is touched".to_owned());
        }
        let message = match gate.scoped && !gate.requirements.iter().any(|it| it.need.lists_daemon_sets()) {
            true => "none of its optional or selected DaemonSets exists, so the rest of its spec applies to no node"
                .to_owned(),
            false => format!("the policy is enforced{cause}"),
        };
        (True, "Enforced", message)
    }

    fn denial(&self, gate: &Gate, node: &Text, now: Time) -> Option<Text> {
        let (decision, seen) = (self.decision(node, now)?, self.index.node(node)?);
        let verdict = decision.verdicts.iter().find(|verdict| verdict.gate.name == gate.name)?;
        let denials = &self.slots.get(node)?.attempts.as_ref()?.denials;
        denials.iter().find(|denial| concerns(&denial.part, verdict, &seen.node)).map(|denial| denial.message.clone())
    }
}

fn condition(kind: &str, finding: Finding, stored: Option<&StoredPolicy>, now: Time) -> meta::Condition {
    let (status, reason, message) = (finding.0.to_string(), finding.1, finding.2);
    let earlier = stored.iter().flat_map(|it| &it.status.conditions).find(|it| it.type_ == kind && it.status == status);
    meta::Condition {
        type_: kind.to_owned(),
        last_transition_time: earlier.map_or_else(|| api_time(now), |earlier| earlier.last_transition_time.clone()),
        status,
        reason: reason.to_owned(),
        message: one_line(&message, 4000),
        observed_generation: stored.map(|stored| stored.generation),
    }
}

fn blindness(lost: &[&Feed]) -> Finding {
    let feeds = lost.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    let message = format!("the operator cannot list or watch {feeds}, so held nodes stay held, and the counts are old");
    (Unknown, WATCH_FAILING, message)
}

fn stall(gate: &Gate, tally: &Tally, cause: &str) -> Finding {
    let timeout = duration::format(gate.policy.timeout);
    if tally.stalled == 0 {
        return (False, "WithinTimeout", format!("no node has been held for longer than {timeout}"));
    }
    (True, "TimeoutExceeded", format!("{} held for longer than {timeout}{cause}", nodes(tally.stalled as usize)))
}

fn limit(gate: &Gate, tally: &Tally, cause: &str) -> Finding {
    let max = gate.policy.cap.of(tally.nodes.matched);
    match tally.limited.len() {
        0 => (False, "WithinLimit", "retaint.max spares no failing node".to_owned()),
        spared => (
            True,
            "RetaintMaxReached",
            format!("retaint.max ({max}) is reached, which leaves {} failing and untainted{cause}", nodes(spared)),
        ),
    }
}

/// What is left of a status under the first CRD. Helm does not upgrade CRDs, and writing again would not help.
fn as_first_crd(status: &NodeTaintPolicyStatus) -> NodeTaintPolicyStatus {
    let nodes = status.nodes.map(|nodes| NodeCounts { bypassed: 0, ..nodes });
    NodeTaintPolicyStatus { waiting_for: String::new(), nodes, ..status.clone() }
}

fn daemon_set_counts(gate: &Gate, tally: &Tally) -> Vec<DaemonSetCounts> {
    let counts = gate.requirements.iter().filter_map(|requirement| {
        let key = requirement.need.daemon_set()?.key;
        let count = |ready| tally.marks.get(&Mark::DaemonSet(requirement.label.clone(), ready)).copied().unwrap_or(0);
        let (namespace, name) = (key.namespace.to_string(), key.name.to_string());
        Some(DaemonSetCounts { namespace, name, matched: count(true) + count(false), ready: count(true) })
    });
    counts.collect()
}

fn nodes(count: usize) -> String {
    if count == 1 { "1 node".to_owned() } else { format!("{count} nodes") }
}

fn api_time(time: Time) -> meta::Time {
    meta::Time(time.second().into())
}
