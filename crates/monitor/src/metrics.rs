//! The monitor's metrics. No series names a node.

use std::fmt;

use prometheus_client::{
    collector::Collector,
    encoding::DescriptorEncoder,
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};
use taintgate_cluster::metrics::{gauge, gauges};

use crate::{Shared, track::Track};

type Counters<const N: usize> = Family<[(&'static str, &'static str); N], Counter>;

#[derive(Default)]
pub struct Metrics {
    errors: Counters<1>,
    deliveries: Counters<2>,
}

/// One sink's deliveries, by result.
pub struct Deliveries {
    pub delivered: Counter,
    pub failed: Counter,
    pub held: Counter,
}

impl Metrics {
    /// The sinks' series exist from the start, on a standby too, so that a rate takes in the first failure.
    pub fn new(shared: Shared, sinks: impl Iterator<Item = &'static str>) -> (Self, Registry) {
        let (metrics, mut registry) = (Self::default(), taintgate_cluster::metrics::registry());
        registry.register("taintgate_monitor_errors", "Failures other than deliveries", metrics.errors.clone());
        registry.register("taintgate_monitor_deliveries", "Attempts to deliver", metrics.deliveries.clone());
        registry.register_collector(Box::new(Scrape(shared)));
        sinks.for_each(|sink| drop(metrics.deliveries(sink)));
        (metrics, registry)
    }

    pub fn failures(&self, operation: &'static str) -> Counter {
        self.errors.get_or_create_owned(&[("operation", operation)])
    }

    pub fn deliveries(&self, sink: &'static str) -> Deliveries {
        let counter = |result| self.deliveries.get_or_create_owned(&[("sink", sink), ("result", result)]);
        Deliveries { delivered: counter("delivered"), failed: counter("failed"), held: counter("held") }
    }
}

struct Scrape(Shared);

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the ledger's gauges")
    }
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let (ledger, encoder, now) = (self.0.lock(), &mut encoder, taintgate_cluster::now());
        gauge(encoder, "taintgate_monitor_nodes", "Nodes followed.", ledger.nodes() as i64)?;
        gauge(encoder, "taintgate_monitor_watching", "Whether the watch is current.", i64::from(ledger.is_watching()))?;
        gauge(encoder, "taintgate_monitor_leader", "Whether this replica reports.", i64::from(ledger.is_leading()))?;
        let pending = ledger.tracks.iter().map(|track| ([("sink", track.sink)], track.pending.len() as i64));
        gauges(encoder, "taintgate_monitor_pending_nodes", "Nodes with changes not yet delivered.", pending)?;
        let lag =
            |track: &Track| track.pending.values().map(|pending| now.since(pending.since)).max().unwrap_or_default();
        let lags = ledger.tracks.iter().map(|track| ([("sink", track.sink)], lag(track).as_secs_f64()));
        gauges(encoder, "taintgate_monitor_lag_seconds", "The age of the oldest change not yet delivered.", lags)
    }
}
