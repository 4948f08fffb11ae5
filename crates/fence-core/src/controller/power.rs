//! The proof `PowerOff`: switch the machine off, read its status, and see that the node then shows no life.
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
    proof::{ProofState, Timers},
    step::{Action, Case},
};
use crate::job::{Job, JobState, Report, Verb};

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
         started again; check the Secret {template}-{node}, and switch on the machine that it names; to fence the node \
         anew, run: kubectl delete nodefence {node}"
    )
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

    /// Whether an attempt to switch the machine off is to begin. A machine that is confirmed off is left alone.
    fn is_due_for_power(&self, status: &NodeFenceStatus, timers: &mut Timers) -> bool {
        let may_retry = |power: &Power, timers| {
            power.step == PowerStep::Failed && self.waited(power, timers) >= RETRY && self.is_parked()
        };
        self.rules().power.is_some()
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
        let pending = |message: &str| ProofState::Pending(Reason::PoweringOff.because(message));
        match status.power.as_ref().filter(|_| self.rules().power.is_some() && !status.is_void(Proof::PowerOff)) {
            _ if self.is_due_for_power(status, timers) => pending("its machine is about to be switched off"),
            Some(Power { step: PowerStep::SwitchingOff, .. }) => pending("a Job is switching its machine off"),
            Some(Power { step: PowerStep::Checking, .. }) => pending("a Job is reading its machine's power status"),
            Some(Power { step: PowerStep::Off, .. }) => {
                let (proof, silence) = (Proof::PowerOff, self.past_a_renewal(self.rules().margin));
                self.listen(proof, proof.to_string(), silence, old.switched.take(), &mut timers.switched)
            }
            Some(Power { message, .. }) => ProofState::Absent(message.clone()),
            None => ProofState::Absent(String::new()),
        }
    }

    /// Whether power fencing may yet give the proof, so that no reset is ordered.
    pub fn is_powering(&self, status: &NodeFenceStatus) -> bool {
        self.rules().power.is_some()
            && !status.is_void(Proof::PowerOff)
            && status.power.as_ref().is_some_and(|power| power.step != PowerStep::Failed)
    }

    /// Moves switching off on by one step. The node must be in quarantine.
    pub fn switch_off(&self, status: &mut NodeFenceStatus, timers: &mut Timers) -> Option<Action> {
        let Some(rules) = &self.rules().power else { return self.spare(status) };
        if self.is_due_for_power(status, timers) {
            let attempt = status.power.as_ref().map_or(1, |power| power.attempt + 1);
            status.power = Some(Power { attempt, pod_template: rules.pod_template.clone(), ..Power::default() });
            return None;
        }
        let (job, power) = (job(&self.fence.name, status)?, status.power.as_mut()?);
        match self.outcome(job, power, rules.timeout, timers) {
            Err(action) => return action,
            Ok(Ok(Report::Done)) if power.step == PowerStep::SwitchingOff => {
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

    /// For a Drained node. An attempt that failed may have switched the machine off all the same.
    pub fn switch_on(&self, status: &mut NodeFenceStatus, timers: &mut Timers) -> Option<Action> {
        let is_allowed = self.halt().is_none() && !status.is_void(Proof::PowerOff) && self.fence.confirmation.is_none();
        let rules = self.rules().power.as_ref().filter(|power| power.power_on && is_allowed)?;
        let (job, power) = (job(&self.fence.name, status), status.power.as_mut()?);
        match (power.step, job) {
            (PowerStep::On, _) => {}
            (PowerStep::StillOff, _) if self.waited(power, timers) < RETRY => {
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
