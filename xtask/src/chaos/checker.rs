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

use super::{
    knowledge::Knowledge,
    scenario::{
        GATES, Gate, MACHINE, RETAINT, RETAINT_MAX, RIVAL, WORKLOAD_APP, booted, healthy_since, machine_booted,
        ready_since, record, taints_under,
    },
    story::story,
};

/// A revision reaches this checker a little after it was made.
const SKEW: Duration = Duration::from_millis(500);
/// After this a report from before the boot counts again.
const GRACE: Duration = Duration::from_secs(119);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    EarlyRelease,
    Window,
    RivalTaint,
    Overrun,
    WrongEviction,
    WrongDeletion,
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
    /// Of a requirement that had failed again, which the writer had not been told.
    excused: usize,
    workloads: usize,
    most_retainted: usize,
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} node revisions, {} releases ({} excused), {} workloads placed on new nodes, at most {} re-tainted",
            self.revisions, self.releases, self.excused, self.workloads, self.most_retainted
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
    /// The version that ended it.
    ended: Option<u64>,
}

struct Node<'a> {
    last: &'a Revision,
    /// Its creation, or its last reboot that any operator must know of. One that comes before the node has a record
    /// leaves no trace for a replica that was not watching.
    boot: &'a Revision,
    created: &'a Revision,
    was_bypassed: bool,
    /// For each closed gate, the earliest that the operator can have begun the hold.
    holds: HashMap<&'static str, Instant>,
}

#[derive(Default)]
struct Checker<'a> {
    nodes: HashMap<&'a str, Node<'a>>,
    /// By node and DaemonSet.
    spells: HashMap<(&'a str, &'a str), Vec<Spell<'a>>>,
    /// The UIDs of the workloads that have been bound.
    placed: HashSet<&'a str>,
    replicas: &'a [Knowledge],
    tally: Tally,
}

pub fn check(
    history: &[Revision],
    rival_writes: &HashSet<u64>,
    replicas: &[Knowledge],
    violations: &mut Vec<Violation>,
) -> Tally {
    let mut checker = Checker { replicas, ..Checker::default() };
    for (at, revision) in history.iter().enumerate() {
        let object = &revision.object;
        let found = match (text(&object["kind"]), text(&object["metadata"]["namespace"])) {
            ("Pod", "kube-system") => {
                checker.agent(revision);
                continue;
            }
            ("Pod", _) if object["metadata"]["labels"]["app"] == WORKLOAD_APP => continue,
            ("Pod", _) => checker.workload(revision).into_iter().collect(),
            _ => checker.node(revision, rival_writes.contains(&version(object))),
        };
        let place = format!("{} at version {}", api::name(object), version(object));
        let story = || story(&history[..=at], object["spec"]["nodeName"].as_str().unwrap_or(api::name(object)));
        let told = |(kind, what)| Violation { kind, detail: format!("{place}: {what}{}", story()) };
        violations.extend(found.into_iter().map(told));
    }
    checker.tally
}

impl<'a> Checker<'a> {
    fn agent(&mut self, Revision { kind, object: pod, .. }: &'a Revision) {
        let spells =
            self.spells.entry((text(&pod["spec"]["nodeName"]), text(&pod["metadata"]["labels"]["app"]))).or_default();
        let uid = text(&pod["metadata"]["uid"]);
        spells
            .iter_mut()
            .filter(|spell| spell.uid == uid)
            .for_each(|spell| _ = spell.ended.get_or_insert(version(pod)));
        spells.extend(ready_since(pod).filter(|_| kind != "DELETED").map(|since| Spell { uid, since, ended: None }));
    }

    /// The first promise: a workload lands on a new node only once the agent has been Ready there.
    fn workload(&mut self, Revision { object: pod, at, .. }: &'a Revision) -> Option<(Kind, String)> {
        let name = pod["spec"]["nodeName"].as_str().filter(|_| self.placed.insert(text(&pod["metadata"]["uid"])))?;
        let is_its_own = |node: &&Node<'_>| {
            node.created.object["metadata"]["labels"][MACHINE] == pod["spec"]["nodeSelector"][MACHINE]
        };
        let node = self.nodes.get(name).filter(is_its_own)?;
        self.tally.workloads += 1;
        let mut spells = self.spells.get(&(name, "cni")).into_iter().flatten();
        let has_held =
            spells.any(|spell| spell.since >= booted(&node.created.object) || *at >= node.created.at + GRACE);
        (!has_held && !node.was_bypassed)
            .then(|| (Kind::Window, format!("it landed on {name} before the agent was Ready")))
    }

    fn node(&mut self, revision: &'a Revision, by_rival: bool) -> Vec<(Kind, String)> {
        let (now, after) = (revision.at, &revision.object);
        let old = self.nodes.remove(api::name(after));
        if revision.kind == "DELETED" {
            return Vec::new();
        }
        let mut node = old.unwrap_or(Node {
            last: revision,
            boot: revision,
            created: revision,
            was_bypassed: false,
            holds: HashMap::new(),
        });
        node.was_bypassed |= !GATES[0].concerns(after);
        let (before, mut found) = (&node.last.object, Vec::new());
        if booted(before) != booted(after) && !record(before).is_empty() {
            node.boot = revision;
        }
        if !by_rival && taints_under(before, RIVAL) != taints_under(after, RIVAL) {
            found.push((Kind::RivalTaint, format!("{:?} became {:?}", taints(before), taints(after))));
        }
        for gate in &GATES {
            if !gate.taints(after).is_empty() {
                node.holds.entry(gate.name).or_insert(node.last.at);
            } else if let Some(hold) = node.holds.remove(gate.name) {
                self.tally.releases += 1;
                // Both replicas may have tried. With no writer on the books, nothing is excused.
                let known = self.replicas.iter().filter_map(|replica| replica.behind(before)).min().unwrap_or(u64::MAX);
                let may_open = |known| self.may_open(gate, after, hold, node.boot, known, now);
                let (is_right, is_excused) = (may_open(u64::MAX), may_open(known));
                self.tally.excused += usize::from(!is_right && is_excused);
                if !is_excused {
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

    /// By one who has been told of the pods up to the version `known`.
    fn may_open(&self, gate: &Gate, node: &Value, begun: Instant, boot: &Revision, known: u64, now: Instant) -> bool {
        let timed_out = gate.timeout.is_some_and(|timeout| now + SKEW >= begun + timeout);
        let counts = |spell: &Spell<'_>| {
            spell.ended.is_none_or(|ended| ended > known)
                && (spell.since >= booted(&boot.object) || now >= boot.at + GRACE)
        };
        let met = match gate.agent {
            Some(agent) => self.spells.get(&(api::name(node), agent)).is_some_and(|spells| spells.iter().any(counts)),
            None => {
                healthy_since(node).is_some_and(|since| since >= machine_booted(&boot.object) || now >= boot.at + GRACE)
            }
        };
        met || timed_out || !gate.concerns(node)
    }
}
