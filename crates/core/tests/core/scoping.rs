//! Where a requirement applies: taints in a DaemonSet's way, deadlocks, and nodes that do not exist yet.

use serde_json::json;
use taintgate_base::{Key, selector::Selector};
use taintgate_core::{
    decide::{Obstacles, may_await},
    engine::Input,
    facts::{
        DaemonSet, Namespace,
        index::{Event, Feed, Object},
        placement::{Placement, Term},
    },
};

use crate::{
    model::{self, seconds},
    scene::{IN_POOL, Scene, T, any_node, for_pool, shown, taint},
};

const OTHER: &str = "taintgate.dev/other";
const UNREGISTERED: &str = "karpenter.sh/unregistered:NoExecute";

#[test]
fn a_hold_names_the_late_taint_in_its_agents_way_and_a_guess_names_the_labels() {
    let mut scene = Scene::new(for_pool(json!({})), &[]);
    scene.daemon_set("agent", &[T]);
    scene.join(&[UNREGISTERED]);
    let verdict = scene.verdict("gate", 0);
    assert!(!verdict.selected && verdict.matched() && verdict.waits_for().name() == "LabelsPending");

    scene.label(IN_POOL, 1);
    scene.edit("n1", seconds(1), |node| drop(node.taints.remove(0)));
    assert_eq!(scene.verdict("gate", 1).waits_for().name(), "PodMissing");
    scene.edit("n1", seconds(2), |node| node.taints.push(taint("parked")));
    let wait = scene.verdict("gate", 2).waits_for();
    assert!(wait.name() == "TaintNotTolerated" && wait.to_string().ends_with("does not tolerate parked:NoSchedule"));
}

#[test]
fn a_dedication_rules_out_an_agent_even_where_its_pod_is_and_while_it_is_frozen() {
    let dedication = json!({"mode": "Always", "nodeSelector": any_node(), "taint": {"key": "team"}});
    let mut scene = Scene::new(json!({}), &["n1"]);
    scene.daemon_set("agent", &[T]);
    scene.pod("n1", false, 0);
    scene.policy("pool", &[], dedication.clone(), 0);
    assert_eq!(scene.taints("n1", 0), ["team"]);
    scene.frozen_policy("pool", dedication, 1);
    assert_eq!(scene.taints("n1", 1), ["team"]);

    scene.edit("n1", seconds(2), |node| node.taints.extend(["soft:PreferNoSchedule", "hard"].map(taint)));
    let node = scene.n1();
    let obstacles = Obstacles::of(scene.engine.rules(), &node);
    assert_eq!(obstacles.foreign(), [&taint("hard")]);
    assert_eq!(obstacles.against(&model::daemon_set("it", &["hard"]).placement), Some(&taint("team")));
}

#[test]
fn a_dry_run_of_a_dedication_counts_for_other_dry_runs_alone() {
    let mut scene = Scene::new(json!({}), &[]);
    scene.daemon_set("agent", &[T, OTHER]);
    scene.policy("other", &["agent"], json!({"dryRun": true}), 0);
    scene.policy("pool", &[], json!({"mode": "Always", "nodeSelector": any_node(), "dryRun": true}), 0);
    scene.join(&[]);
    assert!(scene.verdict("gate", 0).matched());
    assert!(!scene.verdict("other", 0).matched());
}

#[test]
fn the_youngest_gate_of_a_cycle_yields_and_names_every_toleration_that_it_lacks() {
    let mut scene = Scene::new(json!({}), &[]);
    scene.policy("gate", &["agent"], json!({"retaint": {"key": "again"}}), 0);
    scene.daemon_set("agent", &[T, "again"]);
    scene.daemon_set("second", &[OTHER]);
    scene.policy("other", &["second"], json!({}), 0);
    scene.join(&[]);
    assert_eq!(scene.taints("n1", 0), [T]);
    let lacking = |scene: &mut Scene, policy| {
        shown(scene.verdict(policy, 0).checks[0].missing_tolerations().map(|blocker| &blocker.taint.key))
    };
    assert_eq!(lacking(&mut scene, "other"), [T, "again"]);
    assert!(lacking(&mut scene, "gate").is_empty());
}

#[test]
fn a_chain_of_gates_is_no_cycle() {
    let mut scene = Scene::new(json!({}), &[]);
    scene.daemon_set("second", &[OTHER]);
    scene.policy("other", &["second"], json!({}), 0);
    scene.join(&[]);
    assert_eq!(scene.taints("n1", 0), [T, OTHER]);
}

#[test]
fn the_other_requirements_apply_only_where_a_listed_daemon_set_is_awaited() {
    for (tolerated, joined_with, held) in [(&[T][..], &[][..], true), (&[], &[], false), (&[T], &["gpu"], false)] {
        let mut scene = Scene::new(json!({"resources": ["disk"]}), &[]);
        scene.daemon_set("agent", tolerated);
        scene.join(joined_with);
        assert_eq!(scene.taints("n1", 0).contains(&T.to_owned()), held, "{tolerated:?} {joined_with:?}");
    }
}

#[test]
fn a_pools_future_node_is_awaited_by_the_same_rules_as_a_real_one() {
    let awaits = |placement: Placement, taints: &[&str], labels_fit: bool| {
        let mut scene = Scene::new(json!({"resources": ["disk"]}), &[]);
        scene.policy("pool", &[], json!({"mode": "Always", "nodeSelector": any_node()}), 0);
        scene.put(Object::DaemonSet(DaemonSet { placement, ..model::daemon_set("agent", &[]) }.into()), seconds(0));
        let (rules, taints) = (scene.engine.rules(), Vec::from_iter(taints.iter().copied().map(taint)));
        may_await(rules, &rules.gates[0], &taints, &|selector| selector.0.is_empty() || labels_fit)
    };
    let (anywhere, some) = (|| model::daemon_set("agent", &[T]).placement, || "pool=a".parse::<Selector>().unwrap());
    assert!(awaits(anywhere(), &[T, "example.com/agent-not-ready"], false));
    assert!(!awaits(anywhere(), &["gpu"], false));
    let affinity = Some(vec![Term { match_expressions: some(), ..Term::default() }]);
    for narrow in [Placement { selector: some(), ..anywhere() }, Placement { affinity, ..anywhere() }] {
        assert_eq!([true, false].map(|labels_fit| awaits(narrow.clone(), &[], labels_fit)), [true, false]);
    }
}

#[test]
fn with_no_daemon_set_listed_the_other_requirements_fall_with_the_pods_and_not_with_one_that_joined() {
    let pods = json!([{"namespace": "ns"}]);
    for (tolerated, pods, held) in [(&[T][..], &pods, true), (&[], &pods, false), (&[], &json!([]), true)] {
        let mut scene = Scene::new(json!({}), &[]);
        let annotations = [("taintgate.dev/policy".to_owned(), "gate".to_owned())].into();
        let agent = DaemonSet { annotations, ..model::daemon_set("agent", tolerated) };
        let namespace = Namespace { name: "ns".into(), allows_annotations: true, ..Namespace::default() };
        scene.engine.handle(
            Input::Watched(Feed::Namespaces, Event::Put(Key::new("", "ns"), Object::Namespace(namespace))),
            seconds(0),
        );
        scene.put(Object::DaemonSet(agent.into()), seconds(0));
        scene.policy("gate", &[], json!({"pods": pods, "resources": ["disk"]}), 0);
        scene.join(&[]);
        let verdict = scene.verdict("gate", 0);
        assert_eq!(verdict.tainted, held, "{tolerated:?} {pods}");
        assert_eq!(verdict.checks.len(), 1 + pods.as_array().unwrap().len() + usize::from(held));
    }
}

#[test]
fn outside_their_selectors_a_gates_taint_passes_and_a_dedications_is_anyones() {
    let mut scene = Scene::new(for_pool(json!({})), &[]);
    scene.policy("pool", &[], for_pool(json!({"mode": "Always", "taint": {"key": "team"}})), 0);
    scene.join(&[T, "team"]);
    let node = scene.n1();
    assert_eq!(Obstacles::of(scene.engine.rules(), &node).foreign(), [&taint("team")]);
}

#[test]
fn a_daemon_set_applies_where_its_pod_is_unless_a_taint_will_evict_it() {
    for (foreign, applies) in [("gpu:NoSchedule", true), ("gpu:NoExecute", false)] {
        let mut scene = Scene::new(json!({}), &["n1"]);
        scene.daemon_set("agent", &[T]);
        scene.edit("n1", seconds(0), |node| node.taints = vec![taint(foreign)].into());
        assert_eq!(scene.verdict("gate", 0).matched(), applies);
    }
}

#[test]
fn a_new_node_that_the_daemon_set_can_never_run_on_is_not_held() {
    for virtual_node in [("eks.amazonaws.com/compute-type", "fargate"), ("type", "virtual-kubelet")] {
        let mut scene = Scene::new(json!({}), &[]);
        scene.join(&[]);
        scene.label(&[virtual_node], 0);
        assert!(scene.taints("n1", 0).is_empty(), "{virtual_node:?}");
    }
    let mut scene = Scene::new(json!({}), &[]);
    // The doubt whether the namespace's selector counts is no reason to hold a node that a taint rules out.
    let node_selector = "pool=a".parse().unwrap();
    let namespace = Object::Namespace(Namespace { name: "ns".into(), node_selector, ..Namespace::default() });
    scene.engine.handle(Input::Watched(Feed::Namespaces, Event::Put(Key::new("", "ns"), namespace)), seconds(0));
    scene.daemon_set("agent", &[T]);
    scene.join(&["other"]);
    assert_eq!(scene.taints("n1", 0), ["other"]);
}
