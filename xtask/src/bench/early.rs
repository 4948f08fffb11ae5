//! `--early-pods`: the whole fleet reboots under 30 workload pods a node, without `earlyPods` and then with it.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use taintgate_testbed::{
    Cluster, Operator,
    api::POLICIES,
    boot::new_boot_id,
    fixtures::{Fixture, policy},
};

use super::{
    fleet::{Fleet, LIMIT, in_parallel},
    objects::{AGENTS, agent_name, agent_pod, node_name, other_pod},
    report::Report,
};

const WORKLOADS: usize = 30;
/// How many of a node's workloads start ahead of its agents. The others stay Pending.
const EARLY: usize = 2;
/// So many nodes reboot together, which brings their agents back well within the operator's two minutes of distrust.
const WAVE: usize = 1000;

pub async fn measure(cluster: &Cluster, fleet: &Fleet, report: &mut Report) {
    in_parallel("Creating workloads", 0..fleet.size, async |node| {
        for app in AGENTS..WORKLOADS {
            fleet.api.create(&other_pod(app, node)).await;
        }
        start_agents(fleet, node).await;
    })
    .await;
    report.figure("Workload pods", (fleet.size * WORKLOADS).to_string());
    for (title, early_pods) in [("without", Value::Null), ("with", json!({}))] {
        for agent in 0..AGENTS {
            let gate = policy(&format!("gate-{agent}"), &[&agent_name(agent)]);
            cluster.api.apply(&gate.spec(json!({"earlyPods": early_pods}))).await;
        }
        let operator = Operator::start(cluster, &cluster.url, &[]).await;
        let count = async |field: &str| {
            let counts = |policy: &Value| policy["status"].pointer(field).and_then(Value::as_u64).unwrap_or(0) as usize;
            cluster.api.list(POLICIES).await.iter().map(counts).min()
        };
        reach("a ready fleet", async || count("/nodes/ready").await == Some(fleet.size)).await;
        let nodes: Vec<usize> = (0..fleet.size).collect();
        for wave in nodes.chunks(WAVE) {
            reboot(cluster, fleet, wave).await;
        }
        fleet.all_have(0, "Seeing the fleet released").await.expect("the release of every node");
        if !early_pods.is_null() {
            reach("the early pods", async || count("/earlyPods/pods").await == Some(fleet.size * EARLY)).await;
            report.figure("Early pods found", (fleet.size * EARLY).to_string());
        }
        report.number(&format!("Peak memory {title} earlyPods"), operator.memory("VmHWM"), "MiB");
    }
}

async fn reboot(cluster: &Cluster, fleet: &Fleet, wave: &[usize]) {
    in_parallel("Rebooting nodes", wave.iter(), async |node| {
        cluster.kubelet(&node_name(*node)).try_post_boot(&new_boot_id()).await.expect("a reboot");
        for app in 0..EARLY {
            fleet.make_ready(&other_pod(app, *node)).await;
        }
    })
    .await;
    assert!(fleet.until(|| wave.iter().all(|node| fleet.node(*node).taints.len() == AGENTS)).await, "no hold");
    tokio::time::sleep(Duration::from_secs(1)).await;
    in_parallel("Starting their agents", wave.iter(), async |node| start_agents(fleet, *node).await).await;
}

pub async fn start_agents(fleet: &Fleet, node: usize) {
    for agent in 0..AGENTS {
        fleet.make_ready(&agent_pod(agent, &Value::Null, node)).await;
    }
}

pub async fn reach(what: &str, is_there: impl AsyncFn() -> bool) {
    let deadline = Instant::now() + LIMIT;
    while !is_there().await {
        assert!(Instant::now() < deadline, "the operator did not report {what}");
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
