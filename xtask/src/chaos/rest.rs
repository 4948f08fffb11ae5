//! Whether every node is right, once nothing goes wrong any more.

use std::time::{Duration, Instant};

use serde_json::Value;
use taintgate_testbed::{
    Cluster,
    api::{self, NODES, PODS, POLICIES},
    fixtures::taints,
};

use super::{
    checker::{Kind, Violation},
    scenario::{
        GATES, Gate, RETAINT, RETAINT_MAX, booted, healthy_since, machine_booted, ready_since, record, taints_under,
    },
};

/// Waits until nothing is wrong, and returns what still is at the limit.
pub async fn wait(cluster: &Cluster, limit: Duration) -> Vec<Violation> {
    let deadline = Instant::now() + limit;
    loop {
        let api = &cluster.api;
        let (nodes, pods, policies) = tokio::join!(api.list(NODES), api.list(PODS), api.list(POLICIES));
        let wrong = wrong(&nodes, &pods, &policies);
        if wrong.is_empty() || Instant::now() >= deadline {
            return wrong.into_iter().map(|detail| Violation { kind: Kind::NotAtRest, detail }).collect();
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

fn wrong(nodes: &[Value], pods: &[Value], policies: &[Value]) -> Vec<String> {
    let cap_is_full = nodes.iter().filter(|node| !taints_under(node, RETAINT).is_empty()).count() >= RETAINT_MAX;
    let mut wrong = Vec::new();
    for (gate, node) in GATES.iter().flat_map(|gate| nodes.iter().map(move |node| (gate, node))) {
        let key =
            policies.iter().find(|policy| api::name(policy) == gate.name).map(|policy| &policy["spec"]["taint"]["key"]);
        let carried = gate.taints(node);
        let is_current = |taint: &&Value| Some(&taint["key"]) == key || taint["key"] == RETAINT;
        let expected = expected(gate, node, pods, cap_is_full);
        if carried.len() > 1
            || !carried.iter().all(is_current)
            || expected.is_some_and(|held| held == carried.is_empty())
        {
            let record = record(node);
            wrong.push(format!(
                "{} has {:?}, and {} should be held: {expected:?}; {record}",
                api::name(node),
                taints(node),
                gate.name
            ));
        }
    }
    wrong
}

/// Whether the gate must be closed, where the present alone settles that.
fn expected(gate: &Gate, node: &Value, pods: &[Value], cap_is_full: bool) -> Option<bool> {
    if !gate.concerns(node) {
        return Some(false);
    }
    let Some(agent) = gate.agent else {
        // Like a pod's Ready below, a report from before the reboot counts two minutes after it at the latest.
        return healthy_since(node).map_or(Some(true), |since| (since >= machine_booted(node)).then_some(false));
    };
    let own = pods
        .iter()
        .filter(|pod| pod["spec"]["nodeName"] == api::name(node) && pod["metadata"]["labels"]["app"] == agent);
    match own.filter_map(ready_since).max() {
        Some(since) if since >= booted(node) => Some(false),
        // The pod counts two minutes after the boot at the latest.
        Some(_) => None,
        // It may have been released before, and so be spared.
        None if gate.timeout.is_some() || cap_is_full => None,
        None => Some(true),
    }
}
