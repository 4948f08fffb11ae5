//! The monitor: reports changes to nodes' labels, annotations and taints.
//!
//! ```text
//!                               ┌─ track ─> courier ─> log
//! watch ─> filter ─> ledger ────┼─ track ─> courier ─> HTTP endpoint
//!                      │        └─ track ─> courier ─> CronJob
//!                      └─> state file
//! ```
//!
//! No events are queued. The ledger holds each node as it is, and each sink's track holds what that sink has
//! confirmed; a report is the difference. So an outage costs one report a node, however long it lasts. All of them
//! point at the same snapshots, whose strings are shared.
//!
//! The ledger and all below it decide, with no I/O and no clock. Couriers, sinks and the state file act.

mod courier;
mod filter;
mod flags;
mod ledger;
mod metrics;
mod payload;
mod report;
mod schedule;
mod sink;
mod snapshot;
mod state;
mod track;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use taintgate_cluster::{
    Client, serve,
    watch::{self, Event, Target},
};
use taintgate_core::{Text, Time};
use tokio::{sync::mpsc, task::JoinSet};
use tokio_util::sync::CancellationToken;

pub use crate::flags::Flags;
use crate::{
    courier::Courier,
    filter::Filter,
    ledger::Ledger,
    metrics::Metrics,
    sink::{Sink, Sinks},
    snapshot::{Node, Snapshot},
    state::StateFile,
    track::Start,
};

/// Why the monitor could not start. Once it runs, every failure is retried.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Input(String),
    #[error(transparent)]
    Client(#[from] taintgate_cluster::Error),
    #[error(transparent)]
    Listen(#[from] std::io::Error),
}

/// One reading of both clocks: reports carry the wall's, and waits use the steady one.
#[derive(Clone, Copy, Debug)]
struct Now {
    wall: Time,
    steady: std::time::Instant,
}

impl Now {
    fn read() -> Self {
        Self { wall: taintgate_cluster::now(), steady: std::time::Instant::now() }
    }
}

/// The ledger, and a signal for the tasks that wait for it to change.
#[derive(Clone)]
struct Shared {
    ledger: Arc<Mutex<Ledger>>,
    changed: tokio::sync::watch::Sender<()>,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wake(&self) {
        self.changed.send_replace(());
    }
}

/// Runs the monitor until `stop` is cancelled.
pub async fn run(flags: Flags, stop: CancellationToken) -> Result<(), Error> {
    let local = flags.local_node().map_err(Error::Input)?;
    let sinks = Sinks::check(&flags).map_err(Error::Input)?;
    let client = Client::new(&flags.client).await?;
    let sinks = sinks.connect(&client);

    let mut ledger = Ledger::new(flags.state_file.is_some(), fastrand::u64(..));
    let start = if flags.skip_replay { Start::Skip } else { Start::Replay };
    sinks.iter().for_each(|sink| ledger.add_track(sink.name(), sink.pace(), start));
    let file = flags.state_file.as_deref().map(|path| StateFile::open(path, &mut ledger));
    let file = file.transpose().map_err(Error::Input)?;

    let shared = Shared { ledger: Arc::new(Mutex::new(ledger)), changed: tokio::sync::watch::Sender::new(()) };
    let (metrics, registry) = Metrics::new(shared.clone());
    let probed = shared.clone();
    let ready = move || probed.lock().is_synced().then_some(()).ok_or_else(|| "not listed yet: nodes".to_owned());
    serve::observability(flags.process.metrics_addr, registry, ready).await?;

    let destinations: Vec<String> = sinks.iter().map(ToString::to_string).collect();
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "reporting to {}", destinations.join(", "));
    let delivered = CancellationToken::new();
    let keeper = file.map(|file| tokio::spawn(file.keep(shared.clone(), metrics.failures("state"), delivered.clone())));
    let courier =
        |(track, sink): (usize, Arc<dyn Sink>)| Courier::new(track, sink, shared.clone(), &metrics).run(stop.clone());
    let couriers: JoinSet<()> = sinks.into_iter().enumerate().map(courier).collect();
    stop.run_until_cancelled(follow(client, &flags, local, &shared, &metrics)).await;

    couriers.join_all().await;
    delivered.cancel();
    if let Some(keeper) = keeper {
        _ = keeper.await;
    }
    tracing::info!("stopped");
    Ok(())
}

/// Feeds the ledger from a watch of the chosen nodes.
async fn follow(client: Client, flags: &Flags, local: Option<Text>, shared: &Shared, metrics: &Metrics) {
    let target = Target {
        label_selector: flags.node_selector.as_ref().map(ToString::to_string).unwrap_or_default(),
        field_selector: local.as_ref().map(|name| format!("metadata.name={name}")).unwrap_or_default(),
        ..Target::all("", "v1", "nodes")
    };
    let filter = Filter { include: flags.include_keys.clone(), exclude: flags.exclude_keys.clone() };
    let (sender, mut events) = mpsc::channel(64);
    let shrink = |event: Event<Node>| event.map(|node| Snapshot::of(node, &filter));
    let failures = metrics.failures("watch");
    let record = async {
        while let Some(event) = events.recv().await {
            let listed = matches!(event, Event::Listed);
            if matches!(event, Event::Unreadable(_)) {
                failures.inc();
            }
            let mut ledger = shared.lock();
            if ledger.observe(event, Now::read()) {
                shared.wake();
            }
            if let Some(name) = local.as_ref().filter(|_| listed && ledger.nodes() == 0) {
                tracing::warn!("no node named {name} is selected; waiting for it. If the name is wrong, set NODE_NAME");
            }
        }
    };
    tokio::join!(watch::watch::<Node, _>(client, target, sender, shrink, || _ = failures.inc()), record);
}
