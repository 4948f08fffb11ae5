//! `kubectl ntp close`: deletes overrides.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use clap::Args;
use serde::Serialize;
use serde_json::json;
use taintgate_base::Text;
use taintgate_cluster::{Client, now};
use taintgate_core::{
    facts::{index::Event, overrides::Override},
    rules::Settings,
};
use taintgate_gate_client::overrides;

use crate::{
    Outcome,
    edit::unless_gone,
    lease::{self, Lease},
    output::{self, Format, GOOD, Page, Report, WARN, count, some_of},
    snapshot::{self, Extent, list_failure},
};

#[derive(Args)]
pub struct Flags {
    /// The override's name
    #[arg(id = "override", value_name = "NAME", required_unless_present = "all", value_parser = name)]
    name: Option<String>,

    /// Close every active override. Expired ones stay, as the record
    #[arg(long, conflicts_with = "override")]
    all: bool,

    #[command(flatten)]
    lease: lease::Flags,
}

fn name(text: &str) -> Result<String, &'static str> {
    lease::name(
        ["nto/", "nodetaintoverride.taintgate.dev/"].iter().find_map(|kind| text.strip_prefix(kind)).unwrap_or(text),
    )
}

#[derive(Serialize)]
struct Closed {
    closed: Vec<Ended>,
    #[serde(skip)]
    is_unattended: bool,
    frozen: Vec<Text>,
}

#[derive(Serialize)]
struct Ended {
    name: Text,
    /// The nodes that it spared, if an operator had counted them.
    nodes: Option<u32>,
}

pub async fn run(client: &Client, flags: Flags, format: Option<Format>) -> Result<Outcome> {
    let target = overrides::target();
    let events = overrides::list(client).await.map_err(|error| list_failure(&target, &error))?;
    let stored: Vec<Override> = events.into_iter().filter_map(Event::into_object).collect();
    let active: Vec<&Override> =
        stored.iter().filter(|stored| stored.is_active(now()) || stored.is_reported_active()).collect();
    let chosen = match &flags.name {
        None => active,
        Some(name) => match stored.iter().find(|stored| stored.name == name.as_str()) {
            Some(found) => vec![found],
            None if active.is_empty() => bail!("there is no override {name:?}, and no active one"),
            None => {
                bail!("there is no override {name:?}; active: {}", some_of(active.iter().map(|stored| &stored.name)))
            }
        },
    };
    let mut closed = Vec::new();
    for Override { name, status, .. } in &chosen {
        let deleted = client.delete(&target.path_of(name)?, &json!({})).await;
        unless_gone(deleted).with_context(|| format!("cannot delete the override {name}"))?;
        closed.push(Ended { name: name.clone(), nodes: status.map(|status| status.nodes) });
    }
    let is_unattended = !closed.is_empty() && matches!(lease::read(client, &flags.lease).await, Ok(Lease::Lapsed(_)));
    let engine = snapshot::take(client, Settings::default(), Extent::Rules).await;
    let frozen =
        engine.iter().flat_map(|engine| chosen.iter().flat_map(|chosen| super::frozen(engine.rules(), chosen)));
    let frozen = Vec::from_iter(BTreeSet::from_iter(frozen));
    output::report(format, &Closed { closed, is_unattended, frozen }).map(|()| Outcome::Clear)
}

impl Report for Closed {
    fn render(&self, page: &mut Page) {
        page.wrap();
        if self.closed.is_empty() {
            page.text(0, "No override is active.");
        }
        for Ended { name, nodes } in &self.closed {
            let spared = nodes
                .filter(|count| *count > 0)
                .map(|nodes| format!("The gates close on the {} that it spared.", count(nodes as usize, "node")));
            page.line(0, GOOD, &format!("Deleted the override {name}."), &spared.unwrap_or_default());
        }
        super::warn_of_frozen(page, &self.frozen);
        if self.is_unattended {
            page.line(0, WARN, "The operator is not running,", "and no gate closes until it does.");
        }
    }
}
