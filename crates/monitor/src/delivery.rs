//! Carries one track's reports to its sink. Each sink has a worker of its own, so none waits for another.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use taintgate_cluster::lease::Term;
use tokio::task::JoinSet;

use crate::{
    Now, Shared,
    metrics::{Deliveries, Metrics},
    report::Report,
    sink::{Failure, Sink},
};

/// How long deliveries in flight may take once the monitor is told to stop.
const GRACE: Duration = Duration::from_secs(3);
/// Causes may differ without end, and are remembered only up to this many.
const MOST_CAUSES: usize = 32;

type Outcome = (Vec<Arc<Report>>, Result<(), Failure>);

pub struct DeliveryWorker {
    track: usize,
    sink: Arc<dyn Sink>,
    shared: Shared,
    counts: Deliveries,
    in_flight: JoinSet<Outcome>,
    /// The causes that have been logged since all was last well.
    logged: HashSet<String>,
}

impl DeliveryWorker {
    pub fn new(track: usize, sink: Arc<dyn Sink>, shared: Shared, metrics: &Metrics) -> Self {
        let counts = metrics.deliveries(sink.name());
        Self { track, sink, shared, counts, in_flight: JoinSet::new(), logged: HashSet::new() }
    }

    pub async fn run(mut self, term: Term) {
        let mut changed = self.shared.changed.subscribe();
        while !term.is_over() {
            let due = self.dispatch();
            tokio::select! {
                Some(Ok(outcome)) = self.in_flight.join_next() => self.record(outcome),
                _ = changed.changed() => {}
                () = tokio::time::sleep_until(due.unwrap_or_else(Instant::now).into()), if due.is_some() => {}
                () = term.ended() => {}
            }
        }
        let last = async {
            while let Some(Ok(outcome)) = self.in_flight.join_next().await {
                self.record(outcome);
            }
        };
        _ = tokio::time::timeout(GRACE, last).await;
        let left = self.shared.lock().tracks[self.track].pending.len();
        if left > 0 {
            tracing::warn!(nodes = left, "stopping with changes not yet reported to {}", self.sink);
        }
    }

    /// Starts every delivery that is due, and returns when the next one is.
    fn dispatch(&mut self) -> Option<Instant> {
        let (mut ledger, now) = (self.shared.lock(), Now::read());
        let before = ledger.revision();
        for reports in std::iter::repeat_with(|| ledger.take(self.track, now)).take_while(|reports| !reports.is_empty())
        {
            let sink = Arc::clone(&self.sink);
            self.in_flight.spawn(async move {
                let result = sink.deliver(&reports).await;
                (reports, result)
            });
        }
        if ledger.revision() != before {
            self.shared.wake();
        }
        ledger.due(self.track, now.steady)
    }

    fn record(&mut self, (reports, result): Outcome) {
        match &result {
            Ok(()) => self.counts.delivered.inc(),
            Err(Failure { held: true, .. }) => self.counts.held.inc(),
            Err(_) => self.counts.failed.inc(),
        };
        let failing = {
            let mut ledger = self.shared.lock();
            ledger.finish(self.track, &reports, result.as_ref().copied(), Now::read());
            ledger.tracks[self.track].is_failing()
        };
        self.shared.wake();
        let Err(Failure { cause, held, .. }) = result else {
            if !failing && !std::mem::take(&mut self.logged).is_empty() {
                tracing::info!("can report to {} again", self.sink);
            }
            return;
        };
        if self.logged.len() >= MOST_CAUSES {
            self.logged.clear();
        }
        if self.logged.insert(cause.clone()) {
            match &reports[..] {
                _ if held => tracing::info!("waiting for {}: {cause}", self.sink),
                [only] => tracing::warn!("cannot report node {} to {}: {cause}; retrying", only.node, self.sink),
                all => tracing::warn!("cannot report {} nodes to {}: {cause}; retrying", all.len(), self.sink),
            }
        }
    }
}
