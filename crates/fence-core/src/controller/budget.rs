//! The storm budget. When many nodes fail at once the cause is rarely the nodes, and fencing them does harm.

use taintgate_api::fence::{episode::Blocker, policy::FenceCounts};

use super::{Node, Policy, Rules, step::blocker};

/// The counts of one pass.
pub struct Census<'a> {
    policies: &'a [Policy],
    /// One for each policy, and a last one for the nodes that none selects.
    counts: Vec<FenceCounts>,
    control_plane_busy: bool,
}

impl<'a> Census<'a> {
    pub(super) fn new(policies: &'a [Policy]) -> Self {
        Self { policies, counts: vec![FenceCounts::default(); policies.len() + 1], control_plane_busy: false }
    }

    fn place(&self, node: &Node) -> usize {
        self.policies.iter().take_while(|policy| !policy.selector.matches(&node.facts.labels)).count()
    }

    pub(super) fn policy(&self, node: &Node) -> Option<&'a Policy> {
        self.policies.get(self.place(node))
    }

    /// Under an invalid policy the defaults judge health and time a release, and nothing else goes on.
    pub(super) fn rules(&self, node: &Node) -> &'a Rules {
        self.policy(node).and_then(|policy| policy.rules.as_ref().ok()).unwrap_or(Rules::defaults())
    }

    pub(super) fn count(&mut self, node: &Node, healthy: bool) {
        let place = self.place(node);
        self.counts[place].governed += 1;
        self.counts[place].healthy += u32::from(healthy);
    }

    /// Call before writing an admission: one whose answer is lost may still have landed.
    pub fn spend(&mut self, node: &Node) {
        let place = self.place(node);
        self.counts[place].fencing += 1;
        self.control_plane_busy |= node.is_control_plane();
    }

    pub fn policies(&self) -> impl Iterator<Item = (&'a Policy, FenceCounts)> {
        self.policies.iter().zip(self.counts.iter().copied())
    }

    /// Why the node may not be admitted now.
    pub(super) fn objection(&self, node: &Node) -> Option<Blocker> {
        let (rules, counts) = (self.rules(node), self.counts[self.place(node)]);
        let allowed = rules.max_concurrent.of(counts.governed);
        if node.is_control_plane() && !rules.control_plane {
            Some(blocker("ControlPlane", "this is a control-plane node; set spec.controlPlane in its policy"))
        } else if let Some(shortage) = rules.shortage(counts) {
            Some(blocker("TooFewHealthy", shortage))
        } else if counts.fencing >= allowed {
            let message =
                format!("maxConcurrent allows {allowed} at once; see the others with: kubectl get nodefences");
            Some(blocker("MaxConcurrent", message))
        } else if node.is_control_plane() && self.control_plane_busy {
            Some(blocker("ControlPlane", "another control-plane node is being fenced"))
        } else {
            None
        }
    }
}

impl Rules {
    /// Says so if `minHealthy` is not met. It gives no live count, which would rewrite every waiting NodeFence.
    pub fn shortage(&self, counts: FenceCounts) -> Option<String> {
        let needed = self.min_healthy.of(counts.governed);
        (counts.healthy < needed).then(|| {
            format!("fewer than {needed} nodes are healthy, which minHealthy asks for; look for a common cause")
        })
    }
}
