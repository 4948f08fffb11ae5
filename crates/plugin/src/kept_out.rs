//! The DaemonSets that nothing but taintgate's taints keep off a node, and the patch that lets one in.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Value, json};
use taintgate_base::{
    Key, Text,
    taint::{Taint, TaintId},
};
use taintgate_core::{
    decide::{Decision, Obstacles},
    engine::Engine,
    facts::Node,
};

use crate::output::{Page, WARN, count};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct KeptOut {
    #[serde(skip)]
    pub key: Key,
    pub daemon_set: String,
    pub taints: BTreeSet<TaintId>,
    pub nodes: Vec<Text>,
    pub fix: String,
}

/// The gates' taints that the node carries, or is about to.
pub fn closed_gates<'a>(node: &Node, decision: &Decision<'a>) -> Vec<&'a Taint> {
    let closed = decision.verdicts.iter().filter(|verdict| verdict.holds_node());
    let taints = closed.flat_map(|verdict| {
        let recorded = |taint: &Taint| verdict.entry.as_ref().is_some_and(|entry| entry.taints.contains(&taint.id()));
        verdict.gate.taints().filter(move |taint| node.carries(&taint.id()) || recorded(taint))
    });
    taints.collect()
}

pub fn find(engine: &Engine, decisions: &[(&Node, Decision<'_>)]) -> Vec<KeptOut> {
    let index = engine.index();
    let placements: BTreeMap<&Key, _> =
        index.daemon_sets().map(|daemon_set| (&daemon_set.key, index.effective_placement(daemon_set))).collect();
    let mut found: BTreeMap<&Key, (BTreeSet<TaintId>, Vec<Text>)> = BTreeMap::new();
    for (node, decision) in decisions {
        let (closed, obstacles) = (closed_gates(node, decision), Obstacles::of(engine.rules(), node));
        for (key, placement) in &placements {
            let against: Vec<TaintId> =
                closed.iter().filter(|taint| placement.is_kept_out_by(taint)).map(|taint| taint.id()).collect();
            if !against.is_empty() && placement.targets(node) && obstacles.against(placement).is_none() {
                let (taints, nodes) = found.entry(key).or_default();
                taints.extend(against);
                nodes.push(node.name.clone());
            }
        }
    }
    let described = found.into_iter().map(|(key, (taints, nodes))| KeptOut {
        fix: format!("if the held nodes need it, let it in:\n{}", daemon_set_patch(engine, key, &taints)),
        daemon_set: key.to_string(),
        key: key.clone(),
        taints,
        nodes,
    });
    described.collect()
}

impl KeptOut {
    pub fn message(&self) -> String {
        format!("does not tolerate {}, which keeps it off {}", joined(&self.taints), count(self.nodes.len(), "node"))
    }
}

pub fn render<'a>(kept_out: impl IntoIterator<Item = &'a KeptOut>, page: &mut Page) {
    let mut kept_out = kept_out.into_iter().peekable();
    if kept_out.peek().is_some() {
        page.blank();
        page.text(0, "DaemonSets that only taintgate's taints keep off:");
    }
    for entry in kept_out {
        page.line(2, WARN, &entry.daemon_set, &entry.message());
        page.fix(4, &entry.fix);
    }
}

pub fn joined(taints: &BTreeSet<TaintId>) -> String {
    taints.iter().map(TaintId::to_string).collect::<Vec<_>>().join(", ")
}

pub fn daemon_set_patch(engine: &Engine, key: &Key, taints: &BTreeSet<TaintId>) -> String {
    let has_list =
        engine.index().daemon_set(key).is_some_and(|daemon_set| !daemon_set.placement.tolerations.is_empty());
    patch_command("daemonset", key, has_list, taints)
}

/// The command that appends tolerations to a workload's pod template. A merge patch would replace those it has, and
/// so would a new list, if it has got one since.
///
/// Names and taint keys cannot hold a character that a shell reads.
pub fn patch_command(kind: &str, key: &Key, has_list: bool, taints: &BTreeSet<TaintId>) -> String {
    const PATH: &str = "/spec/template/spec/tolerations";
    let tolerations = taints.iter().map(TaintId::toleration);
    let patch: Value = match has_list {
        true => tolerations.map(|value| json!({"op": "add", "path": format!("{PATH}/-"), "value": value})).collect(),
        false => {
            json!([{"op": "test", "path": PATH, "value": null}, {"op": "add", "path": PATH, "value": tolerations.collect::<Value>()}])
        }
    };
    format!("kubectl -n {} patch {kind} {} --type=json -p '{patch}'", key.namespace, key.name)
}
