//! Fencing's three taints. Every other taint, and an out-of-service taint that someone else added, is left as it is.

use taintgate_api::{
    fence::{OUT_OF_SERVICE, episode::Proof},
    keys::FENCING,
};
use taintgate_base::{
    Time,
    taint::{Effect, Taint},
};

use super::Node;

/// A node's taints and our record of the out-of-service taint, to be written together and conditionally.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub taints: Vec<Taint>,
    pub record: Option<String>,
    /// What it does, for an Event.
    pub summary: String,
}

pub fn fencing(effect: Effect) -> Taint {
    Taint { key: FENCING.into(), value: Default::default(), effect, time_added: None }
}

pub fn out_of_service() -> Taint {
    Taint { key: OUT_OF_SERVICE.into(), value: "nodeshutdown".into(), effect: Effect::NoExecute, time_added: None }
}

pub fn has(node: &Node, key: &str) -> bool {
    node.taints.iter().any(|taint| taint.key == key)
}

pub(super) fn any_ours(node: &Node) -> bool {
    node.record.is_some() || has(node, FENCING)
}

/// The proof on which we added this taint, if it is our out-of-service taint.
fn proof_of<'a>(node: &'a Node, taint: &Taint) -> Option<&'a str> {
    let (added, proof) = node.record.as_ref()?.split_once(' ')?;
    (taint.key == OUT_OF_SERVICE && taint.time_added?.to_string() == added).then_some(proof)
}

/// The proof on which we took the node out of service, while our taint stands.
pub(super) fn proof(node: &Node) -> Option<&str> {
    node.taints.iter().find_map(|taint| proof_of(node, taint))
}

fn adding(node: &Node, taint: Taint, record: Option<String>, why: &str) -> Change {
    let summary = format!("added {taint}: {why}");
    Change { taints: node.taints.iter().cloned().chain([taint]).collect(), record, summary }
}

/// Adds the fencing taint with this effect, unless the node has it.
pub(super) fn hold(node: &Node, effect: Effect, why: &str) -> Option<Change> {
    let present = node.taints.iter().any(|taint| taint.key == FENCING && taint.effect == effect);
    (!present).then(|| adding(node, fencing(effect), node.record.clone(), why))
}

/// Removes the fencing taint that evicts, if the node has it.
pub(super) fn end_quarantine(node: &Node, why: &str) -> Option<Change> {
    let mut taints = node.taints.clone();
    let at = taints.iter().position(|taint| taint.key == FENCING && taint.effect == Effect::NoExecute)?;
    let summary = format!("removed {}: {why}", taints.remove(at));
    Some(Change { taints, record: node.record.clone(), summary })
}

pub(super) fn take_out_of_service(node: &Node, proof: Proof, stamp: Time, why: &str) -> Change {
    let taint = Taint { time_added: Some(stamp.second()), ..out_of_service() };
    adding(node, taint, Some(format!("{} {proof}", stamp.second())), why)
}

/// Removes our out-of-service taint and its record, and the fencing taints too if `all`.
pub(super) fn lift(node: &Node, all: bool, why: &str) -> Option<Change> {
    let goes = |taint: &Taint| proof_of(node, taint).is_some() || (all && taint.key == FENCING);
    let (gone, taints): (Vec<_>, Vec<_>) = node.taints.iter().cloned().partition(goes);
    let mut names: Vec<String> = gone.iter().map(Taint::to_string).collect();
    if names.is_empty() {
        node.record.as_ref()?;
        names.push("the record of an out-of-service taint".to_owned());
    }
    Some(Change { taints, record: None, summary: format!("removed {}: {why}", names.join(", ")) })
}
