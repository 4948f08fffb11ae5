//! The nodes and pods under test, and a watch that sees their taints as a scheduler would.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use http::Method;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};
use taintgate_testbed::{
    Api, Cluster,
    api::{self, MERGE, NODES, items, text},
    fixtures::{Fixture, daemon_set},
    history::{Task, follow},
    kubelet::pod_status,
};
use tokio::sync::Notify;

use super::objects::{self, AGENTS};

/// As many as the operator has for its writes.
pub const CONNECTIONS: usize = 32;
/// How long a phase may take before it is reported as not reached.
pub const LIMIT: Duration = Duration::from_secs(240);

#[derive(Clone, Default)]
pub struct Seen {
    pub version: String,
    pub taints: Vec<Value>,
    annotations: Value,
}

#[derive(Default)]
struct View {
    nodes: HashMap<String, Seen>,
    /// How many nodes have each number of taints.
    by_taints: HashMap<usize, usize>,
    revisions: usize,
}

pub struct Fleet {
    pub api: Api,
    pub size: usize,
    view: Arc<Mutex<View>>,
    changed: Arc<Notify>,
    _watch: Task,
}

/// A progress bar on a terminal, and one line otherwise.
pub fn progress(what: &str, total: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg:40} {bar:30} {pos}/{len} {elapsed}").expect("a valid template");
    let bar = ProgressBar::new(total as u64).with_style(style).with_message(what.to_owned());
    if bar.is_hidden() {
        eprintln!("{what}");
    }
    bar
}

/// Does the work for each item over [`CONNECTIONS`] connections.
pub async fn in_parallel<T>(what: &str, items: impl ExactSizeIterator<Item = T>, work: impl AsyncFn(T)) {
    let bar = progress(what, items.len());
    let step = async |item| {
        work(item).await;
        bar.inc(1);
    };
    stream::iter(items).for_each_concurrent(CONNECTIONS, step).await;
    bar.finish();
}

impl Fleet {
    /// Creates the nodes, the DaemonSets and their pods, none of them ready, and as many other pods.
    pub async fn create(cluster: &Cluster, size: usize) -> Self {
        let api = cluster.api.clone();
        let mut owners = Vec::new();
        for agent in 0..AGENTS {
            owners.push(
                api.create(&daemon_set(&objects::agent_name(agent)).tolerating_all()).await["metadata"]["uid"].take(),
            );
        }
        in_parallel("Creating nodes and pods", 0..size, async |node| {
            api.create(&objects::node(node)).await;
            for (agent, owner) in owners.iter().enumerate() {
                api.create(&objects::agent_pod(agent, owner, node)).await;
                api.create(&objects::other_pod(agent, node)).await;
            }
        })
        .await;
        let (view, changed) = (Arc::new(Mutex::new(View::default())), Arc::new(Notify::new()));
        let (seen, notify) = (Arc::clone(&view), Arc::clone(&changed));
        let watch = follow(&api, NODES, "0", move |kind, node| {
            if kind != "ERROR" {
                seen.lock().expect("lock").take(&node);
                notify.notify_one();
            }
        });
        let fleet = Self { api, size, view, changed, _watch: watch };
        fleet.all_have(0, "Watching nodes").await.expect("the watch shows every node");
        fleet
    }

    /// Makes every Node again, because a new policy holds at once only those that are under five minutes old.
    pub async fn renew(&self) {
        in_parallel("Making the nodes again", 0..self.size, async |number| {
            let node = objects::node(number);
            self.api.delete(&api::path_of(&node)).await;
            self.api.create(&node).await;
        })
        .await;
        self.settled().await;
    }

    pub fn node(&self, number: usize) -> Seen {
        self.view.lock().expect("lock").nodes.get(&objects::node_name(number)).cloned().unwrap_or_default()
    }

    /// How many changes to nodes' taints and annotations the watch has shown.
    pub fn revisions(&self) -> usize {
        self.view.lock().expect("lock").revisions
    }

    /// Waits until every node has this many taints. At the limit, gives the number that do.
    pub async fn all_have(&self, taints: usize, what: &str) -> Result<(), usize> {
        let bar = progress(what, self.size);
        let count = || self.view.lock().expect("lock").by_taints.get(&taints).copied().unwrap_or_default();
        let done = self.until(|| {
            bar.set_position(count() as u64);
            count() == self.size
        });
        let result = if done.await { Ok(()) } else { Err(count()) };
        bar.abandon();
        result
    }

    /// Waits for a condition on what the watch shows, up to the limit.
    pub async fn until(&self, holds: impl Fn() -> bool) -> bool {
        let waiting = async {
            while !holds() {
                self.changed.notified().await;
            }
        };
        tokio::time::timeout(LIMIT, waiting).await.is_ok()
    }

    /// Sends a merge patch, and does not decode the answer.
    pub async fn patch(&self, path: &str, patch: &Value) {
        self.api.bytes(Method::PATCH, path, MERGE, patch.to_string().into_bytes()).await.expect("a patch");
    }

    pub async fn make_ready(&self, pod: &Value) {
        self.patch(&format!("{}/status", api::pod_path(pod)), &json!({"status": pod_status(pod, None)})).await;
    }

    /// The times from the start of `action` until the watch shows the node with fewer taints, one node at a time.
    pub async fn release_times(&self, what: &str, action: impl AsyncFn(usize)) -> Vec<Duration> {
        let (bar, mut times) = (progress(what, self.samples()), Vec::new());
        for node in 0..self.samples() {
            times.push(self.release_time(node, action(node)).await);
            bar.inc(1);
        }
        bar.finish();
        times
    }

    pub async fn release_time(&self, node: usize, action: impl Future<Output = ()>) -> Duration {
        let (before, start) = (self.node(node).taints.len(), Instant::now());
        let seen = async {
            self.until(|| self.node(node).taints.len() < before).await;
            start.elapsed()
        };
        tokio::join!(action, seen).1
    }

    /// Waits until no node has been written for a second.
    pub async fn settled(&self) {
        let mut known = None;
        while known.replace(self.revisions()) != Some(self.revisions()) {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// How many nodes [`Self::release_times`] uses.
    pub fn samples(&self) -> usize {
        (self.size / 2).min(400)
    }

    /// The sum of the API server's request counters that have all of these labels.
    pub async fn requests(&self, labels: &[&str]) -> usize {
        let metrics =
            self.api.bytes(Method::GET, "/metrics", "text/plain", Vec::new()).await.expect("the server's metrics");
        let metrics = String::from_utf8_lossy(&metrics);
        let series = metrics.lines().filter(|line| {
            line.starts_with("apiserver_request_total{") && labels.iter().all(|label| line.contains(label))
        });
        series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum::<f64>() as usize
    }

    /// How many writes to nodes the API server has been sent, failed ones included.
    pub async fn node_writes(&self) -> usize {
        let (nodes, whole) = (r#"resource="nodes""#, r#"subresource="""#);
        self.requests(&[nodes, whole, r#"verb="PATCH""#]).await + self.requests(&[nodes, whole, r#"verb="PUT""#]).await
    }
}

impl View {
    fn take(&mut self, node: &Value) {
        let seen = Seen {
            version: text(&node["metadata"]["resourceVersion"]).to_owned(),
            taints: items(&node["spec"]["taints"]).to_vec(),
            annotations: node["metadata"]["annotations"].clone(),
        };
        *self.by_taints.entry(seen.taints.len()).or_default() += 1;
        if let Some(old) = self.nodes.remove(api::name(node)) {
            *self.by_taints.entry(old.taints.len()).or_default() -= 1;
            self.revisions += usize::from((&old.taints, &old.annotations) != (&seen.taints, &seen.annotations));
        }
        self.nodes.insert(api::name(node).to_owned(), seen);
    }
}
