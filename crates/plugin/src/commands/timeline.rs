//! `kubectl ntp timeline`: how long a node's start took and why, from the times that the API server already holds.

use anyhow::{Context, Result, ensure};
use clap::Args;
use taintgate_base::{Text, selector::Selector, store::Event};
use taintgate_cluster::{
    Client, now,
    watch::{self, Target},
};
use taintgate_core::{engine::Engine, facts::index::Feed};
use taintgate_gate_client::{feeds, settings::SettingsFlags};

use crate::{
    Outcome,
    analyse::{
        Snapshot, Surroundings,
        journey::{Journey, Pods},
    },
    output::{self, Format},
    read::{
        early,
        engine::{self, Extent},
        list_failure, node_name,
    },
    render::{fleet::Fleet, waterfall::Waterfall},
    workload::pod::Pod,
};

#[derive(Args)]
pub struct Flags {
    /// The node's name, with or without node/ [default: percentiles over the present nodes]
    #[arg(value_parser = node_name)]
    node: Option<Text>,

    /// Count only the nodes with these labels
    #[arg(long, short = 'l', conflicts_with = "node")]
    selector: Option<Selector>,

    #[command(flatten)]
    settings: SettingsFlags,
}

pub async fn run(client: &Client, flags: Flags, format: Option<Format>) -> Result<Outcome> {
    let name = flags.node.as_deref();
    let extent = name.map_or(Extent::Cluster, Extent::Node);
    let engine = engine::take(client, engine::settings(&flags.settings)?, extent).await?;
    let (pods, selector) = (pods(client, &engine, name).await?, flags.selector.unwrap_or_default());
    let around = Surroundings::default();
    let snapshot = Snapshot::new(&engine, &around, now());
    let chosen = snapshot.decisions.iter().filter(|(node, _)| selector.matches(&node.labels));
    let mut journeys: Vec<Journey> = chosen.map(|(node, decision)| Journey::of(node, decision, &pods)).collect();
    if let Some(name) = &flags.node {
        let journey = journeys.pop().context("the node cannot be read")?;
        output::report(
            format,
            &Waterfall { journey, early_pods: early::of_node(client, &snapshot, name).await, now: now() },
        )?;
    } else {
        let is_empty = journeys.is_empty() && !selector.0.is_empty();
        ensure!(!is_empty, "the selector {selector} matches no node; see `kubectl get nodes --show-labels`");
        output::report(format, &Fleet::of(&journeys))?;
    }
    Ok(Outcome::Clear)
}

async fn pods(client: &Client, engine: &Engine, node: Option<&str>) -> Result<Pods> {
    let mut pods = Pods::new();
    for feed in engine.index().feeds().filter(|feed| matches!(feed, Feed::Pods { .. })) {
        let field_selector = node.map(|node| format!("spec.nodeName={node}")).unwrap_or_default();
        let target = Target { field_selector, ..feeds::target(feed) };
        for event in watch::list::<Pod>(client, &target).await.map_err(|error| list_failure(&target, &error))? {
            if let Event::Put(_, pod) = event {
                pods.entry((feed.clone(), pod.spec.node_name.clone())).or_default().push(pod);
            }
        }
    }
    Ok(pods)
}
