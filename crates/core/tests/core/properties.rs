//! What must hold for any history of a small cluster.

use proptest::prelude::*;
use serde_json::json;
use taintgate_base::{Key, Time, taint::Taint};
use taintgate_core::{
    engine::{Change, Engine, Input, Write},
    facts::{
        Node,
        index::{Event, Feed, Object},
    },
};

use crate::{
    driver::Driver,
    model::{self, Cluster, seconds},
    seeded,
};

const OURS: [&str; 3] = ["gate-a", "gate-b", "gate-again"];
const THEIRS: [&str; 3] = ["theirs", "taintgate.dev/unclaimed", "node.kubernetes.io/not-ready"];
const NODES: [&str; 4] = ["n0", "n1", "n2", "n3"];
const AGENTS: [&str; 2] = ["d0", "d1"];
const POLICIES: [&str; 3] = ["p0", "p1", "p2"];

#[derive(Clone, Debug)]
enum Act {
    Join(&'static str, Option<&'static str>),
    Leave(&'static str),
    Relabel(&'static str, &'static str),
    Reboot(&'static str),
    ToggleTaint(&'static str, &'static str),
    Pod(&'static str, &'static str, Option<bool>),
    DaemonSet(&'static str, Option<Vec<&'static str>>),
    Policy(&'static str, Option<serde_json::Value>),
}

/// How the engine learns of an act.
#[derive(Clone, Copy, Debug)]
enum Delivery {
    Watched,
    /// The event is lost, and a list that would make up for it breaks off after this many events.
    InterruptedRelist(usize),
    Relisted,
}

fn one_of<const N: usize>(choices: [&'static str; N]) -> impl Strategy<Value = &'static str> {
    prop::sample::select(choices.to_vec())
}

fn spec() -> impl Strategy<Value = serde_json::Value> {
    let taint =
        (one_of(["gate-a", "gate-b"]), one_of(["", "", "", "v"]), one_of(["NoSchedule", "NoSchedule", "NoExecute"]));
    let retaint = (one_of(["0s", "5s"]), 0..4, one_of(["", "gate-again"]));
    let mode = one_of(["Continuous", "Continuous", "Startup", "Always"]);
    let flags =
        (any::<bool>(), prop::bool::weighted(0.15), any::<bool>(), one_of(["0s", "5s"]), one_of(["Hold", "Release"]));
    (taint, retaint, mode, prop::sample::subsequence(AGENTS.to_vec(), 0..=2), flags).prop_map(
        |((key, value, effect), (after, max, again), mode, agents, (selects, dry_run, publish, delay, action))| {
            let agents =
                agents.iter().filter(|_| mode != "Always").map(|name| json!({"namespace": "ns", "name": name}));
            json!({
                "taint": {"key": key, "value": value, "effect": effect},
                "nodeSelector": {"matchLabels": if selects { json!({"pool": "a"}) } else { json!({}) }},
                "daemonSets": agents.collect::<Vec<_>>(),
                "mode": mode, "releaseDelay": delay, "dryRun": dry_run, "publishCondition": publish,
                "retaint": {"after": after, "max": max, "key": again},
                "timeout": {"after": "30s", "action": action},
            })
        },
    )
}

fn history() -> impl Strategy<Value = Vec<(Act, Delivery)>> {
    let tolerated = prop_oneof![3 => Just(vec![""]), 1 => prop::sample::subsequence(OURS.to_vec(), 0..=3)];
    let act = prop_oneof![
        2 => (one_of(NODES), prop::option::of(one_of(OURS))).prop_map(|(node, preset)| Act::Join(node, preset)),
        1 => one_of(NODES).prop_map(Act::Leave),
        2 => (one_of(NODES), one_of(["a", "b"])).prop_map(|(node, pool)| Act::Relabel(node, pool)),
        1 => one_of(NODES).prop_map(Act::Reboot),
        3 => (one_of(NODES), prop_oneof![one_of(THEIRS), one_of(OURS)]).prop_map(|(node, key)| Act::ToggleTaint(node, key)),
        8 => (one_of(AGENTS), one_of(NODES), prop::option::weighted(0.9, any::<bool>())).prop_map(|(agent, node, ready)| Act::Pod(agent, node, ready)),
        1 => (one_of(AGENTS), prop::option::weighted(0.8, tolerated)).prop_map(|(name, keys)| Act::DaemonSet(name, keys)),
        3 => (one_of(POLICIES), prop::option::weighted(0.85, spec())).prop_map(|(name, spec)| Act::Policy(name, spec)),
    ];
    let delivery = prop_oneof![6 => Just(Delivery::Watched), 1 => (1..4_usize).prop_map(Delivery::InterruptedRelist), 1 => Just(Delivery::Relisted)];
    prop::collection::vec((act, delivery), 1..60)
}

fn perform(cluster: &mut Cluster, act: Act, now: Time) -> Option<(Feed, Event)> {
    let edit = |cluster: &Cluster, name, change: &dyn Fn(&mut Node)| {
        let mut node = cluster.node(name)?;
        change(&mut node);
        Some(Object::Node(node.into()))
    };
    let taint =
        |key: &str| Taint { key: key.into(), value: "".into(), effect: Default::default(), time_added: Some(now) };
    let object = match act {
        Act::Join(name, preset) => {
            Object::Node(Node { taints: preset.map(taint).into_iter().collect(), ..model::node(name, now) }.into())
        }
        Act::Relabel(name, pool) => edit(cluster, name, &|node| node.labels = [("pool", pool)].into_iter().collect())?,
        Act::Reboot(name) => edit(cluster, name, &|node| node.boot_id = now.to_string().into())?,
        Act::ToggleTaint(name, key) => edit(cluster, name, &|node| {
            if node.taints.extract_if(.., |taint| taint.key == key).count() == 0 {
                node.taints.push(taint(key));
            }
        })?,
        Act::Pod(agent, node, Some(ready)) => Object::Pod(model::pod(agent, node, ready.then_some(now))),
        Act::DaemonSet(name, Some(keys)) => Object::DaemonSet(model::daemon_set(name, &keys).into()),
        Act::Policy(name, Some(spec)) => Object::Policy(model::policy(name, spec).into()),
        Act::Leave(name) => return Some(cluster.delete(Feed::Nodes, Key::new("", name))),
        Act::Pod(agent, node, None) => {
            return Some(cluster.delete(model::pods(), Key::new("ns", &format!("{agent}-{node}"))));
        }
        Act::DaemonSet(name, None) => return Some(cluster.delete(Feed::DaemonSets, Key::new("ns", name))),
        Act::Policy(name, None) => return Some(cluster.delete(Feed::Policies, Key::new("", name))),
    };
    Some(cluster.put(object))
}

/// Plays a history, a second an act, and calls `observe` with the writes that follow each.
fn play(
    history: Vec<(Act, Delivery)>,
    mut observe: impl FnMut(&Cluster, &Engine, &[(Node, Write)], Time),
) -> (Cluster, Engine) {
    let mut cluster = Cluster::default();
    NODES.iter().for_each(|name| drop(cluster.put(Object::Node(model::node(name, seconds(-600)).into()))));
    AGENTS.iter().for_each(|name| drop(cluster.put(Object::DaemonSet(model::daemon_set(name, &[""]).into()))));
    let mut engine = cluster.fresh_engine(seconds(0));
    for (second, (act, delivery)) in (1..).zip(history) {
        let now = seconds(second);
        let Some((feed, event)) = perform(&mut cluster, act, now) else { continue };
        let events = match delivery {
            Delivery::Watched => vec![event],
            Delivery::Relisted => cluster.list(&feed),
            Delivery::InterruptedRelist(length) => {
                cluster.list(&feed).into_iter().filter(|event| !matches!(event, Event::Listed)).take(length).collect()
            }
        };
        events.into_iter().for_each(|event| engine.handle(Input::Watched(feed.clone(), event), now));
        if !matches!(delivery, Delivery::InterruptedRelist(_)) {
            cluster.sync(&mut engine, now);
        }
        let writes = cluster.run(&mut engine, now);
        observe(&cluster, &engine, &writes, now);
    }
    (cluster, engine)
}

/// Lets every watch catch up and every timer run out.
fn come_to_rest(cluster: &mut Cluster, engine: &mut Engine, from: i64) {
    for second in [0, 200, 400, 600, 800] {
        cluster.sync(engine, seconds(from + second));
        cluster.run(engine, seconds(from + second));
    }
}

fn used(cluster: &Cluster, policy: &taintgate_base::Text) -> usize {
    cluster
        .nodes()
        .filter_map(|node| node.record.valid()?.entry(policy))
        .filter(|entry| entry.phase.uses_budget())
        .count()
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn others_taints_never_change(history in history()) {
        let theirs = |node: &Node| node.taints.iter().filter(|taint| !OURS.contains(&&*taint.key)).cloned().collect::<Vec<_>>();
        play(history, |_, _, writes, _| {
            for (before, write) in writes {
                let after = write.change.applied_to(before);
                assert_eq!(theirs(before), theirs(&after));
                assert!(after.taints.iter().all(|taint| after.taints.iter().filter(|other| other.is(&taint.id())).count() == 1));
            }
        });
    }

    #[test]
    fn deciding_twice_changes_nothing(history in history()) {
        play(history, |_, _, writes, _| {
            for name in NODES {
                let patches = writes.iter().filter(|(_, write)| write.node == name && matches!(write.change, Change::Node(_)));
                // A second patch is in order only for a node that takes a place under retaint.max that another has just left.
                let repeats = patches.skip(1).filter(|(before, write)| {
                    let budgeted = |node: &Node| node.record.valid().iter().flat_map(|record| &record.gates).filter(|entry| entry.phase.uses_budget()).count();
                    budgeted(&write.change.applied_to(before)) <= budgeted(before)
                });
                assert_eq!(repeats.count(), 0, "{writes:#?}");
            }
        });
    }

    #[test]
    fn no_write_takes_a_policy_past_retaint_max(history in history()) {
        let mut before = Cluster::default();
        play(history, |cluster, engine, writes, _| {
            for gate in &engine.rules().gates {
                let (was, is) = (used(&before, &gate.name), used(cluster, &gate.name));
                assert!(is <= was.max(gate.policy.cap.of(0) as usize), "{} went from {was} to {is}: {writes:#?}", gate.name);
            }
            before = cluster.clone();
        });
    }

    #[test]
    fn any_history_ends_where_a_fresh_start_would(history in history()) {
        let (mut cluster, mut engine) = play(history, |_, _, _, _| {});
        come_to_rest(&mut cluster, &mut engine, 100);

        let mut restarted = cluster.clone();
        let mut fresh = restarted.fresh_engine(seconds(1000));
        come_to_rest(&mut restarted, &mut fresh, 1000);
        prop_assert_eq!(cluster.nodes().collect::<Vec<_>>(), restarted.nodes().collect::<Vec<_>>());
        let counts = |engine: &Engine| engine.rules().gates.iter().map(|gate| (gate.name.clone(), engine.node_counts(&gate.name))).collect::<Vec<_>>();
        prop_assert_eq!(counts(&engine), counts(&fresh));
    }

    #[test]
    fn with_every_policy_deleted_no_record_and_no_recorded_taint_is_left(history in history()) {
        let (mut cluster, mut engine) = play(history, |_, _, _, _| {});
        come_to_rest(&mut cluster, &mut engine, 100);
        let recorded: Vec<_> = cluster.nodes().map(|node| node.record.valid().iter().flat_map(|record| &record.gates).flat_map(|entry| entry.taints.to_vec()).collect::<Vec<_>>()).collect();
        POLICIES.iter().for_each(|name| drop(cluster.delete(Feed::Policies, Key::new("", name))));

        let mut fresh = cluster.fresh_engine(seconds(1000));
        cluster.run(&mut fresh, seconds(1000));
        for (node, recorded) in cluster.nodes().zip(recorded) {
            prop_assert!(node.record.valid().is_none() && node.conditions.len() == 1 && !recorded.iter().any(|id| node.carries(id)));
        }
    }

    #[test]
    fn nothing_is_written_without_the_lease_or_before_the_sync(history in history()) {
        let (mut cluster, mut engine) = play(history, |_, _, _, _| {});
        let (feed, event) = cluster.put(Object::Node(Node { record: taintgate_core::facts::record::Stored::Corrupt("x".into()), ..model::node("new", seconds(100)) }.into()));
        engine.handle(Input::Leading(false), seconds(0));
        engine.handle(Input::Watched(feed.clone(), event), seconds(100));
        cluster.sync(&mut engine, seconds(100));
        prop_assert!(engine.queue_depth() > 0 && engine.next_write(seconds(100)).is_none());

        let mut fresh = Engine::new(Default::default());
        fresh.handle(Input::Leading(true), seconds(100));
        while let Some(feed) = { fresh.catch_up(seconds(100)); fresh.index().feeds().find(|feed| !fresh.index().is_current(feed)).cloned() } {
            for event in cluster.list(&feed) {
                fresh.catch_up(seconds(100));
                prop_assert!(fresh.next_write(seconds(100)).is_none());
                fresh.handle(Input::Watched(feed.clone(), event), seconds(100));
            }
        }
        prop_assert!(fresh.next_write(seconds(100)).is_some());
    }
}
