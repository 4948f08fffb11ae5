//! Whether to expect a DaemonSet's pod on a node that its namespace's node selector leaves out.
//!
//! Nothing but the pod tells whether the cluster enforces that selector. So it is expected for [`GRACE`] from the moment
//! at which it could come.

use taintgate_base::{
    Time,
    taint::{Effect, Taint},
};

use super::{
    Context,
    gate::has_joined,
    history::{Notes, of_policy},
};
use crate::{
    facts::{Node, clock::GRACE, index::Index, pod::Presence},
    rules::{Gate, need::DaemonSetNeed},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ExpectedPod {
    /// The pod is there, or has had no chance to come.
    Expected,
    DueSince(Time),
}

/// Whether the gate waits for such pods here. `doubtful` says if nothing else rules a DaemonSet out.
pub(super) fn is_expected(
    gate: &Gate,
    doubtful: impl Fn(&DaemonSetNeed) -> bool,
    context: &Context<'_, '_>,
    notes: &mut Notes,
) -> bool {
    let Context { rules, facts, node, history, carried, .. } = context;
    let (index, Notes { clock, memory, .. }) = (facts.index, notes);
    let outside = |gate: &Gate| gate.daemon_sets().any(|need| is_outside(need, node, index));
    if !outside(gate) {
        return false;
    }
    // A gate that guesses too, or that may wait for this one, must not be waited for in turn.
    let opens_unaided =
        |other: &Gate| !outside(other) && other.requirements.iter().all(|requirement| requirement.blockers.is_empty());
    let will_go = |taint: &&Taint| rules.claimants(taint).all(|(_, other)| opens_unaided(other));
    let is_kept_out = |need: &DaemonSetNeed| {
        node.taints
            .iter()
            .filter(will_go)
            .any(|taint| need.placement.as_ref().is_some_and(|placement| placement.is_kept_out_by(taint)))
    };
    let is_closed = gate.taints().any(|taint| carried.has(&taint.id()));
    let is_on_its_way = |need: &DaemonSetNeed| {
        presence(need, node, index) >= Some(Presence::Terminating) || (is_closed && doubtful(need) && is_kept_out(need))
    };
    let last = of_policy(&facts.memory.expected_pods, gate, |(policy, _)| policy).map(|(_, expected)| *expected);
    let expected = match last {
        _ if gate.daemon_sets().filter(|need| is_outside(need, node, index)).any(is_on_its_way) => {
            Some(ExpectedPod::Expected)
        }
        Some(ExpectedPod::Expected) => Some(ExpectedPod::DueSince(clock.now)),
        other => other,
    };
    memory.expected_pods.extend(expected.map(|expected| (gate.name.clone(), expected)));
    let evicts = gate.taints().any(|taint| taint.effect == Effect::NoExecute);
    let is_due = match expected {
        None => history.is_new(node, clock),
        Some(ExpectedPod::Expected) => true,
        Some(ExpectedPod::DueSince(since)) => !clock.reached(since + GRACE),
    };
    // A guess never evicts.
    is_due && (!evicts || is_closed || (history.rebooted.is_none() && has_joined(facts.seen, gate, clock)))
}

pub(super) fn is_outside(need: &DaemonSetNeed, node: &Node, index: &Index) -> bool {
    index.namespace(&need.key.namespace).is_some_and(|namespace| !namespace.node_selector.matches(&node.labels))
}

pub(super) fn presence(need: &DaemonSetNeed, node: &Node, index: &Index) -> Option<Presence> {
    let pods = index.pods(&need.feed, &node.name).filter(|pod| pod.daemon_set.as_ref() == Some(&need.key.name));
    pods.map(|pod| pod.state.presence()).max()
}
