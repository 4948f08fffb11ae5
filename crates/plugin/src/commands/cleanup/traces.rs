//! What the operator has on a node, and how it is taken off.

use serde::Serialize;
use taintgate_api::keys;
use taintgate_base::{Text, taint::TaintId};
use taintgate_cluster::{Client, Error};
use taintgate_core::{
    decide::{ConditionChange, is_published, own_taints},
    facts::{Node, record::Stored},
    rules::Rules,
};
use taintgate_gate_client::nodes;

use crate::commands::edit;

/// What the operator has on one node.
#[derive(Serialize)]
pub struct Traces {
    pub node: Text,
    pub taints: Vec<TaintId>,
    pub annotations: Vec<String>,
    pub conditions: Vec<Text>,
    pub error: Option<String>,
}

impl Traces {
    pub fn on(node: &Node, rules: &Rules) -> Self {
        let record_key = rules.settings.record_key();
        let record = node.record_at(&record_key);
        let stamps = node.stamps.iter().map(|(key, _)| key).filter(|key| {
            if rules.settings.nidhogg.is_some() { rules.settings.sweeps(key) } else { key.starts_with(keys::PREFIX) }
        });
        let jobs = (node.jobs.is_some() && rules.settings.nidhogg.is_none()).then(|| keys::JOBS.to_owned());
        Self {
            node: node.name.clone(),
            taints: own_taints(rules, node),
            annotations: stamps
                .map(Text::to_string)
                .chain(jobs)
                .chain((*record != Stored::Absent).then_some(record_key))
                .collect(),
            conditions: node
                .conditions
                .iter()
                .filter(|condition| is_published(condition))
                .map(|condition| condition.kind.clone())
                .collect(),
            error: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.taints.is_empty() && self.annotations.is_empty() && self.conditions.is_empty()
    }
}

pub async fn clean(client: &Client, node: Node, rules: &Rules) -> Result<(), Error> {
    edit::persist(client, node, async |node| strip(client, node, rules).await).await
}

async fn strip(client: &Client, node: &Node, rules: &Rules) -> Result<(), Error> {
    let traces = Traces::on(node, rules);
    let taints = edit::taints_without(node, &traces.taints);
    let annotations: Vec<_> = traces.annotations.into_iter().map(|key| (key, None)).collect();
    let written = nodes::write(client, &node.name, &node.version, Some(&taints), &annotations).await?;
    let conditions: Vec<_> = traces.conditions.into_iter().map(ConditionChange::Remove).collect();
    if !conditions.is_empty() {
        nodes::write_conditions(client, &node.name, &written.version, &conditions).await?;
    }
    Ok(())
}
