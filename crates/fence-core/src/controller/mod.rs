//! Decides which nodes get a NodeFence, and the next write for each.
//!
//! Phases live in the NodeFence. Waits live only here, on this process's clock, so a restart lengthens them and
//! nothing can shorten them.

mod budget;
mod confirmation;
mod drain;
mod facts;
mod health;
mod policy;
pub mod power;
mod proof;
mod step;
pub mod taints;
mod verdict;
mod watchdog;

use std::collections::{BTreeMap, HashSet};

use taintgate_api::fence::episode::Phase;
use taintgate_base::Text;

pub use self::{
    budget::Census,
    confirmation::refusal,
    facts::{Condition, Evidence, Fence, Node, Pod, View},
    policy::{Policy, PowerRules, Rules, governing, standby},
    step::Action,
    verdict::{Supplies, Verdict},
};
use self::{health::Health, proof::Timers};
use crate::Moment;

#[derive(Default)]
pub struct Controller {
    health: health::Streaks,
    timers: BTreeMap<Text, Timers>,
}

impl Controller {
    /// Starts a pass: counts the nodes for the budget, and finds those that should have a NodeFence and have none.
    /// `fences` must come from a consistent read, and `policies` be sorted oldest first.
    pub fn survey<'a, 'n>(
        &mut self,
        policies: &'a [Policy],
        nodes: impl Iterator<Item = &'n Node>,
        fences: &BTreeMap<Text, Fence>,
        now: Moment,
    ) -> (Census<'a>, Vec<Text>) {
        self.timers.retain(|name, _| fences.contains_key(name));
        let (mut census, mut suspects, mut present) = (Census::new(policies), Vec::new(), HashSet::new());
        for node in nodes {
            let name = &node.name;
            present.insert(name);
            let health = self.health.observe(node, census.rules(node), now);
            let fence = fences.get(name);
            census.count(node, health.is_healthy() && fence.is_none());
            match fence {
                Some(fence) if self.holds_a_place(fence, node, now) => census.spend(node),
                None if is_suspect(&census, node, health) => suspects.push(name.clone()),
                _ => {}
            }
        }
        self.health.retain(|name| present.contains(name));
        suspects.sort();
        (census, suspects)
    }

    /// An order that will prove nothing keeps the place too, for as long as a reboot takes.
    fn holds_a_place(&self, fence: &Fence, node: &Node, now: Moment) -> bool {
        const REBOOT: Moment = Moment::from_secs(120);
        let Some(status) = &fence.status else { return false };
        let is_fresh =
            self.timers.get(&fence.name).and_then(|timers| timers.ordered).is_none_or(|at| now < at + REBOOT);
        let is_ordered = status.reset.as_ref().is_some_and(|order| order.boot_id == *node.boot_id);
        status.holds_a_place() || (status.phase == Phase::Admitted && is_ordered && is_fresh)
    }

    /// By the node's policy.
    pub fn is_healthy(&mut self, census: &Census<'_>, node: &Node, now: Moment) -> bool {
        self.health.observe(node, census.rules(node), now).is_healthy()
    }

    /// Whether a node that the survey named still needs a NodeFence, now that it has been read afresh. `pods` are its
    /// own, and matter if it is cordoned.
    pub fn suspects(&mut self, census: &Census<'_>, node: &Node, pods: &[Pod], now: Moment) -> bool {
        if node.maintenance(pods).is_some() && !taints::any_ours(node) {
            // It is looked at again once it has failed for its full time again.
            self.health.restart(&node.name);
            return false;
        }
        is_suspect(census, node, self.health.observe(node, census.rules(node), now))
    }

    /// The one write that the NodeFence needs next, if any.
    pub fn step(&mut self, census: &Census<'_>, fence: &Fence, view: &View<'_>) -> Option<Action> {
        if let Some(version) = view.node.and_then(|node| power::wrong_secret(fence, node)) {
            return Some(Action::DistrustSecret(version.to_owned()));
        }
        if fence.deleting {
            // A node that is still failing gets its full time again before the next episode.
            self.health.restart(&fence.name);
            return step::end(fence, view.node);
        }
        let Some(node) = view.node else { return Some(Action::Delete("there is no Node of this name")) };
        let health = self.health.observe(node, census.rules(node), view.ended);
        let timers = self.timers.entry(fence.name.clone()).or_default();
        step::Case { census, fence, node, health, view }.next(timers)
    }

    /// Call when Nodes may have changed unseen. What was known of their health then counts for nothing, so an outage
    /// of the control plane is not followed by a burst of fences.
    pub fn lost_sight(&mut self) {
        self.health.restart_all();
    }
}

/// Taints whose NodeFence was removed by force get a new one, which cleans up.
fn is_suspect(census: &Census<'_>, node: &Node, health: Health) -> bool {
    taints::any_ours(node) || census.is_due(node, health)
}
