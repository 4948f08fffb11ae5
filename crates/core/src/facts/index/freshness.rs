//! Whether a report describes the machine as it is now, or an earlier boot, or an earlier Node of its name.
//!
//! The API server keeps showing the old statuses until they are written anew. Two kinds of evidence tell them apart,
//! and neither sets one machine's clock against another's:
//!
//! - **Dates.** The kubelet dates its pods, its heartbeats and its Event `Rebooted` by the node's clock.
//! - **Order.** This process saw a report change after it saw the boot begin.
//!
//! Where a condition has to be judged by its dates, its reporter is taken to run on the node.

use std::time::Duration;

use taintgate_api::policy::ConditionStatus;
use taintgate_base::Time;

use super::{Era, Origin, Sighting};
use crate::facts::{
    Condition, Node,
    clock::{Clock, GRACE},
};

/// Twice the longest that a kubelet, by default, leaves its heartbeat in the Node unchanged.
const SILENCE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Age {
    Fresh,
    /// The boot began unseen, and the report could be from either side of it.
    Unsure,
    Stale,
}

/// Judges reports for a gate that has not opened in this boot.
#[derive(Clone, Copy)]
pub(crate) struct Freshness<'a> {
    pub node: &'a Node,
    pub sighting: &'a Sighting,
    /// Whether this is a later boot, and not the one in which the Node was created.
    pub rebooted: bool,
    /// The earliest time that is known to lie in this boot, on the node's clock.
    pub began: Option<Time>,
    pub set_back: bool,
    /// Whether a report that is [`Age::Unsure`] counts. It does for a gate that meets a running node for the first time.
    pub trusting: bool,
}

impl Freshness<'_> {
    /// For a pod that turned Ready or started a container at this time, and was seen to change in this era.
    pub fn of_pod(&self, dated: Time, changed: Era, clock: &mut Clock) -> Age {
        let renewed = changed >= self.sighting.era;
        let is_from_the_future = || self.node.heartbeat().is_some_and(|beat| dated >= beat + SILENCE);
        let age = match (self.sighting.origin, self.began) {
            (Origin::Joined { first: true }, _) if !self.rebooted && renewed => Age::Fresh,
            (Origin::Listed, None) if !self.rebooted => Age::Fresh,
            (Origin::Rebooted { .. }, _) if self.set_back && !renewed => Age::Stale,
            (Origin::Listed, _) if self.set_back && !renewed => Age::Unsure,
            (Origin::Listed, _) if self.rebooted && !renewed && is_from_the_future() => Age::Stale,
            (_, Some(began)) if dated >= began => Age::Fresh,
            // A change proves nothing against a date: the watch of pods may be catching up with the boot before.
            (_, None) if renewed => Age::Fresh,
            _ => self.doubt(),
        };
        self.bounded(age, clock)
    }

    /// A condition is part of the Node, so its order is certain, while its reporter may run on another machine. So its
    /// dates serve only where no order was seen.
    pub fn of_condition(&self, condition: &Condition, clock: &mut Clock) -> Age {
        let age = match (self.sighting.origin, self.began) {
            _ if !self.rebooted || !self.sighting.unchanged.contains(&condition.kind) => Age::Fresh,
            (Origin::Rebooted { .. }, _) => Age::Stale,
            (_, Some(began)) if condition.since.max(condition.reported) >= began => Age::Fresh,
            _ => self.doubt(),
        };
        self.bounded(age, clock)
    }

    /// For a report that nothing shows to be fresh: it is stale if the boot's very start is known.
    fn doubt(&self) -> Age {
        match self.sighting.origin != Origin::Listed || self.sighting.announced.is_some() {
            true => Age::Stale,
            false => Age::Unsure,
        }
    }

    /// Some reports are never made anew, as the pods' of a kubelet that only registered again. So every report counts
    /// once the node has been Ready for [`GRACE`], by this process's clock or, for what that missed, by the node's.
    fn bounded(&self, age: Age, clock: &mut Clock) -> Age {
        clock.heeds_heartbeats |= age != Age::Fresh;
        let Some(ready_seen) = self.sighting.ready_seen.filter(|_| age != Age::Fresh) else { return age };
        let ready_since = self.node.condition("Ready").map(|ready| ready.since);
        let long_before = self.sighting.origin == Origin::Listed
            && self.began.is_some_and(|began| {
                self.node.heartbeat().is_some_and(|beat| beat >= ready_since.unwrap_or(began).max(began) + GRACE)
            });
        let counts = (age == Age::Unsure && self.trusting) || long_before || clock.reached(ready_seen + GRACE);
        if counts { Age::Fresh } else { age }
    }
}

/// When the Node was created, on its own clock. The kubelet's conditions date from then, unless all have changed since.
pub(crate) fn registered(node: &Node, sighting: &Sighting) -> Option<Time> {
    let own = node
        .conditions
        .iter()
        .filter(|condition| condition.is_kubelets() && condition.status != ConditionStatus::Unknown);
    own.map(|condition| condition.since).chain(sighting.heartbeat).min()
}
