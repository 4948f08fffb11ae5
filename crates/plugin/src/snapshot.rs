//! The cluster as it is now, listed into an engine whose writes go nowhere.

use anyhow::{Result, anyhow};
use taintgate_cluster::{Client, Error, boots, feeds, nodes, now, settings::SettingsFlags, watch::Target};
use taintgate_core::{
    Text,
    decide::Decision,
    engine::Engine,
    facts::{Key, Node},
    index::{Event, Feed, Object},
    rules::Settings,
};

/// What to list.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent<'a> {
    Cluster,
    /// The same, where a missing CRD means no policies.
    ClusterWithOrWithoutCrd,
    /// Of the nodes, only this one.
    Node(&'a str),
    /// No pods and no CSINodes, which leaves the engine unsynced. A missing CRD means no policies.
    RulesAndNodes,
}

pub fn settings(flags: &SettingsFlags) -> Result<Settings> {
    flags.load_warning(|warning| eprintln!("warning: {warning}")).map_err(anyhow::Error::msg)
}

pub async fn take(client: &Client, settings: Settings, extent: Extent<'_>) -> Result<Engine> {
    let mut engine = Engine::new(settings);
    engine.lead(true);
    complete(&mut engine, client, extent).await?;
    Ok(engine)
}

/// Lists every feed that the engine's rules need and it has not listed.
pub async fn complete(engine: &mut Engine, client: &Client, extent: Extent<'_>) -> Result<()> {
    loop {
        while !engine.catch_up(now()) {}
        let wanted = |feed: &&Feed| extent != Extent::RulesAndNodes || feed.shapes_rules() || **feed == Feed::Nodes;
        let index = engine.index();
        let missing: Vec<Feed> = index.feeds().filter(wanted).filter(|feed| !index.is_current(feed)).cloned().collect();
        if missing.is_empty() {
            if extent != Extent::RulesAndNodes {
                date_boots(engine, client).await;
            }
            return Ok(());
        }
        let lists = futures::future::try_join_all(missing.iter().map(|feed| list(client, feed, extent))).await?;
        for (feed, events) in missing.iter().zip(lists) {
            events.into_iter().for_each(|event| engine.apply(feed, event, now()));
        }
    }
}

/// If the Events cannot be listed there is an answer all the same, which says where it is unsure.
async fn date_boots(engine: &mut Engine, client: &Client) {
    let undated = engine.undated_boots();
    if !undated.is_empty()
        && let Ok(dates) = boots::date(client, &undated).await
    {
        dates.iter().for_each(|(boot, at)| engine.date_boot(boot, *at, now()));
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
    let crd_is_optional =
        *feed == Feed::Policies && matches!(extent, Extent::ClusterWithOrWithoutCrd | Extent::RulesAndNodes);
    match feeds::list(client, feed).await {
        Err(error) if crd_is_optional && error.code() == Some(404) => Ok(vec![Event::Listing, Event::Listed]),
        Err(error) if *feed == Feed::Policies && error.code() == Some(404) => {
            let failure = list_failure(&feeds::target(feed), &error);
            Err(anyhow!("{failure}; or, if the operator runs as Nidhogg, pass its --config-file"))
        }
        other => other.map_err(|error| list_failure(&feeds::target(feed), &error)),
    }
}

pub fn list_failure(target: &Target, error: &Error) -> anyhow::Error {
    let fix = target.fix(error);
    anyhow!("cannot list {target}: {error}{}{fix}", if fix.is_empty() { "" } else { "; " })
}

/// Every node with its decision, by name.
pub fn decisions(engine: &Engine) -> Vec<(&Node, Decision<'_>)> {
    let mut names: Vec<&Text> = engine.index().nodes().map(|seen| &seen.node.name).collect();
    names.sort();
    let decided = |name| Some((&engine.index().node(name)?.node, engine.decision(name, now())?));
    names.into_iter().filter_map(decided).collect()
}
