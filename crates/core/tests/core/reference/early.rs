//! Which pods are early, stated directly. It uses nothing of the product.
//!
//! No pod that started outside a gate's true window may be called early. One inside it must be, if nothing leaves a doubt.

use super::{
    acts::Act,
    needs::{Health, Need},
    rules::{GRACE, Rules},
    world::{NODES, POLICIES, World},
};

/// One gate on one node, in this boot.
#[derive(Clone, Debug, Default)]
struct Window {
    /// What it awaits, if its policy is enforced.
    requirements: Option<Vec<Need>>,
    /// The start of the boot. If the last boot's window was still open, an operator that missed the reboot sees one.
    began: i64,
    first_held: Option<i64>,
    /// The requirements have changed, so that there is no one time at which they first held.
    is_vague: bool,
    /// One leader has seen all of it, on a node that could be reached and that nothing else set aside.
    is_plain: bool,
}

#[derive(Default)]
pub struct Windows {
    of: [[Window; POLICIES]; NODES],
    /// The pods of an earlier Node of its name leave a doubt about a node's first boot.
    has_left: [bool; NODES],
}

impl Windows {
    pub fn note(&mut self, world: &World, act: Act, rules: &Rules) {
        if let Act::Leave(node) = act {
            self.has_left[node] = true;
        }
        for (at, policy) in world.gates() {
            let (node, window) = (world.node(at), &mut self.of[at][policy]);
            let requirements = world.enforced(policy).map(|_| rules.awaited(world, at, policy));
            if matches!(act, Act::Join { node, .. } | Act::Reboot(node) if node == at) {
                let goes_on = act == Act::Reboot(at) && (window.first_held.is_none() || window.is_vague);
                let began = if goes_on && !window.is_plain { window.began } else { world.now };
                *window = Window { began, requirements: requirements.clone(), is_plain: true, ..Window::default() };
            }
            window.is_vague |= window.requirements != requirements || requirements.is_none();
            let needs = requirements.unwrap_or_default();
            let holds =
                !needs.is_empty() && needs.iter().all(|need| need.reported(node, world.now, false) == Health::Good);
            window.first_held = window.first_held.or(holds.then_some(world.now));
            window.is_plain &= world.led.is_some_and(|since| since < node.booted)
                && node.ready.is_some()
                && !(self.has_left[at] && node.booted == node.created)
                && !(world.is_bypassed(at, policy) || node.parked || act == Act::Policy(policy))
                && !needs.is_empty()
                && needs.iter().all(|need| need.pod().is_some());
        }
    }

    /// Of pods that started on a node at some times, `early` gives those that each policy calls early.
    pub fn check(
        &self,
        world: &World,
        rules: &Rules,
        tainted: impl Fn(usize, usize) -> bool,
        early: impl Fn(usize, &[i64]) -> [Vec<i64>; POLICIES],
    ) -> Result<(), String> {
        for (at, node) in world.nodes.iter().enumerate().filter_map(|(at, node)| Some((at, node.as_ref()?))) {
            let specs = || (0..POLICIES).filter_map(|policy| Some((policy, world.policies[policy].as_ref()?)));
            let held = |policy: usize| self.of[at][policy].first_held.unwrap_or(world.now + 1);
            let edges =
                specs().flat_map(|(policy, spec)| [spec.created - 1, held(policy) - 1, held(policy), held(policy) + 1]);
            let times: Vec<i64> = edges.chain([node.booted - 1, node.booted]).collect();
            let early = early(at, &times);
            for ((policy, spec), started) in specs().flat_map(|spec| times.iter().map(move |time| (spec, *time))) {
                let (window, held) = (&self.of[at][policy], held(policy));
                let may = started >= window.began.max(spec.created) && (window.is_vague || started < held);
                // After the grace a report from before the reboot counts, and may have ended the window.
                let is_over = window.first_held.is_some_and(|held| held < node.booted + GRACE);
                // Pods are judged at the release, and a node that the timeout let go is still to have that.
                let is_released = !tainted(at, policy) && !rules.may_have_given_up(at, policy);
                let must =
                    may && started >= node.booted && is_over && is_released && window.is_plain && !window.is_vague;
                let said = early[policy].contains(&started);
                if (said && !may) || (must && !said) {
                    let wrong = if said { "is not" } else { "must be" };
                    return Err(format!(
                        "on node {at} a pod of {started} {wrong} early for policy {policy}: {window:?}"
                    ));
                }
            }
        }
        Ok(())
    }
}
