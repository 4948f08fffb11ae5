//! Looks up the kubelets' Events for the boots that the engine asks about, one list at a time.

use std::time::Duration;

use taintgate_base::Time;
use taintgate_cluster::{
    Client, Error, now,
    retry::{Retry, missing_rule},
};
use taintgate_core::{
    engine::{Engine, Input},
    facts::index::Boot,
};
use taintgate_gate_client::boots;
use tokio::time::Instant;

const SPACING: Duration = Duration::from_secs(1);
/// The API server reads every Event of the namespace for each list. So a pause is this many times the list's duration.
const REST: u32 = 10;

pub struct Done {
    asked: Vec<Boot>,
    dates: Result<Vec<(Boot, Option<Time>)>, Error>,
    took: Duration,
}

pub struct RebootEventLookup {
    /// When the next list may start. Absent while one runs.
    next: Option<Instant>,
    retry: Retry,
    refusal_logged: bool,
}

impl RebootEventLookup {
    pub fn new() -> Self {
        Self { next: Some(Instant::now()), retry: Retry::new("list the Events of reboots"), refusal_logged: false }
    }

    pub fn is_due(&self) -> bool {
        self.next.is_some_and(|next| next <= Instant::now())
    }

    pub fn start(&mut self, asked: Vec<Boot>, client: Client) -> impl Future<Output = Done> + use<> {
        let started = Instant::now();
        self.next = None;
        async move { Done { dates: boots::date(&client, &asked).await, asked, took: started.elapsed() } }
    }

    pub fn finish(&mut self, engine: &mut Engine, done: Done) {
        let mut pause = SPACING.max(done.took * REST);
        match done.dates {
            Ok(dates) => {
                self.retry.succeeded();
                dates.into_iter().for_each(|(boot, at)| engine.handle(Input::BootDated(boot, at), now()));
            }
            // Nidhogg's role lacks the permission.
            Err(error) if error.code() == Some(403) => {
                if !std::mem::replace(&mut self.refusal_logged, true) {
                    let fix = missing_rule(&error, "", "events", &["list"]);
                    tracing::warn!("cannot list Events, so reboots are judged by heartbeats alone; {fix}");
                }
                done.asked.into_iter().for_each(|boot| engine.handle(Input::BootDated(boot, None), now()));
            }
            Err(error) => pause = SPACING.max(self.retry.failed(&error, "")),
        }
        self.next = Some(Instant::now() + pause);
    }
}
