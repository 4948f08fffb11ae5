//! Keeps one watch running for each feed that the engine follows, and no other.

use std::collections::BTreeMap;

use prometheus_client::metrics::counter::Counter;
use taintgate_cluster::Client;
use taintgate_core::facts::index::{Event, Feed};
use tokio::{sync::mpsc, task::AbortHandle};

use crate::feeds;

/// An event, and the number of the watch that sent it.
pub type Numbered = (u64, Event);

pub struct Watches<M> {
    client: Client,
    sender: mpsc::Sender<M>,
    failures: Counter,
    /// By a number that is never reused, because events of a stopped watch may still be in the channel.
    running: BTreeMap<u64, (Feed, AbortHandle)>,
    started: u64,
}

impl<M: From<Numbered> + Send + 'static> Watches<M> {
    pub fn new(client: Client, sender: mpsc::Sender<M>, failures: Counter) -> Self {
        Self { client, sender, failures, running: BTreeMap::new(), started: 0 }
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
                let (watch, failures) = (self.started, self.failures.clone());
                let wrap = move |event| M::from((watch, event));
                let failed = move || _ = failures.inc();
                let task =
                    tokio::spawn(feeds::follow(self.client.clone(), feed.clone(), self.sender.clone(), wrap, failed));
                self.running.insert(watch, (feed.clone(), task.abort_handle()));
            }
        }
    }
}
