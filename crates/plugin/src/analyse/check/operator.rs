//! Whether an operator runs, by its Lease and by work that stays undone.

use std::collections::BTreeSet;

use taintgate_api::status::WATCH_FAILING;
use taintgate_base::Time;
use taintgate_core::{engine::Engine, facts::record::Stored, rules::MirrorChange};

use crate::analyse::{Cause, Finding, Step, decisions};

/// With its `namespace/name`.
pub enum Lease {
    Held(String),
    Lapsed(String),
    /// There is none, as without `--leader-election`.
    Absent,
}

/// The objects that a running operator would have written by now.
pub fn undone(engine: &Engine, lease: &Lease, now: Time) -> BTreeSet<String> {
    let reports = |summary| engine.index().policies().any(|policy| policy.status.summary == summary);
    let is_led = matches!(lease, Lease::Held(_));
    if matches!(lease, Lease::Lapsed(_)) || (is_led && reports(WATCH_FAILING)) {
        return BTreeSet::new();
    }
    let unobserved =
        engine.index().policies().filter(|policy| policy.status.observed_generation != Some(policy.generation));
    let mirrors = engine.mirror_changes().iter().map(|change| match change {
        MirrorChange::Create { name, .. } | MirrorChange::Update { name, .. } | MirrorChange::Delete { name, .. } => {
            name
        }
    });
    let mut undone: BTreeSet<String> =
        unobserved.map(|policy| &policy.name).chain(mirrors).map(|name| format!("policy/{name}")).collect();
    if !reports("WriteDenied") {
        // A leader remembers more of a recorded node than a snapshot shows, and may be right to leave it.
        let due = decisions(engine, now)
            .into_iter()
            .filter(|(node, decision)| decision.patch.is_some() && (!is_led || node.record == Stored::Absent));
        undone.extend(due.map(|(node, _)| format!("node/{}", node.name)));
    }
    undone
}

/// `neglected` is what has stayed undone for longer than a status may lag.
pub fn finding(lease: &Lease, neglected: Vec<String>) -> Option<Finding> {
    let cause = match lease {
        Lease::Lapsed(name) => Cause::OperatorNotRunning { lease: Some(name.clone()), neglected },
        _ if neglected.is_empty() => return None,
        Lease::Absent => Cause::OperatorNotRunning { lease: None, neglected },
        Lease::Held(name) => Cause::OperatorStuck { lease: name.clone(), neglected },
    };
    Some(Finding::new("taintgate", cause, [Step::SHOW_OPERATOR]))
}
