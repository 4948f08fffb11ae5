//! What a policy awaits on a node, and whether the node meets that, as `docs/reference/policy.md` has it. It uses
//! nothing of the product.

use super::world::{AGENTS, CONDITIONS, ConditionTest, Devices, Node, POLICIES, Policy, World};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    /// An agent of `daemonSets`.
    Listed(usize),
    /// One of `daemonSetSelectors`.
    Selected(usize),
    /// One that has joined by annotation.
    Joined(usize),
    /// An agent of `daemonSets` that does not exist, or else any that a selector with `everywhere` would find.
    Missing(Option<usize>),
    /// What that selector waits for while none of its agents runs on the node.
    AgentToCome,
    Pod(usize),
    Condition(usize, ConditionTest),
    AnyCondition([Option<ConditionTest>; CONDITIONS]),
    Driver,
    Resource,
    Devices(Devices),
    Label,
}

/// What the reports on a node come to. The worst comes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Good,
    Unknown,
    Stale,
    Bad,
}

impl Need {
    /// The pod that meets it.
    pub fn pod(self) -> Option<usize> {
        match self {
            Self::Listed(pod) | Self::Selected(pod) | Self::Joined(pod) | Self::Pod(pod) => Some(pod),
            _ => None,
        }
    }

    pub fn is_missing(self) -> bool {
        matches!(self, Self::Missing(_))
    }

    pub fn is_named_agent(self) -> bool {
        matches!(self, Self::Listed(_) | Self::Selected(_) | Self::Missing(_) | Self::AgentToCome)
    }

    /// Whether its pod is that of a DaemonSet which does not tolerate the policy's taint.
    fn is_kept_out(self, world: &World, policy: usize) -> bool {
        let agent = self.pod().and_then(|pod| *world.agents.get(pod)?);
        agent.is_some_and(|agent| !agent.tolerates[policy])
    }

    /// What its last report says. `trusting` is whether one from before the reboot counts.
    pub fn reported(self, node: &Node, now: i64, trusting: bool) -> Health {
        let undated = |good: bool| if good { Health::Good } else { Health::Bad };
        let dated =
            |good: bool, at: i64| if good && at < node.booted && !trusting { Health::Stale } else { undated(good) };
        match self {
            Self::Listed(pod) | Self::Selected(pod) | Self::Joined(pod) | Self::Pod(pod) => {
                node.pods[pod].map_or(Health::Bad, |report| dated(report.good, report.at))
            }
            Self::Missing(_) | Self::AgentToCome => Health::Bad,
            Self::Condition(kind, test) => {
                let Some(condition) = node.conditions[kind] else { return undated(test.passes_if_absent) };
                let passes = test.status.is_none_or(|status| status == condition.status)
                    && !(test.excludes_complaint && condition.complains);
                // The node dates the heartbeat, and the operator's clock judges it.
                match test.max_age.filter(|age| passes && now >= condition.at + node.clock + age) {
                    Some(age) if now < node.reachable + age => Health::Unknown,
                    Some(_) => Health::Bad,
                    None => dated(passes, condition.at),
                }
            }
            Self::AnyCondition(tests) => {
                each_condition(tests).map(|need| need.reported(node, now, trusting)).min().unwrap()
            }
            Self::Driver => undated(node.driver),
            Self::Resource => undated(node.resource > 0),
            Self::Devices(Devices { by_resource, by_driver, at_least }) => {
                let (published, is_whole) = node.slice;
                let found = [(by_resource, node.resource), (by_driver && is_whole, published)];
                undated(
                    at_least
                        .or(node.count)
                        .is_some_and(|wanted| found.iter().any(|(counts, found)| *counts && *found >= wanted)),
                )
            }
            Self::Label => undated(node.tuned),
        }
    }

    /// The same, but an unreachable node fails nothing, and its pods' statuses say nothing.
    pub fn health(self, node: &Node, now: i64, trusting: bool) -> Health {
        let reported = self.reported(node, now, trusting);
        let is_void = node.ready.is_none() && (reported == Health::Bad || self.pod().is_some());
        if is_void { Health::Unknown } else { reported }
    }
}

pub fn each_condition(tests: [Option<ConditionTest>; CONDITIONS]) -> impl Iterator<Item = Need> {
    tests.into_iter().enumerate().filter_map(|(kind, test)| Some(Need::Condition(kind, test?)))
}

/// The requirements that apply to a node. `parked_late` is whether it was parked during the policy's hold.
pub fn applying(world: &World, node: &Node, policy: usize, parked_late: bool) -> Vec<Need> {
    let Some(spec) = world.live(policy).filter(|spec| spec.selects(node)) else { return Vec::new() };
    let mut needs = Vec::new();
    let mut has_selected = false;
    for at in 0..AGENTS {
        let entry = spec.agents[at];
        let Some(agent) = world.agents[at] else {
            needs.extend(entry.filter(|entry| !entry.optional).map(|_| Need::Missing(Some(at))));
            continue;
        };
        let may_run = !node.parked || agent.tolerates_parking || node.pods[at].is_some() || parked_late;
        let runs = may_run && (node.pooled || !agent.pooled);
        if !runs && !entry.is_some_and(|entry| entry.everywhere) {
            continue;
        }
        let is_selected = spec.agent_selector.is_some() && agent.labelled;
        has_selected |= is_selected;
        if entry.is_some() {
            needs.push(Need::Listed(at));
        } else if is_selected {
            needs.push(Need::Selected(at));
        } else if world.has_joined(at, policy) {
            needs.push(Need::Joined(at));
        }
    }
    if spec.agent_selector.is_some_and(|selector| selector.everywhere) && !has_selected {
        let exists = world.agents.iter().flatten().any(|agent| agent.labelled);
        needs.push(if exists { Need::AgentToCome } else { Need::Missing(None) });
    }
    needs.extend(spec.pod.map(Need::Pod));
    if spec.any_of && spec.conditions.iter().any(Option::is_some) {
        needs.push(Need::AnyCondition(spec.conditions));
    } else {
        needs.extend(each_condition(spec.conditions));
    }
    needs.extend(spec.driver.then_some(Need::Driver));
    needs.extend(spec.resource.then_some(Need::Resource));
    needs.extend(spec.devices.map(Need::Devices));
    needs.extend(spec.tuned.then_some(Need::Label));
    drop_unled(spec, &mut needs);
    needs
}

/// Whether each of the policy's agents that parking keeps out has its pod on the node all the same.
pub fn outlive_parking(world: &World, node: &Node, policy: usize) -> bool {
    let Some(spec) = world.live(policy).filter(|spec| spec.selects(node)) else { return false };
    let is_kept_out = |at: &usize| {
        let Some(agent) = world.agents[*at] else { return false };
        let is_awaited = match spec.agents[*at] {
            Some(entry) => !entry.everywhere,
            None => (spec.agent_selector.is_some() && agent.labelled) || world.has_joined(*at, policy),
        };
        is_awaited && !agent.tolerates_parking && (node.pooled || !agent.pooled)
    };
    (0..AGENTS).filter(is_kept_out).map(|at| node.pods[at].is_some()).min() == Some(true)
}

/// If a policy names DaemonSets, or else pods, its other lists count only beside one of those.
fn drop_unled(spec: &Policy, needs: &mut Vec<Need>) {
    let is_led = if spec.names_agents() {
        needs.iter().any(|need| need.is_named_agent())
    } else {
        spec.pod.is_none_or(|pod| needs.contains(&Need::Pod(pod)))
    };
    needs.retain(|need| is_led || matches!(need, Need::Joined(_)));
}

/// Those that apply, less the ones that would deadlock: on the policy's own taint, or in a cycle with an older policy.
pub fn awaited(world: &World, node: &Node, policy: usize, parked_late: [bool; POLICIES]) -> Vec<Need> {
    let Some(spec) = world.live(policy) else { return Vec::new() };
    let possible = |policy: usize, spec: &Policy| {
        let mut needs = applying(world, node, policy, parked_late[policy]);
        needs.retain(|need| !need.is_kept_out(world, policy));
        drop_unled(spec, &mut needs);
        needs
    };
    let (mut needs, other) = (possible(policy, spec), 1 - policy);
    if let Some(older) = world.enforced(other).filter(|other| other.created < spec.created)
        && possible(other, older).iter().any(|need| need.is_kept_out(world, policy))
    {
        needs.retain(|need| !need.is_kept_out(world, other));
        drop_unled(spec, &mut needs);
    }
    needs
}
