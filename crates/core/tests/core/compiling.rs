//! What the rules make of policies and DaemonSets together.

use serde_json::{Value, json};
use taintgate_core::{
    facts::{DaemonSet, Node, index::Object},
    rules::MAX_POLICIES,
};

use crate::model::{self, Cluster, seconds};

const T: &str = "taintgate.dev/gate";

/// The nodes that the policy holds, of `linux` and `windows`, each labelled with its name and without pods.
fn held(spec: Value, daemon_sets: impl IntoIterator<Item = DaemonSet>) -> Vec<String> {
    let mut cluster = Cluster::default();
    cluster.put(Object::Policy(model::policy("gate", spec).into()));
    for daemon_set in daemon_sets {
        cluster.put(Object::DaemonSet(daemon_set.into()));
    }
    for os in ["linux", "windows"] {
        let labels = [("os", os)].into_iter().collect();
        cluster.put(Object::Node(Node { labels, ..model::node(os, seconds(-10)) }.into()));
    }
    cluster.run(&mut cluster.fresh_engine(seconds(0)), seconds(0));
    cluster.nodes().filter(|node| !node.taints.is_empty()).map(|node| node.name.to_string()).collect()
}

#[test]
fn only_a_mode_that_taints_again_needs_the_retaint_key_tolerated() {
    let spec =
        |mode| json!({"mode": mode, "retaint": {"key": "again"}, "daemonSets": [{"namespace": "ns", "name": "agent"}]});

    assert_eq!(held(spec("Startup"), [model::daemon_set("agent", &[T])]), ["linux", "windows"]);
    assert!(held(spec("Continuous"), [model::daemon_set("agent", &[T])]).is_empty());
}

#[test]
fn pods_deadlock_where_the_variant_that_runs_there_lacks_the_toleration() {
    let variant = |os: &str, tolerated| {
        let mut daemon_set = model::daemon_set(os, &[tolerated]);
        daemon_set.placement.selector = format!("os={os}").parse().unwrap();
        daemon_set
    };

    assert_eq!(
        held(json!({"pods": [{"namespace": "ns"}]}), [variant("linux", "other"), variant("windows", T)]),
        ["windows"]
    );
}

#[test]
fn a_pod_selector_too_long_for_a_url_is_invalid_and_starts_no_watch() {
    let values: Vec<String> = (0..256).map(|number| format!("{number:063}")).collect();
    let selector = json!({"matchExpressions": [{"key": "app", "operator": "In", "values": values}]});
    let mut cluster = Cluster::default();
    cluster.put(Object::Policy(
        model::policy("gate", json!({"pods": [{"namespace": "ns", "selector": selector}]})).into(),
    ));
    let engine = cluster.fresh_engine(seconds(0));

    let rules = engine.rules();
    assert_eq!(
        rules.gates[0].fault.as_ref().unwrap().to_string(),
        "spec.pods[0].selector: shorten it to 2048 characters"
    );
    assert_eq!(rules.feeds(), rules.settings.feeds());
}

#[test]
fn policies_past_the_limit_are_invalid_and_the_older_ones_go_on() {
    let mut cluster = Cluster::default();
    for number in 0..=MAX_POLICIES {
        cluster.put(Object::Policy(model::policy(&format!("p{number:03}"), json!({"resources": ["gpu"]})).into()));
    }
    let engine = cluster.fresh_engine(seconds(0));

    let faults: Vec<_> =
        engine.rules().gates.iter().filter_map(|gate| Some((&*gate.name, gate.fault.as_ref()?.to_string()))).collect();
    assert_eq!(faults, [("p128", "only the 128 oldest policies are enforced; merge or delete some".to_owned())]);
}
