//! The life of a controller: it connects, serves its probes, waits for its CRDs, stands for its Lease, works, and stops.
//!
//! The Lease is given up only after the work has returned, so the next leader meets no write of this one.

use std::time::Duration;

use kube::CustomResourceExt;
use prometheus_client::{metrics::counter::Counter, registry::Registry};
use tokio::{sync::watch, task::JoinSet};
use tokio_util::sync::CancellationToken;

use crate::{
    Client,
    crds::{self, Crd},
    events::Recorder,
    flags::RuntimeFlags,
    lease::{Election, Leadership},
    serve,
};

/// How long a stop waits for the Events that are queued.
const FLUSH: Duration = Duration::from_secs(1);

/// Why a component cannot run. A failed request is never one of these: it is retried.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Input(String),
    #[error(transparent)]
    Client(#[from] crate::Error),
    #[error(transparent)]
    Listen(#[from] std::io::Error),
}

pub struct Runtime {
    /// The source of its Events, and the default name of its Lease.
    name: &'static str,
    flags: RuntimeFlags,
    client: Client,
    crds: Vec<Crd>,
    event_senders: JoinSet<()>,
}

impl Runtime {
    /// Reads the kubeconfig, and sends nothing.
    pub async fn new(name: &'static str, flags: RuntimeFlags) -> Result<Self, Error> {
        Ok(Self {
            name,
            client: Client::new(&flags.client).await?,
            flags,
            crds: Vec::new(),
            event_senders: JoinSet::new(),
        })
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Keeps the replica unready, out of the election and from its work while this CRD is missing or out of date.
    /// During an upgrade the replicas before it then go on working.
    pub fn require<K: CustomResourceExt>(&mut self) -> Result<(), Error> {
        self.crds.push(Crd::of::<K>()?);
        Ok(())
    }

    /// A queue of Events, for the work to own. `lost` counts those that could not be queued or sent.
    pub fn recorder(&mut self, lost: Counter) -> Recorder {
        let (recorder, sender) = Recorder::new(&self.client, self.name, lost);
        self.event_senders.spawn(sender);
        recorder
    }

    /// Runs `work`, whose [terms](Leadership::terms) end with `stop`. `ready` says why the replica is not ready.
    pub async fn run(
        self,
        registry: Registry,
        ready: impl Fn() -> Result<(), String> + Send + Sync + 'static,
        stop: CancellationToken,
        work: impl AsyncFnOnce(Leadership) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (started, start) = watch::channel(Err("starting".to_owned()));
        let ready = move || start.borrow().clone().and_then(|()| ready());
        serve::observability(self.flags.process.metrics_addr, registry, ready).await?;
        tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");
        let checked = crds::wait_for(&self.client, self.crds, |why| _ = started.send(Err(why)));
        if stop.run_until_cancelled(checked).await.is_none() {
            return Ok(());
        }
        _ = started.send(Ok(()));
        let (election, leadership) = Election::start(&self.client, &self.flags.leader, self.name, stop);
        let outcome = work(leadership).await;
        _ = tokio::join!(election.resign(), tokio::time::timeout(FLUSH, self.event_senders.join_all()));
        outcome.inspect(|()| tracing::info!("stopped"))
    }
}
