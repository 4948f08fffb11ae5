//! The annotations that say when a node had all its gates open.

use taintgate_api::keys;
use taintgate_base::taint::Taint;

use super::{Annotation, Context, Verdict};
use crate::facts::record::{Entry, Phase};

/// The ones to set or remove, on a node that is about to have these entries and taints.
pub(super) fn changes(
    verdicts: &[Verdict<'_>],
    entries: &[Entry],
    taints: &[Taint],
    context: &Context<'_, '_>,
) -> Vec<(String, Annotation)> {
    let Context { rules, node, now, .. } = context;
    let has = |key: &str| node.stamps.iter().any(|(stamp, _)| *stamp == key);
    let phases = || entries.iter().map(|entry| entry.phase).filter(|phase| *phase != Phase::Dedicated);
    let stays = |own: &Taint| taints.iter().any(|taint| taint.is(&own.id()));
    let is_undecided = |verdict: &Verdict<'_>| {
        let is_closed = || verdict.holds_node() && verdict.gate.taints().any(stays);
        let is_unproven = verdict.entry.is_none() || verdict.state.is_spared();
        verdict.is_live() && is_unproven && (is_closed() || verdict.unmet().next().is_some())
    };
    let clear = phases().all(Phase::is_open) && !verdicts.iter().any(is_undecided);
    let set = |keys: [String; 2]| {
        keys.into_iter().filter(|key| !has(key)).map(|key| (key, Annotation::Stamp(Some(now.second())))).collect()
    };
    match &rules.settings.nidhogg {
        Some(config) if clear && !taints.iter().any(|taint| rules.settings.sweeps(&taint.key)) => set(config.stamps()),
        None if clear && phases().next().is_some() => {
            set([keys::FIRST_TIME_READY, keys::READY_SINCE].map(str::to_owned))
        }
        None if has(keys::READY_SINCE) && !(phases().next().is_some() && phases().all(Phase::is_open)) => {
            vec![(keys::READY_SINCE.to_owned(), Annotation::Stamp(None))]
        }
        _ => Vec::new(),
    }
}
