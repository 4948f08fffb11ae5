//! What a plan prints.

use std::collections::BTreeSet;

use serde::Serialize;
use taintgate_api::status::NodeCounts;
use taintgate_base::Text;

use super::next::NextNode;
use crate::{
    check::Check,
    early::EarlyPod,
    kept_out::{self, KeptOut},
    output::{BAD, BOLD, GOOD, Page, Report, WARN, count, some_of},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub policies: Vec<Policy>,
    pub taint: Vec<NodeChange>,
    pub release: Vec<NodeChange>,
    pub kept_out: Vec<KeptOut>,
    pub warnings: Vec<String>,
    /// Absent unless one of the policies has `earlyPods`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub early_pods: Option<Vec<EarlyPod>>,
    pub next_nodes: Vec<NextNode>,
    /// What is worth knowing, and no finding.
    pub notes: Vec<String>,
    #[serde(flatten)]
    pub check: Check,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Policy {
    pub name: Text,
    pub taint: String,
    pub nodes: NodeCounts,
    pub dry_run: bool,
    pub ready: bool,
    pub reason: String,
    pub message: String,
}

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeChange {
    pub node: Text,
    pub taint: String,
    pub policy: Text,
    pub why: String,
}

impl Report for Plan {
    fn render(&self, page: &mut Page) {
        for policy in &self.policies {
            let NodeCounts { matched, ready, tainted, stranded, bypassed } = policy.nodes;
            let bypassed = if bypassed > 0 { format!(", {bypassed} bypassed") } else { String::new() };
            let counts = format!(
                "({}): {matched} matched, {ready} ready, {tainted} tainted, {stranded} stranded{bypassed}",
                policy.taint
            );
            page.line(0, BOLD, &policy.name, &counts);
            if !policy.ready {
                page.line(2, BAD, &format!("{}:", policy.reason), &policy.message);
            }
            if policy.dry_run {
                page.text(2, "dryRun is on: these counts are what would be, and it taints no node");
            }
        }
        self.warnings.iter().for_each(|warning| page.line(0, WARN, "warning:", warning));
        for (verb, style, changes) in [("taint", WARN, &self.taint), ("release", GOOD, &self.release)] {
            let nodes: BTreeSet<&Text> = changes.iter().map(|change| &change.node).collect();
            page.blank();
            page.text(
                0,
                &format!("Would {verb} {}{}", count(nodes.len(), "node"), if nodes.is_empty() { "." } else { ":" }),
            );
            changes
                .iter()
                .for_each(|change| page.line(2, style, &change.node, &format!(" {}  {}", change.taint, change.why)));
        }
        for (verb, is_evicted, pods) in
            self.early_pods.iter().flat_map(|pods| [("evict", true, pods), ("report", false, pods)])
        {
            let pods: Vec<&EarlyPod> = pods.iter().filter(|early| early.spared.is_none() == is_evicted).collect();
            let distinct = pods.iter().map(|early| &early.pod).collect::<BTreeSet<_>>().len();
            page.blank();
            page.text(
                0,
                &format!("Would {verb} {}{}", count(distinct, "early pod"), if pods.is_empty() { "." } else { ":" }),
            );
            for early in pods {
                let why = early.spared.map(|why| format!("; not evicted: {why}")).unwrap_or_default();
                page.line(2, WARN, &early.pod, &format!(" on {}  {}{why}", early.node, early.lead()));
            }
        }
        // Those that no gate awaits are among the findings.
        let is_found = |kept_out: &&KeptOut| self.check.findings.iter().any(|found| found.fix == kept_out.fix);
        kept_out::render(self.kept_out.iter().filter(|kept_out| !is_found(kept_out)), page);
        page.blank();
        page.text(0, "The next node of each pool:");
        self.next_nodes.iter().for_each(|next| next.render(page));
        page.blank();
        self.notes.iter().for_each(|note| page.line(0, WARN, "Note:", note));
        self.check.render(page);
    }
}

impl NextNode {
    fn render(&self, page: &mut Page) {
        page.line(2, BOLD, &format!("{}:", self.pool), if self.held_by.is_empty() { "not held" } else { "held" });
        self.held_by
            .iter()
            .for_each(|hold| page.text(4, &format!("by {}, for {}", hold.policy, some_of(&hold.waits_for))));
        if self.surplus {
            page.line(4, BAD, "Its autoscaler would add surplus nodes meanwhile.", "");
        }
    }
}
