//! Keeps the NodeFenceAgent true, and opens and stops the watchdog when the state machine allows.

use std::{collections::BTreeSet, path::Path, time::Duration};

use futures::future::join_all;
use serde::de::IgnoredAny;
use serde_json::json;
use taintgate_api::fence::{AGENTS, agent::NodeFenceAgentSpec};
use taintgate_cluster::{Error as ApiError, nodes, retry::Retry};
use taintgate_core::{selector::is_subdomain, text::one_line};
use taintgate_fence_core::agent::witnesses::{MOST, Peer};
use tokio_util::sync::CancellationToken;

use super::{Flags, Shared, peer, watchdog::Watchdog};
use crate::{
    Error,
    wire::{self, Registration},
};

/// The rounds between two surveys, unless witnesses are lacking in a cluster so small that looking costs nothing.
const SURVEY_EVERY: u32 = 6;
const SMALL_CLUSTER: usize = 20;

struct Registrar<'a> {
    shared: &'a Shared,
    rounds_to_survey: u32,
    /// The agents that were last reported as not answering.
    silent: BTreeSet<String>,
}

/// Returns after an orderly stop, or with a watchdog that cannot serve.
pub async fn run(shared: &Shared, flags: &Flags, stop: CancellationToken) -> Result<(), Error> {
    let mut registrar = Registrar { shared, rounds_to_survey: 0, silent: BTreeSet::new() };
    let mut retry = Retry::new("register");
    loop {
        tokio::select! {
            () = shared.read.notified() => {}
            () = stop.cancelled() => return registrar.leave().await,
        }
        shared.key.refresh();
        let mut outcome = registrar.maintain().await;
        if let Some(path) = flags.watchdog.as_deref().filter(|_| outcome.is_ok() && shared.agent().may_open()) {
            open(shared, path, flags.allow_softdog)?;
            outcome = registrar.write().await;
        }
        match outcome {
            Ok(()) => retry.succeeded(),
            Err(error) => {
                shared.registration_failures.inc();
                retry.failed(&error, "");
            }
        }
    }
}

fn open(shared: &Shared, path: &Path, allow_softdog: bool) -> Result<(), Error> {
    let (watchdog, device) = Watchdog::open(path, allow_softdog).map_err(Error::Input)?;
    *shared.watchdog() = Some(watchdog);
    shared.agent().opened(device);
    tracing::info!(kind = ?device.kind, timeout_seconds = device.timeout_seconds, "opened the watchdog");
    Ok(())
}

impl Registrar<'_> {
    async fn maintain(&mut self) -> Result<(), ApiError> {
        // A predecessor's watchdog may be running, so nothing that can wait comes before the first write.
        if self.shared.agent().node_uid().is_none() {
            self.locate().await?;
            return self.write().await;
        }
        self.write().await?;
        self.rounds_to_survey = self.rounds_to_survey.saturating_sub(1);
        if self.rounds_to_survey == 0 {
            self.locate().await?;
            self.survey().await?;
        }
        self.write().await
    }

    async fn stored(&self, node: &str) -> Result<Option<Registration>, ApiError> {
        wire::find(&self.shared.client, AGENTS, node).await
    }

    /// Until the kubelet has reported this boot, the last boot's registration is left alone: a timer may run on it.
    async fn locate(&self) -> Result<(), ApiError> {
        let settings = &self.shared.settings;
        let node = nodes::get(&self.shared.client, &settings.node).await?;
        if *node.boot_id != settings.boot_id {
            return Err(ApiError::Config(format!(
                "the Node {} reports the boot {:?}, and this machine is in {:?}; check --node-name",
                node.name, node.boot_id, settings.boot_id
            )));
        }
        let stored = self.stored(&settings.node).await?;
        self.shared.agent().located(&node, stored.as_ref().map(|it| &it.spec));
        Ok(())
    }

    async fn survey(&mut self) -> Result<(), ApiError> {
        let peers = self.peers().await?;
        let small = peers.len() <= SMALL_CLUSTER;
        let candidates = self.shared.agent().candidates(peers);
        let calls = candidates.iter().map(|it| peer::ask(self.shared, &it.witness, Duration::ZERO));
        let (outcomes, reported) = (join_all(calls).await, std::mem::take(&mut self.silent));
        for (Peer { witness, .. }, outcome) in candidates.iter().zip(&outcomes) {
            if let Err(error) = outcome
                && self.silent.insert(witness.node.clone())
                && !reported.contains(&witness.node)
            {
                tracing::warn!(
                    "cannot reach the agent of {} at {}: {error}",
                    witness.node,
                    one_line(&witness.address, 64)
                );
            }
        }
        let called: Vec<_> = candidates.into_iter().zip(outcomes.iter().map(Result::is_ok)).collect();
        let mut agent = self.shared.agent();
        agent.called(&called);
        self.rounds_to_survey = if small && agent.chosen().len() < MOST { 1 } else { SURVEY_EVERY };
        Ok(())
    }

    /// The witnesses, if there are enough, all workers, and all is well with them. Otherwise every agent.
    async fn peers(&self) -> Result<Vec<Peer>, ApiError> {
        let (chosen, mut peers) = (self.shared.agent().chosen().to_vec(), Vec::new());
        if chosen.len() == MOST && self.silent.iter().all(|node| chosen.iter().all(|it| it.node != *node)) {
            for witness in chosen.iter().filter(|it| is_subdomain(&it.node)) {
                peers.extend(self.stored(&witness.node).await?.and_then(|it| Peer::of(&witness.node, &it.spec)));
            }
        }
        if peers.iter().filter(|it| !it.control_plane).count() < MOST {
            let all = wire::list::<Registration>(&self.shared.client, &wire::target("nodefenceagents")).await?;
            peers = all.iter().filter_map(|it| Peer::of(&it.metadata.name, &it.spec)).collect();
        }
        Ok(peers)
    }

    async fn write(&self) -> Result<(), ApiError> {
        let (was, wanted) = {
            let mut agent = self.shared.agent();
            (agent.registered().map(|it| it.armed.clone()), agent.begin_write())
        };
        let Some(wanted) = wanted else { return Ok(()) };
        let (client, node) = (&self.shared.client, &self.shared.settings.node);
        let stored = self.stored(node).await?;
        let serial = stored.as_ref().map_or(0, |it| it.spec.serial).wrapping_add(1);
        let object = json!({
            "apiVersion": "taintgate.dev/v1alpha1", "kind": "NodeFenceAgent",
            "metadata": {
                "name": node,
                "resourceVersion": stored.as_ref().map(|it| &it.metadata.resource_version),
                "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": node, "uid": wanted.node_uid}],
            },
            "spec": NodeFenceAgentSpec { serial, ..wanted.clone() },
        });
        match stored {
            Some(_) => _ = client.replace::<IgnoredAny>(&format!("{AGENTS}/{node}"), &object).await?,
            None => match client.create::<IgnoredAny>(AGENTS, &object).await {
                // The CRD is gone, and every arming with it. That must not keep a stopping agent from disarming.
                Err(error) if error.code() == Some(404) && wanted.address.is_empty() => {}
                other => _ = other?,
            },
        }
        self.shared.agent().written(wanted.clone());
        match wanted.armed {
            armed if was.as_ref() == Some(&armed) => {}
            Some(arming) => tracing::info!(witnesses = arming.witnesses.len(), "armed"),
            None => tracing::info!("registered, and not armed"),
        }
        Ok(())
    }

    /// Withdraws, and only then stops the watchdog. Until that works the agent goes on as before.
    async fn leave(&self) -> Result<(), Error> {
        self.shared.agent().stop();
        let mut retry = Retry::new("withdraw the registration, without which the watchdog cannot be stopped");
        loop {
            let outcome = self.write().await;
            let (fenced, may_disarm) = {
                let agent = self.shared.agent();
                (agent.is_fenced(), agent.may_disarm())
            };
            let delay = match outcome {
                _ if may_disarm => break,
                _ if fenced => return Err(Error::Input("this node is fenced, so its watchdog is left running".into())),
                // This process has armed nothing.
                _ if self.shared.watchdog().is_none() => return Ok(()),
                Err(error) => retry.failed(&error, ""),
                Ok(()) => self.shared.settings.round(),
            };
            tokio::time::sleep(delay).await;
        }
        let stopped = self.shared.watchdog().take().map_or(Ok(()), Watchdog::disarm);
        stopped.map_err(|error| Error::Input(format!("cannot stop the watchdog: {error}")))
    }
}
