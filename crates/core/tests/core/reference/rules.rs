//! The two promises and the rules of `docs/reference/policy.md`, stated directly. It uses nothing of the product.
//!
//! It is shown only whether each taint is on its node. Where the docs allow more than one outcome, it keeps every story
//! that fits what it has seen. A violation is a taint, or the lack of one, that no story fits.

use std::collections::BTreeSet;

use super::{
    acts::Act,
    needs::{self, Health, Need},
    world::{NODES, Node, POLICIES, Policy, TIMEOUT, World},
};

/// How long a node is new, and how long a report from before a reboot is distrusted.
pub const GRACE: i64 = 120;
/// How long a policy that arrives takes a node to be still starting.
pub const YOUTH: i64 = 300;
/// How long a taint from admission may outlast its policy, from the node's creation.
const HEAD_START: i64 = 3;

/// One gate on one node, in this boot. A closed one knows since when.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Story {
    /// The gate has had nothing to do with the node.
    Stranger,
    /// The node is starting, and is not held yet.
    Unopened,
    /// The node's pool has set the taint.
    PreSet,
    /// The webhook has.
    Admitted,
    Closed(i64),
    /// Closed by a taint that has evicted pods.
    Evicted(i64),
    /// The requirements have held, or the node was running when the gate came.
    Opened,
    Reclosed(i64),
    GivenUp,
}

use Story::*;

impl Story {
    fn is_tainted(self) -> bool {
        !matches!(self, Stranger | Unopened | Opened | GivenUp)
    }

    fn is_capped(self) -> bool {
        matches!(self, Evicted(_) | Reclosed(_))
    }

    fn has_opened(self) -> bool {
        matches!(self, Opened | Reclosed(_))
    }

    /// What is left if the taint goes although the requirements have not held: `unproven`, unless they once did.
    fn lifted(self, unproven: Self) -> Self {
        match self {
            Opened | Reclosed(_) => Opened,
            GivenUp => GivenUp,
            _ => unproven,
        }
    }
}

/// Since when something has lasted: at the earliest, and at the latest that an operator may count from.
#[derive(Clone, Copy, Debug, Default)]
struct Spell {
    earliest: Option<i64>,
    latest: Option<i64>,
}

impl Spell {
    fn look(&mut self, may_last: bool, lasts: bool, now: i64) {
        self.earliest = may_last.then(|| self.earliest.unwrap_or(now));
        self.latest = lasts.then(|| self.latest.unwrap_or(now));
    }

    /// The answers that an operator may give to whether it has lasted so long.
    fn has_lasted(self, time: i64, now: i64) -> Vec<bool> {
        [self.earliest, self.latest].map(|since| time == 0 || since.is_some_and(|since| now >= since + time)).into()
    }
}

#[derive(Clone, Debug, Default)]
struct Gate {
    stories: BTreeSet<Story>,
    /// The node has rebooted since an operator last looked.
    rebooted: bool,
    /// An operator has just watched that happen.
    reboot_watched: bool,
    /// The gate has been on record since before the reboot, so that no operator can have missed that.
    witness: bool,
    /// The node was parked before the gate closed, and still is.
    parked_first: bool,
    /// What the node's last act has made the gate wait for, under the eyes of an operator.
    brought: Vec<Need>,
    /// Under `AnyOf`, which conditions have been silent for their `maxAge`, or are unmet for another reason.
    alternatives: Vec<Health>,
    good: Spell,
    bad: Spell,
}

#[derive(Debug, Default)]
pub struct Rules {
    gates: [[Gate; POLICIES]; NODES],
    /// A policy, an agent or an override has changed since a replica last ran.
    webhook_is_behind: bool,
}

impl Gate {
    fn is_holding(&self) -> bool {
        self.stories.iter().any(|story| matches!(story, Closed(_) | Evicted(_) | Reclosed(_)))
    }

    /// Whether a parking taint, if the node has one, came during the hold.
    fn is_parked_late(&self) -> bool {
        self.is_holding() && !self.parked_first
    }
}

impl Rules {
    /// Takes in an act, before any operator has answered it. `tainted` says which taints the node has then.
    pub fn note(
        &mut self,
        before: &World,
        world: &World,
        act: Act,
        tainted: impl Fn(usize, usize) -> bool,
    ) -> Result<(), String> {
        let changes_rules = matches!(act, Act::Policy(_) | Act::Agent(_) | Act::Override(_));
        self.webhook_is_behind = world.led.is_none() && (self.webhook_is_behind || changes_rules);
        self.gates.iter_mut().flatten().for_each(|gate| gate.brought.clear());
        let is_event = |old: &Node, new: &Node| {
            (old.pooled, old.bypassed) != (new.pooled, new.bypassed)
                || (old.parked && !new.parked)
                || (old.starting && !new.starting)
        };
        if let (Act::Node(node), Some(_)) = (act, world.led)
            && is_event(before.node(node), world.node(node))
        {
            for policy in 0..POLICIES {
                let (earlier, mut awaited) = (self.awaited(before, node, policy), self.awaited(world, node, policy));
                // A selector with `everywhere` is one requirement, whichever of its agents runs on the node.
                let was_selected = world.live(policy).is_some_and(|spec| spec.selects(before.node(node)));
                let is_old = |need: &Need| match *need {
                    Need::AgentToCome => was_selected,
                    Need::Listed(at) | Need::Selected(at) if earlier.contains(&Need::AgentToCome) => {
                        world.agents[at].is_some_and(|agent| agent.labelled)
                    }
                    _ => false,
                };
                awaited.retain(|need| !earlier.contains(need) && !is_old(need));
                // A gate that is closed just waits for more. Its timeout does not start again.
                if !self.gates[node][policy].is_holding() {
                    self.gates[node][policy].brought = awaited;
                }
            }
        }
        match act {
            Act::Join { node, pre_set, .. } => {
                for (policy, gate) in self.gates[node].iter_mut().enumerate() {
                    let story = match (pre_set[policy], tainted(node, policy)) {
                        (true, _) => PreSet,
                        (false, true) => Admitted,
                        (false, false) => Stranger,
                    };
                    *gate = Gate { stories: [story].into(), ..Gate::default() };
                }
            }
            Act::Reboot(node) => {
                for gate in &mut self.gates[node] {
                    gate.witness =
                        gate.stories.iter().all(|story| !matches!(story, Stranger | Unopened | PreSet | Admitted));
                    (gate.rebooted, gate.reboot_watched, gate.good.latest) = (true, world.led.is_some(), None);
                    if gate.reboot_watched {
                        gate.good.earliest = None;
                    }
                }
            }
            // Delays may start again, and so grow.
            Act::Start | Act::Failover | Act::Policy(_) | Act::Agent(_) => {
                self.gates.iter_mut().flatten().for_each(|gate| (gate.good.latest, gate.bad.latest) = (None, None));
            }
            Act::Pod { node, .. } | Act::Node(node) => {
                self.gates[node].iter_mut().for_each(|gate| gate.good.latest = None)
            }
            Act::Rollout(_) => self.gates.iter_mut().flatten().for_each(|gate| gate.good.latest = None),
            Act::Leave(node) => self.gates[node] = Default::default(),
            Act::CsiNode(_) | Act::Slice(_) | Act::Override(_) | Act::Stop | Act::Wait => {}
        }
        for (node, policy) in world.gates().filter(|(node, policy)| self.binds_webhook(act, *node, *policy)) {
            let awaited = self.awaited(world, node, policy);
            let must_hold = world.enforced(policy).is_some()
                && !world.is_bypassed(node, policy)
                && View::of(world, node, policy, awaited, false).health(false) != Health::Good;
            if tainted(node, policy) != must_hold {
                let wrong = if must_hold { "with" } else { "without" };
                return Err(format!("node {node} must be created {wrong} the taint of policy {policy}"));
            }
        }
        Ok(())
    }

    /// Whether, in this act, a webhook with current rules decides if the node is created with the policy's taint.
    pub fn binds_webhook(&self, act: Act, node: usize, policy: usize) -> bool {
        !self.webhook_is_behind
            && matches!(act, Act::Join { node: new, webhook: true, pre_set } if new == node && !pre_set[policy])
    }

    /// Whether the node's last act has brought it under a requirement that it plainly fails, so that a webhook must
    /// close the gate in the same write.
    pub fn is_exposed(&self, world: &World, node: usize, policy: usize) -> bool {
        let fails = |need: &Need| need.health(world.node(node), world.now, true) == Health::Bad;
        self.gates[node][policy].brought.iter().any(fails) && !world.evicts[policy] && !world.is_bypassed(node, policy)
    }

    pub fn awaited(&self, world: &World, node: usize, policy: usize) -> Vec<Need> {
        needs::awaited(world, world.node(node), policy, self.gates[node].each_ref().map(Gate::is_parked_late))
    }

    fn view<'w>(&self, world: &'w World, node: usize, policy: usize) -> View<'w> {
        let applying = needs::applying(world, world.node(node), policy, self.gates[node][policy].is_parked_late());
        let is_led = applying.iter().any(|need| need.is_named_agent() && !need.is_missing());
        View::of(world, node, policy, self.awaited(world, node, policy), is_led)
    }

    /// Whether the gate has surely opened in this boot.
    pub fn has_opened(&self, node: usize, policy: usize) -> bool {
        self.gates[node][policy].stories.iter().all(|story| story.has_opened())
    }

    /// Whether the timeout may have let the node go, with its requirements unmet ever since.
    pub fn may_have_given_up(&self, node: usize, policy: usize) -> bool {
        self.gates[node][policy].stories.contains(&GivenUp)
    }

    /// How many nodes the policy matches, at the least and at the most. A parked one may cease to as its hold ends,
    /// and a missing agent is awaited only by some.
    fn matched(&self, world: &World, policy: usize) -> [usize; 2] {
        [false, true].map(|while_held| {
            let matches = |(node, gates): &(&Option<Node>, &[Gate; POLICIES])| {
                let parked_late = while_held && gates[policy].is_parked_late();
                let applying = node.iter().flat_map(|node| needs::applying(world, node, policy, parked_late));
                let applying: Vec<Need> = applying.collect();
                let is_sure =
                    |need: &Need| need.pod().is_some() && !matches!(need, Need::Pod(_)) || *need == Need::AgentToCome;
                match applying.iter().any(|need| need.is_missing()) && !while_held {
                    true => applying.iter().any(is_sure),
                    false => !applying.is_empty(),
                }
            };
            world.nodes.iter().zip(&self.gates).filter(matches).count()
        })
    }

    /// Checks the taints of an operator that has come to rest.
    pub fn check(&mut self, world: &World, tainted: impl Fn(usize, usize) -> bool) -> Result<(), String> {
        // When a hold ends on a parked node, less is awaited there, so its gates may move twice at one moment.
        if (0..NODES).any(|node| {
            world.nodes[node].as_ref().is_some_and(|node| node.parked) && self.gates[node].iter().any(Gate::is_holding)
        }) {
            self.step(world, &tainted, false)?;
        }
        self.step(world, &tainted, true)
    }

    fn step(&mut self, world: &World, tainted: impl Fn(usize, usize) -> bool, at_rest: bool) -> Result<(), String> {
        let views: Vec<View<'_>> = world.gates().map(|(node, policy)| self.view(world, node, policy)).collect();
        for view in &views {
            view.look(&mut self.gates[view.at.0][view.at.1]);
        }
        let matched: [_; POLICIES] = std::array::from_fn(|policy| self.matched(world, policy));
        // Whether retaint.max may have room for the node, and whether it must.
        let room = |view: &View<'_>| {
            let (node, policy) = view.at;
            let Some(spec) = world.live(policy) else { return [false; 2] };
            let is_rival =
                |other: &&View<'_>| other.at.1 == policy && other.at.0 != node && tainted(other.at.0, policy);
            let stories = |other: &View<'_>| self.gates[other.at.0][policy].stories.iter();
            let surely_counts = |other: &&View<'_>| {
                other.node.ready.is_some()
                    && stories(other).all(|story| story.is_capped() || *story == Opened)
                    && self.gates[other.at.0][policy]
                        .stories
                        .iter()
                        .all(|story| story.is_capped() || self.gates[other.at.0][policy].brought.is_empty())
            };
            let perhaps_counts = |other: &&View<'_>| {
                // A parked node whose hold is ending may take the place in its second move.
                (other.node.ready.is_some()
                    || other.variants().iter().any(|variant| variant.health(true) != Health::Unknown))
                    && (other.evicts()
                        || (!at_rest && other.node.parked)
                        || stories(other).any(|story| story.has_opened() || *story == Stranger))
            };
            let [least, most] = matched[policy].map(|matched| spec.max.of(matched));
            let rivals = || views.iter().filter(is_rival);
            [rivals().filter(surely_counts).count() < most, rivals().filter(perhaps_counts).count() < least]
        };
        let rooms: Vec<[bool; 2]> = views.iter().map(room).collect();
        for (view, room) in views.iter().zip(rooms) {
            let ((node, policy), gate) = (view.at, &mut self.gates[view.at.0][view.at.1]);
            let next = |stories: &BTreeSet<Story>| -> BTreeSet<Story> {
                stories.iter().flat_map(|story| view.next(*story, gate, room)).collect()
            };
            // Whether a missing agent is awaited depends on the story, so the gate may move twice at one moment.
            let allowed = if view.misses_an_agent() { next(&next(&gate.stories)) } else { next(&gate.stories) };
            let fitting: BTreeSet<Story> =
                allowed.iter().copied().filter(|story| story.is_tainted() == tainted(node, policy)).collect();
            if fitting.is_empty() && (at_rest || !view.node.parked) {
                let wrong = if tainted(node, policy) { "must not be tainted" } else { "must be held" };
                return Err(format!("node {node} {wrong} by policy {policy}: {gate:?} leads to {allowed:?}"));
            }
            gate.parked_first = view.node.parked
                && (gate.parked_first || !gate.is_holding())
                && !needs::outlive_parking(world, view.node, policy);
            gate.stories = if fitting.is_empty() { allowed } else { fitting };
            gate.witness &= gate.stories.iter().all(|story| story.is_tainted());
            gate.reboot_watched = false;
        }
        Ok(())
    }
}

/// The world as it concerns one gate on one node.
#[derive(Clone)]
struct View<'a> {
    world: &'a World,
    at: (usize, usize),
    node: &'a Node,
    awaited: Vec<Need>,
    /// Whether an agent that the policy names, and that exists, runs on the node.
    is_led: bool,
}

impl<'a> View<'a> {
    fn of(world: &'a World, node: usize, policy: usize, awaited: Vec<Need>, is_led: bool) -> Self {
        Self { world, at: (node, policy), node: world.node(node), awaited, is_led }
    }

    fn misses_an_agent(&self) -> bool {
        self.awaited.iter().any(|need| need.is_missing())
    }

    /// For a running node, which waits for no missing agent. A stranger waits for nothing that would go with one either.
    fn running(&self, is_a_stranger: bool) -> Self {
        let is_unled = is_a_stranger && self.misses_an_agent() && !self.is_led;
        let stays = |need: &&Need| !need.is_missing() && (!is_unled || matches!(need, Need::Joined(_)));
        Self { awaited: self.awaited.iter().filter(stays).copied().collect(), ..self.clone() }
    }

    fn variants(&self) -> Vec<Self> {
        let others = self.misses_an_agent().then(|| [self.running(false), self.running(true)]);
        others.into_iter().flatten().chain([self.clone()]).collect()
    }

    fn evicts(&self) -> bool {
        self.world.evicts[self.at.1]
    }

    /// `trusting` is whether a report from before the reboot counts.
    fn health(&self, trusting: bool) -> Health {
        self.awaited.iter().map(|need| need.health(self.node, self.world.now, trusting)).max().unwrap_or(Health::Good)
    }

    fn is_bypassed(&self) -> bool {
        self.world.is_bypassed(self.at.0, self.at.1)
    }

    /// Whether an old report may count by now, and whether it must.
    fn trust(&self, gate: &Gate) -> [bool; 2] {
        let watched = self.node.ready.map(|ready| ready.max(self.node.booted).max(self.world.led.unwrap_or_default()));
        [
            !gate.witness || self.world.now >= self.node.booted + GRACE,
            watched.is_some_and(|since| self.world.now >= since + GRACE),
        ]
    }

    /// Takes in the reboot, and how long things have been as they are.
    fn look(&self, gate: &mut Gate) {
        let now = self.world.now;
        if std::mem::take(&mut gate.rebooted) {
            let is_sure = gate.reboot_watched && self.world.enforced(self.at.1).is_some() && !self.evicts();
            let stays_a_stranger = gate.stories.contains(&Stranger) && !is_sure;
            let after = |story: &Story| match *story {
                Evicted(_) | Reclosed(_) if self.evicts() => Evicted(now),
                Closed(_) | Evicted(_) | Reclosed(_) => Closed(now),
                Stranger | Opened | GivenUp => Unopened,
                other => other,
            };
            gate.stories = gate.stories.iter().map(after).chain(stays_a_stranger.then_some(Stranger)).collect();
        }
        let trusted = self.trust(gate)[1] || gate.stories.iter().all(|story| story.has_opened());
        // At best and at worst, or nothing if the gate is idle.
        let health = |view: &Self| {
            let is_idle = view.awaited.is_empty() || self.world.enforced(self.at.1).is_none();
            (!is_idle).then(|| (view.health(true), view.health(trusted)))
        };
        let all: Vec<Option<(Health, Health)>> = match gate.stories.iter().all(|story| story.has_opened()) {
            true if gate.brought.is_empty() => vec![health(&self.running(false))],
            _ => self.variants().iter().map(health).collect(),
        };
        let may = |test: fn(Health) -> bool| all.iter().flatten().any(|(at_best, _)| test(*at_best));
        // A dry run keeps time too.
        let is_dry = self.world.policies[self.at.1].is_some_and(|policy| policy.dry_run);
        let is_good = all.iter().all(|health| matches!(health, Some((_, Health::Good))));
        let is_bad = all.iter().all(|health| matches!(health, Some((Health::Bad, _))));
        // If one condition has taken another's place, there may have been a gap between the two.
        let tests =
            self.awaited.iter().filter_map(|need| if let Need::AnyCondition(all) = need { Some(*all) } else { None });
        let alternatives: Vec<_> =
            tests.flat_map(needs::each_condition).map(|need| need.reported(self.node, now, true)).collect();
        if std::mem::replace(&mut gate.alternatives, alternatives) != gate.alternatives {
            gate.good.latest = None;
        }
        gate.good.look(is_dry || may(|health| health != Health::Bad), is_good, now);
        gate.bad.look(is_dry || may(|health| health != Health::Good), is_bad, now);
    }

    /// Every way in which the story may go on.
    fn next(&self, story: Story, gate: &Gate, room: [bool; 2]) -> Vec<Story> {
        // However a policy goes, its taints go. Only a pool's stay.
        let left = if story == PreSet { PreSet } else { Stranger };
        let Some(policy) = &self.world.policies[self.at.1] else {
            return vec![if story == Admitted && self.world.now < self.node.created + HEAD_START {
                story
            } else {
                left
            }];
        };
        let selected = policy.selects(self.node);
        if policy.dry_run {
            // An override lifts a pool's taint here, and the label does not.
            return vec![if selected && self.world.is_overridden(self.at.0, self.at.1) { Stranger } else { left }];
        }
        if self.world.is_frozen(self.at.1) {
            let left = if matches!(story, PreSet | Unopened) { story } else { story.lifted(Stranger) };
            let may_open = story.is_tainted() && (selected || story != PreSet);
            return match (may_open && self.is_bypassed(), may_open && policy.gives_up) {
                (true, _) => vec![story.lifted(Stranger)],
                (_, true) => vec![left, GivenUp],
                _ => vec![left],
            };
        }
        if !selected {
            return vec![left];
        }
        let story = if matches!(story, PreSet | Admitted) { Closed(self.world.now) } else { story };
        let trusts = if story.has_opened() { [true; 2] } else { self.trust(gate) };
        // A taint that evicts goes at once only on a node that can have no pods yet.
        let is_new = self.node.created > policy.created && self.world.now < self.node.created + GRACE;
        let is_empty = is_new && self.node.booted == self.node.created;
        let harms = [!is_empty, !(is_empty || (is_new && !gate.witness))].map(|has_pods| has_pods && self.evicts());
        let ways = trusts.into_iter().flat_map(|trusting| harms.map(|harms| (trusting, harms)));
        let ways: BTreeSet<(bool, bool)> = ways.collect();
        ways.into_iter().flat_map(|(trusting, harms)| self.meet(policy, story, trusting, harms, gate, room)).collect()
    }

    /// New nodes fail closed, and running nodes fail open. `harms` is whether a new taint would evict pods.
    fn meet(
        &self,
        policy: &Policy,
        story: Story,
        trusting: bool,
        harms: bool,
        gate: &Gate,
        room: [bool; 2],
    ) -> Vec<Story> {
        let now = self.world.now;
        let is_exposed = gate.brought.iter().any(|need| need.health(self.node, now, trusting) != Health::Good);
        let is_starting = match story {
            Closed(_) => true,
            Evicted(_) | Reclosed(_) => false,
            _ if harms => false,
            Stranger => is_exposed || now < self.node.created + YOUTH,
            Opened | GivenUp => is_exposed,
            Unopened | PreSet | Admitted => true,
        };
        let view = if is_starting { self.clone() } else { self.running(story == Stranger) };
        if view.awaited.is_empty() {
            return vec![story.lifted(Stranger)];
        }
        let health = view.health(trusting);
        let taken_as = match story {
            Stranger | Opened | GivenUp if is_starting => Unopened,
            Stranger if matches!(health, Health::Stale | Health::Unknown) => return vec![Stranger],
            Stranger => Opened,
            other => other,
        };
        let mut next = view.enforce(policy, taken_as, health, harms, gate, room);
        // Of a node that cannot be reached nothing is known yet.
        next.extend(
            (story == Stranger && health == Health::Unknown && next.iter().any(|next| !next.is_tainted()))
                .then_some(Stranger),
        );
        next
    }

    fn enforce(
        &self,
        policy: &Policy,
        story: Story,
        health: Health,
        harms: bool,
        gate: &Gate,
        room: [bool; 2],
    ) -> Vec<Story> {
        let now = self.world.now;
        // A taint that `retaint.after` and `retaint.max` govern.
        let governed = |tainted: Story| -> Vec<Story> {
            let lasted = gate.bad.has_lasted(policy.after, now);
            let due =
                lasted.into_iter().flat_map(|lasted| room.map(|has_room| health == Health::Bad && lasted && has_room));
            due.map(|due| if due { tainted } else { story }).collect()
        };
        let is_new = self.node.created > policy.created && now < self.node.created + GRACE;
        let delays_again = gate.reboot_watched && policy.delay > 0 && !self.evicts() && !self.is_bypassed();
        match story {
            // What carries no time may be left over from the last boot, so `releaseDelay` starts again.
            Unopened if health == Health::Good && delays_again && gate.witness => vec![Closed(now)],
            Unopened if health == Health::Good && delays_again => vec![Opened, Closed(now)],
            // No wedge.
            _ if health == Health::Good && (self.is_bypassed() || !story.is_tainted()) => vec![Opened],
            _ if self.is_bypassed() => vec![story.lifted(Unopened)],
            Opened | Reclosed(_) if policy.startup => vec![Opened],
            GivenUp => vec![GivenUp],
            Opened => governed(Reclosed(now)),
            Unopened if harms && policy.startup => vec![Unopened],
            Unopened if harms => governed(Evicted(now)),
            // No window.
            Unopened if health == Health::Unknown && !(is_new && self.node.booted == self.node.created) => {
                vec![Unopened, Closed(now)]
            }
            Stranger | Unopened | PreSet | Admitted => vec![Closed(now)],
            Closed(since) | Evicted(since) | Reclosed(since) => {
                let gives_up = policy.gives_up && now >= since + TIMEOUT;
                match health {
                    Health::Good if gives_up => vec![Opened],
                    Health::Good => gate
                        .good
                        .has_lasted(policy.delay, now)
                        .into_iter()
                        .map(|lasted| if lasted { Opened } else { story })
                        .collect(),
                    _ => vec![if gives_up { GivenUp } else { story }],
                }
            }
        }
    }
}
