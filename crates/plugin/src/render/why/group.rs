//! A group of nodes in words. What is known comes first, and a guess is marked as one.

use std::time::Duration;

use serde::Serialize;
use taintgate_api::duration;
use taintgate_base::{Text, Time, taint::TaintId, text::one_line};
use taintgate_core::{
    decide::{Opening, Verdict},
    facts::jobs::Stage,
    rules::need::{Reason, Shortfall},
};

use crate::{
    analyse::{
        Fix, Snapshot, Step,
        evidence::{Evidence, Observed},
        why::{Group, Hold, Standing, step_for},
    },
    render::{BAD, BOLD, Page, WARN, count, fitting, joined, some_of},
};

/// Three lines.
pub const LONGEST_CAUSE: usize = 220;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explained {
    reason: &'static str,
    requirement: Option<Text>,
    policies: Vec<Text>,
    cause: String,
    fix: Fix,
    /// A guess at the cause behind it.
    alternative: Option<Alternative>,
    starting: bool,
    /// When the first of the nodes came to be held.
    since: Option<Time>,
    shared_labels: Vec<String>,
    untainted: usize,
    nodes: Vec<Text>,
    #[serde(skip)]
    pub standing: Standing,
    #[serde(skip)]
    held_for: Option<Duration>,
    /// Whether no gate at all holds any of the nodes.
    #[serde(skip)]
    takes_workloads: bool,
}

#[derive(Serialize)]
struct Alternative {
    cause: String,
    fix: Fix,
}

/// What to do about an unmet requirement on this node.
fn fix(snapshot: &Snapshot<'_>, reason: &Reason, node: &Text) -> Fix {
    let advice = match reason {
        Reason::PodNotReady { .. } => "find out why the pod is not ready",
        Reason::DaemonSetPodMissing { .. } => "find out why no pod is created",
        Reason::TaintNotTolerated { .. } => {
            "the gate stays closed until that taint goes. If it is there to stay, leave the node out of the policy's nodeSelector, or let the DaemonSet in"
        }
        Reason::NodeUnreachable(_) | Reason::PodMarkedNotReady(_) => "bring the node's kubelet back. To see the node",
        Reason::PodMissing { .. } => "start such a pod on the node, with a toleration of the taint",
        Reason::PodStale { .. } => "wait until the kubelet reports the pod again, or the node has been Ready for 2m",
        Reason::LabelsPending { .. } => {
            "wait for the node's initialization. This hold ends when the node is 2m old at most"
        }
        Reason::NotTargeted { .. } | Reason::NoneTargeted { .. } => {
            "start whatever sets that label, or narrow the policy's nodeSelector"
        }
        Reason::DaemonSetNotFound { .. } => "create the DaemonSet, or correct its name or selector in the policy",
        Reason::CsiDriverMissing(_) => "check the driver's node plugin and its registrar. To see what is registered",
        Reason::ResourceMissing(_) => "check the device plugin that offers it. To see the node",
        Reason::ConditionNotMet(_) => "check whatever reports the condition. To see the node",
        Reason::Devices(Shortfall::TooFew { .. }) => {
            "check the name in the policy, the driver and the hardware. To see the node"
        }
        Reason::Devices(Shortfall::NoCount { .. }) => {
            "correct the label, or atLeastFromLabel in the policy. To see the node's labels"
        }
        Reason::Devices(Shortfall::Unserved { .. }) => {
            "name the devices' resource in the policy, or upgrade the cluster"
        }
        Reason::LabelMismatch { .. } => "check whatever sets that label. To see the node's labels",
        Reason::Job(job) => match job.run.stage {
            Stage::Failed => "read its log. Once the node is repaired, run it again",
            Stage::CouldNotRun => "check the command in its PodTemplate, and then run it again",
            Stage::Pending => "find out why its pod does not start. An edit of the PodTemplate takes effect by itself",
            Stage::Running => "wait. To see its log",
            Stage::Blocked => "correct that, and the Job starts by itself",
            _ => "wait. It starts once the requirements before it are met",
        },
        Reason::NotListed(_) => "run this again",
    };
    let retest = reason.job().filter(|job| job.run.stage.has_failed()).map(|_| Step::on("ntp retest", node));
    Fix::new(advice, step_for(snapshot, reason, node).into_iter().chain(retest))
}

/// The same, with what its pod has shown.
pub fn fix_by(observed: Option<&Observed>, snapshot: &Snapshot<'_>, reason: &Reason, node: &Text) -> Fix {
    match observed {
        Some((_, Some(key))) => Fix::new(
            "its latest release is ready on no node, so roll that back",
            [Step::Object("rollout undo daemonset", key.clone())],
        ),
        Some((evidence, _)) if let Some(logs) = evidence.logs() => Fix::new("read its log", [logs]),
        Some((Evidence::CannotPull { .. }, _)) => {
            Fix::new("check the image's name and the node's access to its registry", step_for(snapshot, reason, node))
        }
        _ => fix(snapshot, reason, node),
    }
}

/// The same for a node that is starting.
pub fn wait(snapshot: &Snapshot<'_>, reason: &Reason, node: &Text) -> Fix {
    let look = step_for(snapshot, reason, node);
    Fix::new(
        format!("none yet, since the node is starting{}", if look.is_some() { ". To look anyway" } else { "" }),
        look,
    )
}

/// Why a gate is open on a node that fails it. It completes "because ...".
pub fn opening(opening: Opening) -> &'static str {
    match opening {
        Opening::Bypassed => "an override or the bypass label applies",
        Opening::Capped => "retaint.max is reached",
        Opening::Brief => "the failure has not lasted for retaint.after, or retaint.max is reached",
        Opening::Startup => "mode Startup holds a node only once in each boot",
        Opening::TimedOut => "the timeout has opened the gate",
        Opening::Doubt => "nothing is known to fail",
        Opening::NothingAwaited => "nothing is awaited",
    }
}

impl Evidence {
    pub(super) fn words(&self, reason: &Reason) -> String {
        let last_line = |text: &Text| {
            text.lines().rfind(|line| !line.trim().is_empty()).map(|line| format!(": {line}")).unwrap_or_default()
        };
        let gist = reason.gist().unwrap_or_default();
        match self {
            Self::Unscheduled => format!("its pod is {gist}"),
            Self::Warned(message) => format!("{gist}: {message}"),
            Self::Refused(message) => {
                format!("its pods are refused: {}", message.trim_start_matches("Error creating: "))
            }
            // The message begins with the image again, and ends with the registry's own words.
            Self::CannotPull { reason, image, message } => {
                format!(
                    "{reason}: cannot pull the image {image}{}",
                    message.rsplit_once(": ").map(|(_, last)| format!(": {last}")).unwrap_or_default()
                )
            }
            Self::Exits { container, end, .. } => {
                let how = end
                    .as_ref()
                    .map(|(code, reason, message)| format!(" with code {code} ({reason}){}", last_line(message)));
                format!("CrashLoopBackOff: the container {container} keeps exiting{}", how.unwrap_or_default())
            }
            Self::Stuck { reason, message } => format!("{reason}{}", last_line(message)),
        }
    }
}

impl Explained {
    pub fn new(snapshot: &Snapshot<'_>, group: &Group<'_>, operator_running: Option<bool>) -> Self {
        let nodes: Vec<Text> = group.nodes.iter().map(|node| node.name.clone()).collect();
        let untaint =
            |taint: &TaintId| [Step::Untaint { nodes: nodes.iter().take(20).cloned().collect(), taint: taint.clone() }];
        let is_done = "every requirement is met";
        let (reason, cause, fix) = match (&group.hold, group.example) {
            (Hold::Unmet(_, name, _), Some((_, reason))) => {
                let cause =
                    group.observed.as_ref().map_or_else(|| reason.to_string(), |(evidence, _)| evidence.words(reason));
                match group.standing {
                    Standing::Starting => (*name, cause, wait(snapshot, reason, &nodes[0])),
                    _ => (*name, cause, fix_by(group.observed.as_ref(), snapshot, reason, &nodes[0])),
                }
            }
            (Hold::Unmet(..) | Hold::Unreachable, _) => {
                let reason = Reason::NodeUnreachable(None);
                (reason.name(), "the kubelet has stopped reporting".to_owned(), fix(snapshot, &reason, &nodes[0]))
            }
            (Hold::Frozen(policy, reason, problem), _) => (
                *reason,
                format!("{}, so the policy releases no node", problem.cause),
                Fix::new(format!("{}. To see the policy", problem.advice()), [Step::on("describe ntp", policy)]),
            ),
            (Hold::ReleaseDelay | Hold::Unreleased, _) if operator_running == Some(false) => (
                "OperatorNotRunning",
                "nothing is awaited any more, but no operator runs to remove the taint".to_owned(),
                Fix::new("start it. To see its pods", [Step::SHOW_OPERATOR]),
            ),
            (Hold::ReleaseDelay, _) => {
                ("ReleaseDelay", format!("{is_done}, and releaseDelay is running"), Fix::new("wait", []))
            }
            (Hold::Unreleased, _) => (
                "NotReleased",
                "nothing is awaited any more, but no operator has removed the taint".to_owned(),
                Fix::new("if that lasts, find out why", [Step::Kubectl("ntp check")]),
            ),
            (Hold::Stranded(taint, problem), _) => (
                "TaintStranded",
                format!("{}, so nothing removes {taint}", problem.cause),
                Fix::new(format!("{}, or remove the taint", problem.advice()), untaint(taint)),
            ),
            (Hold::Orphan(taint), _) => (
                "TaintStranded",
                format!("no policy has the taint {taint}, so nothing removes it"),
                Fix::new("create its policy, or remove the taint", untaint(taint)),
            ),
            (Hold::UnknownGate(taint), _) => (
                "UnknownGate",
                format!("no policy explains {taint}"),
                Fix::new(
                    "if the operator runs as Nidhogg, pass its config",
                    [Step::Kubectl("ntp why --config-file FILE")],
                ),
            ),
            (Hold::Fencing, _) => (
                "Fencing",
                "the node has failed, and is being fenced".to_owned(),
                Fix::new("see where that stands", [Step::on("ntp why", &nodes[0])]),
            ),
        };
        let decisions = nodes.iter().filter_map(|name| snapshot.decision(name));
        let alternative = group.guess.as_ref().map(|guess| Alternative {
            cause: format!("it may need {}, which does not tolerate {}", guess.workload, joined(&guess.taints)),
            fix: Fix::new("if so, add the toleration", [guess.step.clone()]),
        });
        Self {
            reason,
            requirement: if let Hold::Unmet(label, ..) = group.hold { Some(label.clone()) } else { None },
            policies: group.policies.iter().copied().cloned().collect(),
            cause,
            fix,
            alternative,
            starting: group.standing == Standing::Starting,
            since: group.since.map(Time::second),
            shared_labels: group.labels.clone(),
            untainted: group.untainted,
            takes_workloads: !decisions.flat_map(|(_, decision)| &decision.verdicts).any(Verdict::holds_node),
            nodes,
            standing: group.standing,
            held_for: group.since.map(|since| snapshot.now.second().since(since.second())),
        }
    }

    pub fn render(&self, page: &mut Page) {
        let subject = self.requirement.as_ref().map(|label| one_line(label, 120));
        let (style, what) = match (self.standing, subject) {
            (Standing::Held, Some(label)) => (BOLD, format!("waiting for {label}")),
            (Standing::Held, None) => (BOLD, self.reason.to_owned()),
            (Standing::Open(_), Some(label)) if !self.takes_workloads => (BAD, format!("not held for {label}")),
            (Standing::Open(_), label) => (BAD, format!("taking workloads without {}", label.unwrap_or_default())),
            (Standing::Starting, label) => {
                (BOLD, format!("starting, and waiting for {}", label.as_deref().unwrap_or("releaseDelay")))
            }
        };
        let of = if self.policies.is_empty() { String::new() } else { format!(" ({})", some_of(&self.policies)) };
        page.blank();
        let up_to = if self.nodes.len() > 1 { "up to " } else { "" };
        let held_for =
            self.held_for.map(|time| format!(", held for {up_to}{}", duration::format(time))).unwrap_or_default();
        page.line(0, style, &format!("{}:", count(self.nodes.len(), "node")), &format!("{what}{of}{held_for}"));
        page.text(2, &one_line(&self.cause, LONGEST_CAUSE));
        page.text(2, &format!("on {}", fitting(&self.nodes)));
        if !self.shared_labels.is_empty() {
            page.text(2, &format!("Unlike the healthy nodes, these have {}.", some_of(&self.shared_labels)));
        }
        match self.standing {
            Standing::Starting => return,
            Standing::Open(why) => page.text(2, &format!("The gate is open because {}.", opening(why))),
            Standing::Held if self.untainted > 0 => {
                page.line(2, BAD, &format!("{} of them lack the taint so far,", self.untainted), "and take workloads.")
            }
            Standing::Held => {}
        }
        page.fix(2, &self.fix);
        if let Some(Alternative { cause, fix }) = &self.alternative {
            page.line(2, WARN, "A guess:", cause);
            page.fix(2, fix);
        }
    }
}
