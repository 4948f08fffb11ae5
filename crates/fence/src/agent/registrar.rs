//! Keeps the NodeFenceAgent true, and opens and stops the watchdog when the state machine allows.
//!
//! While nothing changes it makes no request.

use futures::future::join_all;
use serde_json::json;
use taintgate_api::fence::{AGENTS, CIRCLE, agent::NodeFenceAgentSpec};
use taintgate_cluster::{Error as ApiError, retry::Retry, runtime::Error};
use taintgate_fence_core::{agent::witnesses, controller::Node};
use tokio_util::sync::CancellationToken;

use super::{Flags, Shared, lock, peer, sight::Sight, survey::Survey, watchdog::Watchdog};
use crate::wire::{self, Registration};

struct Registrar<'a> {
    shared: &'a Shared,
    flags: &'a Flags,
    sight: Sight,
    survey: Survey,
    node: Option<Node>,
    /// What the watches showed when they were last looked into.
    seen: [Option<String>; 2],
    /// The resourceVersion of the last write.
    written: Option<String>,
    /// Whether an agent before this one may have left the watchdog running.
    follows_another: bool,
    knows_policies: bool,
    /// Why the watchdog is only fed.
    unfit: Option<String>,
}

/// Returns after an orderly stop, or with a watchdog that cannot serve.
pub async fn run(shared: &Shared, flags: &Flags, stop: CancellationToken) -> Result<(), Error> {
    let mut registrar = Registrar {
        shared,
        flags,
        sight: Sight::start(shared),
        survey: Survey::default(),
        node: None,
        seen: Default::default(),
        written: None,
        follows_another: false,
        knows_policies: false,
        unfit: None,
    };
    let mut retry = Retry::new("register");
    loop {
        *lock(&shared.flaw) = registrar.flaw();
        tokio::select! {
            () = shared.read.notified() => {}
            () = registrar.sight.changed() => {}
            () = tokio::time::sleep(shared.settings.round()) => {}
            () = stop.cancelled() => return registrar.leave().await,
        }
        // A predecessor's watchdog may be running, so nothing that can wait comes before it is opened.
        let mut outcome = registrar.register().await;
        if outcome.is_ok() {
            registrar.tend_watchdog().await?;
            outcome = registrar.maintain().await;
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

impl Registrar<'_> {
    fn flaw(&self) -> Option<String> {
        let Some(node) = &self.node else { return Some("it has no Node; check --node-name".to_owned()) };
        let boot = &self.shared.settings.boot_id;
        if *node.boot_id != *boot {
            Some(format!(
                "the Node {} reports the boot {:?}, and this machine is in {boot:?}; check --node-name",
                node.name, node.boot_id
            ))
        } else if !self.knows_policies {
            Some("the NodeFencePolicies are not listed yet".to_owned())
        } else if self.flags.watchdog.is_some() && self.shared.agent().quirks().is_none() {
            Some("the watchdog is not opened yet".to_owned())
        } else if self.survey.is_alone {
            Some("no other agent answers; check the key, and that nodes reach each other's port".to_owned())
        } else {
            self.unfit.clone()
        }
    }

    async fn register(&mut self) -> Result<(), ApiError> {
        self.locate().await?;
        if let Some(standby) = self.node.as_ref().and_then(|node| self.sight.standby(node)) {
            self.knows_policies = true;
            self.shared.agent().stand_by(standby);
        }
        self.write().await
    }

    async fn maintain(&mut self) -> Result<(), ApiError> {
        self.write().await?;
        if self.node.is_some() {
            self.survey.make_if_due(self.shared).await?;
        }
        self.write().await
    }

    async fn stored(&self) -> Result<Option<Registration>, ApiError> {
        wire::find(&self.shared.client, AGENTS, &self.shared.settings.node).await
    }

    /// Takes in what the watches show. A Node that is new or gone, and a write by someone else, are read to be sure.
    async fn locate(&mut self) -> Result<(), ApiError> {
        let (settings, versions) = (&self.shared.settings, self.sight.versions());
        let [node_changed, registration_changed] =
            [0, 1].map(|at| versions[at].is_some() && versions[at] != self.seen[at]);
        let is_first = self.written.is_none();
        let was = self.node.as_ref().map(|node| (node.uid.clone(), node.boot_id.clone()));
        match self.sight.node().filter(|node| self.node.as_ref().is_some_and(|known| known.uid == node.uid)) {
            Some(node) if node_changed => self.node = Some(node.clone()),
            None if node_changed || is_first => {
                self.node = wire::node(&self.shared.client, &settings.node).await?;
            }
            _ => {}
        }
        let mut standing = self.shared.agent().registered().cloned();
        if is_first || (registration_changed && versions[1] != self.written) {
            let stored = self.stored().await?;
            self.follows_another |= is_first
                && stored
                    .as_ref()
                    .is_some_and(|Registration { spec, .. }| spec.boot_id == settings.boot_id && spec.armed.is_some());
            if stored.as_ref().map(|stored| &stored.metadata.resource_version) != self.written.as_ref() {
                standing = stored.map(|stored| stored.spec);
            }
        }
        self.seen = versions;
        match &self.node {
            Some(node) => {
                self.shared.agent().located(node, standing.as_ref());
                if *node.boot_id != settings.boot_id && was != Some((node.uid.clone(), node.boot_id.clone())) {
                    tracing::warn!("not arming: {}", self.flaw().unwrap_or_default());
                }
            }
            // A name that never was a Node's says nothing of this machine's, whose arming may stand.
            None if is_first => {
                return Err(ApiError::Config(format!("there is no Node {}; check --node-name", settings.node)));
            }
            None => self.shared.agent().node_deleted(),
        }
        Ok(())
    }

    async fn tend_watchdog(&mut self) -> Result<(), Error> {
        let (shared, Some(path)) = (self.shared, &self.flags.watchdog) else { return Ok(()) };
        if shared.agent().may_open() {
            let opened =
                Watchdog::open(path, self.flags, std::mem::take(&mut self.follows_another)).map_err(Error::Input)?;
            *shared.watchdog() = Some(opened.watchdog);
            shared.agent().opened(opened.device);
            shared.agent().has_quirks(opened.quirks);
            tracing::info!(kind = ?opened.device.kind, timeout_seconds = opened.device.timeout_seconds, "opened the watchdog");
            self.unfit = opened.unfit.inspect(|why| tracing::error!("{why}"));
            // An arming counts only once a witness has heard the agent hold the watchdog.
            let witnesses = shared.agent().chosen().to_vec();
            join_all(witnesses.iter().map(|witness| peer::greet(shared, witness))).await;
        }
        if shared.agent().may_close() {
            self.stop_watchdog()?;
            shared.agent().closed();
            tracing::info!("stopped the watchdog, as nothing would count on it");
        }
        Ok(())
    }

    fn stop_watchdog(&self) -> Result<(), Error> {
        let stopped = self.shared.watchdog().take().map_or(Ok(()), Watchdog::disarm);
        stopped.map_err(|error| Error::Input(format!("cannot stop the watchdog: {error}")))
    }

    async fn write(&mut self) -> Result<(), ApiError> {
        let (was, wanted) = {
            let mut agent = self.shared.agent();
            (agent.registered().map(|spec| (spec.armed.clone(), spec.standby)), agent.begin_write())
        };
        let Some(wanted) = wanted else { return Ok(()) };
        let (client, node) = (&self.shared.client, &self.shared.settings.node);
        let stored = self.stored().await?;
        let serial = stored.as_ref().map_or(0, |stored| stored.spec.serial).wrapping_add(1);
        let object = json!({
            "apiVersion": "taintgate.dev/v1alpha1", "kind": "NodeFenceAgent",
            "metadata": {
                "name": node,
                "resourceVersion": stored.as_ref().map(|stored| &stored.metadata.resource_version),
                "labels": {CIRCLE: witnesses::circle(node)},
                "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": node, "uid": wanted.node_uid}],
            },
            "spec": NodeFenceAgentSpec { serial, ..wanted.clone() },
        });
        let landed: Registration = match stored {
            Some(_) => client.replace(&format!("{AGENTS}/{node}"), &object).await?,
            None => match client.create(AGENTS, &object).await {
                // The CRD is gone, and every arming with it. That must not keep a stopping agent from disarming.
                Err(error) if error.code() == Some(404) && wanted.address.is_empty() => Registration::default(),
                other => other?,
            },
        };
        self.written = Some(landed.metadata.resource_version);
        self.shared.agent().written(wanted.clone());
        match (wanted.armed, wanted.standby) {
            now if was.as_ref() == Some(&now) => {}
            (Some(_), _) => tracing::info!(witnesses = self.shared.agent().witnesses().len(), "armed"),
            (None, Some(why)) => tracing::info!(?why, "registered, and standing by"),
            (None, None) => tracing::info!("registered, and not armed"),
        }
        Ok(())
    }

    /// Stops the watchdog once the registration is withdrawn, or the witnesses have released the agent. Until then it goes
    /// on as before.
    async fn leave(&mut self) -> Result<(), Error> {
        self.shared.agent().stop();
        let (mut retry, beat) = (Retry::new("withdraw the registration"), self.shared.agent().beat());
        let is_withdrawn = loop {
            let outcome = self.write().await;
            let (fenced, may_disarm) = {
                let agent = self.shared.agent();
                (agent.is_fenced(), agent.may_disarm())
            };
            if let Err(error) = &outcome {
                retry.failed(error, "the watchdog is stopped once a majority of the witnesses has released this agent");
            }
            if fenced {
                return Err(Error::Input("this node is fenced, so its watchdog is left running".into()));
            }
            // With no watchdog this process has no arming that could stand.
            if may_disarm || self.shared.watchdog().is_none() {
                break outcome.is_ok();
            }
            tokio::time::sleep(beat).await;
        };
        if self.shared.agent().quirks().is_some_and(|quirks| quirks.nowayout) {
            tracing::warn!(
                "the watchdog cannot be stopped, and resets this machine unless another agent starts in time"
            );
        }
        self.stop_watchdog()?;
        if !is_withdrawn {
            // Its wards may have no API either. Each is released at its next greeting, and then does not miss this witness.
            tokio::time::sleep(beat * 3).await;
        }
        Ok(())
    }
}
