//! What taintgate keeps of a pod: of an agent's whether it is ready, and of a workload's when it started.

use std::fmt;

use taintgate_base::{
    Key, Text, Time,
    selector::{Labels, SharedLabels},
    taint::Toleration,
    text::one_line,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub name: Text,
    /// The node it is bound to or, for a DaemonSet's pod that is not bound yet, meant for.
    pub node: Option<Text>,
    /// The DaemonSet that controls it.
    pub daemon_set: Option<Text>,
    pub state: PodState,
    pub labels: SharedLabels,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PodState {
    /// Bound, not terminating, and `Ready=True`.
    Ready {
        since: Time,
        /// When a container last started.
        started: Time,
    },
    /// A Job's pod has ended well, at this time.
    Succeeded(Time),
    NotReady(Trouble),
    /// Not Ready by the word of the node lifecycle controller, which knows nothing of its containers.
    MarkedNotReady,
}

/// What stands in place of the kubelet's reason for a Job's pod that is Ready.
pub const JOB_RUNS: &str = "its Job has not succeeded yet";

/// Why a pod is not ready.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    /// With the scheduler's reason and message, if it has given any.
    Unscheduled(Option<Text>),
    Terminating,
    /// With the kubelet's reason.
    Reported(Text),
}

/// How far a pod is on its node. The most present comes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Presence {
    /// The scheduler says that its node selector rules the node out.
    Refused,
    Unbound,
    Terminating,
    Bound,
}

impl PodState {
    pub(crate) fn presence(&self) -> Presence {
        match self {
            Self::NotReady(Trouble::Terminating) => Presence::Terminating,
            // The scheduler gives the plugin that refused in no other form.
            Self::NotReady(Trouble::Unscheduled(Some(refusal))) if refusal.contains("node affinity/selector") => {
                Presence::Refused
            }
            Self::NotReady(Trouble::Unscheduled(_)) => Presence::Unbound,
            Self::NotReady(Trouble::Reported(_)) | Self::MarkedNotReady | Self::Ready { .. } | Self::Succeeded(_) => {
                Presence::Bound
            }
        }
    }
}

impl Default for PodState {
    fn default() -> Self {
        Self::NotReady(Trouble::Reported("Pending".into()))
    }
}

impl Trouble {
    /// In words that are the same on every node with that trouble, and from minute to minute.
    pub fn gist(&self) -> Text {
        match self {
            Self::Unscheduled(Some(refusal))
                if let Some((_, counts)) = refusal.split_once(" nodes are available: ") =>
            {
                one_line(&Self::Unscheduled(Some(unnumbered(counts).into())).to_string(), 120).into()
            }
            // The kubelet alternates between the two.
            Self::Reported(reason) if *reason == "ErrImagePull" => "ImagePullBackOff".into(),
            Self::Reported(reason) => reason.clone(),
            Self::Unscheduled(_) | Self::Terminating => self.to_string().into(),
        }
    }
}

/// The scheduler counts each refusal. Every other node refuses a DaemonSet's pod for its affinity.
fn unnumbered(refusals: &str) -> String {
    let sentence = refusals.split(". ").next().unwrap_or_default().trim_end_matches('.');
    let refusals = sentence.split(", ").map(|part| part.trim_start_matches(|c: char| c.is_ascii_digit()).trim_start());
    let (affinity, own): (Vec<&str>, Vec<&str>) = refusals.partition(|part| part.ends_with("[NodeAffinity]"));
    if own.is_empty() { affinity } else { own }.join(", ")
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unscheduled(None) => f.write_str("not scheduled"),
            Self::Unscheduled(Some(refusal)) => write!(f, "not scheduled: {refusal}"),
            Self::Terminating => f.write_str("Terminating"),
            Self::Reported(reason) => f.write_str(reason),
        }
    }
}

/// A pod of a node, whatever it is for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WorkloadPod {
    pub key: Key,
    pub uid: Text,
    pub labels: Labels,
    pub tolerations: Vec<Toleration>,
    /// Its controller's kind and name.
    pub controller: Option<(Text, Text)>,
    pub is_mirror: bool,
    pub is_on_host_network: bool,
    /// Whether its restart policy lets it end, as a Job's does. Its controller would count an eviction as a failure.
    pub runs_to_completion: bool,
    /// On the API server's clock. The times from `accepted` on are on the node's.
    pub created: Time,
    /// When the scheduler gave it its node, on the same clock.
    pub scheduled: Option<Time>,
    /// When the kubelet first took it on, in whichever boot.
    pub accepted: Option<Time>,
    /// When its sandbox was ready. Absent if it has none, has ended or is terminating.
    pub sandbox: Option<Time>,
    /// Whether any of its containers has started. One that keeps crashing has.
    pub has_started: bool,
    /// Whether it has neither ended nor is terminating.
    pub is_live: bool,
    /// When a container last started.
    pub started: Option<Time>,
    /// The latest start of a container that has since ended and been started again.
    pub earlier_run: Option<Time>,
}

impl WorkloadPod {
    /// Whether it is live, and not one that every node gets.
    pub fn is_workload(&self) -> bool {
        self.is_live && !self.is_mirror && self.controller.as_ref().is_none_or(|(kind, _)| *kind != "DaemonSet")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_schedulers_counts_and_the_other_nodes_are_left_out() {
        let refused =
            |rest: &str| Trouble::Unscheduled(Some(format!("Unschedulable: 0/500 nodes are available: {rest}").into()));
        let others = "499 node(s) didn't satisfy plugin(s) [NodeAffinity]";
        let cases = [
            (
                refused(&format!("1 Insufficient cpu, {others}. preemption: 0/500 nodes")),
                "not scheduled: Insufficient cpu",
            ),
            (refused("1 Insufficient cpu, 1 Too many pods."), "not scheduled: Insufficient cpu, Too many pods"),
            (refused(others), "not scheduled: node(s) didn't satisfy plugin(s) [NodeAffinity]"),
            (Trouble::Reported("ErrImagePull".into()), "ImagePullBackOff"),
            (Trouble::Reported("CrashLoopBackOff".into()), "CrashLoopBackOff"),
        ];
        for (trouble, gist) in cases {
            assert_eq!(trouble.gist(), gist);
        }
    }

    #[test]
    fn a_kubelets_reason_never_makes_a_bound_pod_count_as_anything_else() {
        for reason in ["Terminating", "not scheduled: node affinity/selector"] {
            assert_eq!(PodState::NotReady(Trouble::Reported(reason.into())).presence(), Presence::Bound);
        }
    }
}
