//! A group of held nodes in words: its cause and its fix.

use serde::Serialize;
use taintgate_base::{Text, taint::TaintId};
use taintgate_core::{
    engine::Engine,
    rules::{Requirement, need::Reason},
};

use super::{
    causes::{self, Cause},
    evidence::Evidence,
    gate,
    suspects::{self, Sign, Suspect},
};
use crate::{kept_out::joined, lease};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    pub reason: &'static str,
    pub requirement: Option<Text>,
    pub policies: Vec<Text>,
    pub cause: String,
    pub fix: String,
    /// The workload that either cause blames.
    #[serde(skip)]
    pub suspect: Option<String>,
    /// A less likely cause.
    pub alternative: Option<Alternative>,
    pub untainted: usize,
    pub nodes: Vec<Text>,
}

#[derive(Serialize)]
pub struct Alternative {
    pub cause: String,
    pub fix: String,
}

/// A cause and its fix.
type Explanation = (String, String);

pub struct Scene<'a> {
    pub engine: &'a Engine,
    pub suspects: &'a [Suspect],
    pub operator_running: Option<bool>,
}

impl Scene<'_> {
    pub fn describe(&self, group: &causes::Group<'_>, evidence: Option<Evidence>) -> Group {
        let node = group.nodes[0];
        let untaint = |id: &TaintId| match group.nodes.len() {
            1 => format!("kubectl taint node {node} {id}-"),
            _ => format!("kubectl taint node {node} {id}-   # and so on each"),
        };
        let (mut alternative, mut suspect) = (None, None);
        let (reason, (cause, fix)) = match (&group.cause, group.example) {
            (Cause::Unmet(_, name, _), Some((requirement, reason))) => {
                let (likeliest, other, blamed) = self.unmet(group, requirement, reason, evidence);
                alternative = other.map(|(cause, fix)| Alternative { cause, fix });
                suspect = blamed.map(Suspect::name);
                (*name, likeliest)
            }
            (Cause::Unmet(..) | Cause::Unreachable, _) => {
                let fix = gate::fix(self.engine, &Reason::NodeUnreachable(None), node);
                (Reason::NodeUnreachable(None).name(), ("the kubelet has stopped reporting".to_owned(), fix))
            }
            (Cause::Frozen(policy, reason, problem), _) => {
                let fix = format!("{}; see:\nkubectl describe ntp {policy}", problem.advice());
                (*reason, (format!("{}, so the policy releases no node", problem.cause), fix))
            }
            (Cause::ReleaseDelay | Cause::Unreleased, _) if self.operator_running == Some(false) => {
                let cause = "nothing is awaited any more, but no operator runs to remove the taint";
                ("OperatorNotRunning", (cause.to_owned(), format!("start it; see:\n{}", lease::PODS)))
            }
            (Cause::ReleaseDelay, _) => {
                ("ReleaseDelay", ("every requirement holds, and releaseDelay is running".to_owned(), "wait".to_owned()))
            }
            (Cause::Unreleased, _) => {
                let cause = "nothing is awaited any more, but no operator has removed the taint";
                ("NotReleased", (cause.to_owned(), "if that lasts, find out why:\nkubectl ntp check".to_owned()))
            }
            (Cause::Stranded(id, problem), _) => {
                let fix = format!("{}, or run:\n{}", problem.advice(), untaint(id));
                ("TaintStranded", (format!("{}, so nothing removes {id}", problem.cause), fix))
            }
            (Cause::Orphan(id), _) => {
                let fix = format!("create its policy, or run:\n{}", untaint(id));
                ("TaintStranded", (format!("no policy has the taint {id}, so nothing removes it"), fix))
            }
            (Cause::UnknownGate(id), _) => {
                let fix = "if the operator runs as Nidhogg, pass its config:\nkubectl ntp why --config-file FILE";
                ("UnknownGate", (format!("no policy explains {id}"), fix.to_owned()))
            }
            (Cause::Fencing, _) => {
                let fix = format!("see where that stands:\nkubectl ntp why {node}");
                ("Fencing", ("the node has failed, and is being fenced".to_owned(), fix))
            }
        };
        Group {
            reason,
            requirement: if let Cause::Unmet(label, ..) = group.cause { Some(label.clone()) } else { None },
            policies: group.policies.iter().copied().cloned().collect(),
            cause,
            fix,
            suspect,
            alternative,
            untainted: group.untainted,
            nodes: group.nodes.iter().copied().cloned().collect(),
        }
    }

    /// The likeliest explanation, any other, and the workload that one of them blames. A workload's mere role does not outweigh a crash.
    fn unmet(
        &self,
        group: &causes::Group<'_>,
        requirement: &Requirement,
        reason: &Reason,
        evidence: Option<Evidence>,
    ) -> (Explanation, Option<Explanation>, Option<&Suspect>) {
        let may_need_another = !evidence.as_ref().is_some_and(|evidence| evidence.is_conclusive)
            && !matches!(
                reason,
                Reason::DaemonSetPodMissing { .. } | Reason::TaintNotTolerated { .. } | Reason::PodStale { .. }
            );
        let (cause, fix) = match evidence {
            Some(Evidence { cause, fix, .. }) => (cause, fix),
            None => (reason.to_string(), None),
        };
        let (has_own_fix, own) =
            (fix.is_some(), (cause, fix.unwrap_or_else(|| gate::fix(self.engine, reason, group.nodes[0]))));
        let suspect = suspects::of(requirement, &group.taints, self.suspects).filter(|_| may_need_another);
        let Some((suspect, sign)) = suspect else { return (own, None, None) };
        let kept_out = format!("{} does not tolerate {}", suspect.name(), joined(&suspect.taints));
        let tolerate = format!("add the toleration:\n{}", suspect.fix);
        if sign == Sign::Role && has_own_fix {
            return (own, Some((kept_out, tolerate)), Some(suspect));
        }
        let symptom = reason.gist().unwrap_or(reason.name().into());
        ((format!("{symptom}, probably because {kept_out}"), tolerate), has_own_fix.then_some(own), Some(suspect))
    }
}
