//! `taintgate fence agent`: five tasks around one state machine, so that no slow request delays a feed or a permit.
//!
//! ```text
//! permits:   read the NodeFences, else ask the witnesses ─┐
//! greeter:   greet the witnesses, and take their permits ─┤
//! registrar: choose witnesses, register, acknowledge ─────┼─> Agent ─> feeder: feed, starve or reboot
//! witness:   answer other agents ─────────────────────────┘
//! ```

mod feeder;
mod flags;
mod greeter;
mod key;
mod metrics;
mod peer;
mod permits;
mod registrar;
mod sight;
mod survey;
mod watchdog;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use prometheus_client::metrics::counter::Counter;
use taintgate_api::fence::agent::Standby;
use taintgate_cluster::{Client, client::Lane, runtime::Error, serve};
use taintgate_fence_core::{
    Moment,
    agent::{Agent, Settings},
};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

pub use self::flags::Flags;
use self::{greeter::Greeted, key::Key, watchdog::Watchdog};
use crate::errors;

struct Shared {
    settings: Settings,
    client: Client,
    key: Key,
    agent: Mutex<Agent>,
    watchdog: Mutex<Option<Watchdog>>,
    greeted: Mutex<Greeted>,
    /// What would keep this agent from ever arming. It stops a rollout.
    flaw: Mutex<Option<String>>,
    /// Rung after each good read, which is when the registration may need a write and the write may work.
    read: Notify,
    read_failures: Counter,
    registration_failures: Counter,
    peer_failures: Counter,
    watchdog_failures: Counter,
}

impl Shared {
    fn agent(&self) -> MutexGuard<'_, Agent> {
        lock(&self.agent)
    }

    fn watchdog(&self) -> MutexGuard<'_, Option<Watchdog>> {
        lock(&self.watchdog)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A monotonic clock that goes on while the machine sleeps, so that a permit does not outlast a suspend.
fn now() -> Moment {
    #[cfg(target_os = "linux")]
    let clock = rustix::time::ClockId::Boottime;
    #[cfg(not(target_os = "linux"))]
    let clock = rustix::time::ClockId::Monotonic;
    rustix::time::clock_gettime(clock).try_into().unwrap_or(Moment::MAX)
}

pub async fn run(flags: Flags, stop: CancellationToken) -> Result<(), Error> {
    let key = Key::load(&flags.peer_key_file).map_err(Error::Input)?;
    let listener = serve::bind(flags.peer_addr, "--peer-addr").await?;
    let listener =
        listener.ok_or_else(|| Error::Input("agents must answer each other; give --peer-addr a port".into()))?;
    let settings = flags.settings(listener.local_addr()?).map_err(Error::Input)?;
    let mut registry = taintgate_cluster::metrics::registry();
    let [read_failures, registration_failures, peer_failures, watchdog_failures] =
        errors::register(&mut registry, ["read", "registration", "peer", "watchdog"]);
    let shared = Arc::new(Shared {
        client: Client::new(&flags.client).await?.in_lane(Lane::Unlimited),
        agent: Agent::new(settings.clone()).into(),
        settings,
        key,
        watchdog: Mutex::default(),
        greeted: Mutex::default(),
        flaw: Mutex::default(),
        read: Notify::new(),
        read_failures,
        registration_failures,
        peer_failures,
        watchdog_failures,
    });
    shared.agent().stand_by(Some(Standby::Starting));
    registry.register_collector(Box::new(metrics::Scrape(Arc::clone(&shared))));
    let probed = Arc::clone(&shared);
    serve::observability(flags.process.metrics_addr, registry, move || metrics::readiness(&probed)).await?;

    tracing::info!(version = env!("CARGO_PKG_VERSION"), node = shared.settings.node, "starting");
    tokio::spawn(peer::serve(listener, Arc::clone(&shared)));
    tokio::spawn(permits::run(Arc::clone(&shared)));
    tokio::spawn(greeter::run(Arc::clone(&shared)));
    tokio::spawn(feeder::run(Arc::clone(&shared), flags.sysrq_trigger.clone()));
    registrar::run(&shared, &flags, stop).await?;
    tracing::info!("stopped");
    Ok(())
}
