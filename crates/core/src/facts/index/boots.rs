//! What this process has seen of each node's present boot: the raw material for telling fresh reports from old ones.
//!
//! Order is counted in eras. Each boot that is sighted begins one, and a pod is stamped with the era in which its watch
//! showed it change.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use ahash::HashMap;
use taintgate_api::policy::ConditionStatus;
use taintgate_base::{Text, Time};

use crate::facts::{Condition, Node, clock::GRACE};

/// More than a watch is ever behind, short of a fault that also ends it.
pub(super) const LAG: Duration = Duration::from_secs(60);

/// One boot of one node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Boot {
    pub node: Text,
    pub id: Text,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Era(u32);

/// How this process came to know of a boot.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Origin {
    /// A list showed it, so it may have begun at any time before.
    #[default]
    Listed,
    /// The watch showed the Node being created. Unless it is the `first` of its name, older pods may be bound to it.
    Joined { first: bool },
    /// The watch showed the boot ID change. If the node's clock was `set_back`, old reports can look new.
    Rebooted { set_back: bool },
}

#[derive(Debug, Default)]
pub(crate) struct Sighting {
    pub origin: Origin,
    pub era: Era,
    /// Whether the pods were known as it came, so that none of their reports has passed unseen.
    pub knew_pods: bool,
    /// The kubelet's earliest heartbeat that is known to be of this boot, on the node's clock.
    pub heartbeat: Option<Time>,
    /// The time of the kubelet's Event `Rebooted`, on the node's clock.
    pub announced: Option<Time>,
    /// Since when this process has seen the node Ready without a break.
    pub ready_seen: Option<Time>,
    /// When this process saw the latest heartbeat.
    pub heartbeat_seen: Time,
    /// After a reboot, the types of the conditions that have not changed since.
    pub unchanged: Box<[Text]>,
}

#[derive(Debug, Default)]
pub(crate) struct Boots {
    pub era: Era,
    sightings: HashMap<Text, Sighting>,
    /// The boots whose Event is still to be looked for.
    undated: BTreeSet<Boot>,
    /// The Nodes that were deleted lately. Their pods outlive them for about a minute.
    departed: VecDeque<(Time, Text)>,
}

/// A new version of a Node, and how it came.
pub(crate) struct Version<'a> {
    pub node: &'a Node,
    /// The one before it, if that had the same UID.
    pub before: Option<&'a Node>,
    /// Whether the watch brought it, which skips no version.
    pub watched: bool,
    /// Whether every watch of pods was current then, and had skipped nothing for as long as this version may be late.
    pub knew_pods: bool,
}

impl Boots {
    pub fn sighting(&self, node: &Text) -> Option<&Sighting> {
        self.sightings.get(node)
    }

    pub fn undated(&self) -> impl Iterator<Item = &Boot> {
        self.undated.iter()
    }

    /// `has_pods` says whether any pod is bound to the node's name.
    pub fn see(&mut self, version: Version<'_>, has_pods: impl Fn() -> bool, now: Time) {
        let Version { node, before, watched, knew_pods } = version;
        let same_boot = before.filter(|before| !node.has_rebooted_since(&before.boot_id));
        let sighting = match (same_boot, self.sightings.get_mut(&node.name)) {
            (Some(before), Some(sighting)) => {
                sighting.heartbeat =
                    sighting.heartbeat.map(|first| node.heartbeat().map_or(first, |heartbeat| heartbeat.min(first)));
                if !sighting.unchanged.is_empty() {
                    let stands = |kind: &&Text| node.condition(kind) == before.condition(kind);
                    sighting.unchanged = sighting.unchanged.iter().filter(stands).cloned().collect();
                }
                sighting
            }
            (_, namesake) => {
                let is_first = namesake.is_none() && !self.departed.iter().any(|(_, name)| *name == node.name);
                let origin = match before {
                    _ if !watched => Origin::Listed,
                    None => Origin::Joined { first: is_first && knew_pods && !has_pods() },
                    Some(before) => {
                        let passed = namesake.map_or(Duration::ZERO, |last| now.since(last.heartbeat_seen));
                        Origin::Rebooted { set_back: is_set_back(before, node, passed) }
                    }
                };
                let sighting = self.begin(node, before, origin);
                sighting.knew_pods = knew_pods;
                sighting
            }
        };
        if same_boot.is_none_or(|before| before.heartbeat() != node.heartbeat()) {
            sighting.heartbeat_seen = now;
        }
        let is_ready = node.condition("Ready").is_some_and(|ready| ready.status == ConditionStatus::True);
        sighting.ready_seen = is_ready.then(|| sighting.ready_seen.unwrap_or(now));
    }

    fn begin(&mut self, node: &Node, before: Option<&Node>, origin: Origin) -> &mut Sighting {
        self.era.0 = self.era.0.saturating_add(1);
        self.forget(&node.name);
        let recorded = node.record.valid().is_some_and(|record| {
            let in_doubt = record.rebooted.is_some() && record.gates.iter().any(|entry| entry.phase.is_unproven());
            in_doubt || node.has_rebooted_since(&record.boot)
        });
        // The kubelet writes its heartbeat with the boot ID. One that did not move is not the kubelet's word on this boot.
        let heartbeat = node.heartbeat().filter(|beat| before.is_none_or(|before| before.heartbeat() != Some(*beat)));
        let mut sighting = Sighting { origin, era: self.era, heartbeat, ..Sighting::default() };
        if recorded || before.is_some() {
            let watched = before.filter(|_| origin != Origin::Listed);
            let stands = |condition: &&Condition| {
                watched.is_none_or(|before| before.condition(&condition.kind) == Some(condition))
            };
            let others = node.conditions.iter().filter(|condition| !condition.is_kubelets());
            sighting.unchanged = others.filter(stands).map(|condition| condition.kind.clone()).collect();
            self.undated.insert(Boot { node: node.name.clone(), id: node.boot_id.clone() });
        }
        self.sightings.entry(node.name.clone()).insert_entry(sighting).into_mut()
    }

    /// Takes what the search for a boot's Event found. Returns whether that is news about the present boot.
    pub fn date(&mut self, boot: &Boot, announced: Option<Time>) -> bool {
        let sighting = self.sightings.get_mut(&boot.node).filter(|_| self.undated.remove(boot));
        sighting.map(|sighting| sighting.announced = announced).and(announced).is_some()
    }

    pub fn remove(&mut self, node: &Text, now: Time) {
        self.forget(node);
        self.sightings.remove(node);
        self.departed.drain(..self.departed.partition_point(|(at, _)| *at + GRACE < now));
        self.departed.push_back((now, node.clone()));
    }

    fn forget(&mut self, node: &Text) {
        let first = Boot { node: node.clone(), id: Text::default() };
        if let Some(boot) = self.undated.range(first..).next().filter(|boot| boot.node == *node).cloned() {
            self.undated.remove(&boot);
        }
    }
}

/// Whether the node's clock has advanced less between two heartbeats than the time that has `passed`.
fn is_set_back(before: &Node, after: &Node, passed: Duration) -> bool {
    before.heartbeat().zip(after.heartbeat()).is_some_and(|(last, first)| first < last + passed.saturating_sub(LAG))
}
