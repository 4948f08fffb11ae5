//! One spell as the replica that reports: from winning the Lease, through the state file and the workers, to its loss.

use std::sync::Arc;

use taintgate_cluster::lease::{Leadership, Term};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::{Flags, Now, Shared, delivery::DeliveryWorker, metrics::Metrics, sink::Sink, state::StateFile};

pub struct Reporter<'a> {
    pub flags: &'a Flags,
    pub sinks: &'a [Arc<dyn Sink>],
    pub shared: &'a Shared,
    pub metrics: &'a Metrics,
}

impl Reporter<'_> {
    /// Reports whenever it leads, until it is stopped.
    pub async fn run(&self, leadership: Leadership) -> Result<(), String> {
        let mut last = None;
        for term in leadership.terms() {
            if term.is_leader() {
                let follows_itself = last.replace(term.transitions) == Some(term.transitions);
                self.serve(&term, self.take_over(term.transitions, follows_itself)?).await;
                self.shared.lock().stand_by(Now::read());
            }
            term.ended().await;
        }
        Ok(())
    }

    async fn serve(&self, term: &Term, file: Option<StateFile>) {
        let Self { sinks, shared, metrics, .. } = *self;
        let destinations: Vec<String> = sinks.iter().map(ToString::to_string).collect();
        tracing::info!(version = env!("CARGO_PKG_VERSION"), "reporting to {}", destinations.join(", "));

        let delivered = CancellationToken::new();
        let keeper =
            file.map(|file| tokio::spawn(file.keep(shared.clone(), metrics.failures("state"), delivered.clone())));
        let worker = |(track, sink)| DeliveryWorker::new(track, sink, shared.clone(), metrics).run(term.clone());
        let workers: JoinSet<()> = sinks.iter().cloned().enumerate().map(worker).collect();
        workers.join_all().await;
        delivered.cancel();
        if let Some(keeper) = keeper {
            _ = keeper.await;
        }
    }

    fn take_over(&self, transitions: i32, follows_itself: bool) -> Result<Option<StateFile>, String> {
        let (mut ledger, mut file) = (self.shared.lock(), None);
        if let Some(path) = &self.flags.state_file {
            let name = path.display();
            match (StateFile::lock(path)?, self.flags.runtime.leader.leader_election.then_some(transitions)) {
                (None, None) => {
                    return Err(format!("another monitor is using --state-file {name}; give each a file of its own"));
                }
                (None, Some(_)) => {
                    tracing::warn!("the last leader still holds the state file {name}; reporting without it")
                }
                (Some(locked), transitions) => {
                    transitions.map(|transitions| locked.discard_if_outdated(transitions)).transpose()?;
                    locked.restore(&mut ledger)?;
                    file = Some(locked);
                }
            }
        }
        ledger.saved(if file.is_some() { 0 } else { u64::MAX });
        ledger.lead(follows_itself, Now::read());
        Ok(file)
    }
}
