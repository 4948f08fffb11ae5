//! The operator's metrics. Gauges are read from the engine at each scrape, so none outlives its node or policy.

mod cluster;
mod requirement;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use prometheus_client::{
    collector::Collector,
    encoding::DescriptorEncoder,
    metrics::{MetricType, counter::Counter, family::Family, histogram::Histogram},
    registry::Registry,
};
use taintgate_base::Text;
use taintgate_cluster::metrics::gauge;
use taintgate_core::{
    decide::Patch,
    engine::Engine,
    rules::{Gate, Rules},
};

use crate::Shared;

const HOLD_BUCKETS: [f64; 12] = [1.0, 2.5, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 300.0, 600.0, 900.0, 3600.0];
const OPERATIONS: [&str; 2] = ["added", "removed"];

/// What can fail: the values of the label `operation` on `taintgate_errors_total`.
#[derive(Clone, Copy, Debug)]
pub enum Failure {
    Watch,
    NodeWrite,
    Status,
    Mirror,
    Event,
    Webhook,
    PodRead,
    Eviction,
    Job,
    Replacement,
}

impl Failure {
    const ALL: [Self; 10] = [
        Self::Watch,
        Self::NodeWrite,
        Self::Status,
        Self::Mirror,
        Self::Event,
        Self::Webhook,
        Self::PodRead,
        Self::Eviction,
        Self::Job,
        Self::Replacement,
    ];

    fn label(self) -> &'static str {
        match self {
            Self::Watch => "watch",
            Self::NodeWrite => "node_write",
            Self::Status => "status_write",
            Self::Mirror => "mirror_write",
            Self::Event => "event",
            Self::Webhook => "webhook",
            Self::PodRead => "pod_read",
            Self::Eviction => "eviction",
            Self::Job => "job",
            Self::Replacement => "replacement",
        }
    }
}

type Labels<const N: usize> = [(&'static str, String); N];

#[derive(Clone)]
pub struct Metrics {
    errors: Family<Labels<1>, Counter>,
    operations: Family<Labels<2>, Counter>,
    evictions: Family<Labels<1>, Counter>,
    replacements: Family<Labels<1>, Counter>,
    holds: Family<Labels<1>, Histogram>,
    waits: Family<Labels<2>, Histogram>,
    history: Arc<Mutex<History>>,
}

#[derive(Default)]
struct History {
    /// The policies that have series.
    policies: BTreeSet<Text>,
    /// The same for the requirements of each.
    requirements: BTreeSet<Labels<2>>,
    /// Nidhogg's counts by operation and taint key. Absent unless running as Nidhogg.
    nidhogg: Option<BTreeMap<(&'static str, Text), u64>>,
}

impl Metrics {
    pub fn new(engine: Shared) -> (Self, Registry) {
        let nidhogg = engine.lock().rules().settings.nidhogg.as_ref().map(|_| BTreeMap::new());
        let metrics = Self {
            errors: Family::default(),
            operations: Family::default(),
            evictions: Family::default(),
            replacements: Family::default(),
            holds: Family::new_with_constructor(|| Histogram::new(HOLD_BUCKETS)),
            waits: Family::new_with_constructor(|| Histogram::new(HOLD_BUCKETS)),
            history: Arc::new(Mutex::new(History { nidhogg, ..History::default() })),
        };
        Failure::ALL.into_iter().for_each(|kind| drop(metrics.failures(kind)));
        let mut registry = taintgate_cluster::metrics::registry();
        registry.register("taintgate_errors", "Failed operations", metrics.errors.clone());
        registry.register("taintgate_taint_operations", "Taints added and removed", metrics.operations.clone());
        registry.register("taintgate_early_pod_evictions", "Early pods that were evicted", metrics.evictions.clone());
        registry.register("taintgate_node_replacements", "NodeClaims that were deleted", metrics.replacements.clone());
        registry.register(
            "taintgate_hold_duration_seconds",
            "How long nodes were held before release",
            metrics.holds.clone(),
        );
        registry.register(
            "taintgate_requirement_wait_seconds",
            "From the start of a hold to the requirement being met",
            metrics.waits.clone(),
        );
        registry.register_collector(Box::new(Scrape { engine, metrics: metrics.clone() }));
        (metrics, registry)
    }

    pub fn failures(&self, kind: Failure) -> Counter {
        self.errors.get_or_create_owned(&[("operation", kind.label().to_owned())])
    }

    pub fn written(&self, patch: &Patch) {
        let mut history = self.history();
        for change in patch.changes.iter().filter(|change| !change.taint.is_marker()) {
            let operation = OPERATIONS[usize::from(!change.added)];
            self.operations.get_or_create(&operation_labels(&change.policy, operation)).inc();
            history.policies.insert(change.policy.clone());
            if let Some(counts) = &mut history.nidhogg {
                *counts.entry((operation, change.taint.key.clone())).or_default() += 1;
            }
        }
        for (policy, held) in &patch.holds_ended {
            self.holds.get_or_create(&[("policy", policy.to_string())]).observe(held.as_secs_f64());
        }
    }

    pub fn evicted(&self, policy: &Text) {
        self.evictions.get(&[("policy", policy.to_string())]).inspect(|series| _ = series.inc());
    }

    pub fn replaced(&self, policy: &Text) {
        self.replacements.get(&[("policy", policy.to_string())]).inspect(|series| _ = series.inc());
    }

    pub fn waited(&self, gate: &Gate, requirement: &Text, time: Duration) {
        if let Some(series) = self.waits.get(&requirement_labels(&gate.name, requirement::value(gate, requirement))) {
            series.observe(time.as_secs_f64());
        }
    }

    /// Starts the series of new policies and requirements at zero, so that their first increase shows, and ends those
    /// of gone ones.
    pub fn forget_all_but(&self, rules: &Rules) {
        let present: BTreeSet<Text> = rules.gates.iter().map(|gate| gate.name.clone()).collect();
        let mut history = self.history();
        for policy in history.policies.difference(&present) {
            OPERATIONS.iter().for_each(|operation| _ = self.operations.remove(&operation_labels(policy, operation)));
            self.holds.remove(&[("policy", policy.to_string())]);
            self.evictions.remove(&[("policy", policy.to_string())]);
            self.replacements.remove(&[("policy", policy.to_string())]);
        }
        for gate in rules.gates.iter().filter(|gate| gate.replaces()) {
            drop(self.replacements.get_or_create(&[("policy", gate.name.to_string())]));
        }
        for gate in rules.gates.iter().filter(|gate| gate.policy.early_pods.is_some()) {
            drop(self.evictions.get_or_create(&[("policy", gate.name.to_string())]));
        }
        for policy in present.difference(&history.policies) {
            OPERATIONS
                .iter()
                .for_each(|operation| drop(self.operations.get_or_create(&operation_labels(policy, operation))));
            drop(self.holds.get_or_create(&[("policy", policy.to_string())]));
        }
        history.policies = present;
        let labels = |gate: &Gate| {
            requirement::values(gate).into_iter().map(|value| requirement_labels(&gate.name, value)).collect::<Vec<_>>()
        };
        let present: BTreeSet<Labels<2>> = rules.gates.iter().flat_map(labels).collect();
        history.requirements.difference(&present).for_each(|labels| _ = self.waits.remove(labels));
        present.difference(&history.requirements).for_each(|labels| drop(self.waits.get_or_create(labels)));
        history.requirements = present;
    }

    fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn operation_labels(policy: &Text, operation: &str) -> Labels<2> {
    [("policy", policy.to_string()), ("operation", operation.to_owned())]
}

fn requirement_labels(policy: &Text, requirement: String) -> Labels<2> {
    [("policy", policy.to_string()), ("requirement", requirement)]
}

struct Scrape {
    engine: Shared,
    metrics: Metrics,
}

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scrape")
    }
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        self.nidhogg(&mut encoder)?;
        let engine = self.engine.lock();
        let encoder = &mut encoder;
        gauge(encoder, "taintgate_leader", "Whether this replica may write.", i64::from(engine.is_leading()))?;
        gauge(
            encoder,
            "taintgate_synced",
            "Whether every watch has listed and is unbroken.",
            i64::from(is_current(&engine)),
        )?;
        gauge(encoder, "taintgate_queue_depth", "Nodes that wait for a write.", engine.queue_depth() as i64)?;
        // Standbys leave these out, so that a sum over replicas counts each node once.
        if !(engine.is_leading() && engine.is_synced()) {
            return Ok(());
        }
        cluster::encode(encoder, &engine)?;
        // The series of each node take long, so the engine goes on meanwhile.
        let census = engine.index().census().clone();
        drop(engine);
        cluster::nodes(encoder, &census)
    }
}

impl Scrape {
    /// Nidhogg's counters lack `_total`, which the encoder gives every counter. So they are untyped.
    fn nidhogg(&self, encoder: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let Some(counts) = self.metrics.history().nidhogg.clone() else { return Ok(()) };
        let mut family =
            encoder.encode_descriptor("taint_operations", "Taints added and removed.", None, MetricType::Unknown)?;
        for ((operation, key), count) in &counts {
            family.encode_family(&[("operation", *operation), ("taint", key)])?.encode_gauge(&(*count as i64))?;
        }
        let mut family =
            encoder.encode_descriptor("taint_operation_errors", "Failed operations.", None, MetricType::Unknown)?;
        [("calculateTaints", Failure::Watch), ("nodeUpdate", Failure::NodeWrite)].into_iter().try_for_each(
            |(name, kind)| {
                family.encode_family(&[("operation", name)])?.encode_gauge(&(self.metrics.failures(kind).get() as i64))
            },
        )
    }
}

fn is_current(engine: &Engine) -> bool {
    engine.is_synced() && engine.index().feeds().all(|feed| engine.index().is_current(feed))
}
