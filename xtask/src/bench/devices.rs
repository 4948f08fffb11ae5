//! `--devices`: eight DRA devices on each node, without `devices`, `jobs` and `Replace` and then with them.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use taintgate_testbed::{
    Cluster, Operator,
    accelerators::{DRIVER, JOBS_NAMESPACE, pod_template, slice},
    api::{self, NODES, POLICIES},
    fixtures::{Fixture, node, policy, taints},
    history::follow,
    wait::found,
};

use super::{
    early::{reach, start_agents},
    fleet::{Fleet, in_parallel},
    objects::{AGENTS, agent_name, node_name},
    report::{Report, percentile},
};

const SAMPLES: usize = 40;

pub async fn measure(cluster: &Cluster, fleet: &Fleet, report: &mut Report) {
    in_parallel("Publishing devices", 0..fleet.size, async |node| {
        fleet.api.create(&slice(&node_name(node), 8)).await;
        start_agents(fleet, node).await;
    })
    .await;
    cluster.grant("jobs.enabled=true,replace.enabled=true").await;
    cluster.api.apply(&pod_template("test")).await;
    let tests = json!({"devices": [{"driver": DRIVER, "atLeast": 8}], "jobs": [{"podTemplate": "test"}], "timeout": {"action": "Replace"}});
    for (title, more) in [("without", json!({})), ("with", tests.clone())] {
        for agent in 0..AGENTS {
            let gate = policy(&format!("gate-{agent}"), &[&agent_name(agent)]);
            cluster.api.apply(&if agent == 0 { gate.spec(more.clone()) } else { gate }).await;
        }
        // Each starts on a fleet that an earlier one has released.
        for is_measured in [false, true] {
            let operator = Operator::start(cluster, &cluster.url, &["--jobs-namespace", JOBS_NAMESPACE]).await;
            let is_ready = |policy: &Value| {
                policy["status"]["nodes"]["ready"] == fleet.size
                    && policy["status"]["observedGeneration"] == policy["metadata"]["generation"]
            };
            reach("a ready fleet", async || cluster.api.list(POLICIES).await.iter().all(is_ready)).await;
            fleet.settled().await;
            if is_measured {
                report.number(&format!("Peak memory {title} devices"), operator.memory("VmHWM"), "MiB");
            }
        }
    }

    let selector = json!({"nodeSelector": {"matchLabels": {"pool": "new"}}});
    cluster.api.apply(&policy("gate-0", &[]).spec(tests).spec(selector)).await;
    let _operator = Operator::start(cluster, &cluster.url, &["--jobs-namespace", JOBS_NAMESPACE]).await;
    fleet.settled().await;
    let mut times = Vec::new();
    for number in 0..SAMPLES {
        times.push(release_time(cluster, &format!("new-{number}")).await);
    }
    report.time("From a Job's pass to the release, median", percentile(&times, 50), None);
    report.time("From a Job's pass to the release, slowest", percentile(&times, 100), None);
}

/// No controller runs, so this makes the Job's pod too.
async fn release_time(cluster: &Cluster, name: &str) -> Duration {
    let kubelet = cluster.join(node(name).labelled("pool", "new")).await;
    cluster.api.create(&slice(name, 8)).await;
    let is_own = |job: &Value| job["metadata"]["ownerReferences"][0]["name"] == name;
    let job = found("the Job", async || cluster.api.list("/apis/batch/v1/jobs").await.into_iter().find(is_own)).await;
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": api::name(&job), "uid": job["metadata"]["uid"], "controller": true});
    let metadata = json!({"name": name, "namespace": JOBS_NAMESPACE, "ownerReferences": [owner]});
    let pod = job["spec"]["template"].clone().merged(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}));
    let pod = cluster.api.create(&pod.spec(json!({"nodeName": name}))).await;

    let (sender, mut releases) = tokio::sync::mpsc::unbounded_channel();
    let (held, own) = (cluster.node(name).await, name.to_owned());
    let _watch = follow(&cluster.api, NODES, api::text(&held["metadata"]["resourceVersion"]), move |_, node| {
        if api::name(&node) == own && !taints(&node).iter().any(|taint| taint.ends_with("/gate-0")) {
            _ = sender.send(Instant::now());
        }
    });
    let passed = Instant::now();
    kubelet.end(&pod, 0, "").await;
    releases.recv().await.expect("the release") - passed
}
