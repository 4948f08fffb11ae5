//! The ledger against a model receiver, through random histories of changes, failures and kills.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use taintgate_base::{Key, Time, store::Event};

use super::Ledger;
use crate::{
    Now,
    payload::Payload,
    report::{MOST_DOUBTS, Report},
    schedule::Pace,
    sink::Failure,
    snapshot::Snapshot,
    state::format::Saved,
    track::Start,
};

/// A cluster, a monitor with one sink and a state file, and that sink's receiver.
struct World {
    ledger: Ledger,
    now: Now,
    truth: BTreeMap<String, Value>,
    received: BTreeMap<String, Value>,
    /// Each payload by its delivery id.
    seen: BTreeMap<String, Value>,
    in_flight: Vec<Vec<Arc<Report>>>,
    file: String,
    runs: u64,
}

fn key(name: &str) -> Key {
    Key { namespace: "".into(), name: name.into() }
}

fn node(uid: &str, labels: Value) -> Value {
    json!({"uid": uid, "labels": labels, "annotations": {}, "taints": []})
}

impl World {
    fn new() -> Self {
        let mut world = Self {
            ledger: Ledger::new(true, 0),
            now: Now { wall: Time(0), steady: Instant::now() },
            truth: BTreeMap::new(),
            received: BTreeMap::new(),
            seen: BTreeMap::new(),
            in_flight: Vec::new(),
            file: serde_json::to_string(&Saved::of(&[])).unwrap(),
            runs: 0,
        };
        world.restart();
        world
    }

    fn restart(&mut self) {
        self.runs += 1;
        self.ledger = Ledger::new(true, self.runs);
        self.ledger.add_track("http", Pace::Each { parallel: 2 }, Start::Replay);
        serde_json::from_str::<Saved>(&self.file).unwrap().restore(&mut self.ledger.tracks);
        self.in_flight.clear();
        self.list();
    }

    fn list(&mut self) {
        self.ledger.observe(Event::Listing, self.now);
        self.truth.clone().into_iter().for_each(|(name, node)| self.set(&name, Some(node)));
        self.ledger.observe(Event::Listed, self.now);
    }

    fn set(&mut self, name: &str, node: Option<Value>) {
        self.set_unseen(name, node.clone());
        let snapshot = node.map(|node| serde_json::from_value::<Snapshot>(node).unwrap());
        self.ledger
            .observe(snapshot.map_or(Event::Delete(key(name)), |snapshot| Event::Put(key(name), snapshot)), self.now);
    }

    fn set_unseen(&mut self, name: &str, node: Option<Value>) {
        self.truth.remove(name);
        self.truth.extend(node.map(|node| (name.to_owned(), node)));
    }

    fn save(&mut self) {
        self.file = serde_json::to_string(&Saved::of(&self.ledger.tracks)).unwrap();
        self.ledger.saved(self.ledger.revision());
    }

    fn send(&mut self) {
        let step = Duration::from_secs(6);
        self.now = Now { wall: self.now.wall + step, steady: self.now.steady + step };
        let reports = self.ledger.take(0, self.now);
        assert!(self.in_flight.iter().flatten().all(|old| reports.iter().all(|new| new.node != old.node)));
        self.in_flight.extend(Some(reports).filter(|reports| !reports.is_empty()));
    }

    /// The receiver applies the oldest delivery in flight, or not, and the monitor hears the outcome.
    fn answer(&mut self, applied: bool, outcome: Result<(), Failure>) -> Option<Value> {
        let reports = (!self.in_flight.is_empty()).then(|| self.in_flight.remove(0))?;
        let payload = serde_json::to_value(Payload::of(&reports[0])).unwrap();
        assert_eq!(*self.seen.entry(reports[0].id.clone()).or_insert(payload.clone()), payload, "one id, two payloads");
        if applied {
            self.apply(&payload);
        }
        self.ledger.finish(0, &reports, outcome.as_ref().copied(), self.now);
        Some(payload)
    }

    fn apply(&mut self, payload: &Value) {
        let name = payload["node"].as_str().unwrap();
        let mut known = self.received.remove(name).unwrap_or_else(|| node(payload["uid"].as_str().unwrap(), json!({})));
        assert_eq!(known["uid"], payload["uid"], "a node was replaced with no deletion");
        for part in ["labels", "annotations"] {
            let values = known[part].as_object_mut().unwrap();
            values.retain(|key, _| !payload[format!("{part}Deleted")].as_array().unwrap().contains(&json!(key)));
            for change in ["Added", "Updated"] {
                values.extend(payload[format!("{part}{change}")].as_object().unwrap().clone());
            }
        }
        let [added, removed] = ["taintsAdded", "taintsRemoved"].map(|field| payload[field].as_array().unwrap());
        let taints = known["taints"].as_array_mut().unwrap();
        taints.retain(|taint| !added.contains(taint) && !removed.contains(taint));
        taints.extend(added.iter().cloned());
        taints.sort_by_key(|taint| taint["key"].to_string());
        if payload["event"] == "deleted" {
            assert_eq!(known, node(payload["uid"].as_str().unwrap(), json!({})), "a deletion left something");
        } else {
            self.received.insert(name.to_owned(), known);
        }
    }

    /// Makes one attempt, if there is anything to deliver.
    fn attempt(&mut self, applied: bool, outcome: Result<(), Failure>) -> Option<Value> {
        for _ in 0..3 {
            if self.in_flight.is_empty() {
                self.save();
                self.send();
            }
        }
        self.answer(applied, outcome)
    }

    fn recover(&mut self) -> Vec<Value> {
        let payloads: Vec<Value> = std::iter::from_fn(|| self.attempt(true, Ok(()))).take(100).collect();
        assert!(self.ledger.tracks[0].pending.is_empty());
        payloads
    }
}

fn random_node(random: &mut fastrand::Rng) -> Option<Value> {
    let mut pairs = || -> BTreeMap<&str, String> {
        ["a", "b"]
            .into_iter()
            .filter_map(|key| random.choice([Some("1"), Some("2"), None])?.map(|value| (key, value.into())))
            .collect()
    };
    let (labels, annotations) = (pairs(), pairs());
    let taints: Value =
        pairs().iter().map(|(key, value)| json!({"key": key, "value": value, "effect": "NoSchedule"})).collect();
    let uid = random.choice([Some("one"), Some("one"), Some("one"), Some("two"), None])??;
    Some(json!({"uid": uid, "labels": labels, "annotations": annotations, "taints": taints}))
}

#[test]
fn a_receiver_ends_with_the_truth_whatever_fails_and_whenever_the_monitor_is_killed() {
    for seed in 0..400 {
        let (mut world, mut random) = (World::new(), fastrand::Rng::with_seed(seed));
        for _ in 0..60 {
            let name = ["n1", "n2", "n3"][random.usize(..3)];
            match random.u8(..16) {
                0..4 => world.set(name, random_node(&mut random)),
                4..7 => world.save(),
                7..10 => world.send(),
                10 | 11 => _ = world.answer(true, Ok(())),
                12 => _ = world.answer(false, Err(Failure::refused(""))),
                13 => _ = world.answer(random.bool(), Err(Failure::unconfirmed(""))),
                14 => {
                    world.set_unseen(name, random_node(&mut random));
                    world.list();
                }
                _ => {
                    while world.answer(random.bool(), Err(Failure::unconfirmed(""))).is_some() {}
                    world.set_unseen(name, random_node(&mut random));
                    world.restart();
                }
            }
        }
        world.recover();
        assert_eq!(world.received, world.truth, "seed {seed}");
    }
}

#[test]
fn a_change_that_is_undone_is_taken_back_only_if_it_may_have_arrived() {
    for (failure, expected) in [(Failure::refused(""), vec![]), (Failure::unconfirmed(""), vec![json!(["x"])])] {
        let mut world = World::new();
        world.set("n1", Some(node("u", json!({}))));
        world.recover();
        world.set("n1", Some(node("u", json!({"x": "1"}))));
        world.attempt(false, Err(failure));
        world.set("n1", Some(node("u", json!({}))));
        let deleted: Vec<Value> = world.recover().iter().map(|payload| payload["labelsDeleted"].clone()).collect();
        assert_eq!(deleted, expected);
    }
}

#[test]
fn ever_new_keys_during_an_outage_do_not_grow_a_report_without_bound() {
    let mut world = World::new();
    for round in 0..40 {
        let labels: BTreeMap<String, &str> = (0..50).map(|n| (format!("k{round}-{n}"), "")).collect();
        world.set("n1", Some(node("u", json!(labels))));
        world.attempt(true, Err(Failure::unconfirmed("")));
    }
    let doubt =
        world.ledger.tracks[0].pending.values().filter_map(|pending| pending.report.doubt.as_ref()).next().unwrap();
    assert!(doubt.size() <= MOST_DOUBTS + 50, "{}", doubt.size());
    assert_eq!(world.recover().len(), 2);
    assert_eq!(world.received, world.truth);
}

#[test]
fn a_node_that_changes_between_every_two_saves_is_still_reported() {
    let mut world = World::new();
    let mut delivered = 0;
    for round in 0..10 {
        world.save();
        world.set("n1", Some(node("u", json!({"beat": round.to_string()}))));
        world.send();
        delivered += world.answer(true, Ok(())).iter().count();
    }
    assert_eq!(delivered, 9);
}

#[test]
fn a_node_that_cannot_be_decoded_is_not_reported_as_deleted() {
    let mut world = World::new();
    world.set("n1", Some(node("u", json!({"x": "1"}))));
    world.recover();
    for event in [Event::Listing, Event::Unreadable(key("n1")), Event::Listed] {
        world.ledger.observe(event, world.now);
    }
    assert_eq!(world.recover(), [] as [Value; 0]);
}

#[test]
fn a_standby_that_takes_over_reports_the_end_of_every_node_that_was_made_again_meanwhile() {
    for is_relisted in [false, true] {
        let mut world = World::new();
        world.set("n0", Some(node("first", json!({}))));
        world.recover();
        world.ledger.stand_by(world.now);
        for uid in ["second", "third"] {
            if !is_relisted {
                world.set("n0", None);
            }
            world.set("n0", Some(node(uid, json!({}))));
            world.set("n0", Some(node(uid, json!({"a": "b"}))));
        }
        world.ledger.lead(false, world.now);
        let told: Vec<_> = world.recover().iter().map(|payload| json!([payload["event"], payload["uid"]])).collect();
        assert_eq!(json!(told), json!([["deleted", "first"], ["deleted", "second"], ["added", "third"]]));
    }
}
