//! What `plan` and `validate` print.

use std::collections::BTreeSet;

use serde::{Serialize, Serializer};
use taintgate_api::status::NodeCounts;

use super::{BAD, BOLD, GOOD, Page, Report, WARN, count, some_of};
use crate::analyse::{
    kept_out::KeptOut,
    plan::{NextNode, Note, Plan},
    validate::Validation,
};

impl Note {
    fn words(&self) -> &'static str {
        match self {
            Self::NotInstalled => {
                "no webhook of taintgate is configured. Once it is installed, `kubectl ntp check` shows whether a new node gets its taints in time."
            }
            Self::FailsForAGap => "--strict fails, because part of the cluster could not be read.",
        }
    }
}

impl Serialize for Note {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.words())
    }
}

impl Report for Plan {
    fn render(&self, page: &mut Page) {
        for policy in &self.policies {
            let NodeCounts { matched, ready, tainted, stranded, bypassed } = policy.nodes;
            let bypassed = if bypassed > 0 { format!(", {bypassed} bypassed") } else { String::new() };
            page.line(0, BOLD, &policy.name, &format!("({}):", policy.taint));
            page.text(
                2,
                &format!("{matched} matched, {ready} ready, {tainted} tainted, {stranded} stranded{bypassed}"),
            );
            if !policy.ready {
                page.line(2, BAD, &format!("{}:", policy.reason), &policy.message);
            }
            if policy.dry_run {
                page.text(2, "dryRun is on, so these counts are what would be, and it taints no node.");
            }
        }
        self.warnings.iter().for_each(|warning| page.line(0, WARN, "warning:", warning));
        let heading = |page: &mut Page, verb, number, noun| {
            page.blank();
            page.text(0, &format!("Would {verb} {}{}", count(number, noun), if number == 0 { "." } else { ":" }));
        };
        for (verb, style, changes) in [("taint", WARN, &self.taint), ("release", GOOD, &self.release)] {
            heading(page, verb, changes.iter().map(|change| &change.node).collect::<BTreeSet<_>>().len(), "node");
            for change in changes {
                page.line(2, style, &change.node, &change.taint);
                page.text(4, &change.why);
            }
        }
        for (verb, is_evicted, pods) in
            self.early_pods.iter().flat_map(|pods| [("evict", true, pods), ("report", false, pods)])
        {
            let pods = || pods.iter().filter(|early| early.spared.is_none() == is_evicted);
            heading(page, verb, pods().map(|early| &early.pod).collect::<BTreeSet<_>>().len(), "early pod");
            for early in pods() {
                let why = early.spared.map(|why| format!("; not evicted: {why}")).unwrap_or_default();
                page.line(2, WARN, &early.pod, &format!("on {} {}{why}", early.node, early.lead()));
            }
        }
        KeptOut::render(self.kept_out.iter().filter(|kept_out| !kept_out.is_a_finding()), page);
        page.blank();
        page.text(0, "The next node of each pool:");
        self.next_nodes.iter().for_each(|next| next.render(page));
        page.blank();
        self.notes.iter().for_each(|note| page.line(0, WARN, "Note:", note.words()));
        self.check.render(page);
    }
}

impl NextNode {
    fn render(&self, page: &mut Page) {
        page.line(2, BOLD, &format!("{}:", self.pool), if self.held_by.is_empty() { "not held" } else { "held" });
        for (lead, holds) in [("by", &self.held_by), ("only once it is labelled, by", &self.held_later_by)] {
            holds
                .iter()
                .for_each(|hold| page.text(4, &format!("{lead} {}, for {}", hold.policy, some_of(&hold.waits_for))));
        }
        if self.surplus {
            page.line(4, BAD, "Its autoscaler would add surplus nodes meanwhile.", "");
        }
    }
}

impl Report for Validation {
    fn render(&self, page: &mut Page) {
        page.text(0, &format!("Read {}.", count(self.policies, "policy")));
        self.notes.iter().for_each(|note| page.line(0, WARN, "Note:", &note.sentence()));
        page.blank();
        self.check.render(page);
    }
}
