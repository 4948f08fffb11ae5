//! What the operator has on a node, and how it is taken off.

use serde::Serialize;
use taintgate_api::keys;
use taintgate_cluster::{Client, Error, nodes, retry};
use taintgate_core::{
    Text,
    decide::{ConditionChange, is_published, own_taints},
    facts::Node,
    record::Stored,
    rules::Rules,
    taint::{Taint, TaintId},
};
use tokio::time::sleep;

use super::unless_gone;

const TRIES: usize = 10;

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
        Self {
            node: node.name.clone(),
            taints: own_taints(rules, node),
            annotations: stamps.map(Text::to_string).chain((*record != Stored::Absent).then_some(record_key)).collect(),
            conditions: node.conditions.iter().filter(|it| is_published(it)).map(|it| it.kind.clone()).collect(),
            error: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.taints.is_empty() && self.annotations.is_empty() && self.conditions.is_empty()
    }
}

pub async fn clean(client: &Client, mut node: Node, rules: &Rules) -> Result<(), Error> {
    let mut delays = retry::delays().take(TRIES);
    loop {
        let Err(error) = unless_gone(strip(client, &node, rules).await) else { return Ok(()) };
        let passing = error.code().is_none_or(|code| matches!(code, 409 | 429 | 500..));
        let Some(delay) = delays.next().filter(|_| passing) else { return Err(error) };
        sleep(delay.max(error.retry_after().unwrap_or_default())).await;
        node = nodes::get(client, &node.name).await.unwrap_or(node);
    }
}

async fn strip(client: &Client, node: &Node, rules: &Rules) -> Result<(), Error> {
    let traces = Traces::on(node, rules);
    let taints: Vec<Taint> = node.taints.iter().filter(|taint| !traces.taints.contains(&taint.id())).cloned().collect();
    let annotations: Vec<_> = traces.annotations.into_iter().map(|key| (key, None)).collect();
    let written = nodes::write(client, &node.name, &node.version, Some(&taints), &annotations).await?;
    let conditions: Vec<_> = traces.conditions.into_iter().map(ConditionChange::Remove).collect();
    if !conditions.is_empty() {
        nodes::write_conditions(client, &node.name, &written.version, &conditions).await?;
    }
    Ok(())
}
