//! `why`, for the cluster, a node, a policy and a pod.

use taintgate_base::taint::{Effect, Taint};
use taintgate_core::facts::overrides::Override;

use super::{cluster::HOUR, *};
use crate::{analyse::evidence::Evidence, workload::pod::Pod};

fn groups(groups: &Value) -> Vec<String> {
    items(groups)
        .iter()
        .map(|group| format!("{} {}", items(&group["nodes"]).len(), text(&group["requirement"])))
        .collect()
}

fn taint(key: &str, effect: Effect) -> Taint {
    Taint { key: key.into(), value: "".into(), effect, time_added: None }
}

#[test]
fn a_policy_that_is_not_enforced_leads_and_is_no_all_clear() {
    let intolerant = workload("DaemonSet", "agent", json!({}));
    for (objects, lead) in [
        (
            vec![cni("agent"), policy("gate", &["agent"], json!({"dryRun": true}))],
            "No node is gated. Each gate is a dry run.",
        ),
        (vec![policy("gate", &[], json!({}))], "No node is gated."),
        (vec![intolerant, policy("gate", &["agent"], json!({}))], "TolerationMissing DaemonSet kube-system/agent"),
    ] {
        let why = Cluster::of(objects).with_nodes(13).why(None);
        assert!(why.screen.starts_with(lead) && !why.is_clear, "{}", why.screen);
    }
    let healthy = Cluster::of([cni("agent"), policy("gate", &["agent"], json!({}))]).with_nodes(13).why(None);
    assert_eq!((healthy.screen.as_str(), healthy.is_clear), ("None of 13 nodes is held.\n", true));
}

#[test]
fn the_nodes_that_fail_beyond_the_limit_are_listed() {
    let mut cluster =
        Cluster::of([cni("agent"), policy("gate", &["agent"], json!({"retaint": {"max": 3}}))]).with_nodes(6);
    cluster.run(0);
    cluster.fail("agent", &["n0", "n1", "n2", "n3", "n4", "n5"], "CrashLoopBackOff");
    cluster.run(600);
    let why = cluster.why(None);
    assert_eq!([groups(&why.json["groups"]), groups(&why.json["failing"])], [["3 DaemonSet kube-system/agent"]; 2]);
    assert_says(
        &why.screen,
        &["Held: 3 of 6", "3 nodes: taking workloads without DaemonSet kube-system/agent", "retaint.max is reached"],
    );
}

#[test]
fn the_cni_that_keeps_other_agents_from_starting_is_the_cause_also_while_the_gates_are_open() {
    let others = ["a-logs", "b-disks", "z-mesh"];
    let gates = others.iter().chain(&["cni"]).map(|name| policy(name, &[name], json!({})));
    let mut cluster =
        Cluster::of(others.map(|name| agent(name, json!({}))).into_iter().chain([cni("cni")]).chain(gates))
            .with_nodes(2);
    let new = ["x", "y", "z"];
    new.iter().for_each(|name| _ = cluster.join(name, 30, json!({"kernel": "6.1"})));
    others.iter().for_each(|agent| cluster.fail(agent, &new, "ContainerCreating"));
    cluster.fail("cni", &new, "CrashLoopBackOff");
    cluster.run(600);
    let why = cluster.why(None);
    assert_eq!(groups(&why.json["groups"]), ["3 DaemonSet kube-system/cni"]);
    assert_says(&why.screen, &["held for up to 10m", "Unlike the healthy nodes, these have kernel=6.1."]);
    assert_says(
        &cluster.why(Some("a-logs")).screen,
        &["met on 2 of 5: DaemonSet kube-system/a-logs", "waiting for DaemonSet kube-system/cni"],
    );

    let spec =
        serde_json::from_value(json!({"allNodes": true, "until": "2099-01-01T00:00:00Z", "reason": "an outage"}))
            .unwrap();
    cluster.overrides.push(Override { by: Some("ops".into()), ..Override::read("open-1", &spec).unwrap() });
    cluster.run(1);
    let why = cluster.why(None);
    assert_eq!(groups(&why.json["failing"]), ["3 DaemonSet kube-system/cni"]);
    assert_says(
        &why.screen,
        &["None of 5 nodes is held.", "CrashLoopBackOff", "an outage (opened by ops)", "kubectl ntp close open-1"],
    );
}

#[test]
fn what_is_known_comes_first_and_a_guess_is_marked_and_never_the_only_fix() {
    let mut cluster = Cluster::of([
        workload("DaemonSet", "gpu-logs", json!({})),
        policy("gate", &[], json!({"resources": ["nvidia.com/gpu"]})),
    ]);
    cluster.join("new", 0, json!({}));
    cluster.run(600);
    assert_eq!(cluster.why(None).json["groups"][0]["alternative"], Value::Null);
    cluster.apply([workload("DaemonSet", "nvidia-device-plugin", json!({}))]);
    let parts = [
        "has no allocatable nvidia.com/gpu",
        "fix: check the device plugin",
        "A guess: it may need DaemonSet kube-system/nvidia-device-plugin",
        "patch daemonset",
    ];
    assert_says(&cluster.why(None).screen, &parts);
}

#[test]
fn a_rollback_is_advised_only_for_a_release_that_is_ready_nowhere() {
    let pod = |release: &str| -> Pod {
        let metadata = json!({"namespace": "n", "labels": {"pod-template-generation": release}, "ownerReferences": [{"kind": "DaemonSet", "name": "agent", "controller": true}]});
        let status =
            json!({"containerStatuses": [{"name": "main", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]});
        serde_json::from_value(json!({"metadata": metadata, "spec": {"nodeName": "n1"}, "status": status})).unwrap()
    };
    let rolls_back = |failing, peer: Option<&str>| {
        Evidence::of(&pod(failing)).unwrap().rollback(&pod(failing), peer.map(pod).as_ref()).is_some()
    };
    assert_eq!(
        [rolls_back("4", Some("3")), rolls_back("4", None), rolls_back("4", Some("4")), rolls_back("1", None)],
        [true, true, false, false]
    );
}

#[test]
fn a_stray_taint_with_the_gates_key_does_not_hide_the_hold() {
    let mut cluster = Cluster::of([cni("agent"), policy("gate", &["agent"], json!({}))]);
    cluster.join("new", 0, json!({})).taints = vec![taint(T, Effect::PreferNoSchedule)].into();
    cluster.fail("agent", &["new"], "CrashLoopBackOff");
    cluster.run(1);
    assert_says(
        &cluster.why_node("new").screen,
        &["gate (taintgate.dev/gate:NoSchedule): Held", "waiting DaemonSet kube-system/agent"],
    );
}

#[test]
fn a_pending_pod_is_told_which_gates_keep_it_off_which_nodes() {
    let dedicated = policy("team", &[], json!({"mode": "Always", "nodeSelector": {"matchLabels": {"team": "a"}}}));
    let mut cluster = Cluster::of([cni("cni"), policy("gate", &["cni"], json!({})), dedicated]).with_nodes(1);
    cluster.join("new", 0, json!({})).taints = vec![taint("node.kubernetes.io/not-ready", Effect::NoSchedule)].into();
    cluster.join("theirs", HOUR, json!({"team": "a"}));
    cluster.join("spot", HOUR, json!({})).taints = vec![taint("example.com/spot", Effect::NoSchedule)].into();
    cluster.fail("cni", &["new"], "ContainerCreating");
    cluster.run(1);
    let why = cluster.why_pod(json!({}));
    assert!(!why.is_clear);
    let parts = [
        "gate (taintgate.dev/gate:NoSchedule) is on 1 node: new",
        "waits for DaemonSet kube-system/cni",
        "kubectl ntp why policy/gate",
        "is on 1 node: theirs",
        "dedicated",
        "Other taints keep it off 1 node.",
    ];
    assert_says(&why.screen, &parts);
    let picky = cluster.why_pod(json!({"nodeSelector": {"kubernetes.io/hostname": "n0"}}));
    assert_eq!(
        (picky.json["unselected"].as_u64(), picky.json["open"].as_u64(), picky.is_clear),
        (Some(3), Some(1), true)
    );
}

#[test]
fn an_agent_that_another_gate_keeps_out_waits_its_turn_and_an_open_gate_lets_no_workload_past_a_closed_one() {
    let mesh =
        workload("DaemonSet", "mesh", json!({"tolerations": [{"key": "taintgate.dev/mesh", "operator": "Exists"}]}));
    let mut cluster =
        Cluster::of([cni("cni"), mesh, policy("gate", &["cni"], json!({})), policy("mesh", &["mesh"], json!({}))]);
    cluster.join("new", 0, json!({})).taints = vec![taint(T, Effect::NoSchedule)].into();
    cluster.fail("cni", &["new"], "CrashLoopBackOff");
    cluster.run(1);
    assert_says(&cluster.why_node("new").screen, &["has no pod", "It does not tolerate taintgate.dev/gate:NoSchedule"]);

    cluster.fail("mesh", &["new"], "ContainerCreating");
    let spec = json!({"allNodes": true, "policies": ["gate"], "until": "2099-01-01T00:00:00Z", "reason": "an outage"});
    cluster.overrides.push(Override::read("open-1", &serde_json::from_value(spec).unwrap()).unwrap());
    cluster.run(1);
    assert_says(&cluster.why(None).screen, &["Held: 1 of 1", "1 node: not held for DaemonSet kube-system/cni"]);
}
