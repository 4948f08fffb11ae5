//! Early pods: who is one, and the pace of evictions over minutes and across leaders.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use serde_json::{Value, json};
use taintgate_base::{Key, Text, Time, taint::Toleration};
use taintgate_core::{
    decide::early,
    engine::{Fate, Input, News, Output},
    facts::{index::Object, pod::WorkloadPod},
};

use crate::{
    driver::Driver,
    model::{self, seconds},
    scene::{Scene, taint},
    seeded,
};

/// n1 reboots at second 10, and its agent is ready at 30. Its clock is this far ahead.
fn rebooted(early_pods: Value, clock: i64) -> Scene {
    let mut scene = Scene::new(json!({"earlyPods": early_pods}), &["n1"]);
    scene.put(Object::Pod(model::pod("agent", "n1", Some(seconds(clock - 800)))), seconds(0));
    scene.edit("n1", seconds(0), |node| {
        (node.conditions[0].since, node.conditions[0].reported) = (seconds(clock - 900), seconds(clock))
    });
    scene.restart(0);
    scene.edit("n1", seconds(10), |node| {
        (node.boot_id, node.conditions[0].reported) = ("2".into(), seconds(clock + 10))
    });
    assert_eq!(scene.taints("n1", 10).len(), 1);
    scene.put(Object::Pod(model::pod("agent", "n1", Some(seconds(clock + 30)))), seconds(30));
    assert!(scene.taints("n1", 30).is_empty());
    scene
}

fn workload(number: usize, sandbox: i64) -> WorkloadPod {
    WorkloadPod {
        key: Key::new("ns", &format!("app-{number}")),
        uid: number.to_string().into(),
        controller: Some(("ReplicaSet".into(), "app".into())),
        created: seconds(-500),
        sandbox: Some(seconds(sandbox)),
        has_started: true,
        ..WorkloadPod::default()
    }
}

fn is_early(scene: &Scene, pod: WorkloadPod) -> bool {
    !early::judge(&scene.decision(40).verdicts[0], &scene.n1(), &[pod], scene.engine.index()).early.is_empty()
}

/// Runs the evictor's requests of these seconds, ten times in each.
/// Returns when each eviction was asked for, and of which pod.
fn serve(
    scene: &mut Scene,
    pods: &mut Vec<WorkloadPod>,
    span: std::ops::Range<i64>,
    mut fate: impl FnMut() -> Fate,
) -> Vec<(Time, Text, Fate)> {
    let mut asked = Vec::new();
    for now in (span.start * 10..span.end * 10).map(|tenth| Time(model::START.0 + tenth * 100)) {
        scene.cluster.run(&mut scene.engine, now);
        while let Some(request) = scene.engine.next_pod_request(now) {
            match request {
                Output::CheckEvictionPermission => scene.engine.handle(Input::MayEvict(Some(true)), now),
                Output::ReadPods(node) => scene.engine.handle(Input::PodsRead(node, Some(pods.clone())), now),
                Output::Evict(eviction) => {
                    let fate = fate();
                    pods.retain(|pod| pod.uid != eviction.uid || !matches!(fate, Fate::Evicted | Fate::Gone));
                    scene.engine.handle(Input::Evicted(eviction.clone(), fate), now);
                    asked.push((now, eviction.uid, fate));
                }
                other => panic!("{other:?}"),
            }
        }
    }
    asked
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn a_pod_is_early_just_if_it_runs_does_not_tolerate_and_began_in_the_window_on_any_clock(
        clock in -7200..7200_i64,
        pods in prop::collection::vec((0..40_i64, any::<[bool; 3]>()), 30),
    ) {
        let scene = rebooted(json!({"selector": {"matchLabels": {"mend": "true"}}}), clock);
        for (began, [tolerates, has_started, is_selected]) in pods {
            let pod = WorkloadPod {
                tolerations: tolerates.then(|| Toleration::from(&taint(crate::scene::T).id())).into_iter().collect(),
                labels: is_selected.then_some(("mend", "true")).into_iter().collect(),
                has_started,
                ..workload(0, clock + began)
            };
            let expected = (10..30).contains(&began) && !tolerates && has_started && is_selected;
            prop_assert_eq!(is_early(&scene, pod), expected, "{}", began);
        }
    }

    #[test]
    fn whatever_the_answers_and_the_leaders_each_early_pod_goes_once_and_the_rate_holds(
        began in prop::collection::vec(5..35_i64, 1..8),
        fates in prop::collection::vec(prop::sample::select(vec![Fate::Evicted, Fate::Gone, Fate::Blocked, Fate::Refused, Fate::Unknown]), 0..8),
        restart in 31..50_i64,
    ) {
        let mut scene = rebooted(json!({"action": "Evict", "maxPerMinute": 20}), 0);
        let mut pods: Vec<WorkloadPod> = began.iter().enumerate().map(|(number, at)| workload(number, *at)).collect();
        let innocent: Vec<WorkloadPod> = pods.iter().filter(|pod| !is_early(&scene, (*pod).clone())).cloned().collect();
        let mut fates = fates.into_iter();
        let mut fate = || fates.next().unwrap_or(Fate::Evicted);
        let mut asked = serve(&mut scene, &mut pods, 30..restart, &mut fate);
        scene.restart(restart);
        asked.extend(serve(&mut scene, &mut pods, restart..400, &mut fate));

        prop_assert_eq!(&pods, &innocent);
        let ended = asked.iter().filter(|(.., fate)| matches!(fate, Fate::Evicted | Fate::Gone));
        prop_assert_eq!(ended.count(), began.len() - innocent.len());
        let counted: Vec<Time> = asked.iter().filter(|request| matches!(request.2, Fate::Evicted | Fate::Unknown)).map(|request| request.0).collect();
        prop_assert!(counted.windows(2).all(|pair| pair[1].0 - pair[0].0 >= 3000), "{:?}", counted);
    }
}

#[test]
fn a_pod_that_a_budget_keeps_is_tried_ever_less_often_down_to_once_a_minute() {
    let (mut scene, mut pods) = (rebooted(json!({"action": "Evict"}), 0), vec![workload(0, 20)]);
    let asked = serve(&mut scene, &mut pods, 30..900, || Fate::Blocked);
    let gaps: Vec<i64> = asked.windows(2).map(|pair| (pair[1].0.0 - pair[0].0.0) / 1000).collect();
    assert!(gaps[0] <= 2 && gaps[6..].iter().all(|gap| (45..=61).contains(gap)), "{gaps:?}");
    let counts = scene.engine.early_pod_counts(&scene.engine.rules().gates[0]).unwrap();
    assert_eq!((counts.pods, counts.blocked), (1, 1));
}

#[test]
fn a_later_failure_of_the_agent_moves_no_window_and_puts_evictions_off() {
    let (mut scene, mut pods) = (rebooted(json!({"action": "Evict"}), 0), vec![workload(0, 20), workload(1, 35)]);
    scene.pod("n1", false, 31);
    assert_eq!(serve(&mut scene, &mut pods, 31..100, || Fate::Evicted), []);
    scene.pod("n1", true, 100);
    serve(&mut scene, &mut pods, 100..200, || Fate::Evicted);
    assert_eq!(pods, [workload(1, 35)]);
}

#[test]
fn a_pod_that_was_made_or_scheduled_after_the_gate_opened_is_not_early_although_the_clock_was_stepped_back() {
    let scene = rebooted(json!({}), 0);
    assert!(is_early(&scene, workload(0, 20)));
    assert!(!is_early(&scene, WorkloadPod { created: seconds(35), ..workload(0, 20) }));
    assert!(!is_early(&scene, WorkloadPod { scheduled: Some(seconds(35)), ..workload(0, 20) }));
}

#[test]
fn after_an_unwatched_join_only_an_agent_that_came_with_the_node_dates_the_window() {
    let mut scene = Scene::new(json!({"earlyPods": {}}), &[]);
    scene.cluster.put(Object::Node(model::node("n1", seconds(0)).into()));
    scene.cluster.put(Object::Pod(model::pod("agent", "n1", Some(seconds(20)))));
    scene.restart(25);
    assert!(scene.taints("n1", 25).is_empty());
    let found = [0, 1, 2, 15].map(|created| {
        let agent = WorkloadPod {
            controller: Some(("DaemonSet".into(), "agent".into())),
            created: seconds(created),
            started: Some(seconds(19)),
            ..workload(1, 18)
        };
        let pods = [agent, workload(0, 10)];
        early::judge(&scene.decision(40).verdicts[0], &scene.n1(), &pods, scene.engine.index()).early.len()
    });
    assert_eq!(found, [1, 1, 0, 0], "a later pod may be a rollout's, whose forerunner was ready in time");
}

#[test]
fn a_reboot_that_is_seen_before_the_pods_are_listed_is_not_watched() {
    let mut scene = Scene::new(json!({"earlyPods": {}}), &["n1"]);
    scene.start_with_nodes_alone(5);
    let mut node = scene.n1();
    (node.boot_id, node.conditions[0].reported) = ("2".into(), seconds(10));
    scene.cluster.put(Object::Pod(model::pod("agent", "n1", None)));
    scene.put(Object::Node(node.into()), seconds(20));
    scene.pod("n1", true, 30);
    assert!(!scene.verdict("gate", 30).window.expect("a window").watched, "the agent may have been ready at 12");
}

#[test]
fn a_reboot_that_is_seen_just_after_the_pods_were_listed_again_is_not_watched() {
    let mut scene = Scene::new(json!({"earlyPods": {}}), &["n1"]);
    scene.cluster.put(Object::Pod(model::pod("agent", "n1", None)));
    for event in scene.cluster.list(&model::pods()) {
        scene.engine.handle(Input::Watched(model::pods(), event), seconds(19));
    }
    scene.edit("n1", seconds(20), |node| (node.boot_id, node.conditions[0].reported) = ("2".into(), seconds(10)));
    scene.pod("n1", true, 30);
    assert!(!scene.verdict("gate", 30).window.expect("a window").watched, "the watch of nodes may have lagged");
}

/// A hundred nodes reboot under 30 pods each. Returns the second in which each pod was told of.
fn storm(early_pods: Value) -> BTreeMap<Text, i64> {
    let names: Vec<String> = (0..100).map(|node| format!("n{node}")).collect();
    let mut scene = Scene::new(json!({"earlyPods": early_pods}), &names.iter().map(|name| &**name).collect::<Vec<_>>());
    for name in &names {
        scene.edit(name, seconds(10), |node| (node.boot_id, node.conditions[0].reported) = ("2".into(), seconds(10)));
    }
    assert_eq!(scene.taints("n1", 10).len(), 1);
    names.iter().for_each(|name| scene.pod(name, true, 30));
    let (mut told, mut evicted) = (BTreeMap::new(), BTreeSet::new());
    for now in (300..2000).map(|tenth| Time(model::START.0 + tenth * 100)) {
        scene.cluster.run(&mut scene.engine, now);
        while let Some(request) = scene.engine.next_pod_request(now) {
            match request {
                Output::CheckEvictionPermission => scene.engine.handle(Input::MayEvict(Some(true)), now),
                Output::ReadPods(node) => {
                    let first = node[1..].parse::<usize>().unwrap() * 30;
                    let pods = (first..first + 30)
                        .map(|number| workload(number, 20))
                        .filter(|pod| !evicted.contains(&pod.uid));
                    scene.engine.handle(Input::PodsRead(node, Some(pods.collect())), now);
                }
                Output::Evict(eviction) => {
                    assert!(told.contains_key(&eviction.uid), "{} is evicted untold", eviction.pod);
                    scene.engine.handle(Input::Evicted(eviction.clone(), Fate::Evicted), now);
                    evicted.insert(eviction.uid);
                }
                other => panic!("{other:?}"),
            }
            for news in scene.engine.news() {
                let News::EarlyPod(pod) = news else { continue };
                assert_eq!(told.insert(pod.uid, now.since(model::START).as_secs() as i64), None, "told twice");
            }
        }
        if now == seconds(33) {
            let counted = scene.engine.early_pod_counts(&scene.engine.rules().gates[0]).unwrap().pods as usize;
            assert_eq!(counted + evicted.len(), 3000, "the count waits for no Event");
        }
    }
    told
}

#[test]
fn a_storm_is_told_whole_and_no_faster_than_events_are_sent() {
    let told = storm(json!({}));
    assert_eq!(told.len(), 3000);
    for second in 32..200 {
        let so_far = told.values().filter(|at| **at <= second).count() as i64;
        assert!(so_far <= 550 + 20 * (second - 32), "{so_far} by second {second}");
    }
}

#[test]
fn in_a_storm_no_pod_is_evicted_untold() {
    assert_eq!(storm(json!({"action": "Evict", "maxPerMinute": 6000})).len(), 3000);
}

#[test]
fn a_pod_on_the_hosts_network_and_one_that_runs_to_completion_are_only_reported() {
    for (host_network, left) in [(false, vec!["0", "1"]), (true, vec!["1"])] {
        let mut scene = rebooted(json!({"action": "Evict", "hostNetwork": host_network}), 0);
        let mut pods = vec![
            WorkloadPod { is_on_host_network: true, ..workload(0, 20) },
            WorkloadPod { runs_to_completion: true, ..workload(1, 20) },
            workload(2, 20),
        ];
        serve(&mut scene, &mut pods, 30..100, || Fate::Evicted);
        assert_eq!(pods.iter().map(|pod| &*pod.uid).collect::<Vec<_>>(), left);
        assert_eq!(scene.engine.early_pod_counts(&scene.engine.rules().gates[0]).unwrap().pods as usize, left.len());
    }
}

#[test]
fn pods_whose_evictions_keep_failing_are_counted_and_keep_no_other_waiting() {
    let mut scene = Scene::new(json!({"earlyPods": {"action": "Evict"}}), &["n0", "n1"]);
    for name in ["n0", "n1"] {
        scene.edit(name, seconds(10), |node| (node.boot_id, node.conditions[0].reported) = ("2".into(), seconds(10)));
    }
    scene.taints("n1", 10);
    ["n0", "n1"].into_iter().for_each(|name| scene.pod(name, true, 30));
    // The four that fail are the first to be tried.
    let mut pods: BTreeSet<usize> = (0..8).collect();
    for now in (300..900).map(|tenth| Time(model::START.0 + tenth * 100)) {
        scene.cluster.run(&mut scene.engine, now);
        while let Some(request) = scene.engine.next_pod_request(now) {
            let input = match request {
                Output::ReadPods(node) => {
                    let own = pods.iter().filter(|number| (**number >= 2) == (node == "n0"));
                    Input::PodsRead(node.clone(), Some(own.map(|number| workload(*number, 20)).collect()))
                }
                Output::Evict(eviction) => {
                    let number = eviction.uid.parse().unwrap();
                    Input::Evicted(
                        eviction,
                        if number < 4 && pods.remove(&number) { Fate::Evicted } else { Fate::Unknown },
                    )
                }
                _ => Input::MayEvict(Some(true)),
            };
            scene.engine.handle(input, now);
        }
    }
    let counts = scene.engine.early_pod_counts(&scene.engine.rules().gates[0]).unwrap();
    assert_eq!((Vec::from_iter(pods), counts.pods, counts.blocked), (vec![4, 5, 6, 7], 4, 4));
}
