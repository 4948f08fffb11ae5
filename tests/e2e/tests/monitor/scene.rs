//! A control plane with no controllers, and words for the monitor's tests.

use std::ops::Deref;

use taintgate_e2e::prelude::*;

use crate::receiver::{Inventory, Receiver, entry};

pub struct Scene(Cluster);

impl Deref for Scene {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0
    }
}

impl Scene {
    pub async fn with_nodes(names: &[&str]) -> Self {
        let cluster = Cluster::shared(Options { install: false, ..Options::api_only() }).await;
        for name in names {
            cluster.api.create(&node(name)).await;
        }
        Self(cluster)
    }

    /// Starts the monitor, and waits until it has listed the nodes.
    pub async fn monitor(&self, args: &[&str]) -> Operator {
        Operator::spawn(self, &self.kubeconfig, &[&["monitor"], args].concat()).ready().await
    }

    /// An administrator's kubeconfig that leads through the proxy.
    pub fn kubeconfig_for(&self, proxy: &Proxy) -> std::path::PathBuf {
        let config: Value = serde_json::from_slice(&std::fs::read(&self.kubeconfig).unwrap()).unwrap();
        self.write_kubeconfig(&proxy.url, text(&config["users"][0]["user"]["token"]), "default")
    }

    /// A path in the cluster's folder.
    pub fn file(&self, name: &str) -> String {
        self.scratch(name).to_str().unwrap().to_owned()
    }

    pub async fn edit(&self, node: &str, patch: Value) {
        self.api.patch(&format!("{NODES}/{node}"), &patch).await;
    }

    /// Sets a label, or with null removes it.
    pub async fn label(&self, node: &str, key: &str, value: impl Into<Value>) {
        self.edit(node, json!({"metadata": {"labels": {key: value.into()}}})).await;
    }

    pub async fn remove(&self, node: &str) {
        self.api.delete(&format!("{NODES}/{node}")).await;
    }

    /// Waits until the monitor has nothing left to say, and the receiver has exactly what the API server has.
    pub async fn agrees(&self, monitor: &Operator, receiver: &Receiver) {
        let truth: Inventory =
            self.api.list(NODES).await.iter().map(|node| (api::name(node).into(), entry(node))).collect();
        let state = async || (receiver.inventory(), pending(monitor, "http").await, receiver.inventory());
        eventually("the receiver to know the truth", (truth.clone(), 0, truth), state).await;
    }

    /// Makes one random change to one of a few nodes. Few keys and values, so that changes often undo each other.
    pub async fn churn(&self, random: &mut fastrand::Rng) {
        let name = format!("n{}", random.u8(..10));
        let (key, value) =
            (format!("example.com/k{}", random.u8(..3)), random.choice([Some("a"), Some(""), None]).flatten());
        if self.node(&name).await.is_null() {
            self.api.create(&node(&name).labelled(&key, "new")).await;
            return;
        }
        match random.u8(..10) {
            0 => self.remove(&name).await,
            1..4 => self.label(&name, &key, value).await,
            4..7 => self.edit(&name, json!({"metadata": {"annotations": {key: value}}})).await,
            _ => {
                let taints = ["a=1", "a=2", "a:NoExecute", "b"].map(taint);
                let chosen = [random.choice(&taints[..2]), random.choice(&taints[2..])];
                self.edit(&name, json!({"spec": {"taints": chosen[..random.usize(..3)]}})).await;
            }
        }
    }
}

pub async fn deliveries(monitor: &Operator, sink: &str, result: &str) -> u64 {
    let series = format!(r#"taintgate_monitor_deliveries_total{{sink="{sink}",result="{result}"}}"#);
    monitor.metric(&series).await.expect("the counter") as u64
}

/// Waits for at least this many more deliveries with this result.
pub async fn more(monitor: &Operator, count: u64, sink: &str, result: &str) {
    let goal = deliveries(monitor, sink, result).await + count;
    eventually(&format!("{sink} {result}"), true, async || deliveries(monitor, sink, result).await >= goal).await;
}

pub async fn pending(monitor: &Operator, sink: &str) -> u64 {
    monitor.metric(&format!(r#"taintgate_monitor_pending_nodes{{sink="{sink}"}}"#)).await.expect("the gauge") as u64
}

/// The payloads that the log sink has written as text.
pub fn logged(monitor: &Operator) -> Vec<Value> {
    monitor.log().lines().filter_map(|line| serde_json::from_str(line.split_once(" payload=")?.1).ok()).collect()
}
