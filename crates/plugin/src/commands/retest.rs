//! `kubectl ntp retest NODE`: has the operator run a node's failed Jobs again.

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde::Serialize;
use taintgate_api::keys;
use taintgate_base::Text;
use taintgate_cluster::{Client, now};
use taintgate_core::{facts::Node, rules::Settings};
use taintgate_gate_client::nodes;

use super::edit;
use crate::{
    Outcome,
    output::{self, Format},
    read::{
        engine::{self, Extent},
        node_name,
    },
    render::{GOOD, Page, Report, joined},
};

#[derive(Args)]
pub struct Flags {
    /// The node's name, with or without node/
    #[arg(value_parser = node_name)]
    node: Text,
}

#[derive(Serialize)]
struct Retested {
    node: Text,
    /// Their PodTemplates.
    jobs: Vec<Text>,
}

pub async fn run(client: &Client, Flags { node: name }: Flags, format: Option<Format>) -> Result<Outcome> {
    let engine = engine::take(client, Settings::default(), Extent::Node(&name)).await?;
    let (seen, decision) =
        engine.index().node(&name).zip(engine.decision(&name, now())).context("the node cannot be read")?;
    let has_failed = |template: &&Text| seen.node.runs().any(|(own, run)| own == *template && run.stage.has_failed());
    let failed = |holds: bool| -> Vec<Text> {
        let verdicts = decision.verdicts.iter().filter(|verdict| (verdict.holds_node() && verdict.tainted) == holds);
        verdicts
            .flat_map(|verdict| verdict.gate.jobs())
            .map(|need| &need.template)
            .filter(has_failed)
            .cloned()
            .collect()
    };
    let mut jobs = failed(true);
    jobs.sort();
    jobs.dedup();
    if jobs.is_empty() {
        ensure!(
            failed(false).is_empty(),
            "{name} takes workloads, and a Job runs only behind a closed gate; see why it is open with `kubectl ntp why {name}`"
        );
        bail!("no Job of a policy has failed on {name}; see `kubectl ntp why {name}`");
    }
    let write = async |node: &Node| {
        let Some(mut record) = node.jobs.clone() else { return Ok(()) };
        let failed = record.jobs.iter_mut().filter(|(template, run)| jobs.contains(template) && run.stage.has_failed());
        failed.for_each(|(_, run)| *run = run.again());
        nodes::write(client, &node.name, &node.version, None, &[(keys::JOBS.to_owned(), Some(record.encode()))])
            .await
            .map(drop)
    };
    let written = edit::persist(client, seen.node.clone(), write).await;
    written.with_context(|| format!("cannot write to {name}, which takes the ClusterRole taintgate-patch-nodes"))?;
    output::report(format, &Retested { node: name.clone(), jobs }).map(|()| Outcome::Clear)
}

impl Report for Retested {
    fn render(&self, page: &mut Page) {
        page.line(0, GOOD, &format!("{} will run again", joined(&self.jobs)), &format!("on {}.", self.node));
        page.offer("To wait for the result:", &format!("kubectl ntp wait node/{}", self.node));
    }
}
