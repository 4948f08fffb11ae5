//! `--fence-agents`: what armed agents ask of the API server while nothing happens.

use std::time::{Duration, Instant};

use futures::future::join_all;
use serde_json::json;
use taintgate_testbed::{
    Cluster, Operator,
    api::{items, text},
    ports::Port,
    proxy::Proxy,
};

use super::{
    fleet::{LIMIT, in_parallel},
    objects,
    report::Report,
};

const AGENTS: &str = "/apis/taintgate.dev/v1alpha1/nodefenceagents";
const SETTLE: Duration = Duration::from_secs(45);
const WINDOW: Duration = Duration::from_secs(120);

pub async fn measure(cluster: &Cluster, size: usize, report: &mut Report) {
    let policy = json!({"apiVersion": "taintgate.dev/v1alpha1", "kind": "NodeFencePolicy", "metadata": {"name": "all"}, "spec": {}});
    cluster.api.create(&policy).await;
    in_parallel("Creating nodes", 0..size, async |node| drop(cluster.api.create(&objects::node(node)).await)).await;
    let (proxy, key, socket) = (Proxy::start(cluster).await, cluster.scratch("key"), cluster.scratch("watchdog"));
    std::fs::write(&key, "the key that the agents share").expect("write the key");
    let _watchdogs =
        taintgate_testbed::history::Task::spawn(rehearse(tokio::net::UnixListener::bind(&socket).expect("listen")));
    let admin: serde_json::Value =
        serde_json::from_slice(&std::fs::read(&cluster.kubeconfig).expect("a kubeconfig")).expect("JSON");
    let kubeconfig = cluster.write_kubeconfig(&proxy.url, text(&admin["users"][0]["user"]["token"]), "taintgate");
    let mut agents = Vec::new();
    for node in 0..size {
        let (port, boot) = (Port::reserve(), cluster.scratch("boot"));
        std::fs::write(&boot, text(&objects::node(node)["status"]["nodeInfo"]["bootID"])).expect("write the boot's ID");
        let files = [("peer-key-file", &key), ("boot-id-file", &boot), ("watchdog", &socket)];
        let mut flags = files.map(|(flag, path)| format!("--{flag}={}", path.display())).to_vec();
        flags.extend([format!("--node-name={}", objects::node_name(node)), format!("--peer-addr={}", port.address())]);
        let args: Vec<&str> = ["fence", "agent"].into_iter().chain(flags.iter().map(String::as_str)).collect();
        agents.push((Operator::spawn(cluster, &kubeconfig, &args).ready().await, port));
    }
    let deadline = Instant::now() + LIMIT;
    while cluster.api.list(AGENTS).await.iter().any(|agent| items(&agent["spec"]["armed"]["witnesses"]).len() < 5) {
        assert!(Instant::now() < deadline, "the agents did not arm");
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    tokio::time::sleep(SETTLE).await;

    let cpu = || agents.iter().map(|(agent, _)| agent.cpu_seconds()).sum::<f64>();
    let (start, cpu_before) = (Instant::now(), cpu());
    tokio::time::sleep(WINDOW).await;
    let (calls, seconds) = (proxy.calls(), start.elapsed().as_secs_f64());
    let requests = calls.iter().filter(|call| call.at >= start && !call.is_watch()).count() as f64 / seconds;
    // A watch outlasts the run, so it counts by the time for which it was opened.
    let length =
        |query: &str| query.split('&').find_map(|pair| pair.strip_prefix("timeoutSeconds=")?.parse::<f64>().ok());
    let renewals: f64 =
        calls.iter().filter(|call| call.is_watch()).filter_map(|call| Some(1.0 / length(&call.query)?)).sum();
    let permits = join_all(agents.iter().map(|(agent, _)| agent.metric("taintgate_fence_agent_permit_seconds"))).await;
    let memory = agents.iter().map(|(agent, _)| agent.memory("VmHWM")).fold(0.0, f64::max);
    report.figure("Fence agents: requests a second", format!("{requests:.2}"));
    report.figure("Fence agents: watches renewed a second", format!("{renewals:.2}"));
    report.figure("Both, scaled to 5,000 nodes", format!("{:.0}", (requests + renewals) * 5000.0 / size as f64));
    report.figure(
        "Shortest permit left at the end",
        format!("{:.0} s", permits.into_iter().flatten().fold(f64::MAX, f64::min)),
    );
    report.figure("One agent: CPU", format!("{:.1}m", (cpu() - cpu_before) / seconds / size as f64 * 1000.0));
    report.number("One agent: peak memory", memory, "MiB");
}

/// Stands in for every node's watchdog, and never fires.
async fn rehearse(listener: tokio::net::UnixListener) {
    use tokio::io::{AsyncWriteExt, copy, sink};
    while let Ok((mut stream, _)) = listener.accept().await {
        tokio::spawn(async move {
            let description = json!({"identity": "rehearsal", "timeoutSeconds": 30, "magicClose": true});
            stream.write_all(format!("{description}\n").as_bytes()).await?;
            copy(&mut stream, &mut sink()).await
        });
    }
}
