//! Carries out the requests that early pods call for, and tells the engine what came of each.

use taintgate_base::Text;
use taintgate_cluster::{
    Client, Error, now,
    retry::{Retry, missing_rule},
};
use taintgate_core::{
    engine::{Engine, Eviction, Fate, Input},
    facts::pod::WorkloadPod,
};
use taintgate_gate_client::workload_pods;

use crate::metrics::{Failure, Metrics};

pub enum Done {
    Read(Text, Result<Vec<WorkloadPod>, Error>),
    Evicted(Eviction, Result<(), Error>),
    Asked(Result<bool, Error>),
}

pub async fn read_pods(client: Client, node: Text) -> Done {
    let pods = workload_pods::list(&client, &node).await;
    Done::Read(node, pods)
}

pub async fn evict(client: Client, eviction: Eviction) -> Done {
    let result = workload_pods::evict(&client, &eviction.pod, &eviction.uid).await;
    Done::Evicted(eviction, result)
}

pub async fn check_permission(client: Client) -> Done {
    Done::Asked(workload_pods::may_evict(&client).await)
}

pub struct EvictorRequests {
    metrics: Metrics,
    reading: Retry,
    evicting: Retry,
}

impl EvictorRequests {
    pub fn new(metrics: Metrics) -> Self {
        Self { metrics, reading: Retry::new("read a node's pods"), evicting: Retry::new("evict early pods") }
    }

    pub fn finish(&mut self, engine: &mut Engine, done: Done) {
        match done {
            Done::Read(node, pods) => {
                note(&mut self.reading, pods.as_ref().err(), ("pods", "list"), || {
                    self.metrics.failures(Failure::PodRead).inc()
                });
                engine.handle(Input::PodsRead(node, pods.ok()), now());
            }
            Done::Evicted(eviction, result) => {
                let fate = result.as_ref().map_or_else(fate, |()| Fate::Evicted);
                if fate == Fate::Evicted {
                    let Eviction { pod, node, policy, .. } = &eviction;
                    tracing::info!(%pod, %node, %policy, "evicted a pod that started early");
                    self.metrics.evicted(policy);
                }
                self.note_eviction(result.as_ref().err().filter(|_| !matches!(fate, Fate::Gone | Fate::Blocked)));
                engine.handle(Input::Evicted(eviction, fate), now());
            }
            Done::Asked(answer) => {
                self.note_eviction(answer.as_ref().err());
                engine.handle(Input::MayEvict(answer.ok()), now());
            }
        }
    }

    fn note_eviction(&mut self, error: Option<&Error>) {
        note(&mut self.evicting, error, ("pods/eviction", "create"), || self.metrics.failures(Failure::Eviction).inc());
    }
}

/// The engine sets the pace of the retries. This only keeps one problem to one log line.
fn note(retry: &mut Retry, error: Option<&Error>, (resource, verb): (&str, &str), count: impl Fn() -> u64) {
    let Some(error) = error else { return retry.succeeded() };
    count();
    retry.failed(error, &missing_rule(error, "", resource, &[verb]));
}

/// The API server gives 429 for a budget and for its own load. Only the message tells a pod that was replaced from
/// another conflict, and a pod that two budgets cover from another failure.
fn fate(error: &Error) -> Fate {
    let Some(status) = error.status() else {
        return if matches!(error, Error::NotLeader) { Fate::Refused } else { Fate::Unknown };
    };
    let names_a_budget = status.details.as_ref().is_some_and(|details| {
        details.kind == "poddisruptionbudget" || details.causes.iter().any(|cause| cause.reason == "DisruptionBudget")
    });
    match status.code {
        404 => Fate::Gone,
        409 if status.message.contains("UID") => Fate::Gone,
        403 | 429 if names_a_budget => Fate::Blocked,
        500 if status.message.contains("PodDisruptionBudget") => Fate::Blocked,
        _ if error.lacks_permission() => Fate::Forbidden,
        400..500 => Fate::Refused,
        500 if status.message.contains("failed calling webhook") => Fate::Refused,
        _ => Fate::Unknown,
    }
}
