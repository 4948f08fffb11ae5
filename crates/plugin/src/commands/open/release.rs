//! Which taints an override takes off which nodes, by the operator's own rules.
//!
//! A gate that it covers opens whatever the pods say, so none is read. The other gates then stay as they are.

use std::collections::BTreeMap;

use anyhow::Result;
use taintgate_api::overrides::NodeTaintOverrideSpec;
use taintgate_base::{Key, Text, Time};
use taintgate_cluster::{Client, now};
use taintgate_core::{
    decide::{Opening, Owner, State, TaintChange},
    engine::{Engine, Input},
    facts::{
        Node,
        index::{Event, Feed},
        overrides::Override,
        record::Phase,
    },
    rules::Gate,
};

use crate::{
    analyse::decisions,
    read::engine::{self, Extent},
};

pub struct Release {
    engine: Engine,
    subject: Override,
    /// The taints that have yet to go, by node.
    pub due: BTreeMap<Text, Vec<TaintChange>>,
}

impl Release {
    pub fn new(mut engine: Engine, spec: &NodeTaintOverrideSpec) -> Result<Self> {
        let mut subject = Override::read("", spec).map_err(anyhow::Error::msg)?;
        // Its expiry must not look like success.
        subject.until = Time(i64::MAX);
        engine.handle(Input::Leading(false), now());
        engine.handle(Input::Override(Event::Put(Key::default(), subject.clone())), now());
        let names: Vec<Text> = engine.index().nodes().map(|seen| seen.node.name.clone()).collect();
        let mut release = Self { engine, subject, due: BTreeMap::new() };
        names.iter().for_each(|name| release.review(name));
        Ok(release)
    }

    pub fn node(&self, name: &Text) -> Option<&Node> {
        self.engine.index().node(name).map(|seen| &seen.node)
    }

    /// Takes an event of the nodes' watch, and gives the nodes that it may concern.
    pub fn apply(&mut self, event: Event) -> Vec<Text> {
        let names = match &event {
            Event::Put(key, _) | Event::Delete(key) => vec![key.name.clone()],
            Event::Listed => self.due.keys().cloned().collect(),
            _ => Vec::new(),
        };
        self.engine.handle(Input::Watched(Feed::Nodes, event), now());
        names.iter().for_each(|name| self.review(name));
        names
    }

    fn review(&mut self, name: &Text) {
        let going = self.node(name).filter(|node| self.subject.reaches(node)).map(|node| self.going(node));
        match going.filter(|going| !going.is_empty()) {
            Some(going) => self.due.insert(name.clone(), going),
            None => self.due.remove(name),
        };
    }

    fn going(&self, node: &Node) -> Vec<TaintChange> {
        let was_dedicated = |policy: &Text| {
            node.record
                .valid()
                .and_then(|record| record.entry(policy))
                .is_some_and(|entry| entry.phase == Phase::Dedicated)
        };
        let is_covered = |policy: &Text| {
            let dedicates = self.engine.rules().gate(policy).is_some_and(|gate| gate.dedicates());
            self.subject.names(policy) && !dedicates && !was_dedicated(policy)
        };
        let changes = self
            .engine
            .decision(&node.name, now())
            .and_then(|decision| decision.patch)
            .into_iter()
            .flat_map(|patch| patch.changes);
        changes.filter(|change| !change.added && is_covered(&change.policy)).collect()
    }

    /// For each taint, its nodes, and what its policy's status says that they wait for.
    pub fn by_taint(&self) -> BTreeMap<String, (Vec<Text>, String)> {
        let mut taints: BTreeMap<String, (Vec<Text>, String)> = BTreeMap::new();
        for (node, change) in
            self.due.iter().flat_map(|(node, changes)| changes.iter().map(move |change| (node, change)))
        {
            let awaited = || self.engine.index().policy(&change.policy).map(|policy| policy.status.waiting_for.clone());
            let entry = taints.entry(change.taint.id().to_string());
            entry.or_insert_with(|| (Vec::new(), awaited().unwrap_or_default())).0.push(node.clone());
        }
        taints
    }

    /// For each gate that it does not open, the nodes that one which it does open holds too.
    pub fn held_by_others(&self) -> BTreeMap<Text, Vec<Text>> {
        let mut others: BTreeMap<Text, Vec<Text>> = BTreeMap::new();
        for (node, decision) in decisions(&self.engine, now()).iter().filter(|(node, _)| self.subject.reaches(node)) {
            let gates = decision.verdicts.iter().filter(|verdict| !verdict.gate.dedicates());
            let closed = gates.filter(|verdict| verdict.gate.taints().any(|taint| node.carries(&taint.id())));
            let (opened, rest): (Vec<_>, Vec<_>) = closed.partition(|verdict| self.subject.names(&verdict.gate.name));
            for verdict in
                rest.iter().filter(|verdict| !opened.is_empty() && verdict.tainted && !verdict.gate.policy.dry_run)
            {
                others.entry(verdict.gate.name.clone()).or_default().push(node.name.clone());
            }
        }
        others
    }

    pub fn frozen(&self) -> Vec<Text> {
        super::frozen(self.engine.rules(), &self.subject)
    }

    /// The nodes that it reaches, and on which something like a gate's taint stays all the same.
    pub fn stranded(&self) -> Vec<Text> {
        let stays = |owner: Owner<'_>| match owner {
            Owner::Stranded(gate) => self.subject.names(&gate.name),
            owner => owner.is_left_over() && self.subject.policies.is_empty(),
        };
        let reached = decisions(&self.engine, now()).into_iter().filter(|(node, _)| self.subject.reaches(node));
        let stranded = reached
            .filter(|(node, decision)| decision.owners(self.engine.rules(), node).any(|(_, owner)| stays(owner)));
        stranded.map(|(node, _)| node.name.clone()).collect()
    }

    /// For each policy at its `retaint.max`, the failing nodes that wait for a place which the override frees. Only
    /// then are the pods read. If they cannot be, the gates are opened all the same.
    pub async fn next_in_line(&self, client: &Client) -> BTreeMap<Text, Vec<Text>> {
        let mut waiting: BTreeMap<Text, Vec<Text>> = BTreeMap::new();
        let nodes = || self.engine.index().nodes().map(|seen| &seen.node);
        let is_freed = |gate: &&Gate| {
            let placed = || {
                nodes().filter(|node| {
                    node.record
                        .valid()
                        .and_then(|record| record.entry(&gate.name))
                        .is_some_and(|entry| entry.phase.uses_budget())
                })
            };
            let matched = self
                .engine
                .index()
                .policy(&gate.name)
                .and_then(|policy| policy.status.nodes)
                .map_or(0, |counts| counts.matched);
            self.subject.names(&gate.name)
                && placed().any(|node| self.subject.reaches(node))
                && placed().count() >= gate.policy.cap.of(matched) as usize
        };
        let freed: Vec<&Gate> =
            self.engine.rules().gates.iter().filter(|_| !self.subject.reaches_every_node()).filter(is_freed).collect();
        if !freed.is_empty()
            && let Ok(whole) = engine::take(client, self.engine.rules().settings.clone(), Extent::Fleet).await
        {
            for (node, decision) in decisions(&whole, now()).iter().filter(|(node, _)| !self.subject.reaches(node)) {
                for verdict in freed.iter().filter_map(|gate| decision.verdict(&gate.name)) {
                    if verdict.state.is_capped() || matches!(verdict.state, State::Open(_, Opening::Brief)) {
                        waiting.entry(verdict.gate.name.clone()).or_default().push(node.name.clone());
                    }
                }
            }
        }
        waiting
    }
}
