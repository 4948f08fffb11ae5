//! What is really so in a small cluster. It uses nothing of the product.

pub const NODES: usize = 3;
pub const AGENTS: usize = 2;
/// Each agent's pod, and then one that no DaemonSet owns.
pub const PODS: usize = AGENTS + 1;
pub const CONDITIONS: usize = 2;
pub const POLICIES: usize = 2;
pub const OVERRIDES: usize = 2;
/// The timeout of every policy, in seconds, as all times here are.
pub const TIMEOUT: i64 = 60;

#[derive(Clone, Debug, Default)]
pub struct World {
    pub now: i64,
    pub nodes: [Option<Node>; NODES],
    pub agents: [Option<Agent>; AGENTS],
    pub policies: [Option<Policy>; POLICIES],
    pub overrides: [Option<Override>; OVERRIDES],
    /// Whether each policy's effect is NoExecute. No edit changes that.
    pub evicts: [bool; POLICIES],
    /// Since when the leader has led, unless no operator runs.
    pub led: Option<i64>,
    /// When the last leader took over. The API server may have been down until then.
    pub reachable: i64,
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub created: i64,
    pub booted: i64,
    /// When the machine's first Node was made. A Node that is made again keeps its status.
    pub registered: i64,
    /// How far its clock is ahead.
    pub clock: i64,
    /// Since when it has been Ready, unless it is unreachable.
    pub ready: Option<i64>,
    pub pooled: bool,
    /// It has the bypass label.
    pub bypassed: bool,
    /// It has someone's taint that does not say that it will pass.
    pub parked: bool,
    /// It has another vendor's startup taint.
    pub starting: bool,
    pub pods: [Option<Report>; PODS],
    pub conditions: [Option<Condition>; CONDITIONS],
    /// Its CSINode lists the driver.
    pub driver: bool,
    /// Since when the leader knows that it could have reported.
    pub reachable: i64,
    /// How much of the resource is allocatable.
    pub resource: u32,
    /// How many devices its ResourceSlice has, and whether that is the whole of its pool.
    pub slice: (u32, bool),
    /// It has the label that `nodeLabels` asks for.
    pub tuned: bool,
    /// What its label says of its number of devices.
    pub count: Option<u32>,
}

/// A pod's status.
#[derive(Clone, Copy, Debug)]
pub struct Report {
    pub good: bool,
    pub at: i64,
    /// When the first report on this pod was made.
    pub first: i64,
    /// When the last good one before this was.
    pub earlier: Option<i64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Condition {
    pub status: bool,
    /// Its message has the text that policies exclude.
    pub complains: bool,
    /// When its status last changed.
    pub since: i64,
    /// When it was last reported.
    pub at: i64,
}

/// A DaemonSet.
#[derive(Clone, Copy, Debug)]
pub struct Agent {
    /// It runs only on the nodes of the pool.
    pub pooled: bool,
    pub tolerates: [bool; POLICIES],
    pub tolerates_parking: bool,
    /// It has the label that `daemonSetSelectors` ask for.
    pub labelled: bool,
    /// The policies that its annotation names.
    pub joins: [bool; POLICIES],
}

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub created: i64,
    pub agents: [Option<AgentEntry>; AGENTS],
    pub agent_selector: Option<AgentSelector>,
    /// The pod that `pods` selects by its label.
    pub pod: Option<usize>,
    pub conditions: [Option<ConditionTest>; CONDITIONS],
    pub any_of: bool,
    pub driver: bool,
    pub resource: bool,
    pub devices: Option<Devices>,
    /// It has `nodeLabels`.
    pub tuned: bool,
    /// It selects only the nodes of the pool.
    pub pooled: bool,
    pub startup: bool,
    pub delay: i64,
    pub after: i64,
    pub max: Max,
    /// `timeout.action: Release`.
    pub gives_up: bool,
    pub dry_run: bool,
}

/// An entry of `daemonSets`.
#[derive(Clone, Copy, Debug)]
pub struct AgentEntry {
    pub optional: bool,
    pub everywhere: bool,
}

/// An entry of `daemonSetSelectors`.
#[derive(Clone, Copy, Debug)]
pub struct AgentSelector {
    pub everywhere: bool,
}

/// An entry of `devices`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Devices {
    pub by_resource: bool,
    pub by_driver: bool,
    /// Without it, the node's label gives the number.
    pub at_least: Option<u32>,
}

/// An entry of `conditions`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ConditionTest {
    pub status: Option<bool>,
    pub excludes_complaint: bool,
    pub max_age: Option<i64>,
    pub passes_if_absent: bool,
}

/// `retaint.max`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Max {
    Count(usize),
    Percent(usize),
    LeftOut,
}

/// A NodeTaintOverride.
#[derive(Clone, Copy, Debug)]
pub struct Override {
    pub policy: Option<usize>,
    pub node: Option<usize>,
    /// It selects only the nodes of the pool.
    pub pooled: bool,
    pub until: i64,
}

impl Policy {
    pub fn selects(&self, node: &Node) -> bool {
        node.pooled || !self.pooled
    }

    /// Whether its spec has one, whatever joins it by annotation.
    pub fn has_requirement(&self) -> bool {
        let tests_conditions = self.conditions.iter().any(Option::is_some);
        self.names_agents()
            || self.pod.is_some()
            || tests_conditions
            || self.driver
            || self.resource
            || self.devices.is_some()
            || self.tuned
    }

    /// Whether its spec lists or selects DaemonSets.
    pub fn names_agents(&self) -> bool {
        self.agents.iter().any(Option::is_some) || self.agent_selector.is_some()
    }
}

impl Max {
    /// How many nodes it allows, of so many matched ones.
    pub fn of(self, matched: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => (0..matched).find(|count| count * 100 >= matched * percent).unwrap_or(matched),
            Self::LeftOut => Self::Percent(20).of(matched),
        }
    }
}

impl World {
    /// Each node that exists, with each policy's place.
    pub fn gates(&self) -> impl Iterator<Item = (usize, usize)> {
        let nodes = (0..NODES).filter(|node| self.nodes[*node].is_some());
        nodes.flat_map(|node| (0..POLICIES).map(move |policy| (node, policy)))
    }

    /// The node, which must exist.
    pub fn node(&self, node: usize) -> &Node {
        self.nodes[node].as_ref().unwrap()
    }

    /// The policy, if it is enforced or frozen.
    pub fn live(&self, policy: usize) -> Option<&Policy> {
        self.policies[policy].as_ref().filter(|spec| !spec.dry_run)
    }

    pub fn enforced(&self, policy: usize) -> Option<&Policy> {
        self.live(policy).filter(|_| !self.is_frozen(policy))
    }

    /// Whether it has nothing to wait for.
    pub fn is_frozen(&self, policy: usize) -> bool {
        let is_joined = (0..AGENTS).any(|agent| self.has_joined(agent, policy));
        self.policies[policy].is_some_and(|spec| !spec.has_requirement() && !is_joined)
    }

    /// No annotation can join a policy that evicts.
    pub fn has_joined(&self, agent: usize, policy: usize) -> bool {
        self.agents[agent].is_some_and(|agent| agent.joins[policy]) && !self.evicts[policy]
    }

    /// The overrides that open the gate now.
    pub fn overriding(&self, node: usize, policy: usize) -> impl Iterator<Item = &Override> {
        self.overrides.iter().flatten().filter(move |opener| {
            self.now < opener.until
                && opener.policy.is_none_or(|named| named == policy)
                && opener.node.is_none_or(|named| named == node)
                && (self.node(node).pooled || !opener.pooled)
        })
    }

    pub fn is_overridden(&self, node: usize, policy: usize) -> bool {
        self.overriding(node, policy).next().is_some()
    }

    /// Whether the label or an override opens the gate.
    pub fn is_bypassed(&self, node: usize, policy: usize) -> bool {
        self.node(node).bypassed || self.is_overridden(node, policy)
    }
}
