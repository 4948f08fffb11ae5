//! Which pods are early, stated directly. It uses nothing of the product.
//!
//! No pod that started outside a gate's true window may be called early. One inside it must be, if nothing leaves a doubt.
//! The window is the machine's: neither an edit of the policy nor a Node that is made again begins another.

use super::{
    acts::Act,
    needs::{Health, Need},
    rules::{GRACE, Rules},
    world::{NODES, Node, POLICIES, World},
};

/// One gate on one node, in this boot.
#[derive(Clone, Debug, Default)]
struct Window {
    /// Each list of requirements that it has awaited, with when those first held.
    awaited: Vec<(Vec<Need>, Option<i64>)>,
    /// The start of the boot. If the last boot's window was still open, an operator that missed the reboot sees one.
    began: i64,
    /// The longest `releaseDelay` that the policy has had.
    delay: i64,
    /// One leader has seen all of it, on a node that could be reached and that nothing else set aside.
    is_plain: bool,
}

impl Window {
    /// When it ended by the list that held last, if all have.
    fn held(&self) -> Option<i64> {
        self.awaited.iter().map(|(_, held)| *held).collect::<Option<Vec<i64>>>()?.into_iter().max()
    }
}

#[derive(Default)]
pub struct Windows {
    of: [[Window; POLICIES]; NODES],
    /// How each node has been in this boot, by time.
    past: [Vec<(i64, Node)>; NODES],
    /// The pods of an earlier Node of its name leave a doubt about a node's first boot.
    has_left: [bool; NODES],
}

impl Windows {
    pub fn note(&mut self, world: &World, act: Act, rules: &Rules) {
        if let Act::Leave(node) = act {
            self.has_left[node] = true;
        }
        for (at, node) in world.nodes.iter().enumerate().filter_map(|(at, node)| Some((at, node.as_ref()?))) {
            self.past[at].retain(|(time, _)| *time >= node.booted);
            self.past[at].push((world.now, node.clone()));
        }
        for (at, policy) in world.gates() {
            let (node, window) = (world.node(at), &mut self.of[at][policy]);
            if node.booted == world.now && matches!(act, Act::Join { node, .. } | Act::Reboot(node) if node == at) {
                let goes_on = act == Act::Reboot(at) && !window.is_plain;
                *window = Window {
                    began: if goes_on { window.began } else { world.now },
                    is_plain: true,
                    ..Window::default()
                };
            }
            let needs = world.policies[policy].map(|_| rules.awaited(world, at, policy)).unwrap_or_default();
            // What a dry run or a frozen policy waits for is not modelled, so its window has no known end.
            let is_known = world.enforced(policy).is_some() || world.policies[policy].is_none();
            if (!needs.is_empty() || !is_known) && window.awaited.iter().all(|(known, _)| *known != needs) {
                window.awaited.push((needs.clone(), None));
            }
            for (needs, held) in window.awaited.iter_mut().filter(|(needs, _)| !needs.is_empty()) {
                let holds = |(time, node): &&(i64, Node)| {
                    needs.iter().all(|need| need.reported(node, *time, false) == Health::Good)
                };
                *held = held.or_else(|| self.past[at].iter().find(holds).map(|(time, _)| *time));
            }
            window.delay = window.delay.max(world.policies[policy].map_or(0, |spec| spec.delay));
            // A condition that is left over from the last boot may have passed all along.
            let is_dated = |need: &Need| match need {
                Need::Condition(_, test) => {
                    test.max_age.is_none() && !test.passes_if_absent && node.booted == node.registered
                }
                other => other.pod().is_some(),
            };
            window.is_plain &= world.led.is_some_and(|since| since < node.booted)
                && node.ready.is_some()
                && node.created <= node.booted
                && !(self.has_left[at] && node.booted == node.created)
                && !(world.is_bypassed(at, policy) || node.parked || act == Act::Policy(policy))
                && window.awaited.len() == 1
                && !needs.is_empty()
                && needs.iter().all(is_dated);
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
            let held = |policy: usize| self.of[at][policy].held().unwrap_or(world.now + 1);
            let edges = specs().flat_map(|(policy, spec)| {
                let (held, opened) = (held(policy), held(policy) + self.of[at][policy].delay);
                [spec.created - 1, held - 1, held, opened - 1, opened, opened + 1]
            });
            let times: Vec<i64> = edges.chain([node.booted - 1, node.booted]).collect();
            let early = early(at, &times);
            for ((policy, spec), started) in specs().flat_map(|spec| times.iter().map(move |time| (spec, *time))) {
                let window = &self.of[at][policy];
                let may = started >= window.began.max(spec.created) && started < held(policy) + window.delay;
                // After the grace a report from before the reboot counts, and may have ended the window.
                let is_over = window.held().is_some_and(|held| held < node.booted + GRACE);
                // Pods are judged at the release, and a node that the timeout let go is still to have that.
                let is_released = !tainted(at, policy) && !rules.may_have_given_up(at, policy);
                // A gate that may evict, or gives up, can open before its delay is over.
                let is_sure =
                    started < held(policy) || !(world.evicts[policy] || spec.gives_up || held(policy) == node.booted);
                let must = may && is_sure && started >= node.booted && is_over && is_released && window.is_plain;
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
