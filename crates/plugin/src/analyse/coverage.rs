//! How a requirement stands on the present nodes, pool by pool. It is the best guess at how it will stand on the next.

use taintgate_base::Text;
use taintgate_core::{facts::Node, rules::need::Reason};

use super::{NeverMet, Snapshot, rehearsal::pools::SETTLED, starting::Symptom};

#[derive(Default)]
pub struct Coverage<'a> {
    /// Without the nodes on which the kubelet is at work on it.
    pub failing: Vec<&'a Node>,
    pub never_met: Option<NeverMet>,
}

impl<'a> Coverage<'a> {
    /// `outcome` gives nothing for a node that does not await the requirement, or of which nothing is known.
    pub fn of(
        snapshot: &Snapshot<'a>,
        requirement: Text,
        outcome: impl Fn(&Node) -> Option<Result<(), Reason>>,
    ) -> Self {
        let known = |name| snapshot.decision(name).and_then(|(node, _)| Some((*node, outcome(node)?)));
        let pools: Vec<Vec<_>> =
            snapshot.pools().iter().map(|pool| pool.members.iter().filter_map(known).collect()).collect();
        let is_met = |nodes: &Vec<(&Node, Result<(), Reason>)>| nodes.iter().any(|(_, outcome)| outcome.is_ok());
        let (can_be_met, mut coverage) = (pools.iter().any(is_met), Self::default());
        for (pool, nodes) in snapshot.pools().iter().zip(&pools) {
            let failing = nodes.iter().filter_map(|(node, outcome)| Some((*node, outcome.as_ref().err()?)));
            let mut failing =
                failing.filter(|(node, reason)| Symptom::on(node, [*reason], snapshot.now) != Symptom::Progress);
            coverage.failing.extend(failing.clone().map(|(node, _)| node));
            // A young pool is given its time, if the requirement is met in another.
            let lasting = failing.find(|(node, _)| !can_be_met || snapshot.now.since(node.created) >= SETTLED);
            if let Some((node, reason)) = lasting.filter(|_| !is_met(nodes)) {
                let first = || NeverMet {
                    requirement: requirement.clone(),
                    pools: Vec::new(),
                    example: (node.name.clone(), reason.clone()),
                };
                coverage.never_met.get_or_insert_with(first).pools.push(pool.name.clone());
            }
        }
        coverage
    }
}
