//! `kubectl ntp why`, for the cluster and for one policy.

mod group;
pub mod node;
pub mod pod;
mod policy;

use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use taintgate_api::keys;
use taintgate_base::Text;
use taintgate_core::rules::Rules;

use self::{group::Explained, policy::Policy};
use super::{BAD, GOOD, Page, Report, WARN, count, some_of};
use crate::analyse::{
    Finding, Snapshot,
    why::{self, Bypasses, Hold, Protection, Standing},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Why<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    policy: Option<Policy>,
    nodes: usize,
    held: usize,
    operator_running: Option<bool>,
    findings: Vec<Finding>,
    groups: Vec<Explained>,
    /// The groups of nodes that take workloads although a requirement fails there.
    failing: Vec<Explained>,
    kept_out: Vec<String>,
    #[serde(flatten)]
    bypasses: Bypasses<'a>,
    #[serde(skip)]
    protection: Protection,
    /// The command that opens the gates, if one is closed for a failure.
    #[serde(skip)]
    escape: Option<String>,
}

impl<'a> Why<'a> {
    pub fn new(snapshot: &Snapshot<'_>, why: why::Why<'a>, policy: Option<&Text>) -> Self {
        let why::Why { nodes, held, operator_running, findings, protection, groups, kept_out, bypasses } = why;
        let can_open = |group: &why::Group<'_>| {
            group.standing == Standing::Held
                && !matches!(group.hold, Hold::Stranded(..) | Hold::Orphan(_) | Hold::UnknownGate(_) | Hold::Fencing)
        };
        let escape =
            groups.iter().any(can_open).then(|| open_command(snapshot.rules, policy.map(|policy| ("policy", policy))));
        let explained = groups.iter().map(|group| Explained::new(snapshot, group, operator_running));
        let (groups, failing) = explained.partition(|group| group.standing.is_held());
        let policy = policy.and_then(|name| snapshot.rules.gate(name)).map(|gate| Policy::new(snapshot, gate));
        let kept_out = kept_out.iter().map(ToString::to_string).collect();
        Self {
            policy,
            nodes,
            held,
            operator_running,
            findings,
            groups,
            failing,
            kept_out,
            bypasses,
            protection,
            escape,
        }
    }
}

/// The command that opens every gate, or those of one `node` or one `policy`.
fn open_command(rules: &Rules, only: Option<(&str, &Text)>) -> String {
    let chosen = only.map_or("--all".to_owned(), |(kind, name)| format!("--{kind} {name}"));
    match (&rules.settings.nidhogg, only) {
        (None, _) => format!("kubectl ntp open {chosen} --for 1h --reason TEXT"),
        (Some(_), Some(("node", node))) => format!("kubectl label node {node} {}=true", keys::BYPASS),
        (Some(_), _) => format!("kubectl label node --all {}=true", keys::BYPASS),
    }
}

impl Report for Why<'_> {
    fn render(&self, page: &mut Page) {
        self.policy.iter().for_each(|policy| policy.render(page));
        let whose = if self.policy.is_some() { "This policy" } else { "Each gate" };
        match self.protection {
            Protection::DryRun => page.line(0, BAD, "No node is gated.", &format!("{whose} is a dry run.")),
            Protection::NoNodeMatched => page.line(
                0,
                BAD,
                "No node is gated.",
                &format!("{whose} matches none. To see why, run kubectl ntp check."),
            ),
            Protection::NoGate if self.policy.is_none() && self.nodes > 0 => {
                page.line(0, WARN, "No policy is a gate.", "")
            }
            Protection::NoGate | Protection::Gated => {}
        }
        self.findings.iter().for_each(|finding| finding.render(page));
        let is_well = self.findings.is_empty() && self.failing.is_empty() && self.protection == Protection::Gated;
        let all_start = self.groups.iter().all(|group| group.standing == Standing::Starting);
        match self.held {
            0 => page.line(
                0,
                if is_well { GOOD } else { WARN },
                &format!("None of {} is held.", count(self.nodes, "node")),
                "",
            ),
            held if all_start => page.line(
                0,
                WARN,
                &format!("Held: {held} of {}.", count(self.nodes, "node")),
                "All of them are starting.",
            ),
            held => page.line(0, BAD, &format!("Held: {held} of {}.", count(self.nodes, "node")), ""),
        }
        let (starting, held) = self.groups.iter().partition::<Vec<_>, _>(|group| group.standing == Standing::Starting);
        held.into_iter().chain(&self.failing).chain(starting).for_each(|group| group.render(page));
        self.bypasses.render(page);
        if !self.kept_out.is_empty() {
            page.blank();
            page.text(0, &format!("The gates also keep out {}.", some_of(&self.kept_out)));
        }
        if let Some(command) = &self.escape {
            page.blank();
            page.offer("To open the gates regardless:", command);
        }
    }
}

impl Bypasses<'_> {
    fn render(&self, page: &mut Page) {
        for finding in self.findings() {
            let (message, fix) = finding.explain();
            page.blank();
            page.line(0, WARN, &format!("{}:", finding.object), &message);
            page.fix(2, &fix);
        }
    }
}

impl Serialize for Bypasses<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let overrides = self.overrides.iter().map(
            |active| json!({"name": active.name, "until": active.until, "reason": active.reason, "by": active.by}),
        );
        json!({"overrides": Value::from_iter(overrides), "bypassLabelled": self.labelled}).serialize(serializer)
    }
}
