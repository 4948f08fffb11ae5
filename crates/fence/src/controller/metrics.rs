//! The controller's metrics. No series names a node.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex, PoisonError, atomic::AtomicBool},
};

use prometheus_client::{
    collector::Collector,
    encoding::DescriptorEncoder,
    metrics::{counter::Counter, gauge::Gauge},
    registry::Registry,
};
use taintgate_api::fence::episode::{NodeFenceStatus, Phase};
use taintgate_cluster::metrics::gauges;
use taintgate_fence_core::controller::Fence;

use crate::errors::{self, Counters};

pub struct Metrics {
    pub leader: Gauge,
    /// Whether the watches have ever listed.
    pub synced: Arc<AtomicBool>,
    pub watch_failures: Counter,
    pub fence_failures: Counter,
    pub event_failures: Counter,
    pub wrong_machines: Counter,
    pub given_up: Gauge,
    transitions: Counters,
    phase_counts: PhaseCounts,
}

/// The number of NodeFences by phase and by what they wait for.
#[derive(Clone, Debug, Default)]
struct PhaseCounts(Arc<Mutex<BTreeMap<(Phase, String), i64>>>);

impl Metrics {
    pub fn new() -> (Self, Registry) {
        let mut registry = taintgate_cluster::metrics::registry();
        let [watch_failures, fence_failures, event_failures] =
            errors::register(&mut registry, ["watch", "fence", "event"]);
        let (leader, transitions, phase_counts) = (Gauge::default(), Counters::default(), PhaseCounts::default());
        for phase in Phase::ALL {
            transitions.get_or_create_owned(&[("phase", phase.to_string())]);
        }
        registry.register("taintgate_fence_leader", "Whether this replica may write", leader.clone());
        registry.register("taintgate_fence_transitions", "Phases entered", transitions.clone());
        registry.register_collector(Box::new(phase_counts.clone()));
        let (synced, wrong_machines) = (Arc::default(), Counter::default());
        let help = "Nodes that showed life after a machine was switched off for them";
        registry.register("taintgate_fence_wrong_machines", help, wrong_machines.clone());
        let (given_up, help) =
            (Gauge::default(), "Unhealthy nodes with no NodeFence, whose health check's request has failed");
        registry.register("taintgate_fence_given_up_nodes", help, given_up.clone());
        (
            Self {
                given_up,
                leader,
                synced,
                watch_failures,
                fence_failures,
                event_failures,
                wrong_machines,
                transitions,
                phase_counts,
            },
            registry,
        )
    }

    pub fn entered(&self, status: &NodeFenceStatus) {
        self.transitions.get_or_create(&[("phase", status.phase.to_string())]).inc();
    }

    pub fn show<'a>(&self, fences: impl Iterator<Item = &'a Fence>) {
        let mut counts = BTreeMap::new();
        for fence in fences {
            let reason = fence.status.as_ref().and_then(NodeFenceStatus::waits_for).map(ToString::to_string);
            // The encoder does not escape, and anyone who may write the status chooses this text.
            let reason = reason.iter().flat_map(|word| word.chars()).filter(char::is_ascii_alphanumeric).take(32);
            *counts.entry((fence.phase(), reason.collect())).or_default() += 1;
        }
        *self.phase_counts.0.lock().unwrap_or_else(PoisonError::into_inner) = counts;
    }
}

impl Collector for PhaseCounts {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let counts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let series =
            counts.iter().map(|((phase, reason), n)| ([("phase", phase.to_string()), ("reason", reason.clone())], *n));
        gauges(&mut encoder, "taintgate_fence_nodes", "NodeFences by phase, and by what they wait for.", series)
    }
}
