//! `--replay`: the shipped binary on a fleet that no API server here could hold. The server stores nothing and checks
//! nothing but versions, so what is measured is the operator's own share.

mod server;
mod store;

use std::{
    process::Command,
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::json;
use taintgate_testbed::{Operator, history::Task, operator::binary};
use tokio::net::TcpListener;

use self::{server::Server, store::Store};
use super::{
    fleet::LIMIT,
    objects::AGENTS,
    report::{Report, percentile},
    traffic::{HEARTBEAT, cpu_share},
};

const SAMPLES: usize = 2000;
const SCRAPE_PAUSE: Duration = Duration::from_millis(20);

pub async fn measure(size: usize, policies: usize, report: &mut Report) {
    let (server, folder) = (Server::new(Store::new(size, policies)), tempfile::tempdir().expect("a folder"));
    let listener = TcpListener::bind("127.0.0.1:0").await.expect("listen on loopback");
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "replay", "users": [{"name": "replay", "user": {}}],
        "clusters": [{"name": "replay", "cluster": {"server": format!("http://{}", listener.local_addr().expect("an address"))}}],
        "contexts": [{"name": "replay", "context": {"cluster": "replay", "user": "replay"}}],
    });
    let kubeconfig = folder.path().join("kubeconfig");
    std::fs::write(&kubeconfig, config.to_string()).expect("write a kubeconfig");
    let _tasks = [Task::spawn(Arc::clone(&server).serve(listener)), Task::spawn(beat(Arc::clone(&server), size))];
    let reach = async |what: &str, holds: &dyn Fn(&Store) -> bool| {
        let mut changed = server.changed.subscribe();
        let reached = tokio::time::timeout(LIMIT, changed.wait_for(|_| holds(&server.store()))).await;
        assert!(reached.is_ok(), "the replay did not reach {what}");
    };

    let start = Instant::now();
    let operator = Operator::of(Command::new(binary("taintgate")), &kubeconfig, &folder.path().join("log"));
    let synced = async |is_synced: f64| {
        while operator.metric("taintgate_synced").await != Some(is_synced) {
            assert!(operator.status().is_none(), "the operator has ended");
            tokio::time::sleep(SCRAPE_PAUSE).await;
        }
    };
    synced(1.0).await;
    report.time("Start to synced", start.elapsed(), None);
    reach("a held fleet", &|store| store.taints == size * policies).await;
    report.time("Start to the fleet tainted", start.elapsed(), None);
    report.number("CPU with every node held", cpu_share(&operator).await, "% of a core");

    let mut releases = Vec::new();
    for node in 0..SAMPLES.min(size) {
        let start = server.edit(|store| (store.make_ready(node * AGENTS), Instant::now()).1);
        reach("a release", &|store| store.node(node).0 < policies).await;
        releases.push(server.store().node(node).1 - start);
        tokio::time::sleep(Duration::from_millis(3)).await;
    }
    for rank in [50, 99] {
        report.time(&format!("Pod Ready to the write's arrival, p{rank}"), percentile(&releases, rank), None);
    }

    let start = Instant::now();
    server.changed.send_modify(|epoch| *epoch += 1);
    synced(0.0).await;
    synced(1.0).await;
    report.time("A relist", start.elapsed(), None);
    let start = Instant::now();
    server.edit(|store| (0..size * AGENTS).for_each(|pod| store.make_ready(pod)));
    reach("a released fleet", &|store| store.taints == 0).await;
    report.time("Every pod Ready to the fleet released", start.elapsed(), None);
    report.number("CPU time", operator.cpu_seconds(), "s");
    report.number("Peak memory", operator.memory("VmHWM"), "MiB");
}

async fn beat(server: Arc<Server>, size: usize) {
    let mut ticks = tokio::time::interval(HEARTBEAT / size as u32);
    for node in (0..size).rev().cycle() {
        ticks.tick().await;
        server.edit(|store| store.beat(node));
    }
}
