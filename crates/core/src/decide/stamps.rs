//! The annotations that say when a node had all its gates open.

use taintgate_api::keys;

use super::{gate::Ruling, verdict::unmet};
use crate::{
    Time,
    facts::Node,
    record::{Entry, Phase},
    rules::Rules,
    taint::Taint,
};

/// The ones to set or remove, on a node that is about to have these entries and taints.
pub(super) fn changes(
    rules: &Rules,
    live: &[&Ruling<'_>],
    entries: &[Entry],
    taints: &[Taint],
    node: &Node,
    now: Time,
) -> Vec<(String, Option<String>)> {
    let has = |key: &str| node.stamps.iter().any(|(stamp, _)| *stamp == key);
    let phases = || entries.iter().map(|entry| entry.phase).filter(|phase| *phase != Phase::Dedicated);
    let stays = |ruling: &Ruling<'_>| ruling.gate.taints().any(|own| taints.iter().any(|taint| taint.is(&own.id())));
    let undecided = |it: &&Ruling<'_>| {
        it.entry.is_none() && ((it.state.waiting().is_some() && stays(it)) || unmet(&it.checks).next().is_some())
    };
    let clear = phases().all(Phase::is_open) && !live.iter().any(undecided);
    let set = |keys: [String; 2]| {
        keys.into_iter().filter(|key| !has(key)).map(|key| (key, Some(now.second().to_string()))).collect()
    };
    match &rules.settings.nidhogg {
        Some(config) if clear && !taints.iter().any(|taint| rules.settings.sweeps(&taint.key)) => {
            set(["first-time-ready", "ready-since"].map(|name| format!("{}/{name}", config.prefix)))
        }
        None if clear && phases().next().is_some() => {
            set([keys::FIRST_TIME_READY, keys::READY_SINCE].map(str::to_owned))
        }
        None if has(keys::READY_SINCE) && !(phases().next().is_some() && phases().all(Phase::is_open)) => {
            vec![(keys::READY_SINCE.to_owned(), None)]
        }
        _ => Vec::new(),
    }
}
