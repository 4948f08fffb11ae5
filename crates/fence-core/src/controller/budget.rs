//! The storm budget. When many nodes fail at once the cause is rarely the nodes, and fencing them does harm.

use std::collections::BTreeSet;

use taintgate_api::fence::{
    episode::{Blocker, Reason},
    policy::FenceCounts,
};
use taintgate_base::Text;

use super::{
    Node, Policy, Rules,
    health::Health,
    verdict::{Reach, Supplies, Verdict},
};

/// The counts of one pass.
pub struct Census<'a> {
    policies: &'a [Policy],
    /// One for each policy, and a last one for the nodes that none selects.
    counts: Vec<FenceCounts>,
    /// In the same order.
    reach: Vec<Reach>,
    /// The nodes that have a place under `maxConcurrent`.
    counted: BTreeSet<Text>,
    control_plane_busy: bool,
    /// How many control-plane nodes there are, and how many of them are healthy.
    control_plane: [u32; 2],
}

impl<'a> Census<'a> {
    pub(super) fn new(policies: &'a [Policy]) -> Self {
        let places = policies.len() + 1;
        Self {
            policies,
            counts: vec![FenceCounts::default(); places],
            reach: vec![Reach::default(); places],
            counted: BTreeSet::new(),
            control_plane_busy: false,
            control_plane: [0; 2],
        }
    }

    fn place(&self, node: &Node) -> usize {
        self.policies.iter().take_while(|policy| !policy.selects(&node.labels)).count()
    }

    pub(super) fn policy(&self, node: &Node) -> Option<&'a Policy> {
        self.policies.get(self.place(node))
    }

    /// The label of exclusion takes a node out of its policy, and must not take it out of that policy's pause.
    pub(super) fn policy_despite_exclusion(&self, node: &Node) -> Option<&'a Policy> {
        self.policies.iter().find(|policy| policy.selector.matches(&node.labels))
    }

    /// Under an invalid policy the defaults judge health and time a release, and nothing else goes on.
    pub fn rules(&self, node: &Node) -> &'a Rules {
        self.policy(node).and_then(|policy| policy.rules.as_ref().ok()).unwrap_or(Rules::defaults())
    }

    /// Whether the node's policy would open an episode for it now.
    pub(super) fn is_due(&self, node: &Node, health: Health) -> bool {
        let covered = || {
            self.policy(node)
                .and_then(|policy| policy.rules.as_ref().ok())
                .is_some_and(|rules| rules.covers(node) && !rules.requests_only)
        };
        health == Health::Failing { due: true } && covered()
    }

    pub(super) fn count(&mut self, node: &Node, healthy: bool) {
        let (place, rules) = (self.place(node), self.rules(node));
        self.reach[place].add(node, rules);
        self.counts[place].governed += 1;
        self.counts[place].healthy += u32::from(healthy);
        if node.is_control_plane() {
            self.control_plane = [self.control_plane[0] + 1, self.control_plane[1] + u32::from(healthy)];
        }
    }

    /// Call before writing an admission: one whose answer is lost may still have landed.
    pub fn spend(&mut self, node: &Node) {
        let place = self.place(node);
        self.counts[place].fencing += u32::from(self.counted.insert(node.name.clone()));
        self.control_plane_busy |= node.is_control_plane();
    }

    pub(super) fn has_counted(&self, node: &Node) -> bool {
        self.counted.contains(&node.name)
    }

    /// The status of each policy, in their order.
    pub fn policies(&self, supplies: &Supplies) -> impl Iterator<Item = (FenceCounts, Verdict)> {
        let tallies = self.policies.iter().zip(self.counts.iter().zip(&self.reach));
        tallies.map(move |(policy, (counts, reach))| (*counts, reach.judge(policy, *counts, supplies)))
    }

    /// Why the node may not be admitted now.
    pub(super) fn objection(&self, node: &Node) -> Option<Blocker> {
        let (rules, counts) = (self.rules(node), self.counts[self.place(node)]);
        let allowed = rules.max_concurrent.of(counts.governed);
        if node.is_control_plane() && !rules.control_plane {
            Some(Reason::ControlPlane.because("this is a control-plane node; set spec.controlPlane in its policy"))
        } else if let Some(shortage) = rules.shortage(counts) {
            Some(Reason::TooFewHealthy.because(shortage))
        } else if counts.fencing >= allowed {
            let message = format!(
                "maxConcurrent allows {allowed} at once, and a fenced node counts until it is back or returnTimeout \
                 has passed; see the others with: kubectl get nodefences"
            );
            Some(Reason::MaxConcurrent.because(message))
        } else if node.is_control_plane() && self.control_plane_busy {
            Some(Reason::ControlPlane.because("another control-plane node is being fenced"))
        } else {
            self.risk_to_quorum(node)
        }
    }

    /// A control-plane node that has failed may still run etcd, so the others must be a majority without it.
    pub(super) fn risk_to_quorum(&self, node: &Node) -> Option<Blocker> {
        let [all, healthy] = self.control_plane;
        let message = "without this node, most of the control plane's would not be healthy; fix the others first";
        (node.is_control_plane() && healthy * 2 <= all).then(|| Reason::ControlPlane.because(message))
    }
}

impl Rules {
    /// Says so if `minHealthy` is not met. It gives no live count, which would rewrite every waiting NodeFence.
    pub(super) fn shortage(&self, counts: FenceCounts) -> Option<String> {
        let needed = self.min_healthy.of(counts.governed);
        (counts.healthy < needed).then(|| {
            format!("fewer than {needed} nodes are healthy, which minHealthy asks for; look for a common cause")
        })
    }
}
