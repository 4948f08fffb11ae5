//! How a requirement stands on the present nodes, pool by pool. It is the best guess at how it will stand on the next.

use taintgate_base::Text;
use taintgate_cluster::now;
use taintgate_core::{
    decide::Check,
    rules::need::{Outcome, Reason},
};

use crate::{check::Cluster, rehearsal::pools::SETTLED};

#[derive(Default)]
pub struct Coverage<'a> {
    pub met: Vec<&'a Text>,
    /// Each with what it lacks.
    pub failing: Vec<(&'a Text, &'a Reason)>,
    /// The pools where it fails and holds on no node. If it holds in another, nodes that are still starting do not count.
    pub failing_pools: Vec<&'a str>,
    /// The first failure in one of those.
    pub example: Option<(&'a Text, &'a Reason)>,
}

/// For the policy's requirement with this label, on the nodes that await it and of which something is known.
pub fn of<'a>(cluster: &'a Cluster<'_>, policy: &Text, label: &Text) -> Coverage<'a> {
    let check = |node: &Text| {
        let at = cluster.decisions.binary_search_by(|(other, _)| other.name.cmp(node)).ok()?;
        let verdict = cluster.decisions[at].1.verdicts.iter().find(|verdict| verdict.gate.name == *policy)?;
        verdict.checks.iter().find(|check: &&Check<'_>| check.requirement.label == *label && check.is_awaited())
    };
    let is_met = |node: &Text| check(node).is_some_and(|check| matches!(check.outcome, Outcome::Met(_)));
    let can_hold = cluster.pools.iter().flat_map(|pool| &pool.members).any(is_met);
    let is_starting = |node: &Text| {
        can_hold && cluster.engine.index().node(node).is_some_and(|seen| now().since(seen.node.created) < SETTLED)
    };
    let mut coverage = Coverage::default();
    for pool in &cluster.pools {
        let (met, failing) = (coverage.met.len(), coverage.failing.len());
        for node in &pool.members {
            match check(node).map(|check| &check.outcome) {
                Some(Outcome::Met(_)) => coverage.met.push(node),
                Some(Outcome::Failing(reason) | Outcome::Stale(reason))
                    if !matches!(reason, Reason::LabelsPending { .. }) =>
                {
                    coverage.failing.push((node, reason))
                }
                _ => {}
            }
        }
        let first = coverage.failing[failing..].iter().find(|(node, _)| !is_starting(node));
        if let Some(first) = first.filter(|_| coverage.met.len() == met) {
            coverage.failing_pools.push(&pool.name);
            coverage.example.get_or_insert(*first);
        }
    }
    coverage
}
