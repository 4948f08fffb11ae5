//! Whether to expect a DaemonSet's pod on a node that its namespace's node selector leaves out.
//!
//! Nothing but the pod tells whether the cluster enforces that selector. So it is expected for [`GRACE`] from the moment
//! at which it could come.

use super::{Clock, Facts, GRACE, Memory, gate::has_joined, history::History};
use crate::{
    Time,
    facts::{Node, Presence},
    index::Index,
    need::DaemonSetNeed,
    rules::{Gate, Rules},
    taint::{Effect, Taint},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Outsider {
    /// The pod is there, or has had no chance to come.
    Expected,
    DueSince(Time),
}

/// Whether the gate waits for such pods here. `doubtful` says if nothing else rules a DaemonSet out.
pub(super) fn is_expected<'r>(
    (rules, gate): (&Rules, &'r Gate),
    doubtful: impl Fn(DaemonSetNeed<'r>) -> bool,
    facts: Facts<'_>,
    history: &History<'_>,
    memory: &mut Memory,
    clock: &mut Clock,
) -> bool {
    let (node, index) = (&facts.seen.node, facts.index);
    let outside = |gate: &Gate| gate.daemon_sets().any(|need| is_outside(need, node, index));
    if !outside(gate) {
        return false;
    }
    // A gate that guesses too, or that may wait for this one, must not be waited for in turn.
    let opens_unaided = |it: &Gate| !outside(it) && it.requirements.iter().all(|it| it.blockers.is_empty());
    let will_go = |taint: &&Taint| rules.gates.iter().filter(|it| it.has(&taint.id())).all(opens_unaided);
    let is_kept_out = |need: DaemonSetNeed<'_>| {
        node.taints.iter().filter(will_go).any(|taint| need.placement.is_some_and(|it| it.is_kept_out_by(taint)))
    };
    let is_closed = gate.taints().any(|taint| node.carries(&taint.id()));
    let is_on_its_way = |need: DaemonSetNeed<'r>| {
        presence(need, node, index) >= Some(Presence::Terminating) || (is_closed && doubtful(need) && is_kept_out(need))
    };
    let last = facts.memory.outsiders.iter().find(|(policy, _)| *policy == gate.name).map(|(_, it)| *it);
    let outsider = match last {
        _ if gate.daemon_sets().filter(|need| is_outside(*need, node, index)).any(is_on_its_way) => {
            Some(Outsider::Expected)
        }
        Some(Outsider::Expected) => Some(Outsider::DueSince(clock.now)),
        other => other,
    };
    memory.outsiders.extend(outsider.map(|it| (gate.name.clone(), it)));
    let evicts = gate.taints().any(|taint| taint.effect == Effect::NoExecute);
    let is_due = match outsider {
        None => history.is_new(node, clock),
        Some(Outsider::Expected) => true,
        Some(Outsider::DueSince(since)) => !clock.reached(since + GRACE),
    };
    // A guess never evicts.
    is_due && (!evicts || is_closed || (history.rebooted.is_none() && has_joined(facts.seen, gate, clock)))
}

pub(super) fn is_outside(need: DaemonSetNeed<'_>, node: &Node, index: &Index) -> bool {
    index.namespace(&need.key.namespace).is_some_and(|namespace| !namespace.node_selector.matches(&node.labels))
}

pub(super) fn presence(need: DaemonSetNeed<'_>, node: &Node, index: &Index) -> Option<Presence> {
    let pods = index.pods(need.feed, &node.name).filter(|pod| pod.daemon_set.as_ref() == Some(&need.key.name));
    pods.map(|pod| pod.state.presence()).max()
}
