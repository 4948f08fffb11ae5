//! What `kubectl ntp why` says about a node that is being fenced.

use serde::Serialize;
use taintgate_api::fence::{
    NodeFence,
    episode::{NodeFenceStatus, Phase, Reason},
};
use taintgate_base::Text;

use super::{BAD, BOLD, Page};
use crate::analyse::{Fix, Step};

#[derive(Serialize)]
pub struct Fencing {
    #[serde(flatten)]
    status: Option<NodeFenceStatus>,
    meaning: &'static str,
    fix: Option<Fix>,
}

impl Fencing {
    pub fn of(fence: NodeFence, node: &Text) -> Self {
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
            None => Some(Fix::new("if that lasts, check that `taintgate fence controller` runs", [])),
            Some(status) => fix(status, node),
        };
        Self { status: fence.status, meaning, fix }
    }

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
            page.text(4, &blocker.message);
        }
        self.fix.iter().for_each(|fix| page.fix(2, fix));
    }
}

fn fix(status: &NodeFenceStatus, node: &Text) -> Option<Fix> {
    let (advice, step) = match status.waits_for()? {
        Reason::TooFewHealthy | Reason::MaxConcurrent | Reason::ControlPlane | Reason::WitnessesPending => {
            ("to go on regardless, power the machine off and run", Step::on("ntp confirm-off", node))
        }
        Reason::Paused | Reason::PolicyInvalid => {
            ("fix the policy", Step::on("edit nodefencepolicy", &status.policy.as_str().into()))
        }
        Reason::VolumesRemain => {
            ("check the CSI driver's controller. To see what remains", Step::Kubectl("get volumeattachments"))
        }
        Reason::PowerOnFailed => {
            ("switch the machine on by hand, and try the fence agent", Step::on("ntp fence test", node))
        }
        Reason::Holding => ("to release it now", Step::on("delete nodefence", node)),
        _ => return None,
    };
    Some(Fix::new(advice, [step]))
}
