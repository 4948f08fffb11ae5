//! One requirement on one node, as a verdict shows it.

use super::scope::{Applying, Guess};
use crate::{
    Time,
    need::{Finding, Reason},
    rules::{Blocker, Requirement},
};

#[derive(Debug)]
pub struct Check<'r> {
    pub requirement: &'r Requirement,
    pub outcome: Outcome,
    /// Set when the requirement is not awaited, because this taint would keep its pod out.
    pub deadlock: Option<&'r Blocker>,
}

#[derive(Debug, PartialEq)]
pub enum Outcome {
    /// It holds, since this time where the object tells one.
    Met(Time),
    Unmet(Wait),
    /// The watch that would tell is not current, the node is unreachable, or the report may be from before a reboot.
    Unknown(Wait),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub reason: &'static str,
    pub message: String,
}

impl<'r> Check<'r> {
    /// The check that shows a finding, and the finding's reason unless the requirement holds.
    pub(super) fn of(applying: &Applying<'r>, finding: Finding) -> (Self, Option<Reason>) {
        let Applying { requirement, deadlock, guess, ref obstacle } = *applying;
        let hindrance = requirement.need.daemon_set().zip(obstacle.as_ref());
        let (outcome, reason, message): (fn(Wait) -> Outcome, _, _) = match finding {
            Finding::Met(since) => return (Self { requirement, outcome: Outcome::Met(since), deadlock }, None),
            Finding::Fails(..) | Finding::Stale(..) if guess == Some(Guess::Labels) => {
                let message = format!("the node's labels may still arrive and bring it under {}", requirement.label);
                (Outcome::Unmet, Reason::LabelsPending, message)
            }
            Finding::Fails(_, message) if let Some((need, taint)) = hindrance => {
                let message = format!("{message}, and its DaemonSet does not tolerate {}", taint.id());
                (Outcome::Unmet, Reason::TaintNotTolerated(need.key.clone(), taint.id()), message)
            }
            Finding::Fails(reason, message) | Finding::Stale(reason, message) => (Outcome::Unmet, reason, message),
            Finding::Unsure(reason, message) | Finding::Unknown(reason, message) => (Outcome::Unknown, reason, message),
        };
        (Self { requirement, outcome: outcome(Wait { reason: reason.name(), message }), deadlock }, Some(reason))
    }

    /// The taints to tolerate to end the deadlock: all of the blocking gate's, so that one edit is enough.
    pub fn missing_tolerations(&self) -> impl Iterator<Item = &'r Blocker> {
        let cause = |blocker: &'r Blocker| (blocker.gate, &blocker.daemon_set);
        let deadlock = self.deadlock.map(cause);
        self.requirement.blockers.iter().filter(move |blocker| Some(cause(blocker)) == deadlock)
    }

    /// What it waits for, unless it holds.
    pub fn wait(&self) -> Option<&Wait> {
        match &self.outcome {
            Outcome::Met(_) => None,
            Outcome::Unmet(wait) | Outcome::Unknown(wait) => Some(wait),
        }
    }
}
