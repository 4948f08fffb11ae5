//! Whether a new node would get its taints: the Nodes to try in a dry run, and what the answers mean.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use taintgate_api::keys;
use taintgate_base::{
    Text,
    selector::Selector,
    taint::{Taint, TaintId},
};
use taintgate_core::{
    decide::{Obstacles, admit},
    facts::Node,
    rules::Gate,
};

use crate::analyse::{Cause, Finding, Snapshot, Step, node_pool::NodePool, rehearsal::pools::labels_for};

/// A Node that is never stored, and the taints that it must get.
pub struct Probe {
    pub labels: BTreeMap<Text, Text>,
    pub taints: Vec<Taint>,
    expected: BTreeSet<TaintId>,
}

/// As few as show every gate. `pre_tainted` is the user's word that the pools set the taints.
pub fn probes(snapshot: &Snapshot<'_>, pre_tainted: bool) -> Vec<Probe> {
    let (mut probes, is_installed) = (Vec::new(), snapshot.around.is_installed());
    for gate in snapshot.startup_gates().filter(|_| is_installed || !pre_tainted) {
        let is_shown = |probe: &Probe| probe.expected.iter().any(|id| gate.has(id));
        if !probes.iter().any(is_shown) {
            probes.extend(Some(probe(snapshot, Some(gate))).filter(is_shown));
        }
    }
    if probes.is_empty() && is_installed { vec![probe(snapshot, None)] } else { probes }
}

/// Like a node that the gate matches. While there is none, it has the labels that the gate's selectors ask for.
fn probe(snapshot: &Snapshot<'_>, gate: Option<&Gate>) -> Probe {
    let model = gate.and_then(|gate| snapshot.verdicts(&gate.name).find(|(_, verdict)| verdict.matched()));
    let claimed = gate.and_then(|gate| gate.policy.claim.as_ref()).map(|claim| claim.selector.clone());
    let placed =
        gate.into_iter().flat_map(Gate::daemon_sets).find_map(|need| Some(need.placement.as_ref()?.selector.clone()));
    let (wanted, taints) = match model {
        Some((node, _)) => (
            vec![Selector::from(&node.labels)],
            Obstacles::of(snapshot.rules, node).foreign().iter().copied().cloned().collect(),
        ),
        None => (placed.into_iter().chain(claimed).collect(), Vec::new()),
    };
    let mut labels = labels_for(&wanted);
    labels.insert(keys::PROBE.into(), keys::PROBE_SENT.into());
    let node = Node { labels: labels.clone().into(), taints: taints.clone().into(), ..Node::default() };
    let added = admit(snapshot.rules, Arc::clone(snapshot.engine.overrides()), node, snapshot.now);
    let expected = added.iter().map(Taint::id).filter(|id| snapshot.startup_gates().any(|gate| gate.has(id))).collect();
    Probe { labels, taints, expected }
}

/// `admitted` has the Node that came of each probe, or else the API server's refusal for want of the webhook.
pub fn finding(snapshot: &Snapshot<'_>, probes: &[Probe], admitted: Result<Vec<Node>, String>) -> Option<Finding> {
    let nodes = || admitted.iter().flatten();
    let lacking =
        probes.iter().zip(nodes()).flat_map(|(probe, node)| probe.expected.iter().filter(|id| !node.carries(id)));
    let mut missing: BTreeSet<TaintId> = lacking.cloned().collect();
    let Some((configuration, _)) = &snapshot.around.webhooks.as_ref()?.nodes else {
        let pools = &snapshot.around.node_pools;
        let needs = |pool: &NodePool, id: &TaintId| {
            !pool.startup_taints.iter().any(|taint| taint.is(id))
                && snapshot.startup_gates().any(|gate| gate.has(id) && pool.may_be_held_by(gate, snapshot))
        };
        missing.retain(|id| pools.is_empty() || pools.iter().any(|pool| needs(pool, id)));
        return (!missing.is_empty()).then(|| Finding::new("taintgate", Cause::NoAdmission(missing), []));
    };
    // An answer that differs comes from a replica with other flags, or that is a moment behind.
    let is_answered = nodes().any(|node| node.labels.has(keys::PROBE, keys::PROBE_ANSWERED));
    let cause = Cause::WebhookUnreachable { refusal: admitted.err(), missing };
    (!is_answered)
        .then(|| Finding::new(format!("MutatingWebhookConfiguration {configuration}"), cause, [Step::SHOW_OPERATOR]))
}
