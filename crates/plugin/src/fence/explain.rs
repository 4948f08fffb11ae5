//! What `kubectl ntp why` says about a node that is being fenced.

use anyhow::Result;
use serde::Serialize;
use taintgate_api::fence::episode::{NodeFenceStatus, Phase, Reason};
use taintgate_cluster::{Client, Error};

use super::read;
use crate::output::{BAD, BOLD, Page};

#[derive(Serialize)]
pub struct Fencing {
    #[serde(flatten)]
    status: Option<NodeFenceStatus>,
    meaning: &'static str,
    fix: Option<String>,
}

/// Someone who may not read NodeFences still gets the rest of the answer, with fencing's taints among the others.
pub async fn explain(client: &Client, node: &str) -> Result<Option<Fencing>> {
    let fence = match read(client, node).await {
        Err(error) if error.downcast_ref().is_some_and(|error: &Error| error.code() == Some(403)) => None,
        other => other?,
    };
    Ok(fence.map(|fence| {
        let ending = fence.metadata.deletion_timestamp.is_some();
        let reason = fence.status.as_ref().and_then(NodeFenceStatus::waits_for);
        let meaning = match fence.status.as_ref().map(|status| status.phase) {
            _ if ending => "its NodeFence is deleted, and the fence controller has yet to remove the taints",
            None => "the fence controller has not looked at it yet",
            Some(Phase::Suspect) => "it takes no new pods, and waits to be admitted to fencing",
            Some(Phase::Admitted) => "it takes no new pods, and keeps its own until there is proof that it has stopped",
            Some(Phase::Fencing) => "its pods are evicted, but move only once there is proof that it has stopped",
            Some(Phase::OutOfService) if reason == Some(&Reason::NodeReturned) => {
                "it was proven to have stopped, and has run since"
            }
            Some(Phase::OutOfService) if reason == Some(&Reason::TaintRemoved) => {
                "it was proven to have stopped, but nothing frees its pods and volumes"
            }
            Some(Phase::OutOfService) if matches!(reason, Some(Reason::WrongMachine | Reason::UnknownProof)) => {
                "its proof does not count, so nothing frees its pods and volumes"
            }
            Some(Phase::OutOfService) => "it has stopped, and Kubernetes is freeing its pods and volumes",
            Some(Phase::Drained) => "its pods and volumes are free, and the machine may be started again",
            Some(Phase::Recovering) => "it is back, and is released once it has stayed healthy",
        };
        let fix = match fence.status.as_ref().filter(|_| !ending) {
            None => Some("if that lasts, check that `taintgate fence controller` runs".to_owned()),
            Some(status) => fix(status, node),
        };
        Fencing { status: fence.status, meaning, fix }
    }))
}

fn fix(status: &NodeFenceStatus, node: &str) -> Option<String> {
    let policy = &status.policy;
    Some(match status.waits_for()? {
        Reason::TooFewHealthy | Reason::MaxConcurrent | Reason::ControlPlane | Reason::WitnessesPending => {
            format!("to go on regardless, power the machine off and run:\nkubectl ntp confirm-off {node}")
        }
        Reason::Paused | Reason::PolicyInvalid => format!("mend the policy:\nkubectl edit nodefencepolicy {policy}"),
        Reason::VolumesRemain => "check the CSI driver's controller; see:\nkubectl get volumeattachments".to_owned(),
        Reason::PowerOnFailed => {
            format!("switch the machine on by hand, and try the fence agent:\nkubectl ntp fence test {node}")
        }
        Reason::Holding => format!("to release it now:\nkubectl delete nodefence {node}"),
        _ => return None,
    })
}

impl Fencing {
    pub fn render(&self, page: &mut Page) {
        let status = self.status.clone().unwrap_or_default();
        let policy =
            if status.policy.is_empty() { "no policy".to_owned() } else { format!("policy {}", status.policy) };
        page.blank();
        page.line(0, BOLD, "fencing", &format!("({policy}): {}", status.phase));
        page.text(2, self.meaning);
        if !status.proof.is_empty() {
            page.text(2, &format!("proof: {}", status.proof));
        }
        if !status.refusal.is_empty() {
            page.line(2, BAD, "refused", &status.refusal);
        }
        if let Some(blocker) = &status.blocker {
            page.line(2, BAD, "waiting", &blocker.reason.to_string());
            page.text(10, &blocker.message);
        }
        self.fix.iter().for_each(|fix| page.fix(10, fix));
    }
}
