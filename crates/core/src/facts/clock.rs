//! The time of a decision, and when that decision is due again.

use std::time::Duration;

use taintgate_base::Time;

/// How long a node counts as new, its labels may lag, and a pod's old Ready status is distrusted.
pub const GRACE: Duration = Duration::from_secs(120);

/// The time, and the earliest moment that a comparison with it will turn out otherwise.
pub(crate) struct Clock {
    pub now: Time,
    pub deadline: Option<Time>,
    /// Whether the node's own clock was read, so that the decision is due again with its next heartbeat.
    pub heeds_heartbeats: bool,
}

impl Clock {
    pub fn at(now: Time) -> Self {
        Self { now, deadline: None, heeds_heartbeats: false }
    }

    /// Whether the moment has come. If not, the decision is due again then.
    pub fn reached(&mut self, moment: Time) -> bool {
        if self.now < moment {
            self.deadline = Some(self.deadline.map_or(moment, |deadline| deadline.min(moment)));
        }
        self.now >= moment
    }
}
