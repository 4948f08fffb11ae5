//! The proof `PowerOff`: switch the machine off, quarantine the node, read the machine's status, and see that the node
//! then shows no life. Nothing is evicted before the fence agent has shown that it works.
//!
//! Each step is in the status before its Job is made, and the Job's name follows from the status. So a controller that
//! dies between any two finds the Job, or makes it.

use std::time::Duration;

use taintgate_api::{
    duration,
    fence::{
        episode::{Blocker, NodeFenceStatus, Proof, Reason},
        power::{Power, PowerStep},
    },
};

use super::{
    Fence, Node,
    proof::{ProofState, Timers},
    step::{Action, Case},
};
use crate::job::{Job, JobState, Report, Verb, secret};

/// How long after a failure an action is tried again, so that corrected credentials take effect.
const RETRY: Duration = Duration::from_secs(300);

/// The Job that the episode waits for.
pub fn job(node: &str, status: &NodeFenceStatus) -> Option<Job> {
    let Power { step, attempt, pod_template, .. } = status.power.as_ref()?;
    let verb = match step {
        PowerStep::SwitchingOff => Verb::Off,
        PowerStep::Checking => Verb::Status,
        PowerStep::SwitchingOn => Verb::On,
        PowerStep::Off | PowerStep::Failed | PowerStep::On | PowerStep::StillOff => return None,
    };
    let name = format!("{verb}-{}-{attempt}", status.episode.replace('.', "-"));
    Some(Job { name, verb, node: node.to_owned(), pod_template: pod_template.clone() })
}

/// What to tell of a node whose proof `PowerOff` is void.
pub fn wrong_machine(node: &str, status: &NodeFenceStatus) -> String {
    let template = status.power.as_ref().map_or("", |power| &power.pod_template);
    format!(
        "the node showed life after its fence agent switched a machine off, so that was another machine, or this one was \
         started again; switch on the machine that the Secret {} names, and correct the Secret, which is not used \
         until it changes; to fence the node anew, run: kubectl delete nodefence {node}",
        secret(template, node)
    )
}

/// The version of the Secret that this episode has shown to be wrong, unless the Node records it. The record must
/// outlast the NodeFence.
pub(super) fn wrong_secret<'a>(fence: &'a Fence, node: &Node) -> Option<&'a str> {
    let status = fence.status.as_ref().filter(|status| status.is_void(Proof::PowerOff))?;
    let version = &status.power.as_ref()?.secret_version;
    (!version.is_empty() && node.wrong_secret.as_ref() != Some(version)).then_some(version)
}

impl Case<'_> {
    /// How long this process has seen the attempt as it stands. Switching off and checking share their time.
    fn waited(&self, power: &Power, timers: &mut Timers) -> Duration {
        let mark =
            (power.attempt, if power.step == PowerStep::Checking { PowerStep::SwitchingOff } else { power.step });
        let since = timers.power.filter(|(known, _)| *known == mark).map_or(self.view.ended, |(_, since)| since);
        timers.power = Some((mark, since));
        self.view.began.saturating_sub(since)
    }

    /// The version of the node's Secret, or why power fencing cannot be tried.
    fn secret_version(&self) -> Result<&str, String> {
        match (&self.view.evidence.secret, &self.rules().power) {
            (Some(Ok(version)), Some(rules)) if self.node.wrong_secret.as_ref() == Some(version) => {
                let secret = secret(&rules.pod_template, &self.node.name);
                Err(format!("the Secret {secret} has switched off another machine, and is not used until it changes"))
            }
            (Some(version), Some(_)) => version.as_deref().map_err(String::clone),
            _ => Err(String::new()),
        }
    }

    /// Whether an attempt to switch the machine off is to begin. A machine that is confirmed off is left alone.
    fn is_due_for_power(&self, status: &NodeFenceStatus, timers: &mut Timers) -> bool {
        let may_retry = |power: &Power, timers| {
            power.step == PowerStep::Failed && self.waited(power, timers) >= RETRY && self.is_parked()
        };
        self.secret_version().is_ok()
            && !(status.budget_waived || self.has_confirmation(status) || status.is_void(Proof::PowerOff))
            && status.power.as_ref().is_none_or(|power| may_retry(power, timers))
    }

    /// Voids the proof if the node has shown life since a machine was switched off for it.
    pub fn watch_for_life(&self, status: &mut NodeFenceStatus) {
        let off = status.power.as_ref().filter(|power| matches!(power.step, PowerStep::Checking | PowerStep::Off));
        let has_run = off.and_then(|power| power.stopped.as_ref()).is_some_and(|stopped| *stopped != self.as_stopped());
        if has_run && !status.is_void(Proof::PowerOff) {
            status.voided.push(Proof::PowerOff.to_string());
        }
    }

    pub fn wrong_machine(&self, status: &NodeFenceStatus) -> Option<Blocker> {
        status.is_void(Proof::PowerOff).then(|| Reason::WrongMachine.because(wrong_machine(&self.fence.name, status)))
    }

    pub fn by_power(&self, status: &NodeFenceStatus, old: &mut Timers, timers: &mut Timers) -> ProofState {
        timers.power = old.power;
        let tried = |message: &str| ProofState::Tried(Reason::PoweringOff.because(message));
        match status.power.as_ref().filter(|_| self.rules().power.is_some() && !status.is_void(Proof::PowerOff)) {
            _ if self.is_due_for_power(status, timers) => tried("its machine is about to be switched off"),
            Some(Power { step: PowerStep::SwitchingOff, .. }) => tried("a Job is switching its machine off"),
            Some(Power { step: PowerStep::Checking, .. }) => {
                ProofState::Pending(Reason::PoweringOff.because("a Job is reading its machine's power status"))
            }
            Some(Power { step: PowerStep::Off, .. }) => {
                let (proof, silence) = (Proof::PowerOff, self.past_a_renewal(self.rules().margin));
                self.listen(proof, status, silence, old.switched.take(), &mut timers.switched)
            }
            Some(Power { message, .. }) => ProofState::Absent(message.clone()),
            None => ProofState::Absent(self.secret_version().err().unwrap_or_default()),
        }
    }

    /// Whether power fencing may yet give the proof, so that no reset is ordered.
    pub fn is_powering(&self, status: &NodeFenceStatus) -> bool {
        self.rules().power.is_some()
            && !status.is_void(Proof::PowerOff)
            && status.power.as_ref().is_some_and(|power| power.step != PowerStep::Failed)
    }

    /// Moves switching off on by one step. From `Checking` on, the node must be in quarantine.
    pub fn switch_off(&self, status: &mut NodeFenceStatus, timers: &mut Timers) -> Option<Action> {
        let Some(rules) = &self.rules().power else { return self.spare(status) };
        if self.is_due_for_power(status, timers) {
            let attempt = status.power.as_ref().map_or(1, |power| power.attempt + 1);
            let (pod_template, secret_version) = (rules.pod_template.clone(), self.secret_version().ok()?.to_owned());
            status.power = Some(Power { attempt, pod_template, secret_version, ..Power::default() });
            return None;
        }
        let (job, power) = (job(&self.fence.name, status)?, status.power.as_mut()?);
        match self.outcome(job, power, rules.timeout, timers) {
            Err(action) => return action,
            Ok(Ok(report @ (Report::SwitchedOff | Report::Done))) if power.step == PowerStep::SwitchingOff => {
                power.switched_off = report == Report::SwitchedOff;
                (power.step, power.stopped) = (PowerStep::Checking, Some(self.as_stopped()))
            }
            Ok(Ok(Report::Off)) if power.step == PowerStep::Checking => power.step = PowerStep::Off,
            Ok(Ok(_)) => {
                power.message = "the fence agent switched the machine off, and then reported it on".to_owned();
                power.step = PowerStep::Failed;
            }
            Ok(Err(why)) => (power.step, power.message) = (PowerStep::Failed, why),
        }
        None
    }

    /// For a Drained node. A machine that was called off already may be suspended, with its pods in memory, or be off for
    /// a reason. So may one whose attempt failed.
    pub fn switch_on(&self, status: &mut NodeFenceStatus, timers: &mut Timers) -> Option<Action> {
        let is_allowed = self.halt().is_none() && !status.is_void(Proof::PowerOff) && self.fence.confirmation.is_none();
        let rules = self.rules().power.as_ref().filter(|power| power.power_on && is_allowed)?;
        let (job, power) = (job(&self.fence.name, status), status.power.as_mut()?);
        match (power.step, job) {
            (PowerStep::On, _) => {}
            (step, _) if !power.switched_off => {
                power.step = if step == PowerStep::SwitchingOn { PowerStep::Off } else { step };
                let message = "this episode is not known to have switched the machine off, so it does not switch it on; \
                               boot it afresh, since a suspended one would resume the pods that have moved";
                status.blocker = Some(Reason::NodeUnhealthy.because(message));
            }
            // Someone who has cordoned the node since may be repairing it.
            (PowerStep::StillOff, _) if self.waited(power, timers) < RETRY || self.node.is_cordoned => {
                status.blocker = Some(Reason::PowerOnFailed.because(&power.message))
            }
            (PowerStep::SwitchingOn, Some(job)) => match self.outcome(job, power, rules.timeout, timers) {
                Err(action) => return action,
                Ok(Ok(_)) => power.step = PowerStep::On,
                Ok(Err(why)) => (power.step, power.message) = (PowerStep::StillOff, why),
            },
            _ => {
                (power.step, power.attempt, power.message) = (PowerStep::SwitchingOn, power.attempt + 1, String::new())
            }
        }
        None
    }

    /// What the Job reported, or why it failed. Until there is either, the write that it needs, if any.
    fn outcome(
        &self,
        job: Job,
        power: &Power,
        timeout: Duration,
        timers: &mut Timers,
    ) -> Result<Result<Report, String>, Option<Action>> {
        let is_late = self.waited(power, timers) >= timeout;
        match &self.view.evidence.job {
            // The order is given again, since its grounds still hold.
            JobState::Ended(Report::Expired) if !is_late => Err(Some(Action::StopJob(job))),
            JobState::Ended(report) => Ok(job.explain(*report).map_or(Ok(*report), Err)),
            JobState::Unrunnable(why) => Ok(Err(why.clone())),
            JobState::Running => Err(is_late.then_some(Action::StopJob(job))),
            JobState::Absent if is_late => Ok(Err(format!(
                "the fence agent's action {} did not end within {}",
                job.verb,
                duration::format(timeout)
            ))),
            JobState::Absent => Err(Some(Action::RunJob(job, timeout))),
        }
    }

    /// Ends a Job that would switch off a node which no longer needs it.
    pub fn spare(&self, status: &NodeFenceStatus) -> Option<Action> {
        let job = job(&self.fence.name, status).filter(|job| job.verb == Verb::Off)?;
        (self.view.evidence.job == JobState::Running).then_some(Action::StopJob(job))
    }
}
