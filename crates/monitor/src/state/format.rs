//! What the state file holds: every track, with each snapshot written once however many sinks share it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use taintgate_base::{Text, Time};

use crate::{
    report::{Doubt, Kind, Report},
    snapshot::Snapshot,
    track::{Start, Track},
};

/// Points at the tracks' snapshots and copies none, so it is quick to take under the ledger's lock.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Saved {
    sinks: BTreeMap<Text, Start>,
    nodes: Vec<Node>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Node {
    name: Text,
    snapshots: Vec<Arc<Snapshot>>,
    progress: Box<[Progress]>,
}

/// Its numbers are places in the node's `snapshots`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Progress {
    sink: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    confirmed: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pending: Option<Box<Pending>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Pending {
    id: String,
    event: Kind,
    uid: Text,
    time: Time,
    to: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    doubt: Option<Arc<Doubt>>,
}

impl Saved {
    pub fn of(tracks: &[Track]) -> Self {
        let names: BTreeSet<&Text> =
            tracks.iter().flat_map(|track| track.confirmed.keys().chain(track.pending.keys())).collect();
        Self {
            sinks: tracks.iter().map(|track| (track.sink.into(), track.start)).collect(),
            nodes: names.into_iter().map(|name| Node::of(name, tracks)).collect(),
        }
    }

    /// Hands each track what was saved for its sink.
    pub fn restore(self, tracks: &mut [Track]) {
        for track in tracks {
            let sink = Text::from(track.sink);
            // A track that had not begun follows today's flags, unless it is owed a replay.
            track.start = self.sinks.get(&sink).copied().filter(|start| *start != Start::Skip).unwrap_or(track.start);
            for node in &self.nodes {
                node.progress
                    .iter()
                    .filter(|progress| progress.sink == sink)
                    .for_each(|progress| node.restore(progress, track));
            }
        }
    }
}

impl Node {
    fn of(name: &Text, tracks: &[Track]) -> Self {
        let mut snapshots: Vec<Arc<Snapshot>> = Vec::new();
        let mut place = |snapshot: &Arc<Snapshot>| {
            snapshots.iter().position(|known| known == snapshot).unwrap_or_else(|| {
                snapshots.push(Arc::clone(snapshot));
                snapshots.len() - 1
            })
        };
        let progress = tracks.iter().map(|track| Progress {
            sink: track.sink.into(),
            confirmed: track.confirmed.get(name).map(&mut place),
            pending: track.pending.get(name).map(|pending| {
                let Report { uid, kind, id, time, to, doubt, .. } = &*pending.report;
                let to = to.as_ref().map(&mut place);
                Box::new(Pending {
                    id: id.clone(),
                    event: *kind,
                    uid: uid.clone(),
                    time: *time,
                    to,
                    doubt: doubt.clone(),
                })
            }),
        });
        Self { name: name.clone(), progress: progress.collect(), snapshots }
    }

    fn restore(&self, progress: &Progress, track: &mut Track) {
        let snapshot = |place: Option<usize>| self.snapshots.get(place?).cloned();
        let from = snapshot(progress.confirmed);
        track.confirmed.extend(from.clone().map(|node| (self.name.clone(), node)));
        if let Some(Pending { id, event, uid, time, to, doubt }) = progress.pending.as_deref() {
            let (node, uid, id, doubt) = (self.name.clone(), uid.clone(), id.clone(), doubt.clone());
            track.restore(Report { node, uid, kind: *event, id, time: *time, from, to: snapshot(*to), doubt });
        }
    }
}
