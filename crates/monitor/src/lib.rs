//! The monitor: reports changes to nodes' labels, annotations and taints.
//!
//! ```text
//!                               ┌─ track ─> worker ─> log
//! watch ─> filter ─> ledger ────┼─ track ─> worker ─> HTTP endpoint
//!                      │        └─ track ─> worker ─> CronJob
//!                      └─> state file
//! ```
//!
//! No events are queued. The ledger holds each node as it is, and each sink's track holds what that sink has
//! confirmed; a report is the difference. So an outage costs one report a node, however long it lasts. All of them
//! point at the same snapshots, whose strings are shared.
//!
//! The ledger and all below it decide, with no I/O and no clock. Delivery workers, sinks and the state file act.

mod delivery;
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
mod term;
mod track;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use taintgate_base::{Text, Time, store::Event};
use taintgate_cluster::{
    Client,
    runtime::{Error, Runtime},
    watch::{self, Target},
};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

pub use crate::flags::Flags;
use crate::{
    filter::Filter,
    ledger::Ledger,
    metrics::Metrics,
    sink::Sinks,
    snapshot::{Node, Snapshot},
    state::StateFile,
    term::Reporter,
    track::Start,
};

/// How long each watch lasts when every node holds one: 5,000 of them are renewed 17 times a second.
const LOCAL_WATCH_SECONDS: std::ops::Range<u32> = 270..330;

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
    let runtime = Runtime::new("taintgate-monitor", flags.runtime.clone()).await?;
    let client = runtime.client();
    let sinks = sinks.connect(&client);

    let mut ledger = Ledger::new(flags.state_file.is_some(), fastrand::u64(..));
    let start = if flags.skip_replay { Start::Skip } else { Start::Replay };
    sinks.iter().for_each(|sink| ledger.add_track(sink.name(), sink.pace(), start));
    ledger.stand_by(Now::read());
    flags.state_file.as_deref().map(StateFile::lock_file).transpose().map_err(Error::Input)?;

    let shared = Shared { ledger: Arc::new(Mutex::new(ledger)), changed: tokio::sync::watch::Sender::new(()) };
    let (metrics, registry) = Metrics::new(shared.clone(), sinks.iter().map(|sink| sink.name()));
    let probed = shared.clone();
    let ready = move || probed.lock().is_synced().then_some(()).ok_or_else(|| "not listed yet: nodes".to_owned());
    let reporter = Reporter { flags: &flags, sinks: &sinks, shared: &shared, metrics: &metrics };
    let work = async |leadership| {
        tokio::select! {
            biased;
            outcome = reporter.run(leadership) => outcome.map_err(Error::Input),
            () = follow(client, &flags, local, &shared, &metrics) => Ok(()),
        }
    };
    runtime.run(registry, ready, stop, work).await
}

/// Feeds the ledger from a watch of the chosen nodes.
async fn follow(client: Client, flags: &Flags, local: Option<Text>, shared: &Shared, metrics: &Metrics) {
    let target = Target {
        label_selector: flags.node_selector.as_ref().map(ToString::to_string).unwrap_or_default(),
        field_selector: local.as_ref().map(|name| format!("metadata.name={name}")).unwrap_or_default(),
        ..Target::all("", "v1", "nodes")
    };
    let filter =
        Filter { include: flags.include_keys.clone(), exclude: flags.exclude_keys.clone(), ready: flags.report_ready };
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
    let seconds = if local.is_some() { LOCAL_WATCH_SECONDS } else { watch::WATCH_SECONDS };
    tokio::join!(watch::watch_for::<Node, _>(seconds, client, target, sender, shrink, || _ = failures.inc()), record);
}
