//! The cluster as it is now, listed into an engine whose writes go nowhere.

use anyhow::{Result, anyhow};
use taintgate_base::Key;
use taintgate_cluster::{Client, now};
use taintgate_core::{
    engine::{Capacity, Engine, Input, Output},
    facts::{
        index::{Event, Feed, Object},
        overrides::Override,
    },
    rules::Settings,
};
use taintgate_gate_client::{boots, feeds, nodes, overrides, settings::SettingsFlags, slim};

use super::{list_failure, partial::Gaps};
use crate::output;

/// What to list.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent<'a> {
    Cluster,
    /// As much of it as the user may read. It works before taintgate is installed.
    Readable(&'a Gaps),
    /// The same as the first, with nodes and pods from the API server's cache.
    Fleet,
    /// Of the nodes, only this one.
    Node(&'a str),
    /// No pods and no CSINodes, which leaves the engine unsynced. A missing CRD means no policies.
    RulesAndNodes,
    /// The same without the nodes.
    Rules,
}

impl Extent<'_> {
    fn is_partial(self) -> bool {
        matches!(self, Self::RulesAndNodes | Self::Rules)
    }
}

pub fn settings(flags: &SettingsFlags) -> Result<Settings> {
    flags.load_warning(|warning| eprintln!("warning: {warning}")).map_err(anyhow::Error::msg)
}

pub async fn take(client: &Client, settings: Settings, extent: Extent<'_>) -> Result<Engine> {
    let mut engine = Engine::new(settings);
    // It stands for a leader that has long seen the nodes report.
    engine.handle(Input::Leading(true), taintgate_base::Time::default());
    let reads_overrides = engine.rules().settings.nidhogg.is_none() && !extent.is_partial();
    let overrides = async { if reads_overrides { list_overrides(client, extent).await } else { Ok(Vec::new()) } };
    let nodes =
        async { if extent == Extent::Rules { Ok(Vec::new()) } else { list(client, &Feed::Nodes, extent).await } };
    // The nodes take long, and the pods need not wait for them.
    let (overrides, nodes, ()) = tokio::try_join!(overrides, nodes, list_the_rest(&mut engine, client, extent))?;
    overrides.into_iter().for_each(|event| engine.handle(Input::Override(event), now()));
    nodes.into_iter().for_each(|event| engine.handle(Input::Watched(Feed::Nodes, event), now()));
    complete(&mut engine, client, extent).await?;
    Ok(engine)
}

/// Lists every feed that the engine's rules have come to need.
pub async fn complete(engine: &mut Engine, client: &Client, extent: Extent<'_>) -> Result<()> {
    list_the_rest(engine, client, extent).await?;
    if let Extent::Readable(gaps) = extent {
        // They were taken as empty, so that the engine syncs. What they would have shown is unknown.
        let unknown = gaps.feeds().into_iter().filter(|feed| !feed.shapes_rules() && *feed != Feed::Nodes);
        unknown.for_each(|feed| engine.handle(Input::Watched(feed.clone(), Event::Interrupted), now()));
    }
    if !extent.is_partial() {
        date_boots(engine, client).await;
    }
    Ok(())
}

/// All but the nodes.
async fn list_the_rest(engine: &mut Engine, client: &Client, extent: Extent<'_>) -> Result<()> {
    loop {
        while !engine.catch_up(now()) {}
        let wanted = |feed: &&Feed| feed.shapes_rules() || (!extent.is_partial() && **feed != Feed::Nodes);
        let index = engine.index();
        let is_done =
            |feed: &Feed| index.is_current(feed) || matches!(extent, Extent::Readable(gaps) if gaps.has(feed));
        let missing: Vec<Feed> = index.feeds().filter(wanted).filter(|feed| !is_done(feed)).cloned().collect();
        if missing.is_empty() {
            return Ok(());
        }
        let lists = futures::future::try_join_all(missing.iter().map(|feed| list(client, feed, extent))).await?;
        for (feed, events) in missing.iter().zip(lists) {
            events.into_iter().for_each(|event| engine.handle(Input::Watched(feed.clone(), event), now()));
        }
    }
}

/// A role that may not read overrides still gets an answer.
async fn list_overrides(client: &Client, extent: Extent<'_>) -> Result<Vec<Event<Override>>> {
    overrides::list(client).await.or_else(|error| {
        let failure = list_failure(&overrides::target(), &error);
        match (error.code(), extent) {
            (Some(403), _) => output::warning(&format!("the answer takes no override into account: {failure}")),
            (Some(404), Extent::Readable(_)) => {}
            (Some(404), _) => return Err(or_nidhogg(failure)),
            _ => return Err(failure),
        }
        Ok(Vec::new())
    })
}

fn or_nidhogg(missing_crd: anyhow::Error) -> anyhow::Error {
    anyhow!("{missing_crd}; or, if the operator runs as Nidhogg, pass its --config-file")
}

/// A list from the API server's cache, and its version.
pub async fn cached(client: &Client, feed: &Feed) -> Result<(Vec<Event>, String)> {
    feeds::list_cached(client, feed).await.map_err(|error| list_failure(&feeds::target(feed), &error))
}

/// If the Events cannot be listed there is an answer all the same, which says where it is unsure.
async fn date_boots(engine: &mut Engine, client: &Client) {
    if let Some(Output::DateBoots(undated)) = engine.next_output(Capacity { boots: true, ..Capacity::default() }, now())
        && let Ok(dates) = boots::date(client, &undated).await
    {
        dates.into_iter().for_each(|(boot, at)| engine.handle(Input::BootDated(boot, at), now()));
    }
}

async fn list(client: &Client, feed: &Feed, extent: Extent<'_>) -> Result<Vec<Event>> {
    if let (Feed::Nodes, Extent::Node(name)) = (feed, extent) {
        let node = nodes::get(client, name).await.map_err(|error| match error.code() {
            Some(404) => anyhow!("there is no node {name:?}; see `kubectl get nodes`"),
            _ => anyhow!("cannot read the node {name}: {error}"),
        })?;
        return Ok(vec![Event::Listing, Event::Put(Key::new("", name), Object::Node(node.into())), Event::Listed]);
    }
    if extent == Extent::Fleet && !feed.shapes_rules() {
        return cached(client, feed).await.map(|(events, _)| events);
    }
    let (target, gaps) = (feeds::target(feed), if let Extent::Readable(gaps) = extent { Some(gaps) } else { None });
    if let (Feed::DaemonSets, Some(gaps)) = (feed, gaps) {
        let listed = gaps.list::<slim::DaemonSet>(client, &target).await;
        let (events, missing) = listed.map_err(|error| list_failure(&target, &error))?;
        missing.into_iter().for_each(|why| gaps.note(feed, why));
        return Ok(events
            .into_iter()
            .map(|event| event.map(|daemon_set| Object::DaemonSet(daemon_set.into())))
            .collect());
    }
    let crd_is_optional = *feed == Feed::Policies && (gaps.is_some() || extent.is_partial());
    match feeds::list(client, feed).await {
        Err(error) if let (Some(403), Some(gaps)) = (error.code(), gaps) => {
            gaps.note(feed, list_failure(&target, &error).to_string());
            Ok(vec![Event::Listing, Event::Listed])
        }
        Err(error) if crd_is_optional && error.code() == Some(404) => Ok(vec![Event::Listing, Event::Listed]),
        Err(error) if *feed == Feed::Policies && error.code() == Some(404) => {
            Err(or_nidhogg(list_failure(&target, &error)))
        }
        other => other.map_err(|error| list_failure(&target, &error)),
    }
}
