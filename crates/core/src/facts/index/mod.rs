//! The facts of the cluster as the watches report them, and which nodes each report concerns.
//!
//! Whatever the history of events, a finished list leaves the same contents as a fresh start. "Not listed yet" is a
//! state of the feed and never looks like "absent".

mod boots;
mod by_node;
mod devices;
mod freshness;
mod pods;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use ahash::{HashMap, HashSet};
use taintgate_api::keys;
use taintgate_base::{
    Key, Text, Time,
    selector::Labels,
    store::{Sweep, Table},
    taint::{Taint, TaintId},
};

pub use self::boots::Boot;
use self::{
    boots::{Boots, LAG, Version},
    by_node::ByNode,
    pods::Pods,
};
pub(crate) use self::{
    boots::{Era, Origin, Sighting},
    freshness::{Age, Freshness, registered},
};
use crate::facts::{
    CsiNode, DaemonSet, Namespace, Node, RuntimeClass, Slice, StoredPolicy,
    jobs::JobPod,
    overrides::{Overrides, is_labelled},
    placement::Placement,
    pod::Pod,
    shared::Shared,
};

/// One watch.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Feed {
    Nodes,
    Policies,
    DaemonSets,
    Namespaces,
    RuntimeClasses,
    CsiNodes,
    Pods {
        namespace: Text,
        selector: Text,
    },
    /// The ResourceSlices of this driver, or with none those of all.
    Slices(Option<Text>),
    /// The pods of the Jobs that test nodes, in this namespace.
    JobPods(Text),
}

impl Feed {
    /// The pods of a namespace's DaemonSets. The DaemonSet controller gives all of them this label.
    pub fn daemon_set_pods(namespace: &Text) -> Self {
        Self::Pods { namespace: namespace.clone(), selector: "controller-revision-hash".into() }
    }

    /// The namespace of a feed of pods.
    pub(crate) fn namespace(&self) -> Option<&Text> {
        if let Self::Pods { namespace, .. } = self { Some(namespace) } else { None }
    }

    /// Whether the operator can start without it, since its permission may not have been granted.
    pub(crate) fn is_optional(&self) -> bool {
        matches!(self, Self::Slices(_) | Self::JobPods(_))
    }

    /// Whether the rules are compiled from it.
    pub fn shapes_rules(&self) -> bool {
        matches!(self, Self::Policies | Self::DaemonSets | Self::Namespaces | Self::RuntimeClasses)
    }
}

impl fmt::Display for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pods { namespace, .. } | Self::JobPods(namespace) => write!(f, "pods in {namespace}"),
            Self::Slices(_) => f.write_str("ResourceSlices"),
            other => fmt::Debug::fmt(other, f),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Object {
    Node(Box<Node>),
    Pod(Pod),
    Policy(Box<StoredPolicy>),
    DaemonSet(Box<DaemonSet>),
    Namespace(Namespace),
    RuntimeClass(RuntimeClass),
    CsiNode(CsiNode),
    Slice(Slice),
    JobPod(JobPod),
    /// The only item in the list of a kind that the API server does not serve.
    Unserved,
}

pub type Event<T = Object> = taintgate_base::store::Event<T>;

/// A node, and when this process learnt things about it.
#[derive(Clone, Debug, PartialEq)]
pub struct Seen {
    pub node: Node,
    /// When its present boot ID was first seen.
    pub boot_seen: Time,
    /// Whether it was seen with another boot ID before. Until the node has a record, nothing else shows a reboot.
    pub boot_changed: bool,
    /// When it was seen being created. Absent if a list showed it first.
    pub arrived: Option<Time>,
    /// Set from an event of its own until the next decision on it.
    pub before: Option<Box<Before>>,
}

/// A node as it was before an event of its own, which may have brought it under a requirement.
#[derive(Clone, Debug, PartialEq)]
pub struct Before {
    pub labels: Labels,
    pub taints: Shared<Vec<Taint>>,
    pub boot_id: Text,
}

impl Before {
    /// Absent unless the node has rebooted, changed its labels or lost a taint that no gate had put there.
    pub(crate) fn of(old: &Node, new: &Node) -> Option<Box<Self>> {
        let lost_a_taint = || {
            let mut kept: HashSet<TaintId> = new.taints.iter().map(Taint::id).collect();
            let entries = old.record.valid().into_iter().flat_map(|record| &record.gates);
            kept.extend(entries.filter(|entry| entry.phase.is_held()).flat_map(|entry| &entry.taints).cloned());
            old.taints.iter().any(|taint| !kept.contains(&taint.id()))
        };
        let is_event = old.labels != new.labels
            || new.has_rebooted_since(&old.boot_id)
            || (!old.taints.is_empty() && old.taints != new.taints && lost_a_taint());
        let Node { labels, taints, boot_id, .. } = old;
        is_event.then(|| Self { labels: labels.clone(), taints: taints.clone(), boot_id: boot_id.clone() }.into())
    }
}

/// What an event may have changed.
#[derive(Debug, Default)]
pub struct Touched {
    pub nodes: Vec<Text>,
    pub all_nodes: bool,
    pub rules: bool,
    /// Whether all that is new of the node is its version and the times of its heartbeats.
    pub only_heartbeat: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum WatchState {
    Unlisted,
    Current,
    Interrupted,
}

#[derive(Debug, Default)]
pub struct Index {
    /// With a Nidhogg config, the keys of the annotations that stand in for taintgate's own.
    pub(crate) nidhogg: Option<NidhoggKeys>,
    /// Whether every feed that the first rules need has listed. Until then, those of pods may not even be followed.
    pub(crate) synced: bool,
    feeds: BTreeMap<Feed, WatchState>,
    /// Since when a feed's requests have failed.
    failing: BTreeMap<Feed, Time>,
    /// Since when this process knows that nodes have been able to report.
    reachable_since: Time,
    /// When a watch of pods last gave way to a list, which skips the changes in between.
    pods_skipped: Option<Time>,
    nodes: Table<Box<Seen>>,
    policies: Table<StoredPolicy>,
    daemon_sets: Table<DaemonSet>,
    namespaces: Table<Namespace>,
    runtime_classes: Table<RuntimeClass>,
    csi_nodes: Table<CsiNode>,
    pods: HashMap<Feed, Pods>,
    slices: HashMap<Feed, ByNode<Slice>>,
    unserved: BTreeSet<Feed>,
    /// Where the operator may run Jobs.
    pub(crate) jobs_namespace: Option<Text>,
    pub(crate) job_pods: ByNode<JobPod>,
    /// By node, the Job that last was not started there, the stage that this gives it, and why.
    pub(crate) job_refusals: HashMap<Text, (Text, super::jobs::Stage, Text)>,
    /// The resourceVersion of each PodTemplate, as it was last read.
    pub(crate) template_versions: HashMap<Text, u64>,
    pub(crate) boots: Boots,
    pub(crate) overrides: Arc<Overrides>,
    census: Census,
}

#[derive(Debug)]
pub(crate) struct NidhoggKeys {
    pub record: String,
    pub first_ready: String,
}

/// What the metrics say of all nodes. It is kept as they change, so that a scrape visits none.
#[derive(Clone, Debug, Default)]
pub struct Census {
    /// How many have the bypass label.
    pub bypass_labelled: usize,
    /// When each first had all its gates open.
    pub first_ready: Arc<HashMap<Text, Time>>,
}

fn cluster_key(name: &Text) -> Key {
    Key { namespace: Text::default(), name: name.clone() }
}

/// Whether resourceVersion `a` is known to come before `b`. The API server's are decimal counters.
fn precedes(a: &str, b: &str) -> bool {
    matches!((a.parse::<u64>(), b.parse::<u64>()), (Ok(a), Ok(b)) if a < b)
}

impl Index {
    /// One that holds nothing but overrides.
    pub(crate) fn of(overrides: Arc<Overrides>) -> Self {
        Self { overrides, ..Self::default() }
    }

    /// A copy of all that rules are compiled from, in which a change can be tried.
    pub fn rule_sources(&self) -> Self {
        let mut copy = Self {
            policies: self.policies.clone(),
            daemon_sets: self.daemon_sets.clone(),
            namespaces: self.namespaces.clone(),
            runtime_classes: self.runtime_classes.clone(),
            ..Self::default()
        };
        copy.follow(self.feeds().filter(|feed| feed.shapes_rules()).cloned().collect());
        copy
    }

    pub fn node(&self, name: &Text) -> Option<&Seen> {
        self.nodes.get(&cluster_key(name)).map(Box::as_ref)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Seen> {
        self.nodes.values().map(Box::as_ref)
    }

    pub fn policy(&self, name: &Text) -> Option<&StoredPolicy> {
        self.policies.get(&cluster_key(name))
    }

    pub fn policies(&self) -> impl Iterator<Item = &StoredPolicy> {
        self.policies.values()
    }

    pub fn daemon_set(&self, key: &Key) -> Option<&DaemonSet> {
        self.daemon_sets.get(key)
    }

    pub fn daemon_sets(&self) -> impl Iterator<Item = &DaemonSet> {
        self.daemon_sets.values()
    }

    pub fn namespace(&self, name: &Text) -> Option<&Namespace> {
        self.namespaces.get(&cluster_key(name))
    }

    pub fn runtime_class(&self, name: &Text) -> Option<&RuntimeClass> {
        self.runtime_classes.get(&cluster_key(name))
    }

    pub fn csi_node(&self, name: &Text) -> Option<&CsiNode> {
        self.csi_nodes.get(&cluster_key(name))
    }

    pub fn pods_anywhere(&self, feed: &Feed) -> impl Iterator<Item = &Pod> {
        self.pods.get(feed).into_iter().flat_map(Pods::all)
    }

    pub fn pods(&self, feed: &Feed, node: &Text) -> impl Iterator<Item = &Pod> {
        self.stamped_pods(feed, node).map(|(_, pod)| pod)
    }

    /// The same, each with the era in which its watch last showed it change.
    pub(crate) fn stamped_pods(&self, feed: &Feed, node: &Text) -> impl Iterator<Item = (Era, &Pod)> {
        self.pods.get(feed).into_iter().flat_map(|pods| pods.on(node))
    }

    pub fn census(&self) -> &Census {
        &self.census
    }

    /// Where a DaemonSet's pods can really run. Its RuntimeClass and its namespace add selectors at admission, which
    /// the DaemonSet controller does not see.
    pub fn effective_placement(&self, daemon_set: &DaemonSet) -> Placement {
        let mut placement = self.certain_placement(daemon_set);
        if let Some(namespace) = self.namespace(&daemon_set.key.namespace) {
            placement.selector.0.extend_from_slice(&namespace.node_selector.0);
        }
        placement
    }

    /// The same without the namespace's selector, which not every cluster enforces.
    pub(crate) fn certain_placement(&self, daemon_set: &DaemonSet) -> Placement {
        let mut placement = daemon_set.placement.clone();
        if let Some(class) = daemon_set.runtime_class.as_ref().and_then(|name| self.runtime_class(name)) {
            placement.selector.0.extend_from_slice(&class.node_selector.0);
        }
        placement
    }

    pub fn feeds(&self) -> impl Iterator<Item = &Feed> {
        self.feeds.keys()
    }

    /// Whether the feed has listed and its watch is not known to be broken.
    pub fn is_current(&self, feed: &Feed) -> bool {
        self.feeds.get(feed) == Some(&WatchState::Current)
    }

    /// The feeds that have not been current since a request failed, each with the time of that.
    pub(crate) fn failing(&self) -> impl Iterator<Item = (&Feed, Time)> {
        self.failing.iter().map(|(feed, since)| (feed, *since))
    }

    /// Takes events from exactly these feeds from now on, and forgets what the others brought.
    pub fn follow(&mut self, wanted: BTreeSet<Feed>) {
        self.feeds.retain(|feed, _| wanted.contains(feed));
        self.failing.retain(|feed, _| wanted.contains(feed));
        self.pods.retain(|feed, _| wanted.contains(feed));
        self.slices.retain(|feed, _| wanted.contains(feed));
        self.unserved.retain(|feed| wanted.contains(feed));
        if !wanted.iter().any(|feed| matches!(feed, Feed::JobPods(_))) {
            self.job_pods = ByNode::default();
        }
        if !wanted.contains(&Feed::CsiNodes) {
            self.csi_nodes = Table::default();
        }
        for feed in wanted {
            self.feeds.entry(feed).or_insert(WatchState::Unlisted);
        }
    }

    /// Since when the API server is known to have been there for nodes to report to, if it is now.
    pub(crate) fn reachable_since(&self) -> Option<Time> {
        (!self.failing.contains_key(&Feed::Nodes)).then_some(self.reachable_since)
    }

    /// Distrusts every feed until it has listed again. The API server may have been down until now.
    pub fn invalidate(&mut self, now: Time) {
        self.reachable_since = now;
        self.feeds.values_mut().for_each(|state| *state = WatchState::Unlisted);
    }

    pub fn apply(&mut self, feed: &Feed, event: Event, now: Time) -> Touched {
        let mut touched = Touched::default();
        let Some(&before) = self.feeds.get(feed) else { return touched };
        let mut after = before;
        if matches!(event, Event::Interrupted) {
            self.failing.entry(feed.clone()).or_insert(now);
        }
        match event {
            Event::Put(key, object) => self.put(feed, key, object, now, &mut touched),
            Event::Delete(key) => self.remove(feed, key, now, &mut touched),
            // A pod or a device that cannot be read is not known to be ready. Anything else keeps its last readable form.
            Event::Unreadable(key) if matches!(feed, Feed::Pods { .. } | Feed::Slices(_)) => {
                self.remove(feed, key, now, &mut touched)
            }
            Event::Unreadable(key) => self.table(feed).mark(&key),
            Event::Listing => {
                self.table(feed).begin_list();
                self.unserved.remove(feed);
                if feed.namespace().is_some() && before != WatchState::Unlisted {
                    self.pods_skipped = Some(now);
                }
                after = WatchState::Unlisted;
            }
            Event::Listed => {
                self.table(feed).unmarked().into_iter().for_each(|key| self.remove(feed, key, now, &mut touched));
                after = WatchState::Current;
            }
            Event::Interrupted if before == WatchState::Current => after = WatchState::Interrupted,
            Event::Resumed if before == WatchState::Interrupted => after = WatchState::Current,
            Event::Interrupted | Event::Resumed => {}
        }
        if after == WatchState::Current && self.failing.remove(feed).is_some() && *feed == Feed::Nodes {
            (self.reachable_since, touched.all_nodes) = (now, true);
        }
        if after != before {
            self.feeds.insert(feed.clone(), after);
            let is_rival = |other: &Feed| {
                other != feed && feed.namespace().is_some_and(|namespace| other.namespace() == Some(namespace))
            };
            touched.rules |= feed.shapes_rules() || self.feeds.keys().any(is_rival);
            touched.all_nodes |= !feed.shapes_rules() && *feed != Feed::Nodes;
        }
        touched
    }

    /// Takes in the answer to a write. It can be older than the object's deletion, so it does not vouch for the object
    /// to a list that is under way.
    pub(crate) fn apply_answer(&mut self, feed: &Feed, key: Key, object: Object, now: Time) -> Touched {
        let (node_listed, policy_listed) =
            (self.nodes.get_marked(&key).is_some(), self.policies.get_marked(&key).is_some());
        let touched = self.apply(feed, Event::Put(key.clone(), object), now);
        match feed {
            Feed::Nodes if !node_listed => self.nodes.unmark(&key),
            Feed::Policies if !policy_listed => self.policies.unmark(&key),
            _ => {}
        }
        touched
    }

    /// Forgets how the node was before its last event.
    pub(crate) fn settle(&mut self, name: &Text) {
        if let Some(seen) = self.nodes.get_mut(&cluster_key(name)) {
            seen.before = None;
        }
    }

    /// Whether every watch that the rules are compiled from is current.
    pub(crate) fn knows_rules(&self) -> bool {
        self.feeds().all(|feed| !feed.shapes_rules() || self.is_current(feed))
    }

    /// Whether the feed's events come from its watch, which skips no change, and not from a list.
    fn is_watched(&self, feed: &Feed) -> bool {
        self.feeds.get(feed).is_some_and(|state| *state != WatchState::Unlisted)
    }

    fn table(&mut self, feed: &Feed) -> &mut dyn Sweep {
        match feed {
            Feed::Nodes => &mut self.nodes,
            Feed::Policies => &mut self.policies,
            Feed::DaemonSets => &mut self.daemon_sets,
            Feed::Namespaces => &mut self.namespaces,
            Feed::RuntimeClasses => &mut self.runtime_classes,
            Feed::CsiNodes => &mut self.csi_nodes,
            Feed::Slices(_) => &mut self.slices.entry(feed.clone()).or_default().rows,
            Feed::JobPods(_) => &mut self.job_pods.rows,
            Feed::Pods { .. } => self.pods.entry(feed.clone()).or_default(),
        }
    }

    fn put(&mut self, feed: &Feed, key: Key, object: Object, now: Time, touched: &mut Touched) {
        fn differs<T: PartialEq>(table: &mut Table<T>, key: Key, row: T) -> bool {
            let differs = table.get(&key) != Some(&row);
            table.put(key, row);
            differs
        }
        match object {
            Object::Node(node) => self.put_node(key, *node, now, touched),
            Object::Pod(pod) => {
                // A list does not tell when a change happened.
                let era = if self.is_watched(feed) { self.boots.era } else { Era::default() };
                touched.nodes = self.pods.entry(feed.clone()).or_default().set(key, Some((era, pod)));
                plant!(PodEventIsIgnored, touched.nodes.clear());
            }
            Object::Policy(policy) => {
                let newer = |old: &StoredPolicy| old.uid == policy.uid && precedes(&policy.version, &old.version);
                // The writes to a mirror name its version.
                let only_status = |old: &StoredPolicy| {
                    !(old.mirrored || policy.mirrored)
                        && (&old.uid, old.created, &old.spec) == (&policy.uid, policy.created, &policy.spec)
                };
                let is_idle = self.policies.get(&key).is_some_and(only_status);
                touched.rules = !self.policies.get_marked(&key).is_some_and(newer)
                    && differs(&mut self.policies, key, *policy)
                    && !is_idle;
            }
            // A deletion in the foreground takes the pods first, which must not count as their failing.
            Object::DaemonSet(daemon_set) if daemon_set.terminating => self.remove(feed, key, now, touched),
            Object::DaemonSet(daemon_set) => touched.rules = differs(&mut self.daemon_sets, key, *daemon_set),
            Object::Namespace(namespace) => {
                let selector = self.namespaces.get(&key).map_or(&[][..], |old| &old.node_selector.0);
                touched.all_nodes = *selector != *namespace.node_selector.0;
                touched.rules = differs(&mut self.namespaces, key, namespace);
            }
            Object::RuntimeClass(class) => touched.rules = differs(&mut self.runtime_classes, key, class),
            Object::Slice(slice) => touched.nodes = self.slices.entry(feed.clone()).or_default().set(key, Some(slice)),
            Object::JobPod(pod) => touched.nodes = self.job_pods.set(key, Some(pod)),
            Object::Unserved => _ = self.unserved.insert(feed.clone()),
            Object::CsiNode(csi_node) => {
                touched.nodes.extend(differs(&mut self.csi_nodes, key.clone(), csi_node).then_some(key.name));
            }
        }
    }

    /// The answer to a write overtakes the watch, so older versions are dropped. Only a new list may go back in
    /// time, as it must after etcd is restored.
    fn put_node(&mut self, key: Key, mut node: Node, now: Time, touched: &mut Touched) {
        if let Some(own) = &self.nidhogg {
            node.record = node.record_at(&own.record).clone();
        }
        let newer = |old: &Seen| old.node.uid == node.uid && precedes(&node.version, &old.node.version);
        if self.nodes.get_marked(&key).is_some_and(|old| newer(old)) {
            return;
        }
        let old = self.nodes.get(&key).filter(|old| old.node.uid == node.uid);
        touched.nodes.extend(old.is_none_or(|old| old.node.version != node.version).then(|| node.name.clone()));
        touched.only_heartbeat = old.is_some_and(|old| node.only_beats_after(&old.node));
        let knew_pods = self.synced
            && self.pods_skipped.is_none_or(|at| at + LAG < now)
            && self.feeds().all(|feed| feed.namespace().is_none() || self.is_current(feed));
        let watched = self.is_watched(&Feed::Nodes);
        let version = Version { node: &node, before: old.map(|old| &old.node), watched, knew_pods };
        self.boots.see(version, || self.pods.values().any(|pods| pods.on(&node.name).next().is_some()), now);
        let seen = Seen {
            boot_changed: old.is_some_and(|old| old.boot_changed || node.has_rebooted_since(&old.node.boot_id)),
            boot_seen: old.filter(|old| old.node.boot_id == node.boot_id).map_or(now, |old| old.boot_seen),
            arrived: old.map_or(self.is_current(&Feed::Nodes).then_some(now), |old| old.arrived),
            before: old.and_then(|old| old.before.clone().or_else(|| Before::of(&old.node, &node))),
            node,
        };
        self.recount(&key, Some(&seen.node));
        self.nodes.put(key, seen.into());
    }

    /// Brings the census in step with a node that is about to be stored or removed.
    fn recount(&mut self, key: &Key, new: Option<&Node>) {
        let Census { bypass_labelled, first_ready } = &mut self.census;
        *bypass_labelled += usize::from(new.is_some_and(is_labelled));
        *bypass_labelled -= usize::from(self.nodes.get(key).is_some_and(|old| is_labelled(&old.node)));
        let stamp = self.nidhogg.as_ref().map_or(keys::FIRST_TIME_READY, |own| &own.first_ready);
        match new.and_then(|node| node.stamps.iter().find(|(key, _)| *key == stamp)?.1) {
            time if time.as_ref() == first_ready.get(&key.name) => {}
            Some(time) => _ = Arc::make_mut(first_ready).insert(key.name.clone(), time),
            None => _ = Arc::make_mut(first_ready).remove(&key.name),
        }
    }

    fn remove(&mut self, feed: &Feed, key: Key, now: Time, touched: &mut Touched) {
        match feed {
            Feed::Nodes => {
                self.boots.remove(&key.name, now);
                self.job_refusals.remove(&key.name);
                self.recount(&key, None);
                touched.nodes.extend(self.nodes.remove(&key).map(|_| key.name));
            }
            Feed::CsiNodes => touched.nodes.extend(self.csi_nodes.remove(&key).map(|_| key.name)),
            Feed::Pods { .. } => touched.nodes.extend(self.pods.entry(feed.clone()).or_default().set(key, None)),
            Feed::Slices(_) => touched.nodes.extend(self.slices.entry(feed.clone()).or_default().set(key, None)),
            Feed::JobPods(_) => touched.nodes.extend(self.job_pods.set(key, None)),
            Feed::Policies => touched.rules |= self.policies.remove(&key).is_some(),
            Feed::DaemonSets => touched.rules |= self.daemon_sets.remove(&key).is_some(),
            Feed::Namespaces => touched.rules |= self.namespaces.remove(&key).is_some(),
            Feed::RuntimeClasses => touched.rules |= self.runtime_classes.remove(&key).is_some(),
        }
    }
}
