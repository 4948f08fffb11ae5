//! Which of a gate's requirements apply to a node.

use taintgate_base::{
    Text,
    selector::Selector,
    taint::{Effect, Taint, TaintId},
};

use super::{
    Context, Obstacles, deadlock,
    history::Notes,
    namespace_selector::{self, is_outside, presence},
};
use crate::{
    facts::{Node, index::Index, placement::Placement, pod::Presence},
    rules::{Blocker, Gate, GateId, Requirement, Rules, need::DaemonSetNeed},
};

pub(super) struct Scope<'r> {
    pub selected: bool,
    pub applying: Vec<Applying<'r>>,
    /// The foreign taints that did not arrive during a hold, and so can rule a DaemonSet out.
    pub found: Vec<Text>,
}

pub(super) struct Applying<'r> {
    pub requirement: &'r Requirement,
    /// Set if it applies only on a guess.
    pub guess: Option<Guess>,
    /// A taint that its DaemonSet does not tolerate, and that does not excuse it.
    pub obstacle: Option<TaintId>,
    pub deadlock: Option<&'r Blocker>,
}

impl Applying<'_> {
    /// Whether it is awaited, and not only on a guess.
    pub fn is_firm(&self) -> bool {
        self.guess.is_none() && self.deadlock.is_none()
    }
}

/// What is assumed of a node, until [`GRACE`](crate::facts::clock::GRACE) ends.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Guess {
    /// Its labels are still to come.
    Labels,
    /// The cluster does not enforce the node selector of the DaemonSet's namespace, so that a pod will come.
    Namespace,
}

/// How a DaemonSet stands to a node.
enum Fit<'a> {
    Runs,
    /// It is awaited, although this taint keeps new pods out.
    Hindered(&'a Taint),
    /// Only its namespace's node selector rules the node out, and no pod shows yet whether that counts.
    Doubtful,
    Never,
}

/// One scope for each gate of the rules, in their order.
pub(super) fn scopes<'r>(context: &Context<'_, 'r>, notes: &mut Notes) -> Vec<Scope<'r>> {
    let Context { rules, facts, node, history, carried, .. } = context;
    let runs_daemon_sets = node.runs_daemon_sets();
    let obstacles = |dry_runs| {
        let obstacles = Obstacles::among(rules, node, carried, dry_runs);
        // As the record names them.
        let names: Vec<Text> = obstacles.foreign().iter().map(|taint| taint.id().to_string().into()).collect();
        (obstacles, names)
    };
    let (live, dry) = (obstacles(false), rules.gates.iter().any(|gate| gate.policy.dry_run).then(|| obstacles(true)));
    let scope = |(id, gate): (GateId, &'r Gate)| {
        let (obstacles, names) = dry.as_ref().filter(|_| gate.policy.dry_run).unwrap_or(&live);
        let (mut found, mut late) = (Vec::new(), Vec::new());
        for (taint, name) in obstacles.foreign().iter().zip(names) {
            // kubeadm sets a role's taint after the node has joined, and for good.
            let is_early = taint.key.starts_with("node-role.kubernetes.io/")
                || obstacles.outlasting.contains(taint)
                || history.found(id, gate, facts.memory).is_none_or(|at_start| at_start.contains(name));
            if is_early { found.push((*taint, name)) } else { late.push(*taint) }
        }
        let selected = gate.selects(node);
        let may_guess = gate.taints().any(|taint| taint.effect == Effect::NoSchedule);
        let labels_pending = may_guess && context.is_unlabelled && !is_pre_set_outside(gate, context);
        let mut applying = Vec::new();
        if runs_daemon_sets && (selected || labels_pending) {
            let fit = |need: &_| if selected { fit(need, node, facts.index, obstacles, &late) } else { Fit::Never };
            let expects_pods =
                namespace_selector::is_expected(gate, |need| matches!(fit(need), Fit::Doubtful), context, notes);
            applying = applicable(gate, selected, labels_pending, fit, expects_pods);
            found.retain(|(taint, _)| !is_outlived(taint, gate, node, fit));
        }
        Scope { selected, applying, found: found.into_iter().map(|(_, name)| name.clone()).collect() }
    };
    let mut scopes: Vec<Scope<'r>> = rules.gates.iter().enumerate().map(scope).collect();
    deadlock::mark(&rules.gates, &mut scopes, node);
    scopes
}

/// Whether every DaemonSet that the taint keeps out has its pod on the node all the same. Such a taint came after them,
/// so it does not end a hold when one of those pods goes.
fn is_outlived<'a>(taint: &Taint, gate: &Gate, node: &Node, fit: impl Fn(&DaemonSetNeed) -> Fit<'a>) -> bool {
    let is_kept_out = |placement: &Placement| placement.targets(node) && placement.is_kept_out_by(taint);
    let needs = gate.daemon_sets().filter(|need| !need.everywhere && need.placement.as_ref().is_some_and(is_kept_out));
    needs.map(|need| matches!(fit(need), Fit::Runs | Fit::Hindered(_))).min() == Some(true)
}

/// Whether the gate may wait for something on a node that it selects, and that does not exist yet. The node will have
/// these taints, and labels that a selector may match.
pub fn may_await(rules: &Rules, gate: &Gate, taints: &[Taint], may_match: &dyn Fn(&Selector) -> bool) -> bool {
    let node = Node { taints: taints.to_vec().into(), ..Node::default() };
    let obstacles = Obstacles::of(rules, &node);
    // Which dedications select the node is not known, so only its own taints count.
    let fits = |placement: &Placement| {
        placement.may_target(may_match) && !obstacles.all_against(placement).any(|taint| node.carries(&taint.id()))
    };
    let fit = |need: &DaemonSetNeed| {
        if need.everywhere || need.placement.as_ref().is_none_or(fits) { Fit::Runs } else { Fit::Never }
    };
    !applicable(gate, true, false, fit, false).is_empty()
}

fn applicable<'r, 'a>(
    gate: &'r Gate,
    selected: bool,
    labels_pending: bool,
    fit: impl Fn(&DaemonSetNeed) -> Fit<'a>,
    expects_pods: bool,
) -> Vec<Applying<'r>> {
    let runs = |need: &DaemonSetNeed| need.listed && matches!(fit(need), Fit::Runs | Fit::Hindered(_));
    let is_anywhere =
        !gate.scoped || gate.requirements.iter().any(|requirement| requirement.need.stands_in_for().is_some());
    let applying = gate.requirements.iter().filter_map(|requirement| {
        if let Some(members) = requirement.need.stands_in_for()
            && gate.daemon_sets().any(|need| members.iter().any(|(key, _)| *key == need.key) && runs(need))
        {
            return None;
        }
        let others = || if selected && (is_anywhere || gate.daemon_sets().any(runs)) { Fit::Runs } else { Fit::Never };
        let (guess, obstacle) = match requirement.need.daemon_set().map_or_else(others, &fit) {
            Fit::Runs => (None, None),
            Fit::Hindered(taint) => (None, Some(taint.id())),
            Fit::Doubtful | Fit::Never if labels_pending => (Some(Guess::Labels), None),
            Fit::Doubtful if expects_pods => (Some(Guess::Namespace), None),
            Fit::Doubtful | Fit::Never => return None,
        };
        Some(Applying { requirement, guess, obstacle, deadlock: None })
    });
    applying.collect()
}

/// `late` are the foreign taints that arrived during the hold. If they opened the gate, a workload would be let in as
/// soon as they went.
fn fit<'a>(need: &DaemonSetNeed, node: &Node, index: &Index, obstacles: &Obstacles<'a>, late: &[&Taint]) -> Fit<'a> {
    let Some(placement) = &need.placement else { return Fit::Runs };
    let hindered = || obstacles.against(placement).map_or(Fit::Runs, Fit::Hindered);
    let is_clear = obstacles.all_against(placement).all(|taint| late.contains(&taint));
    let fits = is_clear && placement.targets(node);
    if need.everywhere || (fits && !is_outside(need, node, index)) {
        return hindered();
    }
    let is_kept = || {
        !obstacles.are_final(placement)
            && index.daemon_set(&need.key).is_some_and(|daemon_set| daemon_set.placement.targets(node))
    };
    match presence(need, node, index) {
        // Neither NoSchedule nor a selector that admission adds ends a pod that is already there.
        Some(Presence::Bound) if is_kept() => Fit::Runs,
        Some(Presence::Terminating | Presence::Unbound) | None if fits => Fit::Doubtful,
        _ => Fit::Never,
    }
}

/// Whether someone else has put the gate's taint on a node that no policy of that taint selects. A guess would adopt
/// it, and remove it when the guess ends. The webhook's taints have a `timeAdded`.
fn is_pre_set_outside(gate: &Gate, context: &Context<'_, '_>) -> bool {
    let Context { rules, node, carried, .. } = context;
    (gate.taints().filter_map(|own| carried.get(&own.id())))
        .filter(|taint| taint.time_added.is_none() && !node.was_admitted_with(taint))
        .filter(|taint| carried.recorded_for(&taint.id()).is_none())
        .any(|taint| !rules.claimants(taint).any(|(_, other)| gate.sees(other) && other.selects(node)))
}
