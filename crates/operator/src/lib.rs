//! The operator: the I/O around [`taintgate_core::engine::Engine`].
//!
//! ```text
//! watches ──┐                        ┌─> node writes (a bounded pool) ─┐
//!           ├─> one channel ─> loop ─┼─> statuses and mirrors ─────────┤
//! answers ──┘        ▲               └─> Events, logs, metrics         │
//!                    └─────────────────────────────────────────────────┘
//! ```
//!
//! Only the event loop changes the engine. Answers travel in the same channel as watch events, so it sees both in the
//! order in which they happened.

mod event_loop;
mod evictor_requests;
mod metrics;
mod node_tests;
mod override_watch;
mod policy_writes;
mod reboot_events;
mod report;
mod webhook;
mod writer;

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use clap::Args;
use taintgate_api::{NodeTaintPolicy, overrides::NodeTaintOverride};
use taintgate_cluster::{
    flags::{Listen, RuntimeFlags},
    runtime::{Error, Runtime},
};
use taintgate_core::engine::Engine;
use taintgate_gate_client::settings::SettingsFlags;
use tokio_util::sync::CancellationToken;

pub use crate::webhook::OwnCertificate;
use crate::{
    event_loop::EventLoop,
    metrics::{Failure, Metrics},
    report::Reporter,
    webhook::Certificate,
};

#[derive(Args, Clone, Debug)]
pub struct Flags {
    #[command(flatten)]
    pub settings: SettingsFlags,

    /// Where to serve the admission webhook, over TLS
    #[arg(long, value_name = "[HOST]:PORT", requires = "webhook_cert")]
    pub webhook_addr: Option<Listen>,

    /// The folder with the webhook's tls.crt and tls.key, which are read again when they change
    #[arg(long, value_name = "DIR", requires = "webhook_addr", group = "webhook_cert")]
    pub webhook_cert_dir: Option<PathBuf>,

    /// Do not give a new node that is held the PreferNoSchedule taint that tells cluster-autoscaler that it is starting
    #[arg(long)]
    pub no_autoscaler_marker: bool,

    /// The namespace that holds the PodTemplates of the policies' jobs, and in which their Jobs run
    #[arg(long, value_name = "NAMESPACE", value_parser = taintgate_cluster::flags::namespace, conflicts_with = "config_file")]
    pub jobs_namespace: Option<String>,

    #[command(flatten)]
    pub own_certificate: OwnCertificate,
    #[command(flatten)]
    pub runtime: RuntimeFlags,
}

/// The engine, which the event loop changes and the webhook, the metrics and the probes read.
#[derive(Clone)]
struct Shared(Arc<Mutex<Engine>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Engine> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Runs the operator until `stop` is cancelled.
pub async fn run(flags: Flags, stop: CancellationToken) -> Result<(), Error> {
    let mut settings = flags.settings.load().map_err(Error::Input)?;
    settings.marks_for_autoscaler = !flags.no_autoscaler_marker;
    settings.jobs_namespace = flags.jobs_namespace.map(Into::into);
    if settings.nidhogg.as_ref().is_some_and(|config| config.daemon_sets.is_empty()) {
        tracing::warn!("the config names no daemonsets, so no node is held");
    }
    let parallel = writer::parallelism(flags.runtime.client.kube_api_qps);
    let mut runtime = Runtime::new("taintgate", flags.runtime).await?;
    if settings.nidhogg.is_none() {
        runtime.require::<NodeTaintPolicy>()?;
        runtime.require::<NodeTaintOverride>()?;
    }
    let client = runtime.client();
    let engine = Shared(Arc::new(Mutex::new(Engine::new(settings))));
    let (metrics, registry) = Metrics::new(engine.clone());
    let mut certificate = None;
    if let Some(listen) = flags.webhook_addr {
        let served = certificate.insert(Certificate::new(flags.webhook_cert_dir).map_err(Error::Input)?);
        webhook::start(listen, Arc::clone(served), engine.clone(), metrics.clone(), stop.clone()).await?;
    }
    let has_webhook = certificate.is_some();
    let (probed, served) = (engine.clone(), certificate.clone());
    let ready = move || readiness(&probed.lock(), served.as_deref());
    let recorder = runtime.recorder(metrics.failures(Failure::Event));
    // With a queue of their own, so that a mass of them holds up no node's.
    let pod_recorder = runtime.recorder(metrics.failures(Failure::Event));
    let work = async move |leadership| {
        if let Some(certificate) = certificate {
            certificate.keep(flags.own_certificate, &client, metrics.failures(Failure::Webhook));
        }
        let reporter = Reporter::new(&recorder, &pod_recorder, metrics.clone());
        EventLoop::new(engine, client, leadership, reporter, metrics, parallel)?.run().await;
        Ok(())
    };
    let ended = runtime.run(registry, ready, stop, work).await;
    if has_webhook {
        tokio::time::sleep(webhook::LINGER).await;
    }
    ended
}

/// A replica stays ready once it has synced: its last rules serve the webhook better than none.
fn readiness(engine: &Engine, certificate: Option<&Certificate>) -> Result<(), String> {
    if certificate.is_some_and(Certificate::is_awaited) {
        return Err("the webhook has no certificate yet; the log says why".to_owned());
    }
    if engine.is_synced() {
        return Ok(());
    }
    let index = engine.index();
    let missing: Vec<String> = index.feeds().filter(|feed| !index.is_current(feed)).map(ToString::to_string).collect();
    Err(format!(
        "not listed yet: {}",
        if missing.is_empty() { "NodeTaintOverrides".to_owned() } else { missing.join(", ") }
    ))
}
