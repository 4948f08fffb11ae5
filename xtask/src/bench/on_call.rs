//! An outage: one agent fails on every node, `kubectl ntp why` explains it, and `open --all` ends it.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use taintgate_e2e::ntp;
use taintgate_testbed::{Cluster, Operator, api, kubelet::pod_status};

use super::{
    fleet::{Fleet, in_parallel},
    floor,
    gate::Subject,
    objects::{AGENTS, agent_pod},
    report::{Report, percentile},
};

const TROUBLES: [&str; 3] = ["ImagePullBackOff", "CrashLoopBackOff", "ContainerCreating"];
const TRIES: usize = 3;

/// It needs the policies of the gate's phases.
pub async fn measure(cluster: &Cluster, fleet: &Fleet, subject: &Subject, report: &mut Report) {
    in_parallel("Breaking an agent", 0..fleet.size, async |node| {
        let pod = agent_pod(0, &Value::Null, node);
        let status = json!({"status": pod_status(&pod, Some(TROUBLES[node % TROUBLES.len()]))});
        fleet.patch(&format!("{}/status", api::pod_path(&pod)), &status).await;
    })
    .await;
    for policy in cluster.api.list(api::POLICIES).await {
        let path = format!("{}/{}", api::POLICIES, api::name(&policy));
        cluster.api.patch(&path, &json!({"spec": {"retaint": {"after": "0s", "max": "100%"}}})).await;
    }
    floor::write_all(fleet, subject, &[], "Forgetting the releases").await;
    let held = async || fleet.all_have(subject.keys.len() / AGENTS, "Holding the fleet").await.expect("held nodes");
    let operator = Operator::spawn(cluster, &cluster.operator_kubeconfig(&cluster.url).await, &[]);
    held().await;

    let (mut whys, mut lists) = (Vec::new(), Vec::new());
    for _ in 0..TRIES {
        lists.push(timed(async { cluster.kubectl(&["get", "nodes"]).await.ok() }).await);
        let held = format!("Held: {0} of {0} nodes", fleet.size);
        whys.push(timed(async { assert!(ntp(cluster, &["why"]).await.stdout.starts_with(&held)) }).await);
    }
    report.time("`why`, beside `kubectl get nodes`", percentile(&whys, 50), Some(percentile(&lists, 50)));

    let open = async || {
        let freed = timed(async { fleet.all_have(0, "Opening every gate").await.expect("free nodes") });
        let command =
            async { ntp(cluster, &["open", "--yes", "--all", "--for=1h", "--reason=a benchmark"]).await.ok() };
        tokio::join!(freed, command).0
    };
    let attended = open().await;
    ntp(cluster, &["close", "--all"]).await.ok();
    held().await;
    drop(operator);
    let unattended = open().await;
    floor::write_all(fleet, subject, &subject.keys[..1], "Floor: holding the fleet").await;
    let floor = floor::write_all(fleet, subject, &[], "Floor: freeing it").await;
    report.time("`open --all` to the fleet freed", attended, Some(floor));
    report.time("The same with the operator down", unattended, Some(floor));
}

async fn timed(work: impl Future) -> Duration {
    let start = Instant::now();
    work.await;
    start.elapsed()
}
