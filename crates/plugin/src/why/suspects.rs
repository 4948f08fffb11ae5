//! The workloads that the gates keep out, and which of them an unmet requirement probably waits for.
//!
//! Kubernetes does not record what needs what, so this goes by names and by how a pod is made.

use std::collections::BTreeSet;

use taintgate_base::{Key, taint::TaintId};
use taintgate_core::rules::Requirement;

use crate::{kept_out::KeptOut, pending::Pending, workload::is_named_like};

pub struct Suspect {
    pub kind: String,
    pub key: Key,
    pub taints: BTreeSet<TaintId>,
    /// The command that lets it in.
    pub fix: String,
    host_network: bool,
}

impl From<Pending> for Suspect {
    fn from(Pending { kind, key, taints, host_network, fix, .. }: Pending) -> Self {
        Self { kind: kind.to_string(), key, taints, fix, host_network }
    }
}

impl Suspect {
    pub fn of_daemon_set(kept_out: KeptOut, fix: String) -> Self {
        Self { kind: "DaemonSet".to_owned(), key: kept_out.key, taints: kept_out.taints, fix, host_network: false }
    }

    /// Its kind and name.
    pub fn name(&self) -> String {
        format!("{} {}", self.kind, self.key)
    }

    fn sign(&self, requirement: &Requirement) -> Option<Sign> {
        let runs_others = ["operator", "cloud-controller"].iter().any(|word| self.key.name.contains(word));
        match is_named_like(&self.key, &requirement.label) {
            true => Some(Sign::Name),
            false => (self.kind != "DaemonSet" && (runs_others || self.host_network)).then_some(Sign::Role),
        }
    }
}

/// What suggests that a requirement needs a workload. The strongest comes last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sign {
    /// It is an operator, or is made to run before the pod network does.
    Role,
    Name,
}

/// The likeliest of those that these taints keep out.
pub fn of<'s>(
    requirement: &Requirement,
    taints: &BTreeSet<TaintId>,
    all: &'s [Suspect],
) -> Option<(&'s Suspect, Sign)> {
    let kept_out = all.iter().filter(|suspect| !suspect.taints.is_disjoint(taints));
    kept_out.filter_map(|suspect| Some((suspect, suspect.sign(requirement)?))).rev().max_by_key(|(_, sign)| *sign)
}
