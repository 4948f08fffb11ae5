//! `init`, where not everything is in order.

use super::{cluster::HOUR, *};

#[test]
fn an_agent_that_is_left_out_is_loud_and_its_manager_gets_yaml_before_any_patch() {
    let mut operator = workload("Deployment", "cilium-operator", json!({}));
    operator["metadata"]["annotations"] = json!({"meta.helm.sh/release-name": "cilium"});
    let cluster =
        Cluster::of([cni("cilium"), agent("kube-proxy", json!({"hostNetwork": true})), operator]).with_nodes(2);
    let (init, file) = cluster.init();
    assert!(!init.is_complete());
    let parts = [
        "WARNING: no gate waits for DaemonSet kube-system/cilium",
        "name: kube-proxy",
        "managed by Helm",
        "tolerations: - {key: \"taintgate.dev/network\"",
        "patch deployment cilium-operator",
    ];
    assert_says(&file, &parts);
}

#[test]
fn two_agents_that_tolerate_only_their_own_keys_pass_after_the_commands() {
    let own = |key: &str| json!([{"key": key, "operator": "Exists"}]);
    let mut cluster = Cluster::of([
        workload("DaemonSet", "calico-node", json!({"hostNetwork": true, "tolerations": own("taintgate.dev/network")})),
        workload("DaemonSet", "kube2iam", json!({"tolerations": own("taintgate.dev/credentials")})),
    ])
    .with_nodes(2);
    let (first, file) = cluster.init();
    assert!(cluster.plan(&objects(&file), None).is_clear && !first.is_complete(), "{file}");
    cluster.follow(&first.steps);
    let (second, file) = cluster.init();
    assert!(
        cluster.plan(&objects(&file), None).is_clear && second.is_complete() && objects(&file).len() == 2,
        "{file}"
    );
}

#[test]
fn whatever_fails_on_whichever_nodes_its_file_passes_a_strict_plan_and_stays_the_same() {
    let troubles = ["ContainerCreating", "ContainersNotReady", "CrashLoopBackOff"];
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        let plugin =
            agent("disks", json!({"container": {"args": ["--kubelet-registration-path=/plugins/disks/csi.sock"]}}));
        let mut cluster =
            Cluster::of([cni("cni"), agent("kube-proxy", json!({})), agent("kube2iam", json!({})), plugin]);
        cluster.drivers.extend(
            random.bool().then(|| (taintgate_base::Key::new("kube-system", "disks"), "disks.example.com".into())),
        );
        for at in 0..random.usize(1..6) {
            let name = format!("n{at}");
            cluster.join(
                &name,
                random.choice([3, 60, 400, HOUR]).unwrap(),
                json!({"agentpool": random.choice(["a", "b"])}),
            );
            for agent in ["cni", "kube-proxy", "kube2iam", "disks"] {
                if random.u8(..6) == 0 {
                    cluster.fail(agent, &[&name], random.choice(troubles).unwrap());
                }
            }
        }
        let (_, file) = cluster.init();
        let plan = cluster.plan(&objects(&file), None);
        assert!(plan.is_clear, "seed {seed}:\n{file}\n{}", plan.screen);
        cluster.apply(objects(&file));
        assert_eq!(cluster.init().1, file, "seed {seed}");
    }
}

#[test]
fn an_agent_that_fails_on_a_running_node_is_gated_for_new_nodes_and_one_that_fails_on_all_is_not() {
    let mut cluster = Cluster::of([cni("cni")]).with_nodes(2);
    cluster.fail("cni", &["n0"], "CrashLoopBackOff");
    assert_says(&cluster.init().1, &["Mode Startup taints no running node", "mode: Startup"]);
    cluster.fail("cni", &["n1"], "CrashLoopBackOff");
    let (init, file) = cluster.init();
    assert!(init.policies.is_empty() && !init.is_complete());
    assert_says(&file, &["ready on no node of nodes like n"]);
}

#[test]
fn a_label_is_late_if_anyone_but_the_kubelet_has_set_it() {
    let entry =
        |manager: &str, labels: Value| json!({"manager": manager, "fieldsV1": {"f:metadata": {"f:labels": labels}}});
    let fields = [
        entry("kubelet", json!({".": {}, "f:pool": {}})),
        entry("vendor", json!({"f:has-fpga": {}})),
        entry("kubectl-label", json!({"f:rack": {}})),
    ];
    let plugin = agent("fpga-device-plugin", json!({"nodeSelector": {"has-fpga": "yes"}}));
    let mut cluster = Cluster::of([plugin]).with_nodes(1);
    cluster.joins_with =
        crate::analyse::rehearsal::pools::label_writers(&json!({"metadata": {"managedFields": fields}}))
            .into_iter()
            .collect();
    assert_eq!(json!(cluster.joins_with), json!({"pool": true, "has-fpga": false}));

    let mut unnamed = cluster.clone();
    unnamed.join("f", HOUR, json!({"has-fpga": "yes"}));
    assert_says(&unnamed.init().1, &["WARNING", "selects nodes by has-fpga"]);
    cluster.join("f", HOUR, json!({"has-fpga": "yes", "pool": "fast"}));
    let spec = objects(&cluster.init().1)[0]["spec"].take();
    assert_eq!(
        (&spec["nodeSelector"]["matchExpressions"][0]["values"], &spec["daemonSets"][0]["everywhere"]),
        (&json!(["fast"]), &json!(true))
    );
}

#[test]
fn an_agent_for_some_nodes_of_a_mixed_pool_is_gated_also_by_a_late_label_and_during_an_upgrade() {
    const LATE: &str = "kmm.node.kubernetes.io/amd.ready";
    for selector in [json!({"node.kubernetes.io/instance-type": "big"}), json!({LATE: "true"})] {
        let mut cluster = Cluster::of([agent("amd-device-plugin", json!({"nodeSelector": selector}))]);
        let labels = |size: &str| json!({"karpenter.sh/nodepool": "default", "node.kubernetes.io/instance-type": size});
        cluster.join("a", HOUR, labels("small"));
        for (name, state) in [("b", "paused"), ("c", "true")] {
            let mut labels = labels("big");
            labels[LATE] = json!(state);
            cluster.join(name, HOUR, labels);
        }
        let (init, file) = cluster.init();
        let plan = cluster.plan(&objects(&file), None);
        assert!(init.is_complete() && plan.is_clear, "{file}{}", plan.screen);
        assert_eq!(file.contains("everywhere: true"), selector.get(LATE).is_some());
        assert_says(&plan.screen, &["default, nodes like a: not held", "default, nodes like", ": held by devices"]);
    }
}
