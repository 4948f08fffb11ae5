//! Leader election on a Lease.
//!
//! Every write carries the resourceVersion, so two candidates cannot both win. Expiry is measured on this process's
//! monotonic clock from when the record last changed, so no other host's clock is trusted. A lease is no fence:
//! writes to Nodes still carry their own precondition.

use std::time::Duration;

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::{
    sync::watch,
    task::JoinHandle,
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Client, Error,
    client::Lane,
    flags::LeaderFlags,
    retry::{Retry, missing_rule},
    watch::Target,
};

const LEASE: Duration = Duration::from_secs(15);
/// No write starts later than this after the last good renewal was sent.
const LEAD: Duration = Duration::from_secs(10);
/// No write goes on later than this.
const WRITES_END: Duration = Duration::from_secs(14);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const POLL_EVERY: Duration = Duration::from_millis(500);
const REQUEST_DEADLINE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Standby,
    /// `term` counts this process's spells as leader. `renewed` is absent when there is no election.
    Leading {
        term: u64,
        renewed: Option<Instant>,
        transitions: i32,
    },
}

impl State {
    /// The present spell as leader. A new number means that another replica may have led in between.
    fn term(self) -> Option<u64> {
        match self {
            Self::Leading { term, renewed, .. } if renewed.is_none_or(|at| at.elapsed() < LEAD) => Some(term),
            _ => None,
        }
    }

    fn renewed(self) -> Option<Instant> {
        if let Self::Leading { renewed, .. } = self { renewed } else { None }
    }
}

/// Whether this process may write. It is right even just after the process was paused.
#[derive(Clone, Debug)]
pub struct Leadership {
    state: watch::Receiver<State>,
    stop: CancellationToken,
}

impl Leadership {
    /// Each spell as the leader or as a standby, until the process is to stop. Take the next when the last is over.
    pub fn terms(&self) -> impl Iterator<Item = Term> + use<> {
        let present = |leadership: Self| {
            let state = leadership.state();
            let transitions = if let State::Leading { transitions, .. } = state { transitions } else { 0 };
            Term { leadership, number: state.term(), transitions }
        };
        std::iter::repeat(self.clone()).take_while(|leadership| !leadership.stop.is_cancelled()).map(present)
    }

    /// How long a write that starts now may take, if one may start.
    pub(crate) fn write_window(&self) -> Option<Duration> {
        let state = self.state();
        state.term().map(|_| state.renewed().map_or(Duration::MAX, |at| WRITES_END.saturating_sub(at.elapsed())))
    }

    fn state(&self) -> State {
        *self.state.borrow()
    }
}

/// One unbroken spell as the leader, or as a standby.
#[derive(Clone, Debug)]
pub struct Term {
    leadership: Leadership,
    number: Option<u64>,
    /// For a leader, how often the Lease had changed hands when the term began.
    pub transitions: i32,
}

impl Term {
    pub fn is_leader(&self) -> bool {
        self.number.is_some()
    }

    /// Whether the Lease has been won or lost since, or the process is to stop.
    pub fn is_over(&self) -> bool {
        self.leadership.stop.is_cancelled() || self.leadership.state().term() != self.number
    }

    /// Waits until it [is over](Self::is_over).
    pub async fn ended(&self) {
        let mut state = self.leadership.state.clone();
        while !self.is_over() {
            // A Lease that runs out tells no one.
            let expiry = self.number.and(self.leadership.state().renewed()).map(|at| at + LEAD);
            tokio::select! {
                Ok(()) = state.changed() => {}
                () = sleep_until(expiry.unwrap_or_else(Instant::now)), if expiry.is_some() => {}
                () = self.leadership.stop.cancelled() => {}
            }
        }
    }
}

/// A running candidacy.
pub(crate) struct Election {
    resigned: CancellationToken,
    task: Option<JoinHandle<()>>,
}

impl Election {
    /// Stands for the Lease that the flags name, or else `default_name`. Without `--leader-election` it leads at once.
    pub fn start(
        client: &Client,
        flags: &LeaderFlags,
        default_name: &str,
        stop: CancellationToken,
    ) -> (Self, Leadership) {
        let resigned = CancellationToken::new();
        if !flags.leader_election {
            let (_, state) = watch::channel(State::Leading { term: 0, renewed: None, transitions: 0 });
            return (Self { resigned, task: None }, Leadership { state, stop });
        }
        let given = |flag: &Option<String>| flag.clone().filter(|text| !text.is_empty());
        let namespace = given(&flags.leader_namespace).unwrap_or_else(|| client.namespace().to_owned());
        let (sender, state) = watch::channel(State::Standby);
        let candidate = Candidate {
            client: client.in_lane(Lane::Unlimited).with_deadline(REQUEST_DEADLINE),
            leases: Target::all("coordination.k8s.io", "v1", "leases").within(&namespace),
            name: given(&flags.leader_lease).unwrap_or_else(|| default_name.to_owned()),
            identity: format!("{}_{:08x}", crate::process::hostname(), fastrand::u32(..)),
            state: sender,
            terms: 0,
            observed: None,
        };
        (Self { task: Some(tokio::spawn(candidate.run(resigned.clone()))), resigned }, Leadership { state, stop })
    }

    /// Gives the Lease up, so that a standby takes over at once. Call it only after all writes have ended.
    pub async fn resign(self) {
        self.resigned.cancel();
        if let Some(task) = self.task {
            _ = task.await;
        }
    }
}

/// Another holder's record, and when it runs out unless it changes.
struct Observed {
    spec: LeaseSpec,
    expires: Instant,
}

struct Candidate {
    client: Client,
    leases: Target,
    name: String,
    identity: String,
    state: watch::Sender<State>,
    terms: u64,
    observed: Option<Observed>,
}

impl Candidate {
    async fn run(mut self, stop: CancellationToken) {
        let mut retry = Retry::new(format!("hold or follow the Lease {}", self.name));
        while !stop.is_cancelled() {
            let started = Instant::now();
            let next = match self.round().await {
                Ok(next) => {
                    retry.succeeded();
                    next
                }
                Err(error) if error.code() == Some(409) => started + POLL_EVERY,
                Err(error) => {
                    let fix = missing_rule(&error, "coordination.k8s.io", "leases", &["get", "create", "update"]);
                    Instant::now() + retry.failed(&error, &fix).min(RENEW_EVERY)
                }
            };
            if self.term().is_none() {
                self.step_down("the lease could not be renewed in time");
            }
            stop.run_until_cancelled(sleep_until(next)).await;
        }
        if self.state.send_replace(State::Standby) != State::Standby
            && let Err(error) = self.release().await
        {
            tracing::warn!("cannot give up the Lease {}: {error}; it will run out by itself", self.name);
        }
    }

    /// Reads the Lease, and takes or renews it if it may. Returns when to look again.
    async fn round(&mut self) -> Result<Instant, Error> {
        let lease: Option<Lease> = self.leases.find(&self.client, &self.name).await?;
        let now = Instant::now();
        match lease.as_ref().map(|lease| lease.spec.clone().unwrap_or_default()) {
            Some(spec) if holder(&spec).is_none_or(|holder| holder == self.identity) => self.observed = None,
            Some(spec) if self.observed.as_ref().is_none_or(|observed| observed.spec != spec) => {
                let lasts = spec
                    .lease_duration_seconds
                    .and_then(|seconds| seconds.try_into().ok())
                    .map_or(LEASE, Duration::from_secs);
                self.observed = Some(Observed { spec, expires: now + lasts });
                self.step_down("another replica holds the lease");
            }
            // Deleting the Lease does not stop its holder, so its time still has to run out.
            _ => {}
        }
        if let Some(observed) = self.observed.as_ref().filter(|observed| now < observed.expires) {
            return Ok(observed.expires.min(now + POLL_EVERY));
        }
        let transitions = self.claim(lease).await?.spec.and_then(|spec| spec.lease_transitions).unwrap_or_default();
        let term = self.term().unwrap_or_else(|| {
            tracing::info!(identity = self.identity, "leading");
            self.terms += 1;
            self.terms
        });
        self.state.send_replace(State::Leading { term, renewed: Some(now), transitions });
        Ok(now + RENEW_EVERY)
    }

    async fn claim(&self, lease: Option<Lease>) -> Result<Lease, Error> {
        let exists = lease.is_some();
        let mut lease = lease.unwrap_or_default();
        lease.metadata.name = Some(self.name.clone());
        let now = MicroTime(jiff::Timestamp::now());
        let spec = lease.spec.get_or_insert_default();
        if holder(spec) != Some(&self.identity) {
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.holder_identity = Some(self.identity.clone());
        spec.lease_duration_seconds = LEASE.as_secs().try_into().ok();
        spec.renew_time = Some(now);
        if exists {
            self.client.replace(&self.leases.path_of(&self.name)?, &json!(lease)).await
        } else {
            self.client.create(&self.leases.path(), &json!(lease)).await
        }
    }

    async fn release(&self) -> Result<(), Error> {
        let mut lease: Lease = self.leases.get(&self.client, &self.name).await?;
        if let Some(spec) = lease.spec.as_mut().filter(|spec| holder(spec) == Some(&self.identity)) {
            (spec.holder_identity, spec.lease_duration_seconds) = (Some(String::new()), Some(1));
            self.client.replace::<IgnoredAny>(&self.leases.path_of(&self.name)?, &json!(lease)).await?;
        }
        Ok(())
    }

    fn term(&self) -> Option<u64> {
        self.state.borrow().term()
    }

    fn step_down(&self, why: &str) {
        if self.state.send_if_modified(|state| std::mem::replace(state, State::Standby) != State::Standby) {
            tracing::warn!("no longer leading: {why}");
        }
    }
}

fn holder(spec: &LeaseSpec) -> Option<&str> {
    spec.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}
