//! Taking over from node-readiness-controller.

use super::*;

const RULES: &str = "
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessRule
metadata: {name: network}
spec:
  conditions: [{type: example.com/NetworkUp, requiredStatus: 'True'}]
  taint: {key: readiness.k8s.io/NetworkReady, value: pending, effect: NoSchedule}
  enforcementMode: bootstrap-only
  nodeSelector: {matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}]}
---
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessRule
metadata: {name: upkeep}
spec:
  conditions: [{type: UpkeepDue, requiredStatus: 'False', defaultStatus: 'False'}]
  taint: {key: readiness.k8s.io/upkeep, effect: NoExecute}
  enforcementMode: continuous
  nodeSelector: {matchLabels: {kubernetes.io/os: linux}}
";

#[tokio::test]
async fn the_imported_policies_take_over_the_rules_taints_and_open_no_gate() {
    let (network, upkeep) = ("readiness.k8s.io/NetworkReady=pending", "readiness.k8s.io/upkeep:NoExecute");
    let world = World::with(Options::api_only()).await;
    let with = |name: &str, conditions: &[(&str, &str)]| {
        let all = [("Ready", "True")].iter().chain(conditions).map(|(kind, status)| condition(kind, status, ""));
        node(name).merged(json!({"status": {"conditions": all.collect::<Value>()}}))
    };
    let starting = world.join(with("starting", &[]).tainted(&[network])).await;
    let due =
        world.join(with("due", &[("example.com/NetworkUp", "True"), ("UpkeepDue", "True")]).tainted(&[upkeep])).await;
    world.join(with("open", &[("example.com/NetworkUp", "True")])).await;

    let file = ntp_with_input(&world, &["import", "-"], RULES).await.ok();
    let plan = ntp_with_input(&world, &["plan", "--strict", "-f", "-"], &file).await.ok();
    assert_says(&plan, &["Would taint 0 nodes.", "Would release 0 nodes."]);
    world.kubectl_with_input(&["apply", "-f", "-"], &file).await.ok();
    world.expect_counts("network", [3, 2, 1, 0]).await;
    world.expect_counts("upkeep", [3, 2, 1, 0]).await;
    for (node, history) in [("starting", network), ("due", upkeep), ("open", "")] {
        assert_eq!(world.taint_history(node).await, [history]);
    }

    starting.set_condition("example.com/NetworkUp", "True", "").await;
    due.set_condition("UpkeepDue", "False", "").await;
    world.expect_taints("starting", NONE).await;
    world.expect_taints("due", NONE).await;
    due.set_condition("UpkeepDue", "True", "").await;
    world.expect_taints("due", [upkeep]).await;
}

#[tokio::test]
async fn a_bootstrap_only_rule_that_evicts_becomes_a_policy_that_empties_no_node_at_a_reboot() {
    let world = World::with(Options::api_only()).await;
    let kubelet = world.join(node("n0")).await;
    kubelet.set_condition("example.com/NetworkUp", "True", "").await;
    next_second().await;
    let file = ntp_with_input(&world, &["import", "-"], &RULES.replace("NoSchedule", "NoExecute")).await.ok();
    world.kubectl_with_input(&["apply", "-f", "-"], &file).await.ok();
    world.expect_counts("network", [1, 1, 0, 0]).await;

    kubelet.reboot().await;
    kubelet.set_condition("example.com/NetworkUp", "False", "").await;
    world.expect_counts("network", [1, 0, 0, 0]).await;
    stays("the taints", [""], QUIET, async || world.taint_history("n0").await).await;
}
