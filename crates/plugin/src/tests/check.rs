//! `check` and `plan --strict`.

use taintgate_base::Cap;

use super::*;

#[test]
fn a_policy_that_gates_nothing_is_a_finding_before_and_after_it_is_applied() {
    let optional = |name: &str| {
        json!({"apiVersion": "taintgate.dev/v1alpha1", "kind": "NodeTaintPolicy", "metadata": {"name": "gate"},
        "spec": {"daemonSets": [{"namespace": "kube-system", "name": name, "optional": true}]}})
    };
    for (gate, reason, said) in [
        (
            policy("gate", &["cilium"], json!({"nodeSelector": {"matchLabels": {"kubernetes.io/os": "linxu"}}})),
            "GatesNothing",
            "no node pool has",
        ),
        (optional("cillium"), "DaemonSetMisspelt", "if you meant kube-system/cilium"),
        (optional("absent"), "GatesNothing", "none of its DaemonSets exists"),
    ] {
        let mut cluster = Cluster::of([cni("cilium")]).with_nodes(2);
        let plan = cluster.plan(std::slice::from_ref(&gate), None);
        cluster.apply([gate]);
        for answer in [plan, cluster.check()] {
            assert_eq!(
                (findings(&answer.json), answer.is_clear),
                (vec![format!("{reason} NodeTaintPolicy gate")], false)
            );
            assert_says(&answer.screen, &["gates nothing", said]);
        }
        assert_says(&cluster.why(None).screen, &["No node is gated."]);
    }
}

#[test]
fn a_daemon_set_for_a_pool_that_is_empty_is_no_finding() {
    let plugin = agent("gpus", json!({"nodeSelector": {"agentpool": "gpu"}}));
    assert!(Cluster::of([plugin, policy("gate", &["gpus"], json!({}))]).with_nodes(1).check().is_clear);
}

#[test]
fn tainting_running_nodes_is_a_finding_unless_the_limit_allows_it() {
    let mut cluster = Cluster::of([cni("cni")]).with_nodes(10);
    cluster.fail("cni", &["n0", "n1", "n2", "n3", "n4", "n5", "n6", "n7"], "CrashLoopBackOff");
    let gate = [policy("gate", &["cni"], json!({"retaint": {"max": "100%"}}))];
    let plan = cluster.plan(&gate, None);
    assert_eq!((findings(&plan.json), plan.is_clear), (vec!["TooManyTainted the cluster".to_owned()], false));
    assert_says(&plan.screen, &["Would taint 8 nodes", "it would taint 8 running nodes"]);
    assert_eq!([7, 8].map(|max| cluster.plan(&gate, Some(Cap::Count(max))).is_clear), [false, true]);
}

#[test]
fn a_scale_up_fails_no_check_and_the_same_wait_does_once_the_start_is_over() {
    let gate = policy("gate", &["cni"], json!({}));
    let mut cluster = Cluster::of([cni("cni"), workload("DaemonSet", "logs", json!({})), gate.clone()]).with_nodes(1);
    cluster.join("new", 3, json!({}));
    cluster.fail("cni", &["new"], "ContainerCreating");
    cluster.run(0);
    assert!(cluster.check().is_clear && cluster.plan(&[gate], None).is_clear);
    for screen in [cluster.why(None).screen, cluster.why_node("new").screen] {
        assert_says(&screen, &["starting", "ContainerCreating"]);
        assert!(!screen.contains("find out") && !screen.contains("regardless"), "{screen}");
    }
    cluster.run(330);
    assert_eq!(findings(&cluster.check().json), ["DaemonSetKeptOut DaemonSet kube-system/logs"]);
    assert_says(
        &cluster.why(None).screen,
        &["waiting for DaemonSet kube-system/cni", "held for 5m", "describe pod cni-new"],
    );
}

#[test]
fn a_cycle_is_found_before_its_pool_has_a_node() {
    let tolerating = |name: &str| {
        workload(
            "DaemonSet",
            name,
            json!({"tolerations": [{"key": format!("taintgate.dev/{name}"), "operator": "Exists"}]}),
        )
    };
    let pool = policy("pool", &["pool"], json!({"nodeSelector": {"matchLabels": {"example.com/pool": "empty"}}}));
    let mut cluster =
        Cluster::of([tolerating("all"), tolerating("pool"), policy("all", &["all"], json!({}))]).with_nodes(2);
    let plan = cluster.plan(std::slice::from_ref(&pool), None);
    cluster.apply([pool]);
    for answer in [plan, cluster.check()] {
        let found = findings(&answer.json);
        assert!(found.contains(&"TolerationMissing DaemonSet kube-system/pool".to_owned()), "{}", answer.screen);
    }
}
