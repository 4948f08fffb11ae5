//! A policy's status, built from its tally.

use std::time::Duration;

use ahash::HashMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use taintgate_api::{
    duration,
    policy::{
        ConditionStatus::{self, False, True, Unknown},
        TimeoutAction,
    },
    status::{
        DRA_UNAVAILABLE, DaemonSetCounts, EVICTION_DENIED, EarlyPodCounts, JOB_UNAVAILABLE, LIMITED, NODES_STALLED,
        NodeTaintPolicyStatus, OVERRIDDEN, READY, REPLACEMENT_PAUSED, TAINT_CONTESTED, WATCH_FAILING, Waiting,
    },
};
use taintgate_base::{Text, Time, text::one_line};

use super::{
    Engine, PolicyWrites, StatusWrite,
    model::{Mark, Tally},
    replacer::Pause,
};
use crate::{
    decide::{Decision, replace::MOST_IN_A_ROW},
    facts::{StoredPolicy, index::Feed},
    rules::{Gate, need::Shortfall},
};

const ADVICE_SHOWN: usize = 8;
/// The most statuses in one batch in which only counts and waiting nodes have changed. They take turns, so that they
/// cost the API server the same with any number of policies.
const ROUTINE_WRITES: usize = 8;
/// The least time between two looks at the statuses while a watch is lost.
const LOOK_SPACING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Statuses {
    /// When they were last looked at while a watch was lost.
    looked: Time,
    /// The policy that had the last turn.
    last_turn: Text,
}

/// The nodes that have been decided for one batch of statuses. Most policies list the same ones.
type Decided<'r> = HashMap<Text, Option<Decision<'r>>>;

/// A condition's status, reason and message.
type Finding = (ConditionStatus, &'static str, String);

impl Engine {
    pub(super) fn policy_writes(&mut self, now: Time) -> Option<PolicyWrites> {
        let counts_are_true = self.may_write() && self.index().is_current(&Feed::Nodes);
        let writes = PolicyWrites {
            mirrors: self.mirror_changes().to_vec(),
            statuses: self.status_writes(now),
            overrides: if counts_are_true { self.override_writes(now) } else { Vec::new() },
        };
        (writes != PolicyWrites::default()).then_some(writes)
    }

    fn status_writes(&mut self, now: Time) -> Vec<StatusWrite> {
        let write = |stored: &StoredPolicy, status: NodeTaintPolicyStatus| {
            (status != stored.status).then(|| StatusWrite {
                policy: stored.name.clone(),
                uid: stored.uid.clone(),
                version: (!stored.status.replaced.is_empty()
                    || stored.spec.as_ref().is_ok_and(|spec| spec.timeout.action == TimeoutAction::Replace))
                .then(|| stored.version.clone()),
                status,
            })
        };
        // The statuses of a lost watch stay due until it is back, and building them for each event of its list would
        // take far longer than the list.
        if self.lost_feeds(now).next().is_some() {
            if (self.statuses.looked..self.statuses.looked + LOOK_SPACING).contains(&now) {
                return Vec::new();
            }
            self.statuses.looked = now;
        }
        if self.is_degraded(now) {
            let all: Vec<Text> = self.index().policies().map(|stored| stored.name.clone()).collect();
            self.model.tallies.changed.extend(all);
            return self.index().policies().filter_map(|stored| write(stored, self.unknown(stored, now))).collect();
        }
        if !self.may_write() || !self.index().is_current(&Feed::Nodes) {
            return Vec::new();
        }
        let mut due = Vec::from_iter(self.model.tallies.changed.drain().chain(self.evictor.changed.drain()));
        due.extend(self.replacer.changed.drain());
        let mut last_turn = self.statuses.last_turn.clone();
        due.sort_by_cached_key(|policy| (*policy <= last_turn, policy.clone()));
        due.dedup();
        let (mut decided, mut writes, mut turns) = (Decided::default(), Vec::new(), ROUTINE_WRITES);
        due.retain(|policy| {
            let (Some(gate), Some(stored)) = (self.rules().gate(policy), self.index().policy(policy)) else {
                return false;
            };
            // A watch that is back soon leaves no trace in the status.
            if !self.sees(gate) && self.lost(Some(gate), now).is_empty() {
                return true;
            }
            let is_routine = self.is_routine(gate, stored, now);
            if is_routine && turns == 0 {
                return true;
            }
            if let Some(write) = write(stored, self.status(gate, &mut decided, now)) {
                if is_routine {
                    (turns, last_turn) = (turns - 1, policy.clone());
                }
                writes.push(write);
            }
            !self.sees(gate)
        });
        drop(decided);
        self.model.tallies.changed.extend(due);
        self.statuses.last_turn = last_turn;
        writes
    }

    /// Whether the stored status is of this spec, and has the right summary and conditions.
    fn is_routine(&self, gate: &Gate, stored: &StoredPolicy, now: Time) -> bool {
        let (conditions, status) = (self.conditions(gate, now), &stored.status);
        status.observed_generation == Some(stored.generation)
            && status.summary == self.summary(gate, &conditions, now)
            && status.conditions.iter().map(|old| &old.reason).eq(conditions.iter().map(|new| &new.reason))
    }

    fn summary<'a>(&self, gate: &Gate, conditions: &'a [meta::Condition], now: Time) -> &'a str {
        match [0, 1, 2, 3].map(|at| conditions.get(at).is_some_and(|condition| condition.status == "True")) {
            [false, ..] => &conditions[0].reason,
            _ if self.is_overridden(gate, now) => OVERRIDDEN,
            _ if gate.policy.dry_run => "DryRun",
            [.., true] => REPLACEMENT_PAUSED,
            [_, true, ..] => NODES_STALLED,
            [_, _, true, _] => LIMITED,
            _ => READY,
        }
    }

    /// The stored status, marked as out of date.
    fn unknown(&self, stored: &StoredPolicy, now: Time) -> NodeTaintPolicyStatus {
        let mut status = NodeTaintPolicyStatus { summary: WATCH_FAILING.to_owned(), ..stored.status.clone() };
        status.conditions.retain(|condition| condition.type_ != READY);
        status.conditions.insert(0, condition(READY, lost_watches(&self.lost(None, now)), Some(stored), now));
        status
    }

    fn status<'a>(&'a self, gate: &Gate, decided: &mut Decided<'a>, now: Time) -> NodeTaintPolicyStatus {
        let tally = self.tallies.of(&gate.name);
        let conditions = self.conditions(gate, now);
        let stored = self.index().policy(&gate.name);
        let (mut nodes, mut daemon_sets) = (tally.nodes, daemon_set_counts(gate, tally));
        if let Some(last) = stored.map(|stored| &stored.status).filter(|_| !self.sees(gate)) {
            nodes.ready = last.nodes.map_or(0, |last| last.ready.min(nodes.matched));
            daemon_sets.clone_from(&last.daemon_sets);
        }
        let replacements = self.replacer.replacements(&gate.name, &self.model);
        NodeTaintPolicyStatus {
            observed_generation: stored.map(|stored| stored.generation),
            taint: gate.taints().next().map(ToString::to_string).unwrap_or_default(),
            summary: self.summary(gate, &conditions, now).to_owned(),
            waiting_for: self.waiting_for(gate),
            nodes: Some(nodes),
            daemon_sets,
            early_pods: self.early_pod_counts(gate),
            early_pods_settled: self.evictor.settled(&gate.name).map(api_time),
            waiting: tally.shown().filter_map(|(since, node)| self.waiting(gate, node, since, decided, now)).collect(),
            replaced: replacements.listed,
            replaced_in_a_row: replacements.in_a_row,
            conditions,
        }
    }

    /// Absent for a policy without `earlyPods`.
    pub fn early_pod_counts(&self, gate: &Gate) -> Option<EarlyPodCounts> {
        gate.policy.early_pods.is_some().then(|| self.evictor.counts(&gate.name))
    }

    /// `Ready`, `NodesStalled`, `Limited` and, for a policy that replaces nodes, `ReplacementPaused`, in that order.
    pub fn conditions(&self, gate: &Gate, now: Time) -> Vec<meta::Condition> {
        let (tally, stored) = (self.tallies.of(&gate.name), self.index().policy(&gate.name));
        let cause = self.most_awaited(&gate.name);
        let cause =
            &cause.map(|(label, count)| format!("; {} waiting for {label}", nodes(count as usize))).unwrap_or_default();
        let paused =
            gate.replaces().then(|| (REPLACEMENT_PAUSED, replacement(self.replacer.pause(gate, &self.model), cause)));
        [
            (READY, self.readiness(gate, tally, cause, now)),
            (NODES_STALLED, stall(gate, tally, cause)),
            (LIMITED, limit(gate, tally, cause)),
        ]
        .into_iter()
        .chain(paused)
        .map(|(kind, finding)| condition(kind, finding, stored, now))
        .collect()
    }

    fn waiting<'a>(
        &'a self,
        gate: &Gate,
        node: &Text,
        since: Time,
        decided: &mut Decided<'a>,
        now: Time,
    ) -> Option<Waiting> {
        let decision = decided.entry(node.clone()).or_insert_with(|| self.decision(node, now)).as_ref()?;
        let wait = decision.verdict(&gate.name)?.waits_for();
        let message = one_line(&wait.to_string(), 1000);
        Some(Waiting { node: node.to_string(), since: api_time(since), reason: wait.name().to_owned(), message })
    }

    /// The requirement that most held nodes wait for, and its commonest cause.
    fn waiting_for(&self, gate: &Gate) -> String {
        let requirement = self.most_awaited(&gate.name).map(|(label, _)| label);
        let causes = self.hold_reasons(&gate.name).filter(|(wait, _)| wait.requirement.as_ref() == requirement);
        let Some((commonest, _)) = causes.rev().max_by_key(|(_, nodes)| *nodes) else { return String::new() };
        match (requirement, &gate.fault) {
            (Some(label), _) => {
                format!("{}: {}", one_line(label, 120), commonest.gist.as_deref().unwrap_or(commonest.reason))
            }
            (None, Some(fault)) => one_line(&fault.headline(), 120),
            (None, None) => "releaseDelay".to_owned(),
        }
    }

    /// `cause` is the clause that says what most held nodes wait for, and may be empty.
    fn readiness(&self, gate: &Gate, tally: &Tally, cause: &str, now: Time) -> Finding {
        let lost = self.lost(Some(gate), now);
        if !lost.is_empty() {
            return lost_watches(&lost);
        }
        if let Some(fault) = gate.flaw() {
            return (False, fault.reason(), fault.to_string());
        }
        if let Some((node, why)) = tally.denied.first() {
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
        let advice: Vec<String> = tally.marks.keys().filter_map(toleration_advice).take(ADVICE_SHOWN).collect();
        if !advice.is_empty() {
            return (False, "TolerationMissing", advice.join("; "));
        }
        let mut devices = gate.requirements.iter().filter_map(|requirement| requirement.need.devices());
        if let Some(driver) = devices.find(|need| need.is_unserved(self.index())).and_then(|need| need.driver()) {
            let cause = Shortfall::Unserved { driver: driver.clone() };
            return (False, DRA_UNAVAILABLE, format!("{cause}, and new nodes stay held; name their resource as well"));
        }
        if let Some(flaw) = self.job_runner.flaw(gate) {
            return (False, JOB_UNAVAILABLE, format!("new nodes stay held, because {flaw}"));
        }
        if self.evictor.cannot_evict(gate) {
            let message = "the gate is enforced, but the operator may not evict early pods; set the chart's \
                           earlyPods.evict.enabled, or allow it to create pods/eviction";
            return (False, EVICTION_DENIED, message.to_owned());
        }
        if self.has_lost_overrides() {
            let message = "the operator cannot list or watch NodeTaintOverrides, so it misses new and deleted ones; \
                           those that it knows last until they expire";
            return (Unknown, WATCH_FAILING, message.to_owned());
        }
        if gate.policy.dry_run {
            return (True, "DryRun", "the policy is valid; dryRun is on, so no node is touched".to_owned());
        }
        let message = match gate.scoped
            && !gate.requirements.iter().any(|requirement| requirement.need.lists_daemon_sets())
        {
            true => "none of its optional or selected DaemonSets exists, so the rest of its spec applies to no node"
                .to_owned(),
            false => format!("the policy is enforced{cause}"),
        };
        (True, "Enforced", message)
    }
}

fn condition(kind: &str, finding: Finding, stored: Option<&StoredPolicy>, now: Time) -> meta::Condition {
    let (status, reason, message) = (finding.0.to_string(), finding.1, finding.2);
    let earlier = stored
        .iter()
        .flat_map(|policy| &policy.status.conditions)
        .find(|condition| condition.type_ == kind && condition.status == status);
    meta::Condition {
        type_: kind.to_owned(),
        last_transition_time: earlier.map_or_else(|| api_time(now), |earlier| earlier.last_transition_time.clone()),
        status,
        reason: reason.to_owned(),
        message: one_line(&message, 4000),
        observed_generation: stored.map(|stored| stored.generation),
    }
}

fn lost_watches(lost: &[&Feed]) -> Finding {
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

fn replacement(pause: Option<Pause<'_>>, cause: &str) -> Finding {
    match pause {
        None => (False, "Replacing", "a new node that fails is replaced".to_owned()),
        Some(Pause::NotPermitted(why)) => (True, "NotPermitted", why.to_string()),
        Some(Pause::InARow) => (
            True,
            "TooManyInARow",
            format!(
                "{MOST_IN_A_ROW} nodes were replaced with no new node passing in between, so the machines may not be at \
                 fault{cause}; it goes on when a new node passes or the policy is edited"
            ),
        ),
        Some(Pause::MetNowhere(label)) => (
            True,
            "MetNowhere",
            format!(
                "no new node has {label}, so another machine may not help; check the policy, and that the agent runs on held nodes"
            ),
        ),
        Some(Pause::NodeNotGone(node)) => (
            True,
            "NodeNotGone",
            format!(
                "the NodeClaim of {node} was deleted, and the next waits until that Node is gone; see Karpenter's log"
            ),
        ),
    }
}

fn toleration_advice(mark: &Mark) -> Option<String> {
    let Mark::Deadlock(daemon_set, taint) = mark else { return None };
    Some(format!(
        "DaemonSet {daemon_set} does not tolerate {taint}, so it is not awaited; add to its pod template's \
         tolerations: {}",
        taint.toleration()
    ))
}

fn daemon_set_counts(gate: &Gate, tally: &Tally) -> Vec<DaemonSetCounts> {
    let counts = gate.requirements.iter().filter_map(|requirement| {
        let key = &requirement.need.daemon_set()?.key;
        let count = |is_met| {
            tally.marks.get(&Mark::DaemonSet { label: requirement.label.clone(), is_met }).copied().unwrap_or(0)
        };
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
