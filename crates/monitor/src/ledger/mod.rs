//! The nodes as they are, and every sink's track. Nothing is reported before the first list is complete.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use taintgate_base::{
    Key, Text,
    store::{Event, Sweep, Table},
};

use crate::{
    Now,
    report::Report,
    schedule::Pace,
    sink::Failure,
    snapshot::Snapshot,
    track::{Context, Gone, Start, Track},
};

/// How far back a replica that takes over reports again. The last leader is taken to have delivered what is older.
pub const HANDOVER: Duration = Duration::from_secs(600);

/// How many Nodes of one name a standby remembers as gone.
const MOST_GONE: usize = 8;

pub struct Ledger {
    pub tracks: Vec<Track>,
    /// How each track begins.
    beginnings: Vec<(Pace, Start)>,
    nodes: Table<Arc<Snapshot>>,
    synced: bool,
    /// While it stands by: when each node last changed, and how each Node of its name was that has gone, oldest first.
    standby: Option<HashMap<Text, (Instant, Gone)>>,
    revision: u64,
    /// The newest revision that reports need not wait for.
    saved: u64,
    ids: fastrand::Rng,
}

impl Ledger {
    /// In a `durable` ledger a report waits for [`Self::saved`].
    pub fn new(durable: bool, seed: u64) -> Self {
        Self {
            tracks: Vec::new(),
            beginnings: Vec::new(),
            nodes: Table::default(),
            synced: false,
            standby: None,
            revision: 0,
            saved: if durable { 0 } else { u64::MAX },
            ids: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn add_track(&mut self, sink: &'static str, pace: Pace, start: Start) {
        self.beginnings.push((pace, start));
        self.tracks.push(Track::new(sink, pace, start));
    }

    /// Has it follow the nodes and report nothing, until [`Self::lead`]. What is undelivered counts as just changed.
    pub fn stand_by(&mut self, now: Now) {
        let mut lately: HashMap<Text, (Instant, Gone)> = HashMap::new();
        for (track, (pace, start)) in self.tracks.iter_mut().zip(&self.beginnings) {
            let Track { pending, mut gone, .. } = std::mem::replace(track, Track::new(track.sink, *pace, *start));
            for (name, pending) in pending {
                let (present, last) =
                    (self.nodes.named(&name), pending.report.from.clone().or(pending.report.to.clone()));
                let unreported = last.into_iter().chain(gone.remove(&name).unwrap_or_default());
                let (_, known) = lately.entry(name).or_insert((now.steady, Gone::new()));
                for node in unreported.filter(|node| present.is_none_or(|present| present.uid != node.uid)) {
                    known.extend(known.iter().all(|other| other.uid != node.uid).then_some(node));
                }
            }
        }
        self.standby = Some(lately);
    }

    /// Starts reporting. A track that no state file has restored repeats what the last leader may have left undone.
    /// If that was this replica, nothing was delivered while it stood by.
    pub fn lead(&mut self, follows_itself: bool, now: Now) {
        let mut lately = self.standby.take().unwrap_or_default();
        lately.retain(|_, (at, _)| follows_itself || now.steady < *at + HANDOVER);
        if !self.synced {
            return;
        }
        let (tracks, mut context) = self.split(now);
        for track in tracks {
            if track.start == Start::Skip {
                track.confirmed = context.all_nodes();
                track.confirmed.retain(|name, _| !lately.contains_key(name));
            }
            if track.start != Start::Resume {
                lately.iter().for_each(|(name, (_, gone))| track.report_gone(name, gone.clone()));
                track.start = Start::Replay;
            }
            track.begin(&mut context);
        }
    }

    pub fn is_leading(&self) -> bool {
        self.standby.is_none()
    }

    /// Takes in what the watch saw. Returns whether there may be something new to report.
    pub fn observe(&mut self, event: Event<Snapshot>, now: Now) -> bool {
        match event {
            Event::Put(key, node) => return self.set(key, Some(node), now),
            Event::Delete(key) => return self.set(key, None, now),
            Event::Unreadable(key) => self.keep(key),
            Event::Listing | Event::Interrupted | Event::Resumed => self.nodes.apply(event.map(Arc::new)),
            Event::Listed => {
                for key in self.nodes.unmarked() {
                    self.set(key, None, now);
                }
                self.nodes.apply(Event::Listed);
                if !std::mem::replace(&mut self.synced, true) && self.is_leading() {
                    let (tracks, mut context) = self.split(now);
                    tracks.iter_mut().for_each(|track| track.begin(&mut context));
                }
                return true;
            }
        }
        false
    }

    fn set(&mut self, key: Key, node: Option<Snapshot>, now: Now) -> bool {
        self.nodes.mark(&key);
        if self.nodes.get(&key).map(|known| &**known) == node.as_ref() {
            return false;
        }
        let (name, uid) = (key.name.clone(), node.as_ref().map(|node| node.uid.clone()));
        let last = match node {
            Some(node) => {
                // After a restart most nodes are as the state file has them, and one copy serves.
                let same = self.confirmed(&name).find(|confirmed| ***confirmed == node).cloned();
                self.nodes.put(key, same.unwrap_or_else(|| node.into()))
            }
            None => self.nodes.remove(&key),
        };
        if !self.synced {
            return false;
        }
        if let Some(lately) = &mut self.standby {
            if lately.len() == lately.capacity() && lately.len() > 2 * self.nodes.iter().len() {
                lately.retain(|_, (at, _)| now.steady < *at + HANDOVER);
            }
            let (at, gone) = lately.entry(name).or_insert((now.steady, Gone::new()));
            if now.steady >= *at + HANDOVER {
                gone.clear();
            }
            gone.extend(last.filter(|last| Some(&last.uid) != uid.as_ref()));
            gone.drain(..gone.len().saturating_sub(MOST_GONE));
            *at = now.steady;
            return false;
        }
        let (tracks, mut context) = self.split(now);
        tracks.iter_mut().for_each(|track| track.changed(&name, &mut context));
        true
    }

    /// A node that cannot be decoded still exists, so it stays as it was last known.
    fn keep(&mut self, key: Key) {
        let restored = || self.confirmed(&key.name).next().filter(|_| !self.synced);
        if let Some(last) = self.nodes.get(&key).or_else(restored).cloned() {
            self.nodes.put(key, last);
        }
    }

    fn confirmed(&self, name: &Text) -> impl Iterator<Item = &Arc<Snapshot>> {
        self.tracks.iter().filter_map(move |track| track.confirmed.get(name))
    }

    fn split(&mut self, now: Now) -> (&mut [Track], Context<'_>) {
        (&mut self.tracks, Context { nodes: &self.nodes, now, revision: &mut self.revision, ids: &mut self.ids })
    }

    pub fn take(&mut self, track: usize, now: Now) -> Vec<Arc<Report>> {
        let saved = self.saved;
        let (tracks, mut context) = self.split(now);
        tracks[track].take(saved, &mut context)
    }

    pub fn finish(&mut self, track: usize, reports: &[Arc<Report>], outcome: Result<(), &Failure>, now: Now) {
        let (tracks, mut context) = self.split(now);
        tracks[track].finish(reports, outcome, &mut context);
    }

    pub fn due(&self, track: usize, now: Instant) -> Option<Instant> {
        self.tracks[track].due(self.saved, now)
    }

    /// Grows with every change that the state file must take up.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// Lets go the reports made up to this revision.
    pub fn saved(&mut self, revision: u64) {
        self.saved = revision;
    }

    pub fn nodes(&self) -> usize {
        self.nodes.iter().len()
    }

    pub fn is_synced(&self) -> bool {
        self.synced
    }

    pub fn is_watching(&self) -> bool {
        self.nodes.is_current()
    }
}

#[cfg(test)]
mod tests;
