//! Finds the early pods of the nodes whose gates have opened, and keeps count of them while they run.
//!
//! A node's pods are read once, and again only while it has early or undecided ones. Of each early pod eight bytes are
//! kept. Nothing is stored but the windows, so a new leader reads again the nodes that the status does not call settled.

mod evict;
mod tell;

use std::{
    collections::BTreeSet,
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use ahash::{HashMap, HashSet};
use taintgate_api::status::EarlyPodCounts;
use taintgate_base::{Text, Time};

use self::evict::Evictions;
use super::{EarlyPod, Eviction, Model, News, Notice, Output};
use crate::{
    decide::{
        Decision,
        early::{self, Exemption},
    },
    facts::{index::Feed, pod::WorkloadPod, record::Span},
    rules::policy::EarlyPodSettings,
};

/// How long the kubelet is given to report the other pods, once it has reported the agent.
const SETTLE: Duration = Duration::from_secs(2);
/// The least time between two reads of a node that has early pods.
const REREAD: Duration = Duration::from_secs(10);
/// With many such nodes, each adds this to the time.
const PER_NODE: Duration = Duration::from_millis(500);
/// How often a node is read for pods that are undecided.
const LOOKS: u8 = 12;
/// And how often again for pods that have no sandbox.
const LOOKS_FOR_LAG: u8 = 3;
/// Each read keeps a connection, whose buffer grows to the size of the answer.
const PARALLEL: usize = 2;
/// A window can reach the record this long after a later one, or be dated by a clock that is so far behind.
const OVERLAP: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
enum EvictionState {
    Exempt,
    Due,
    Blocked,
    /// It has been evicted, and a read may still show it.
    Gone,
}

/// What is kept of an early pod.
#[derive(Clone, Copy)]
struct Known {
    /// A hash of its UID.
    id: u32,
    state: EvictionState,
    is_told: bool,
    /// How often its eviction has been refused, or has failed.
    refusals: u8,
}

/// One gate's window on a node.
struct Case {
    policy: Text,
    span: Span,
    may_evict: bool,
    pods: Vec<Known>,
}

#[derive(Default)]
struct Watched {
    cases: Vec<Case>,
    next_read: Option<Time>,
    looks: u8,
    /// The rounds of evictions in a row that have left a pod, and when the next may start.
    rounds: u32,
    next_round: Time,
    /// When the Events of the pods that are still to be told of can be sent.
    turn: Option<Time>,
}

struct Progress {
    settings: EarlyPodSettings,
    /// The windows that were seen well before this needed no more reading when this process took over.
    inherited: Time,
    /// When the latest window that it knows of was seen.
    latest: Time,
}

#[derive(Default)]
pub(super) struct Evictor {
    policies: HashMap<Text, Progress>,
    /// For each node with a window, a hash of the windows whose pods have been read, or are about to be.
    known: HashMap<Text, u32>,
    /// The policies whose counts may have changed.
    pub changed: HashSet<Text>,
    nodes: HashMap<Text, Watched>,
    reads: BTreeSet<(Time, Text)>,
    reading: BTreeSet<Text>,
    /// When the Events of all pods that have been found will have been sent.
    told_by: Time,
    evictions: Evictions,
}

fn hash(value: impl Hash) -> u32 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish() as u32
}

impl Evictor {
    /// Takes in the rules. Returns whether a policy's settings have changed.
    pub fn configure(&mut self, model: &Model) -> bool {
        let (rules, index) = (model.rules(), model.index());
        let (mut before, mut changed) = (std::mem::take(&mut self.policies), false);
        for (gate, settings) in rules.gates.iter().filter_map(|gate| Some((gate, gate.policy.early_pods.as_ref()?))) {
            let progress =
                before.remove(&gate.name).filter(|progress| progress.settings == *settings).unwrap_or_else(|| {
                    let stored = index
                        .policy(&gate.name)
                        .filter(|stored| stored.status.observed_generation == Some(stored.generation));
                    let settled = stored
                        .and_then(|stored| stored.status.early_pods_settled.as_ref())
                        .map(|at| Time::from(at.0))
                        .unwrap_or_default();
                    changed = true;
                    Progress { settings: settings.clone(), inherited: settled, latest: settled }
                });
            self.policies.insert(gate.name.clone(), progress);
        }
        if changed {
            self.known.clear();
        }
        changed
    }

    /// Takes in a node's decision, or its absence.
    pub fn see(&mut self, name: &Text, decision: Option<&Decision<'_>>, now: Time) {
        if self.policies.is_empty() && self.nodes.is_empty() {
            return;
        }
        let mut cases = Vec::new();
        for verdict in decision.iter().flat_map(|decision| &decision.verdicts) {
            let (Some(span), Some(progress)) = (verdict.window, self.policies.get_mut(&verdict.gate.name)) else {
                continue;
            };
            progress.latest = progress.latest.max(span.seen);
            if span.seen + OVERLAP + verdict.gate.policy.release_delay >= progress.inherited {
                cases.push(Case {
                    policy: verdict.gate.name.clone(),
                    span,
                    may_evict: early::restraint(verdict).is_none(),
                    pods: Vec::new(),
                });
            }
        }
        let mark = hash(cases.iter().map(|case| (&*case.policy, case.span)).collect::<Vec<_>>());
        let known = if cases.is_empty() { self.known.remove(name) } else { self.known.insert(name.clone(), mark) };
        let is_news = known != Some(mark);
        if !self.nodes.contains_key(name) && (!is_news || cases.is_empty()) {
            return;
        }
        cases.shrink_to_fit();
        let watched = self.nodes.entry(name.clone()).or_default();
        let before = std::mem::replace(&mut watched.cases, cases);
        self.changed.extend(before.iter().chain(&watched.cases).filter(|_| is_news).map(|case| case.policy.clone()));
        for old in before {
            if let Some(case) = watched.cases.iter_mut().find(|case| case.policy == old.policy && case.span == old.span)
            {
                case.pods = old.pods;
            }
        }
        if watched.cases.is_empty() {
            self.forget(name);
        } else if is_news {
            watched.looks = 0;
            self.read_at(name, now + SETTLE);
        }
    }

    fn read_at(&mut self, name: &Text, at: Time) {
        let Some(watched) = self.nodes.get_mut(name) else { return };
        if let Some(old) = watched.next_read.replace(at) {
            self.reads.remove(&(old, name.clone()));
        }
        self.reads.insert((at, name.clone()));
    }

    fn forget(&mut self, name: &Text) {
        if let Some(at) = self.nodes.remove(name).and_then(|watched| watched.next_read) {
            self.reads.remove(&(at, name.clone()));
        }
    }

    fn next_read(&mut self, now: Time) -> Option<Text> {
        let mut due = self.reads.iter().take_while(|(at, _)| *at <= now && self.reading.len() < PARALLEL);
        let (at, name) = due.find(|(_, name)| !self.reading.contains(name))?.clone();
        self.reads.remove(&(at, name.clone()));
        self.nodes.get_mut(&name)?.next_read = None;
        self.reading.insert(name.clone());
        Some(name)
    }

    /// When there is next a request, unless one under way must end first.
    pub fn deadline(&self, now: Time) -> Option<Time> {
        self.reads.first().map(|(at, _)| *at).into_iter().chain(self.evictions.deadline()).filter(|at| *at > now).min()
    }

    fn cases<'a>(&'a self, policy: &'a Text) -> impl Iterator<Item = &'a Case> {
        // They are in the order of the verdicts.
        let own = |cases: &'a [Case]| cases.get(cases.binary_search_by(|case| case.policy.cmp(policy)).ok()?);
        self.nodes.values().filter_map(move |watched| own(&watched.cases))
    }

    /// Every window of the policy that was seen before this has been read, and has no early pod left.
    pub fn settled(&self, policy: &Text) -> Option<Time> {
        let latest = self.policies.get(policy)?.latest;
        Some(self.cases(policy).map(|case| case.span.seen).fold(latest, Time::min)).filter(|at| *at != Time::default())
    }

    /// The next request that early pods call for.
    pub fn next_request(&mut self, model: &Model, now: Time) -> Option<Output> {
        if !model.may_write() || self.policies.is_empty() {
            return None;
        }
        let eviction = model.index().is_current(&Feed::Nodes).then(|| self.next_eviction(now)).flatten();
        eviction.or_else(|| self.next_read(now).map(Output::ReadPods))
    }

    /// Takes all the pods of a node, or the word that they could not be read. Returns what to tell of them now.
    pub fn pods_read(&mut self, name: &Text, pods: Option<&[WorkloadPod]>, model: &Model, now: Time) -> Vec<Notice> {
        let no_permission = self.evictions.are_denied().then_some(Exemption::NoPermission);
        let pause = REREAD.max(PER_NODE * self.nodes.len() as u32);
        let (true, Some(watched)) = (self.reading.remove(name), self.nodes.get_mut(name)) else { return Vec::new() };
        let (Some(pods), Some(seen), Some(decision)) = (pods, model.index().node(name), model.decision(name, now))
        else {
            self.read_at(name, now + REREAD);
            return Vec::new();
        };
        let node = &seen.node;
        let (mut is_open, mut candidates, mut untold) = (false, Vec::new(), Vec::new());
        for case in &mut watched.cases {
            let Some(verdict) = decision.verdict(&case.policy) else { continue };
            let (judged, before) = (early::judge(verdict, node, pods, model.index()), std::mem::take(&mut case.pods));
            is_open |= judged.is_open || (judged.may_lag && watched.looks < LOOKS_FOR_LAG);
            case.pods.reserve_exact(judged.early.len());
            for found in judged.early {
                let (id, policy, pod, uid) =
                    (hash(&*found.pod.uid), case.policy.clone(), found.pod.key.clone(), found.pod.uid.clone());
                let known = before.iter().find(|known| known.id == id);
                let is_told = known.is_some_and(|known| known.is_told);
                if !is_told {
                    let exemption = found.exempt.or(early::restraint(verdict)).or(no_permission);
                    untold.push(EarlyPod {
                        pod: pod.clone(),
                        uid: uid.clone(),
                        policy: policy.clone(),
                        span: case.span,
                        exemption,
                    });
                }
                // A pod can lose its controller, and gain one.
                let state = match known.map(|known| known.state) {
                    Some(EvictionState::Gone) => EvictionState::Gone,
                    _ if found.exempt.is_some() => EvictionState::Exempt,
                    Some(EvictionState::Blocked) => EvictionState::Blocked,
                    _ => EvictionState::Due,
                };
                let refusals = known.map_or(0, |known| known.refusals);
                case.pods.push(Known { id, state, is_told, refusals });
                if matches!(state, EvictionState::Due | EvictionState::Blocked) {
                    candidates.push((refusals, Eviction { pod, uid, node: name.clone(), policy, span: case.span }));
                }
            }
            self.changed.insert(case.policy.clone());
        }
        watched.looks = watched.looks.saturating_add(1);
        let is_open = is_open && watched.looks < LOOKS;
        match (watched.next_read, watched.cases.iter().any(|case| !case.pods.is_empty())) {
            // Another of its gates has opened meanwhile.
            (Some(_), _) => {}
            (None, _) if is_open => {
                let wait = SETTLE * u32::from(watched.looks).pow(2) / 2;
                self.read_at(name, now + wait.max(SETTLE));
            }
            (None, true) => self.read_at(name, now + pause),
            (None, false) => self.forget(name),
        }
        self.offer(name, candidates, now);
        let told = if self.is_turn_to_tell(name, untold.len(), now) { untold } else { Vec::new() };
        told.into_iter().map(|pod| Notice::about(node, News::EarlyPod(pod.into()))).collect()
    }

    pub fn counts(&self, policy: &Text) -> EarlyPodCounts {
        let count = |counts: fn(EvictionState) -> bool| {
            self.cases(policy).flat_map(|case| &case.pods).filter(|pod| counts(pod.state)).count() as u32
        };
        EarlyPodCounts {
            pods: count(|pod| pod != EvictionState::Gone),
            blocked: count(|pod| pod == EvictionState::Blocked),
        }
    }
}
