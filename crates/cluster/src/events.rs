//! Kubernetes Events, sent from a bounded queue at a limited rate, so that they never hold up a write.
//!
//! They are core/v1 Events, which every role that may record Events at all is allowed to create.

use std::time::Duration;

use leaky_bucket::RateLimiter;
use prometheus_client::metrics::counter::Counter;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use taintgate_base::{Key, Text, Time, text::one_line};
use tokio::sync::mpsc;

use crate::{
    Client, Error,
    client::Lane,
    retry::{Retry, missing_rule},
    watch::Target,
};

/// Enough for one Event on every node of a large cluster.
const QUEUE: usize = 8192;
/// With more Events waiting than this, a message is cut to a quarter of its usual limit, to bound their memory.
const BACKLOG: usize = 256;
const BURST: usize = 50;
const SPACING: Duration = Duration::from_millis(50);
const TRIES: usize = 6;

/// The object that an Event is about.
#[derive(Clone, Debug)]
pub struct Subject {
    pub api_version: &'static str,
    pub kind: &'static str,
    /// The namespace is empty for a cluster-scoped object.
    pub key: Key,
    /// Without it `kubectl describe` does not show the Event.
    pub uid: Text,
}

impl Subject {
    pub fn node(name: &Text, uid: &Text) -> Self {
        Self { api_version: "v1", kind: "Node", key: Key::new("", name), uid: uid.clone() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Severity {
    Normal,
    Warning,
}

struct Queued {
    subject: Subject,
    severity: Severity,
    reason: &'static str,
    /// Shared, since many nodes are told the same.
    message: Text,
    at: Time,
    /// What ends its name, if that is not to be random.
    mark: Option<u64>,
}

pub struct Recorder {
    queue: mpsc::Sender<Queued>,
    lost: Counter,
}

impl Recorder {
    /// The future sends the Events, and ends once the recorder is dropped and its queue is empty.
    pub(crate) fn new(
        client: &Client,
        component: &'static str,
        lost: Counter,
    ) -> (Self, impl Future<Output = ()> + use<>) {
        let (queue, queued) = mpsc::channel(QUEUE);
        let sender = send_all(client.in_lane(Lane::Background), component, queued, lost.clone());
        (Self { queue, lost }, sender)
    }

    /// Queues an Event, and never waits.
    pub fn record(&self, subject: Subject, severity: Severity, reason: &'static str, message: &str) {
        self.queue(subject, severity, reason, message, None);
    }

    /// The same for one that is stored once, however often and by whichever replica it is recorded with this mark.
    pub fn record_once(&self, subject: Subject, severity: Severity, reason: &'static str, message: &str, mark: &str) {
        let digest = Sha256::digest(format!("{}/{mark}", subject.uid));
        self.queue(subject, severity, reason, message, digest.first_chunk().copied().map(u64::from_be_bytes));
    }

    fn queue(&self, subject: Subject, severity: Severity, reason: &'static str, message: &str, mark: Option<u64>) {
        let limit = if QUEUE - self.queue.capacity() > BACKLOG { 250 } else { 1000 };
        let event =
            Queued { subject, severity, reason, message: one_line(message, limit).into(), at: crate::now(), mark };
        if self.queue.try_send(event).is_err() {
            self.lost.inc();
        }
    }
}

async fn send_all(client: Client, component: &'static str, mut queued: mpsc::Receiver<Queued>, lost: Counter) {
    let pace = RateLimiter::builder().initial(BURST).max(BURST).refill(1).interval(SPACING).build();
    let mut retry = Retry::new("record Events");
    while let Some(event) = queued.recv().await {
        pace.acquire_one().await;
        if send(&client, &event, component, &mut retry).await.is_err() {
            lost.inc();
        }
    }
}

async fn send(client: &Client, event: &Queued, component: &str, retry: &mut Retry) -> Result<(), Error> {
    let namespace = Some(&*event.subject.key.namespace).filter(|namespace| !namespace.is_empty()).unwrap_or("default");
    let (path, event) = (Target::all("", "v1", "events").within(namespace).path(), body(event, component));
    let mut tries = 0;
    loop {
        match client.create::<IgnoredAny>(&path, &event).await {
            // A conflict means that an earlier try landed.
            Err(error) if error.code() != Some(409) => {
                let delay = retry.failed(&error, &missing_rule(&error, "", "events", &["create"]));
                tries += 1;
                if tries == TRIES || matches!(error.code(), Some(400..=428)) {
                    return Err(error);
                }
                tokio::time::sleep(delay).await;
            }
            _ => {
                retry.succeeded();
                return Ok(());
            }
        }
    }
}

fn body(event: &Queued, component: &str) -> Value {
    let Subject { api_version, kind, key, uid } = &event.subject;
    let stem: String = key.name.chars().take(200).collect();
    let mark = event.mark.unwrap_or_else(|| event.at.0.unsigned_abs() << 20 | fastrand::u64(..1 << 20));
    json!({
        "metadata": {
            "name": format!("{}.{mark:016x}", stem.trim_end_matches(['.', '-'])),
        },
        "involvedObject": {"apiVersion": api_version, "kind": kind, "namespace": key.namespace, "name": key.name, "uid": uid},
        "type": format!("{:?}", event.severity),
        "reason": event.reason,
        "message": event.message,
        "source": {"component": component},
        "reportingComponent": component,
        "firstTimestamp": event.at.second(),
        "lastTimestamp": event.at.second(),
        "count": 1,
    })
}
