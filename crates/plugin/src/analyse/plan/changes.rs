//! The operator's engine, played on until a change has run its course.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::Serialize;
use taintgate_base::{Text, Time};
use taintgate_core::{
    engine::{Change, Engine},
    rules::{Gate, Rules, Warning},
};

/// What there was before the file's objects were put in.
pub struct Before {
    rules: Arc<Rules>,
    warnings: Vec<Warning>,
    awaited: Awaited,
}

/// For each gate, the nodes and the requirements that it really awaits there. Another gate changes these by closing
/// a cycle, or by dedicating a node that a DaemonSet then stays off.
type Awaited = BTreeMap<Text, Vec<(Text, Text)>>;

pub struct Changes {
    /// The policies that are in the file, or that it changes.
    pub concerned: BTreeSet<Text>,
    pub taint: Vec<NodeChange>,
    pub release: Vec<NodeChange>,
    pub warnings: Vec<String>,
    /// When all delays have run out.
    pub end: Time,
}

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeChange {
    pub node: Text,
    pub taint: String,
    pub policy: Text,
    pub why: String,
}

impl Before {
    pub fn of(engine: &Engine, now: Time) -> Self {
        Self { rules: engine.rules().clone(), warnings: engine.warnings().to_vec(), awaited: awaited(engine, now) }
    }

    /// In Nidhogg's place every gate is new, and taints go that belong to no policy.
    pub fn play(self, engine: &mut Engine, in_file: &BTreeSet<Text>, now: Time) -> Changes {
        let (rules, awaited) = (engine.rules().clone(), awaited(engine, now));
        let is_swap = rules.settings.nidhogg.is_some();
        let differs = |name: &&Text| {
            is_swap
                || in_file.contains(*name)
                || essence(self.rules.gate(name)) != essence(rules.gate(name))
                || self.awaited.get(*name) != awaited.get(*name)
        };
        let concerned: BTreeSet<Text> =
            self.rules.gates.iter().chain(&rules.gates).map(|gate| &gate.name).filter(differs).cloned().collect();
        drop((self.awaited, awaited));
        let delays = concerned
            .iter()
            .filter_map(|name| rules.gate(name))
            .map(|gate| gate.policy.release_delay.max(gate.policy.retaint_after));
        let end = now + delays.max().unwrap_or_default();
        engine.assume_heartbeats(now, end);
        let (mut taint, mut release) = (Vec::new(), Vec::new());
        for write in [now, end].into_iter().flat_map(|time| engine.rehearse(time)) {
            let Change::Node(patch) = write.change else { continue };
            for change in patch.changes.into_iter().filter(|change| is_swap || concerned.contains(&change.policy)) {
                let list = if change.added { &mut taint } else { &mut release };
                list.push(NodeChange {
                    node: write.node.clone(),
                    taint: change.taint.to_string(),
                    policy: change.policy,
                    why: change.cause.to_string(),
                });
            }
        }
        taint.sort();
        release.sort();
        let warnings = engine.warnings().iter().filter(|warning| !self.warnings.contains(warning));
        let warnings =
            warnings.map(|warning| format!("DaemonSet {}: {}", warning.daemon_set, warning.problem)).collect();
        Changes { concerned, taint, release, warnings, end }
    }
}

impl Changes {
    /// The taints that stay. A node on which a policy only swaps its key is no more tainted than it was.
    pub fn lasting(&self) -> impl Iterator<Item = &NodeChange> {
        let released: BTreeSet<(&Text, &Text)> =
            self.release.iter().map(|change| (&change.node, &change.policy)).collect();
        self.taint.iter().filter(move |change| !released.contains(&(&change.node, &change.policy)))
    }
}

/// What a gate asks for, whatever the other gates are.
fn essence(gate: Option<&Gate>) -> Option<impl PartialEq> {
    gate.map(|gate| {
        (&gate.policy, &gate.fault, gate.requirements.iter().map(|requirement| &requirement.need).collect::<Vec<_>>())
    })
}

fn awaited(engine: &Engine, now: Time) -> Awaited {
    let mut awaited = Awaited::new();
    for (node, decision) in crate::analyse::decisions(engine, now) {
        for verdict in &decision.verdicts {
            let pairs = verdict.awaited().map(|check| (node.name.clone(), check.requirement.label.clone()));
            awaited.entry(verdict.gate.name.clone()).or_default().extend(pairs);
        }
    }
    awaited
}
