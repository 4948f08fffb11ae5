//! Counts how often each feature decides a taint, so that the histories cannot cease to reach one unnoticed.

use std::{collections::BTreeMap, fmt};

use super::{
    acts::Act,
    history::Step,
    needs::{Health, Need, each_condition},
    rules::YOUTH,
    world::{AGENTS, AgentEntry, ConditionTest, Max, Node, Policy, World},
};

const ENOUGH: u32 = 10;

/// A feature, and what it did.
type Case = (&'static str, &'static str);

type Alteration = fn(ConditionTest) -> ConditionTest;

/// A case that was looked for and never found has a zero.
#[derive(Default)]
pub struct Reach(BTreeMap<Case, u32>);

impl fmt::Display for Reach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|((feature, outcome), count)| writeln!(f, "{count:6} {feature}: {outcome}"))
    }
}

/// One gate on one node, in one step.
struct Sight<'a> {
    step: &'a Step<'a>,
    node: usize,
    policy: usize,
    spec: &'a Policy,
    awaited: Vec<Need>,
    unmet: Vec<Need>,
    was_tainted: bool,
    is_tainted: bool,
}

impl Reach {
    pub fn observe(&mut self, step: &Step<'_>) {
        let world = step.world;
        for (node, policy) in world.gates() {
            let Some(spec) = &world.policies[policy] else { continue };
            let awaited = step.rules.awaited(world, node, policy);
            let is_unmet = |need: &Need| need.health(world.node(node), world.now, true) == Health::Bad;
            let unmet = awaited.iter().copied().filter(is_unmet).collect();
            let (was_tainted, is_tainted) = (step.played[node][policy], step.at_rest[node][policy]);
            let sight = Sight { step, node, policy, spec, awaited, unmet, was_tainted, is_tainted };
            self.joins(&sight);
            if world.led.is_some() {
                self.overrides(&sight);
                if world.enforced(policy).is_some() && !world.is_bypassed(node, policy) {
                    self.onsets(&sight);
                    self.limits(&sight);
                    self.requirements(&sight);
                }
            }
        }
    }

    pub fn rare(&self) -> Vec<Case> {
        // Most cases are looked for only under an enforced policy.
        assert!(self.0.contains_key(&("daemonSets", "releases")), "no policy was ever enforced");
        self.0.iter().filter(|(_, count)| **count < ENOUGH).map(|(case, _)| *case).collect()
    }

    fn count(&mut self, feature: &'static str, outcome: &'static str, happened: bool) {
        *self.0.entry((feature, outcome)).or_default() += u32::from(happened);
    }

    fn joins(&mut self, sight: &Sight<'_>) {
        let Sight { step: &Step { world, rules, act, .. }, node, policy, .. } = *sight;
        let (is_checked, fails) = (rules.binds_webhook(act, node, policy), !sight.unmet.is_empty());
        let is_enforced = world.enforced(policy).is_some();
        let (held, spared) = (is_checked && sight.was_tainted, is_checked && !sight.was_tainted);
        self.count("a join", "is held", held);
        self.count("a join", "is held by NoExecute", held && world.evicts[policy]);
        self.count("a join", "awaits nothing", spared && is_enforced && sight.awaited.is_empty());
        self.count("a join", "meets all at once", spared && is_enforced && !sight.awaited.is_empty() && !fails);
        self.count("a join", "is held for a missing agent", held && sight.unmet.iter().all(|need| need.is_missing()));
        self.count("a join", "is spared by an override", spared && is_enforced && fails);
    }

    fn overrides(&mut self, sight: &Sight<'_>) {
        let Sight { step: &Step { world, before, act, .. }, node, policy, .. } = *sight;
        let (opens, closes) = (sight.was_tainted && !sight.is_tainted, !sight.was_tainted && sight.is_tainted);
        let opener = world.overriding(node, policy).next().filter(|_| opens && matches!(act, Act::Override(_)));
        self.count("an override by policy", "opens", opener.is_some_and(|opener| opener.policy.is_some()));
        self.count("an override by node", "opens", opener.is_some_and(|opener| opener.node.is_some()));
        self.count("an override by selector", "opens", opener.is_some_and(|opener| opener.pooled));
        self.count("an override", "opens a frozen gate", opener.is_some() && world.is_frozen(policy));
        let was_opened = closes && before.nodes[node].is_some() && before.is_overridden(node, policy);
        let is_deleted = matches!(act, Act::Override(at) if world.overrides[at].is_none());
        self.count("an override", "is deleted", was_opened && is_deleted);
        self.count("an override", "expires", was_opened && act == Act::Wait);
    }

    fn onsets(&mut self, sight: &Sight<'_>) {
        let Sight { step: &Step { world, before, rules, act, .. }, node, policy, spec, .. } = *sight;
        let is_young = world.now < world.node(node).created + YOUTH;
        let arrives = act == Act::Policy(policy) && before.policies[policy].is_none() && !sight.unmet.is_empty();
        self.count("a new policy", "holds a young node at once", arrives && is_young && sight.is_tainted);
        self.count("a new policy", "leaves a running node open", arrives && !is_young && !sight.is_tainted);
        let is_exposed = rules.is_exposed(world, node, policy) && !is_young && (spec.after > 0 || spec.startup);
        self.count("a node's own event", "closes the gate at once", is_exposed && sight.is_tainted);
        let is_missing = !sight.unmet.is_empty() && sight.unmet.iter().all(|need| need.is_missing());
        self.count("a missing agent", "leaves a running node open", is_missing && !sight.is_tainted);
    }

    fn limits(&mut self, sight: &Sight<'_>) {
        let Sight { step, node, policy, spec, .. } = *sight;
        let is_due = step.rules.has_opened(node, policy) && !sight.unmet.is_empty() && !spec.startup && spec.after == 0;
        let has_rival = step.at_rest.iter().any(|taints| taints[policy]);
        for (feature, is_used) in [
            ("retaint.max as a count", matches!(spec.max, Max::Count(_))),
            ("retaint.max as a percentage", matches!(spec.max, Max::Percent(_))),
            ("retaint.max left out", spec.max == Max::LeftOut),
        ] {
            self.count(feature, "has room", is_used && is_due && !sight.was_tainted && sight.is_tainted);
            self.count(feature, "is reached", is_used && is_due && !sight.is_tainted && has_rival);
        }
    }

    fn requirements(&mut self, sight: &Sight<'_>) {
        let Sight { step: &Step { world, .. }, node, spec, .. } = *sight;
        let is_released = sight.was_tainted && !sight.is_tainted && sight.unmet.is_empty() && !spec.gives_up;
        let sole_cause = sight.unmet.first().filter(|_| sight.is_tainted && sight.unmet.len() == 1);
        let entry = |need: Need| if let Need::Listed(agent) = need { spec.agents[agent] } else { None };
        let kinds: [(_, &dyn Fn(Need) -> bool); _] = [
            ("daemonSets", &|need| matches!(entry(need), Some(AgentEntry { optional: false, everywhere: false }))),
            ("daemonSets with optional", &|need| entry(need).is_some_and(|entry| entry.optional)),
            ("daemonSets with everywhere", &|need| entry(need).is_some_and(|entry| entry.everywhere)),
            ("daemonSetSelectors", &|need| matches!(need, Need::Selected(_))),
            ("an annotated DaemonSet", &|need| matches!(need, Need::Joined(_))),
            ("pods", &|need| matches!(need, Need::Pod(_))),
            ("conditions", &|need| matches!(need, Need::Condition(..))),
            ("conditions with AnyOf", &|need| matches!(need, Need::AnyCondition([Some(_), Some(_)]))),
            ("csiDrivers", &|need| need == Need::Driver),
            ("resources", &|need| need == Need::Resource),
            ("devices", &|need| matches!(need, Need::Devices(_))),
            ("nodeLabels", &|need| need == Need::Label),
        ];
        for (kind, is_of_kind) in kinds {
            self.count(kind, "holds alone", sole_cause.is_some_and(|need| is_of_kind(*need)));
            self.count(kind, "releases", is_released && sight.awaited.iter().any(|need| is_of_kind(*need)));
        }

        let is_missing = |agent: Option<usize>| sole_cause == Some(&Need::Missing(agent));
        self.count("daemonSets", "awaits a missing one", (0..AGENTS).map(Some).any(is_missing));
        self.count("daemonSetSelectors", "finds none, with everywhere", is_missing(None));
        let mut entries = spec.agents.iter().zip(&world.agents);
        let skips = entries.any(|(entry, agent)| agent.is_none() && entry.is_some_and(|entry| entry.optional));
        self.count("daemonSets with optional", "skips a missing one", is_released && skips);
        let is_joined = matches!(sole_cause, Some(Need::Joined(_)));
        self.count("an annotated DaemonSet", "is the only requirement", is_joined && !spec.has_requirement());

        let node = world.node(node);
        let fields: [(_, Alteration); _] = [
            ("status", |test| ConditionTest { status: None, ..test }),
            ("messageExcludes", |test| ConditionTest { excludes_complaint: false, ..test }),
            ("maxAge", |test| ConditionTest { max_age: None, ..test }),
            ("ifAbsent", |test| ConditionTest { passes_if_absent: !test.passes_if_absent, ..test }),
        ];
        for (field, alter) in fields {
            self.count(field, "holds alone", sole_cause.is_some_and(|need| turns_on(*need, alter, node, world)));
        }
        let passes_absent = |need: &Need| matches!(need, Need::Condition(kind, _) if node.conditions[*kind].is_none());
        self.count("ifAbsent", "releases", is_released && sight.awaited.iter().any(passes_absent));
        let is_split = |need: &Need| {
            let fails = |need: Need| need.reported(node, world.now, true) == Health::Bad;
            matches!(need, Need::AnyCondition(tests) if each_condition(*tests).any(fails))
        };
        self.count("conditions with AnyOf", "releases on one", is_released && sight.awaited.iter().any(is_split));
    }
}

/// Whether an unmet condition would be met if its test were altered.
fn turns_on(need: Need, alter: Alteration, node: &Node, world: &World) -> bool {
    let Need::Condition(kind, test) = need else { return false };
    Need::Condition(kind, alter(test)).reported(node, world.now, true) == Health::Good
}
