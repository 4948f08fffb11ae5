//! What one policy is doing: the head of `kubectl ntp why policy/NAME`.

use serde::Serialize;
use taintgate_api::{policy::Mode, status::Replaced};
use taintgate_base::Text;
use taintgate_core::rules::Gate;

use crate::{
    analyse::Snapshot,
    render::{BAD, BOLD, GOOD, Page, WARN, count},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Policy {
    name: Text,
    taint: String,
    mode: Mode,
    dry_run: bool,
    /// How many nodes it selects, asks something of, and taints.
    selected: usize,
    matched: usize,
    tainted: usize,
    requirements: Vec<Requirement>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    replaced: Vec<Replaced>,
}

/// With the number of nodes that await it, and that meet it.
#[derive(Serialize)]
struct Requirement {
    name: Text,
    awaited: usize,
    met: usize,
}

impl Policy {
    pub fn new(snapshot: &Snapshot<'_>, gate: &Gate) -> Self {
        let verdicts = || snapshot.verdicts(&gate.name).map(|(_, verdict)| verdict);
        let requirements = gate.requirements.iter().map(|requirement| {
            let checks = || {
                verdicts()
                    .flat_map(|verdict| verdict.awaited())
                    .filter(|check| check.requirement.label == requirement.label)
            };
            Requirement {
                name: requirement.label.clone(),
                awaited: checks().count(),
                met: checks().filter(|check| check.outcome.is_met()).count(),
            }
        });
        Self {
            name: gate.name.clone(),
            taint: gate.taints().next().map(ToString::to_string).unwrap_or_default(),
            mode: gate.policy.mode,
            dry_run: gate.policy.dry_run,
            selected: verdicts().filter(|verdict| verdict.selected).count(),
            matched: verdicts().filter(|verdict| verdict.matched()).count(),
            tainted: verdicts().filter(|verdict| verdict.tainted).count(),
            requirements: requirements.collect(),
            replaced: snapshot
                .engine
                .index()
                .policy(&gate.name)
                .map(|stored| stored.status.replaced.clone())
                .unwrap_or_default(),
        }
    }

    pub fn render(&self, page: &mut Page) {
        let does = match self.mode {
            Mode::Continuous => "It holds a node until its requirements are met, and again if one fails.",
            Mode::Startup => "It holds a node until its requirements are met, once in each boot.",
            Mode::Always => "It keeps its taint on the nodes that it selects.",
        };
        let taints = if self.dry_run { "would taint" } else { "taints" };
        page.line(0, BOLD, &self.name, &format!("({})", self.taint));
        page.text(
            2,
            &format!(
                "{does} It selects {}, applies to {} and {taints} {}.",
                count(self.selected, "node"),
                self.matched,
                self.tainted
            ),
        );
        for Requirement { name, awaited, met } in &self.requirements {
            match awaited {
                0 => page.line(2, WARN, "awaited on no node:", name),
                _ => {
                    page.line(2, if met == awaited { GOOD } else { BAD }, &format!("met on {met} of {awaited}:"), name)
                }
            }
        }
        for Replaced { node, at, waited_for, .. } in &self.replaced {
            page.line(2, WARN, &format!("replaced at {}:", at.0), &format!("{node}, because {waited_for}"));
        }
        page.blank();
    }
}
