//! Many nodes that join under pending workloads, with the real scheduler.

use std::collections::HashMap;

use futures::{StreamExt, stream};
use taintgate_testbed::history::version;

use crate::prelude::*;

/// Has `join` bring in each of so many nodes, and counts the workloads that were bound before so many agents of
/// kube-system were Ready on their node. `then` runs once all have joined. It returns once every node has a workload.
pub async fn early_binds(
    world: &World,
    nodes: usize,
    agents: usize,
    join: impl AsyncFn(Value),
    then: impl AsyncFnOnce(),
) -> usize {
    let pods = History::record(&world.api, PODS).await;
    // One workload fills a node, so every node gets one.
    let container = json!({"name": "main", "image": "app", "resources": {"requests": {"cpu": "9"}}});
    let workload = |number| pod(&format!("w{number}")).spec(json!({"containers": [container]}));
    stream::iter(0..nodes).for_each_concurrent(8, async |number| drop(world.api.create(&workload(number)).await)).await;
    let _kubelets =
        world.run_kubelets(|pod| (pod["metadata"]["namespace"] == "kube-system").then_some(Duration::from_secs(2)));
    stream::iter(0..nodes).for_each_concurrent(8, async |number| join(node(&format!("n{number}"))).await).await;
    then().await;
    let mut unbound = nodes;
    while unbound > 0 {
        let pending =
            async || world.api.list("/api/v1/namespaces/default/pods?fieldSelector=spec.nodeName%3D").await.len();
        unbound =
            found("another workload to be bound", async || Some(pending().await).filter(|now| *now < unbound)).await;
        tokio::time::sleep(Duration::from_millis(500)).await;
    }

    let mut revisions = pods.all().await;
    revisions.sort_by_key(|revision| version(&revision.object));
    let mut ready_agents: HashMap<String, usize> = HashMap::new();
    let bound =
        revisions.iter().filter_map(|revision| Some((revision.object["spec"]["nodeName"].as_str()?, &revision.object)));
    let early = bound.filter(|(node, pod)| {
        let (ready, namespace) = (ready_agents.entry((*node).to_owned()).or_default(), &pod["metadata"]["namespace"]);
        *ready += usize::from(namespace == "kube-system" && condition_of(pod, "Ready")["status"] == "True");
        namespace == "default" && *ready < agents
    });
    early.count()
}
