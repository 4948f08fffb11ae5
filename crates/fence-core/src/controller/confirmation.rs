//! Whether a confirmation counts.
//!
//! It carries the kubelet's pulse as it was when it was given, so it is judged the same however late that happens.

use taintgate_api::fence::{
    episode::{Confirmation, NodeFenceStatus, Proof},
    pulse::Pulse,
};

use super::{Node, step::Case};

/// Why a confirmation does not count for this node, with this pulse, in this episode.
pub fn refusal(given: &Confirmation, node: &Node, pulse: &Pulse, status: &NodeFenceStatus) -> Option<String> {
    mismatch(given, node, status).or_else(|| {
        let void = given.pulse != *pulse || status.voided.contains(&claim_of(given));
        void.then(|| "the kubelet renewed its Lease or reported after the confirmation, so the machine was on".into())
    })
}

fn mismatch(given: &Confirmation, node: &Node, status: &NodeFenceStatus) -> Option<String> {
    let differs = |what: &str, given: &str, actual: &str| {
        (given != actual).then(|| format!("the confirmation is for the {what} {given:?}, not {actual:?}"))
    };
    (differs("Node UID", &given.node_uid, &node.uid))
        .or_else(|| differs("episode", &given.episode, &status.episode))
        .or_else(|| differs("boot", &given.boot_id, &node.boot_id))
}

pub fn claim_of(confirmation: &Confirmation) -> String {
    format!("{} {}", Proof::Confirmation, confirmation.at)
}

impl Case<'_> {
    pub fn pulse(&self) -> Pulse {
        Pulse { lease_renew_time: self.view.evidence.lease.clone(), ready_heartbeat_time: self.node.heartbeat.clone() }
    }

    /// The same as [`Self::is_confirmed`], once that has been asked.
    pub fn has_confirmation(&self, status: &NodeFenceStatus) -> bool {
        self.fence.confirmation.is_some() && status.refusal.is_empty()
    }

    /// Whether there is a confirmation that counts. Notes why one does not, and voids one that the kubelet outlived.
    pub fn is_confirmed(&self, status: &mut NodeFenceStatus) -> bool {
        status.refusal.clear();
        let Some(given) = &self.fence.confirmation else { return false };
        let Some(why) = refusal(given, self.node, &self.pulse(), status) else { return true };
        if mismatch(given, self.node, status).is_none() && !status.voided.contains(&claim_of(given)) {
            status.voided.push(claim_of(given));
        }
        status.refusal = why;
        false
    }
}
