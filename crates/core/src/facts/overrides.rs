//! What opens a gate whatever it waits for: the bypass label, and NodeTaintOverrides.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use taintgate_api::{
    Problem, keys,
    overrides::{NodeTaintOverrideSpec, NodeTaintOverrideStatus, OverrideState},
};
use taintgate_base::{Text, Time, selector::Selector, text::one_line};

use crate::facts::Node;

/// A NodeTaintOverride.
#[derive(Clone, Debug, PartialEq)]
pub struct Override {
    pub name: Text,
    pub uid: Text,
    /// The resourceVersion.
    pub version: String,
    pub until: Time,
    /// Safe for one line.
    pub reason: String,
    /// Who made it, if that is recorded. Safe for one line.
    pub by: Option<String>,
    /// Empty for every policy.
    pub policies: BTreeSet<Text>,
    /// Empty for every node.
    pub nodes: BTreeSet<Text>,
    pub selector: Selector,
    pub status: Option<NodeTaintOverrideStatus>,
}

impl Override {
    /// One that no API server has seen.
    pub fn read(name: &str, spec: &NodeTaintOverrideSpec) -> Result<Self, Problem> {
        let names = |names: &[String]| names.iter().map(|name| name.as_str().into()).collect();
        Ok(Self {
            name: name.into(),
            uid: Text::default(),
            version: String::new(),
            until: spec.until.0.into(),
            reason: one_line(&spec.reason, 200),
            by: None,
            policies: names(&spec.policies),
            nodes: names(&spec.nodes),
            selector: spec.node_selector.as_ref().map(Selector::try_from).transpose()?.unwrap_or_default(),
            status: None,
        })
    }

    pub fn is_active(&self, now: Time) -> bool {
        now < self.until
    }

    /// Whether the operator, whose clock decides, last called it active.
    pub fn is_reported_active(&self) -> bool {
        self.status.is_some_and(|status| status.state == OverrideState::Active)
    }

    pub fn names(&self, policy: &Text) -> bool {
        self.policies.is_empty() || self.policies.contains(policy)
    }

    pub fn reaches(&self, node: &Node) -> bool {
        (self.nodes.is_empty() || self.nodes.contains(&node.name)) && self.selector.matches(&node.labels)
    }

    pub fn reaches_every_node(&self) -> bool {
        self.nodes.is_empty() && self.selector.0.is_empty()
    }

    /// Whether the two open the same gates for as long, and for the same reason.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        let Self { name: _, uid: _, version: _, status: _, by: _, until, reason, policies, nodes, selector } = self;
        (until, reason, policies, nodes, selector)
            == (&other.until, &other.reason, &other.policies, &other.nodes, &other.selector)
    }
}

/// What it does, as in `opens network on every node until 2026-03-02T10:00:00Z: the rollout is stuck`.
impl fmt::Display for Override {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let listed = |names: &BTreeSet<Text>, all: &str, many: &str| match names.len() {
            0 => all.to_owned(),
            1..=3 => names.iter().map(|name| &**name).collect::<Vec<_>>().join(", "),
            count => format!("{count} {many}"),
        };
        write!(f, "opens {}", listed(&self.policies, "every gate", "gates"))?;
        write!(f, " on {}", listed(&self.nodes, "every node", "nodes"))?;
        if !self.selector.0.is_empty() {
            write!(f, " with {}", one_line(&self.selector.to_string(), 200))?;
        }
        write!(f, " until {}: {}", self.until.second(), self.reason)?;
        self.by.iter().try_for_each(|by| write!(f, " (opened by {by})"))
    }
}

/// All of a cluster's, expired ones too.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Overrides(pub(crate) BTreeMap<Text, Override>);

impl Overrides {
    pub fn get(&self, name: &Text) -> Option<&Override> {
        self.0.get(name)
    }

    /// By name.
    pub fn all(&self) -> impl Iterator<Item = &Override> {
        self.0.values()
    }

    pub fn active(&self, now: Time) -> impl Iterator<Item = &Override> {
        self.all().filter(move |stored| stored.is_active(now))
    }
}

/// Whether the node has the bypass label.
pub fn is_labelled(node: &Node) -> bool {
    node.labels.has(keys::BYPASS, "true")
}
