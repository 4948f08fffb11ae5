//! What a health check's request comes to: when it opens a NodeFence, and what its conditions say.

use taintgate_api::fence::{episode::Phase, power::PowerStep};

use crate::controller::Fence;

/// The reason of a request that is declined because someone may be at work on its node.
pub const IN_MAINTENANCE: &str = "NodeInMaintenance";

/// A request that has no outcome yet.
#[derive(Clone, Copy)]
pub struct Request {
    /// Whether its NodeFence has been opened.
    pub is_begun: bool,
    pub is_timed_out: bool,
}

/// What its conditions say.
#[derive(Debug, PartialEq)]
pub struct Progress {
    /// Absent while it is processed.
    pub succeeded: Option<bool>,
    pub reason: String,
    pub message: String,
}

pub fn failed(reason: &str, message: impl Into<String>) -> Progress {
    Progress { succeeded: Some(false), reason: reason.to_owned(), message: message.into() }
}

/// The node that a request names.
#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    Missing,
    /// By its policy.
    Healthy,
    /// It is failing, and is left alone for this reason.
    InMaintenance(&'static str),
    Failing,
}

/// None if a NodeFence is to be opened.
pub fn progress(request: Request, fence: Option<&Fence>, node: Subject) -> Option<Progress> {
    let succeeded = |reason: &str, message| Progress { succeeded: Some(true), ..failed(reason, message) };
    let status = fence.filter(|fence| !fence.deleting).and_then(|fence| fence.status.as_ref());
    Some(match (status, node) {
        (_, Subject::Missing) => failed("NodeNotFound", "there is no such Node".to_owned()),
        (None, Subject::InMaintenance(why)) => failed(IN_MAINTENANCE, why),
        (_, Subject::Healthy) if !request.is_begun => failed(
            "NodeHealthy",
            "the node is Ready, and has no condition that its NodeFencePolicy lists as unhealthy; list the health check's",
        ),
        (Some(status), _) if status.phase == Phase::Drained => {
            succeeded("Fenced", format!("its pods and volumes are free, on the proof {}", status.proof))
        }
        (_, Subject::Healthy) => succeeded("NodeRecovered", "the node is healthy again".to_owned()),
        _ if request.is_timed_out => failed("TimedOut", "the health check has given up on this request"),
        (Some(status), _) => {
            let waiting = status
                .blocker
                .as_ref()
                .map(|blocker| format!(", and waits with {}: {}", blocker.reason, blocker.message));
            let message = format!("the NodeFence is {}{}", status.phase, waiting.unwrap_or_default());
            Progress { succeeded: None, reason: status.phase.to_string(), message }
        }
        (None, _) if fence.is_some() => Progress {
            succeeded: None,
            reason: "Opening".to_owned(),
            message: "the NodeFence is being opened".to_owned(),
        },
        (None, _) if request.is_begun => failed("FenceDeleted", "the NodeFence was deleted before it had a proof"),
        (None, _) => return None,
    })
}

/// Whether a NodeFence that no request wants any more is to end. One that has a proof in hand, or may have switched
/// its machine off, runs its course.
pub fn is_abandoned(fence: &Fence, is_healthy: Option<bool>) -> bool {
    fence.for_request
        && !fence.deleting
        && fence.phase() <= Phase::Fencing
        && fence.confirmation.is_none()
        && fence.status.iter().flat_map(|status| &status.power).all(|power| power.step == PowerStep::Failed)
        && is_healthy == Some(false)
}
