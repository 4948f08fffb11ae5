//! Keeps one watch running for each feed that the engine follows, and no other.

use std::collections::BTreeMap;

use taintgate_cluster::{Client, feeds};
use taintgate_core::index::Feed;
use tokio::{sync::mpsc, task::AbortHandle};

use crate::{
    metrics::{Failure, Metrics},
    owner::Message,
};

pub struct Watches {
    client: Client,
    sender: mpsc::Sender<Message>,
    metrics: Metrics,
    /// By a number that is never reused, because events of a stopped watch may still be in the channel.
    running: BTreeMap<u64, (Feed, AbortHandle)>,
    started: u64,
}

impl Watches {
    pub fn new(client: Client, sender: mpsc::Sender<Message>, metrics: Metrics) -> Self {
        Self { client, sender, metrics, running: BTreeMap::new(), started: 0 }
    }

    /// The feed of a watch that still runs.
    pub fn feed(&self, watch: u64) -> Option<&Feed> {
        self.running.get(&watch).map(|(feed, _)| feed)
    }

    pub fn follow(&mut self, wanted: &[&Feed]) {
        self.running.extract_if(.., |_, (feed, _)| !wanted.contains(&&*feed)).for_each(|(_, (_, task))| task.abort());
        for &feed in wanted {
            if self.running.values().all(|(running, _)| running != feed) {
                self.started += 1;
                let (watch, failures) = (self.started, self.metrics.failures(Failure::Watch));
                let wrap = move |event| Message::Event(watch, event);
                let failed = move || _ = failures.inc();
                let task =
                    tokio::spawn(feeds::follow(self.client.clone(), feed.clone(), self.sender.clone(), wrap, failed));
                self.running.insert(watch, (feed.clone(), task.abort_handle()));
            }
        }
    }
}
