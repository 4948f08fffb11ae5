//! `kubectl ntp close`: ends overrides, which stay as the record of who opened what, and why.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use clap::Args;
use serde::{Serialize, de::IgnoredAny};
use serde_json::json;
use taintgate_api::keys;
use taintgate_base::{Text, Time};
use taintgate_cluster::{Client, client::Patch, now};
use taintgate_core::{
    facts::{index::Event, overrides::Override},
    rules::Settings,
};
use taintgate_gate_client::overrides;

use super::{edit::unless_gone, open};
use crate::{
    Outcome,
    analyse::check::operator::Lease,
    output::{self, Format},
    read::{
        self,
        engine::{self, Extent},
        lease, list_failure, object_name,
    },
    render::{GOOD, Page, Report, WARN, count, some_of},
};

#[derive(Args)]
pub struct Flags {
    /// The override's name
    #[arg(id = "override", value_name = "NAME", required_unless_present = "all", value_parser = name)]
    name: Option<String>,

    /// Close every active override
    #[arg(long, conflicts_with = "override")]
    all: bool,

    #[command(flatten)]
    lease: lease::Flags,
}

fn name(text: &str) -> Result<String, &'static str> {
    object_name(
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
    let (user, ahead) = tokio::join!(read::user(client), open::server_clock(client));
    let until = Time(now().0 + ahead.as_ref().unwrap_or(&0));
    let active: Vec<&Override> = stored
        .iter()
        .filter(|stored| stored.is_active(until) || (ahead.is_err() && stored.is_reported_active()))
        .collect();
    let chosen = match &flags.name {
        None => active,
        Some(name) => match stored.iter().find(|stored| stored.name == name.as_str()) {
            Some(found) => active.into_iter().filter(|active| active.name == found.name).collect(),
            None if active.is_empty() => bail!("there is no override {name:?}, and no active one"),
            None => {
                bail!("there is no override {name:?}; active: {}", some_of(active.iter().map(|stored| &stored.name)))
            }
        },
    };
    let mut closed = Vec::new();
    let patch = json!({"metadata": {"annotations": {keys::CLOSED_BY: user}}, "spec": {"until": until.second()}});
    for Override { name, status, .. } in &chosen {
        let ended = client.patch::<IgnoredAny>(&target.path_of(name)?, Patch::Merge, &patch).await;
        unless_gone(ended).with_context(|| format!("cannot end the override {name}"))?;
        closed.push(Ended { name: name.clone(), nodes: status.map(|status| status.nodes) });
    }
    let is_unattended = !closed.is_empty() && matches!(lease::read(client, &flags.lease).await, Ok(Lease::Lapsed(_)));
    let engine = engine::take(client, Settings::default(), Extent::Rules).await;
    let frozen = engine.iter().flat_map(|engine| chosen.iter().flat_map(|chosen| open::frozen(engine.rules(), chosen)));
    let frozen = Vec::from_iter(BTreeSet::from_iter(frozen));
    output::report(format, &Closed { closed, is_unattended, frozen }).map(|()| Outcome::Clear)
}

impl Report for Closed {
    fn render(&self, page: &mut Page) {
        if self.closed.is_empty() {
            page.text(0, "No override is active.");
        }
        for Ended { name, nodes } in &self.closed {
            let spared = nodes.filter(|count| *count > 0).map(|nodes| {
                format!("It had opened {}. A gate closes again wherever it still fails.", count(nodes as usize, "node"))
            });
            page.line(0, GOOD, &format!("Ended the override {name}."), &spared.unwrap_or_default());
        }
        open::warn_of_frozen(page, &self.frozen);
        if self.is_unattended {
            page.line(0, WARN, "The operator is not running,", "and no gate closes until it does.");
        }
    }
}
