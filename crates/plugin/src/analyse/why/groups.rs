//! Groups the held, stranded and failing nodes by root cause.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use taintgate_api::Problem;
use taintgate_base::{Text, Time, taint::TaintId};
use taintgate_core::{
    decide::{Decision, Opening, Owner, State, Stranding, Verdict},
    facts::{Node, jobs::Stage},
    rules::{
        Requirement,
        need::{Outcome, Reason},
    },
};

use crate::{
    analyse::{
        Snapshot,
        evidence::Observed,
        kept_out::{Guesses, KeptOut, gate_against},
        starting::{Symptom, is_starting},
    },
    workload::Id,
};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hold<'a> {
    /// A requirement with this label, the reason's name, and what its pod says.
    Unmet(&'a Text, &'static str, Option<Text>),
    Unreachable,
    /// This policy is frozen, for this reason.
    Frozen(&'a Text, &'static str, Problem),
    ReleaseDelay,
    /// The gate is open, and the taint is still there.
    Unreleased,
    Stranded(TaintId, Problem),
    Orphan(TaintId),
    UnknownGate(TaintId),
    Fencing,
}

/// What the cause does to the nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Held,
    /// A requirement fails, and the nodes take workloads.
    Open(Opening),
    Starting,
}

impl Standing {
    pub fn is_held(self) -> bool {
        !matches!(self, Self::Open(_))
    }
}

#[derive(Clone)]
pub struct Group<'a> {
    pub hold: Hold<'a>,
    pub standing: Standing,
    /// By name.
    pub nodes: Vec<&'a Node>,
    /// How many of them no operator has tainted yet.
    pub untainted: usize,
    pub policies: BTreeSet<&'a Text>,
    /// When the first of them came to be held.
    pub since: Option<Time>,
    /// What the first node shows.
    pub example: Option<(&'a Requirement, &'a Reason)>,
    pub observed: Option<Observed>,
    /// A workload that the gates keep out, and that the requirement seems to need.
    pub guess: Option<KeptOut>,
    /// The labels that all of them have, and no node that meets the requirement.
    pub labels: Vec<String>,
    /// How many other groups are of agents that this one seems to need.
    depth: usize,
}

pub(super) fn of<'a>(snapshot: &'a Snapshot<'a>, policy: Option<&Text>, kept_out: &[KeptOut]) -> Vec<Group<'a>> {
    let mut groups: BTreeMap<(Standing, Hold<'a>), Group<'a>> = BTreeMap::new();
    for (node, decision) in &snapshot.decisions {
        let gates = decision.verdicts.iter().filter(|verdict| verdict.is_live() && !verdict.gate.dedicates());
        let mut own: Vec<Group<'a>> = gates.flat_map(|verdict| of_gate(node, verdict, snapshot.now)).collect();
        own.extend(leftovers(snapshot, node, decision));
        if policy.is_some_and(|policy| !own.iter().any(|group| group.policies.contains(policy))) {
            continue;
        }
        for one in roots(own, node, decision) {
            let group = groups.entry((one.standing, one.hold.clone())).or_insert_with(|| Group {
                nodes: Vec::new(),
                untainted: 0,
                ..one.clone()
            });
            group.policies.extend(one.policies);
            group.since = group.since.into_iter().chain(one.since).min();
            if group.nodes.last().is_none_or(|last| last.name != node.name) {
                group.nodes.push(node);
                group.untainted += one.untainted;
            }
        }
    }
    let (mut groups, mut guesses) = (Vec::from_iter(groups.into_values()), Guesses::default());
    for group in &mut groups {
        let Some((requirement, reason)) = group.example.filter(|_| group.standing != Standing::Starting) else {
            continue;
        };
        let may_need_another = !matches!(
            reason,
            Reason::DaemonSetPodMissing { .. } | Reason::TaintNotTolerated { .. } | Reason::PodStale { .. }
        ) && !reason.is_unreachable()
            && reason.job().is_none();
        let is_suspect = |other: &&KeptOut| {
            other.nodes.contains(&group.nodes[0].name) && guesses.needs(requirement, &other.workload, snapshot)
        };
        group.guess = kept_out.iter().filter(|_| may_need_another).find(is_suspect).cloned();
        group.labels = distinctive_labels(snapshot, group, requirement);
    }
    // What an agent seems to need comes before it, but is no reason to hide it.
    let mut follows = |group: &Group<'_>, other: &Group<'_>| {
        let needed = other.example.and_then(|(requirement, _)| requirement.need.daemon_set());
        let shares_a_node = other.nodes.binary_search_by(|node| node.name.cmp(&group.nodes[0].name)).is_ok();
        shares_a_node
            && group
                .example
                .zip(needed)
                .is_some_and(|((own, _), needed)| guesses.needs(own, &Id::daemon_set(&needed.key), snapshot))
    };
    let depths: Vec<usize> =
        groups.iter().map(|group| groups.iter().filter(|other| follows(group, other)).count()).collect();
    groups.iter_mut().zip(depths).for_each(|(group, depth)| group.depth = depth);
    sort(&mut groups);
    groups
}

pub(super) fn sort(groups: &mut [Group<'_>]) {
    groups.sort_by_key(|group| (group.standing, group.depth, Reverse(group.nodes.len()), group.hold.clone()));
}

fn alone<'a>(node: &'a Node, hold: Hold<'a>, policy: Option<&'a Text>) -> Group<'a> {
    let (policies, standing) = (BTreeSet::from_iter(policy), Standing::Held);
    Group {
        hold,
        standing,
        nodes: vec![node],
        untainted: 0,
        policies,
        since: None,
        example: None,
        observed: None,
        guess: None,
        labels: Vec::new(),
        depth: 0,
    }
}

fn of_gate<'a>(node: &'a Node, verdict: &'a Verdict<'a>, now: Time) -> Vec<Group<'a>> {
    let (name, since) = (&verdict.gate.name, verdict.held_since());
    let standing = match verdict.state {
        State::Open(_, opening) if !verdict.tainted => Standing::Open(opening),
        _ if is_starting(node, verdict, now) => Standing::Starting,
        _ => Standing::Held,
    };
    let untainted = usize::from(since.is_some() && !verdict.tainted);
    let group = |hold, example| Group { standing, since, untainted, example, ..alone(node, hold, Some(name)) };
    // Only a known failure is worth telling of a node that takes workloads.
    let counts = |outcome: &Outcome| since.is_some() || matches!(outcome, Outcome::Failing(_));
    let unmet = verdict.awaited().filter(|check| counts(&check.outcome)).filter_map(|check| {
        let (requirement, reason) = (check.requirement, check.outcome.reason()?);
        let hold = if reason.is_unreachable() {
            Hold::Unreachable
        } else {
            Hold::Unmet(&requirement.label, reason.name(), reason.gist())
        };
        Some(group(hold, Some((requirement, reason))))
    });
    match (since, &verdict.gate.fault) {
        (None, _) if verdict.tainted => vec![group(Hold::Unreleased, None)],
        (None, _) if standing.is_held() => Vec::new(),
        (Some(_), Some(fault)) => vec![group(Hold::Frozen(name, fault.reason(), fault.problem()), None)],
        (Some(_), None) if verdict.unmet().next().is_none() => vec![group(Hold::ReleaseDelay, None)],
        _ => unmet.collect(),
    }
}

/// The taints that no gate of the rules will remove.
fn leftovers<'a>(
    snapshot: &'a Snapshot<'a>,
    node: &'a Node,
    decision: &'a Decision<'a>,
) -> impl Iterator<Item = Group<'a>> {
    decision.owners(snapshot.rules, node).filter_map(move |(taint, owner)| match owner {
        Owner::Stranded(gate) => {
            Some(alone(node, Hold::Stranded(taint.id(), Stranding::of(gate, taint).explain(gate)), Some(&gate.name)))
        }
        Owner::Orphan => Some(alone(node, Hold::Orphan(taint.id()), None)),
        Owner::UnknownGate => Some(alone(node, Hold::UnknownGate(taint.id()), None)),
        Owner::Fencing => Some(alone(node, Hold::Fencing, None)),
        Owner::Operator | Owner::Foreign => None,
    })
}

/// Leaves out the unmet requirements of one node that follow from another. The others stand for them, so a node
/// that is held stays so, and one on which something has failed is not merely starting.
fn roots<'a>(all: Vec<Group<'a>>, node: &Node, decision: &Decision<'_>) -> Vec<Group<'a>> {
    let is_of_pods =
        |group: &Group<'_>| group.example.is_some_and(|(requirement, _)| requirement.need.waits_for_pods());
    let rank = |group: &Group<'_>| {
        let (requirement, reason) = group.example?;
        Some(match reason {
            _ if reason.is_unreachable() => 0,
            // It waits its turn.
            Reason::Job(job) if job.run.stage == Stage::Due => 4,
            Reason::DaemonSetPodMissing { .. } if gate_against(requirement, node, decision).is_some() => 3,
            // Its policy's pods are what brings it.
            _ if !is_of_pods(group)
                && all.iter().any(|other| is_of_pods(other) && other.policies == group.policies) =>
            {
                3
            }
            // No sandbox starts before the node has its network.
            _ if Symptom::of(reason) == Symptom::Progress => 2,
            _ => 1,
        })
    };
    let first = all.iter().filter_map(rank).min();
    let held_root = all.iter().any(|group| rank(group) == first && group.standing.is_held());
    let first_held = all.iter().filter(|group| group.standing.is_held()).filter_map(rank).min().filter(|_| !held_root);
    let stays = |group: &&Group<'_>| {
        rank(group).is_none_or(|rank| Some(rank) == first || (group.standing.is_held() && Some(rank) == first_held))
    };
    let has_failed = all.iter().filter(stays).any(|group| group.standing == Standing::Held);
    all.iter().filter(stays).filter(|group| !has_failed || group.standing != Standing::Starting).cloned().collect()
}

fn distinctive_labels(snapshot: &Snapshot<'_>, group: &Group<'_>, requirement: &Requirement) -> Vec<String> {
    let meets = |decision: &Decision<'_>| {
        decision
            .verdicts
            .iter()
            .flat_map(|verdict| &verdict.checks)
            .any(|check| check.outcome.is_met() && check.requirement.label == requirement.label)
    };
    let [first, _, ..] = group.nodes[..] else { return Vec::new() };
    let healthy: Vec<&Node> =
        snapshot.decisions.iter().filter(|(_, decision)| meets(decision)).map(|(node, _)| *node).collect();
    let is_distinctive = |(key, value): &(&Text, &Text)| {
        !healthy.is_empty()
            && group.nodes.iter().all(|node| node.labels.has(key, value))
            && !healthy.iter().any(|node| node.labels.has(key, value))
    };
    first.labels.iter().filter(is_distinctive).map(|(key, value)| format!("{key}={value}")).collect()
}
