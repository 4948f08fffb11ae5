//! Reads the whole history of nodes and pods, and finds every moment at which a promise was broken.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    time::{Duration, Instant},
};

use serde_json::Value;
use taintgate_testbed::{
    api::{self, text},
    fixtures::taints,
    history::{Revision, version},
};

use super::scenario::{
    GATES, Gate, RETAINT, RETAINT_MAX, RIVAL, booted, healthy_since, machine_booted, ready_since, record, taints_under,
};

/// How old the operator's view of a pod may be: a dead watch until it is noticed, and then a slow write.
const LAG: Duration = Duration::from_secs(35);
/// Separate watches deliver with some skew, to the operator and to this checker.
const SKEW: Duration = Duration::from_millis(500);
/// After this a report from before the boot counts again.
const GRACE: Duration = Duration::from_secs(119);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    EarlyRelease,
    RivalTaint,
    Overrun,
    NotAtRest,
    DeadWatch,
}

pub struct Violation {
    pub kind: Kind,
    pub detail: String,
}

/// How much the run exercised.
#[derive(Default)]
pub struct Tally {
    revisions: usize,
    releases: usize,
    most_retainted: usize,
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} node revisions, {} releases, at most {} re-tainted",
            self.revisions, self.releases, self.most_retainted
        )
    }
}

/// One etcd numbers all revisions, so they have one order.
pub fn merge(mut nodes: Vec<Revision>, pods: Vec<Revision>) -> Vec<Revision> {
    nodes.extend(pods);
    nodes.sort_by_key(|revision| version(&revision.object));
    nodes
}

/// A time during which a pod was Ready.
struct Spell<'a> {
    uid: &'a str,
    since: &'a str,
    ended: Option<Instant>,
}

/// A node's creation, or its last reboot that any operator must know of. One that comes before the node has a record
/// leaves no trace for a replica that was not watching.
#[derive(Clone, Copy)]
struct Boot<'a> {
    node: &'a Value,
    at: Instant,
}

struct Node<'a> {
    last: &'a Revision,
    boot: Boot<'a>,
    /// For each closed gate: when its taint showed, and the earliest that the operator can have begun the hold.
    holds: HashMap<&'static str, (Instant, Instant)>,
}

#[derive(Default)]
struct Checker<'a> {
    nodes: HashMap<&'a str, Node<'a>>,
    /// By node and DaemonSet.
    spells: HashMap<(&'a str, &'a str), Vec<Spell<'a>>>,
    tally: Tally,
}

pub fn check(history: &[Revision], rival_writes: &HashSet<u64>, violations: &mut Vec<Violation>) -> Tally {
    let mut checker = Checker::default();
    for revision in history {
        let object = &revision.object;
        if object["kind"] == "Pod" {
            checker.pod(revision);
        } else {
            let place = format!("{} at version {}", api::name(object), version(object));
            let found = checker.node(revision, rival_writes.contains(&version(object)));
            violations.extend(
                found.into_iter().map(|(kind, detail)| Violation { kind, detail: format!("{place}: {detail}") }),
            );
        }
    }
    checker.tally
}

impl<'a> Checker<'a> {
    fn pod(&mut self, Revision { kind, object: pod, at }: &'a Revision) {
        let spells =
            self.spells.entry((text(&pod["spec"]["nodeName"]), text(&pod["metadata"]["labels"]["app"]))).or_default();
        let uid = text(&pod["metadata"]["uid"]);
        spells.iter_mut().filter(|spell| spell.uid == uid).for_each(|spell| _ = spell.ended.get_or_insert(*at));
        spells.retain(|spell| spell.ended.is_none_or(|ended| ended + 2 * LAG > *at));
        spells.extend(ready_since(pod).filter(|_| kind != "DELETED").map(|since| Spell { uid, since, ended: None }));
    }

    fn node(&mut self, revision: &'a Revision, by_rival: bool) -> Vec<(Kind, String)> {
        let (now, after) = (revision.at, &revision.object);
        let old = self.nodes.remove(api::name(after));
        if revision.kind == "DELETED" {
            return Vec::new();
        }
        let boot = Boot { node: after, at: now };
        let mut node = old.unwrap_or(Node { last: revision, boot, holds: HashMap::new() });
        let (before, mut found) = (&node.last.object, Vec::new());
        if booted(before) != booted(after) && !record(before).is_empty() {
            node.boot = boot;
        }
        if !by_rival && taints_under(before, RIVAL) != taints_under(after, RIVAL) {
            found.push((Kind::RivalTaint, format!("{:?} became {:?}", taints(before), taints(after))));
        }
        for gate in &GATES {
            if !gate.taints(after).is_empty() {
                node.holds.entry(gate.name).or_insert((now, node.last.at));
            } else if let Some(hold) = node.holds.remove(gate.name) {
                self.tally.releases += 1;
                if !self.may_open(gate, after, hold, node.boot, now) {
                    found.push((
                        Kind::EarlyRelease,
                        format!("{} opened, and its requirement had not been met", gate.name),
                    ));
                }
            }
        }
        let newly_retainted = taints_under(after, RETAINT).len() > taints_under(before, RETAINT).len();
        self.nodes.insert(api::name(after), Node { last: revision, ..node });
        let retainted = self.nodes.values().filter(|node| !taints_under(&node.last.object, RETAINT).is_empty()).count();
        if newly_retainted && retainted > RETAINT_MAX {
            found.push((Kind::Overrun, format!("{retainted} nodes are re-tainted")));
        }
        self.tally.most_retainted = self.tally.most_retainted.max(retainted);
        self.tally.revisions += 1;
        found
    }

    fn may_open(
        &self,
        gate: &Gate,
        node: &Value,
        (shown, begun): (Instant, Instant),
        boot: Boot<'_>,
        now: Instant,
    ) -> bool {
        let timed_out = gate.timeout.is_some_and(|timeout| now + SKEW >= begun + timeout);
        let counts = |spell: &Spell<'_>| {
            let during_hold = spell.ended.is_none_or(|ended| ended + SKEW >= shown && ended + LAG >= now);
            during_hold && (spell.since >= booted(boot.node) || now >= boot.at + GRACE)
        };
        let met = match gate.agent {
            Some(agent) => self.spells.get(&(api::name(node), agent)).is_some_and(|spells| spells.iter().any(counts)),
            None => {
                healthy_since(node).is_some_and(|since| since >= machine_booted(boot.node) || now >= boot.at + GRACE)
            }
        };
        met || timed_out || !gate.concerns(node)
    }
}
