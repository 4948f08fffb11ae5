//! `taintgate fence controller`: one task that makes a pass each second, and sooner when a NodeFence changes.

mod cache;
mod evidence;
mod metrics;
mod pass;
mod remediation;
mod report;
mod supplies;
mod write;

use std::{sync::atomic::Ordering, time::Duration};

use clap::Args;
use taintgate_api::fence::{NodeFence, NodeFenceAgent, NodeFencePolicy, remediation::NodeFenceRemediation};
use taintgate_cluster::{
    flags::{GoBool, RuntimeFlags},
    lease::Leadership,
    runtime::{Error, Runtime},
};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use self::{cache::Cache, metrics::Metrics, pass::Leader, report::Reporter};

const TICK: Duration = Duration::from_secs(1);
const SPACING: Duration = Duration::from_millis(100);

#[derive(Args, Clone, Debug)]
pub struct Flags {
    /// Serve the NodeFenceRemediations that a NodeHealthCheck or a MachineHealthCheck creates
    #[arg(long, go_bool = false)]
    pub remediations: bool,

    /// The namespaces whose NodeFenceRemediations are served. Whoever may create one there can have a failing node fenced [default: the controller's own]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    pub remediation_namespaces: Vec<String>,

    #[command(flatten)]
    pub runtime: RuntimeFlags,
}

pub async fn run(flags: Flags, stop: CancellationToken) -> Result<(), Error> {
    let mut runtime = Runtime::new("taintgate-fence", flags.runtime).await?;
    runtime.require::<NodeFencePolicy>()?;
    runtime.require::<NodeFence>()?;
    runtime.require::<NodeFenceAgent>()?;
    if flags.remediations {
        runtime.require::<NodeFenceRemediation>()?;
    }
    let (metrics, registry) = Metrics::new();
    let synced = metrics.synced.clone();
    let unsynced = || "Nodes, NodeFencePolicies and NodeFences are not listed yet".to_owned();
    let ready = move || synced.load(Ordering::Relaxed).then_some(()).ok_or_else(unsynced);
    let (client, recorder) = (runtime.client(), runtime.recorder(metrics.event_failures.clone()));
    let mut namespaces = flags.remediation_namespaces;
    namespaces.extend(namespaces.is_empty().then(|| client.namespace().to_owned()));
    let work = async move |leadership: Leadership| {
        let mut cache = Cache::start(&client, &metrics.watch_failures, flags.remediations);
        for term in leadership.terms() {
            metrics.leader.set(term.is_leader().into());
            metrics.show([].iter());
            metrics.given_up.set(0);
            // Another replica may have led in between, so a new term starts with no waits behind it.
            let mut leader =
                Leader::new(client.guarded_by(leadership.clone()), Reporter::new(&recorder, &metrics), &namespaces);
            while !term.is_over() {
                metrics.synced.fetch_or(cache.is_current(), Ordering::Relaxed);
                if term.is_leader() {
                    leader.pass(&mut cache).await;
                }
                tokio::select! {
                    () = rest(&mut cache) => {}
                    () = term.ended() => {}
                }
            }
        }
        Ok(())
    };
    runtime.run(registry, ready, stop, work).await
}

async fn rest(cache: &mut Cache) {
    let began = Instant::now();
    cache.follow_until(began + TICK).await;
    sleep_until(began + SPACING).await;
}
