//! The active overrides and the labelled nodes, which `why` and `check` show so that neither is forgotten.

use serde::Serialize;
use taintgate_api::keys;
use taintgate_base::{Text, Time};
use taintgate_cluster::now;
use taintgate_core::{
    engine::Engine,
    facts::{
        Node,
        overrides::{Override, is_labelled},
    },
};

use crate::output::{Page, WARN, count, some_of};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Bypasses {
    pub overrides: Vec<Active>,
    /// The nodes with the bypass label.
    pub bypass_labelled: Vec<Text>,
}

#[derive(Serialize)]
pub struct Active {
    pub name: Text,
    until: Time,
    reason: String,
    /// What it does, in words.
    #[serde(skip)]
    pub effect: String,
}

impl Bypasses {
    pub fn of_cluster(engine: &Engine) -> Self {
        Self::among(engine.overrides().active(now()), engine.index().nodes().map(|seen| &seen.node))
    }

    pub fn of_node(engine: &Engine, node: &Node) -> Self {
        Self::among(engine.overrides().active(now()).filter(|active| active.reaches(node)), [node].into_iter())
    }

    fn among<'a>(overrides: impl Iterator<Item = &'a Override>, nodes: impl Iterator<Item = &'a Node>) -> Self {
        let active = |active: &Override| Active {
            name: active.name.clone(),
            until: active.until,
            reason: active.reason.clone(),
            effect: active.to_string(),
        };
        let mut labelled: Vec<Text> = nodes.filter(|node| is_labelled(node)).map(|node| node.name.clone()).collect();
        labelled.sort();
        Self { overrides: overrides.map(active).collect(), bypass_labelled: labelled }
    }

    /// The command that takes the label off.
    pub fn unlabel(&self) -> String {
        match self.bypass_labelled.as_slice() {
            [node] => format!("kubectl label node {node} {}-", keys::BYPASS),
            _ => format!("kubectl label nodes -l {0} {0}-", keys::BYPASS),
        }
    }

    pub fn render(&self, page: &mut Page) {
        for Active { name, effect, .. } in &self.overrides {
            page.blank();
            page.line(0, WARN, &format!("The override {name}"), effect);
            page.command(2, &format!("To end it: kubectl ntp close {name}"));
        }
        if !self.bypass_labelled.is_empty() {
            let nodes = &self.bypass_labelled;
            page.blank();
            page.line(
                0,
                WARN,
                "The bypass label",
                &format!("opens every gate on {}: {}", count(nodes.len(), "node"), some_of(nodes)),
            );
            page.command(2, &format!("To end it: {}", self.unlabel()));
        }
    }
}
