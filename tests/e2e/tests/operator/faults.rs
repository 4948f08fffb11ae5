//! An API server that is slow, busy, wrong or gone.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use taintgate_testbed::history::Task;

use crate::*;

#[tokio::test]
async fn a_node_that_is_patched_every_100_ms_is_released_without_another_pod_event() {
    let world = World::start().await;
    world.enforce(gate(json!({}))).await;
    let kubelet = world.join(node("n1")).await;
    world.expect_taints("n1", [T]).await;
    let api = world.api.clone();
    let _rival = Task::spawn(async move {
        for count in 0.. {
            api.patch(&format!("{NODES}/n1"), &json!({}).annotated("count", &count.to_string())).await;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    });
    // The first write is sure to lose the race.
    let mut first = true;
    world.proxy.inject(move |call| match call.is_node_write() && std::mem::take(&mut first) {
        true => Fault::Delay(Duration::from_millis(500)),
        false => Fault::None,
    });

    kubelet.start("agent").await;
    world.expect_taints("n1", NONE).await;
    assert_eq!(world.taint_history("n1").await, ["", T, ""]);
}

#[tokio::test]
async fn writes_that_fail_with_409_429_and_500_are_retried_and_retry_after_is_kept() {
    let world = World::start().await;
    world.enforce(gate(json!({}))).await;
    let kubelet = world.join(node("n1")).await;
    world.expect_counts("gate", [1, 0, 1, 0]).await;
    let before = world.proxy.node_writes();
    let mut codes = [409, 429, 500].into_iter();
    world
        .proxy
        .inject(move |call| call.is_node_write().then(|| codes.next()).flatten().map_or(Fault::None, Fault::Refuse));

    kubelet.start("agent").await;
    world.expect_taints("n1", NONE).await;
    let writes: Vec<_> = world.proxy.calls().into_iter().filter(|call| call.is_node_write()).skip(before).collect();
    assert_eq!(writes[..3].iter().map(|call| call.status).collect::<Vec<_>>(), [Some(409), Some(429), Some(500)]);
    assert!(writes[2].at - writes[1].at >= Duration::from_secs(1));
}

#[tokio::test]
async fn a_write_whose_reply_is_lost_is_neither_repeated_nor_left_unreported() {
    let world = World::with(Options::api_only()).await;
    world.enforce([health_policy("gate", json!({}))]).await;
    world.proxy.inject(|call| if call.is_node_write() { Fault::LoseReply } else { Fault::None });
    world.join(node("n1")).await;

    world.expect_event("n1", "TaintsChanged", "added taintgate.dev/gate").await;
    assert_eq!(world.nodes.of("n1").await.len(), 2);
}

#[tokio::test]
async fn nothing_is_written_until_a_slow_list_of_pods_is_in() {
    let mut world = World::idle(Options::default()).await;
    world.apply(gate(json!({}))).await;
    world.apply([health_policy("other", json!({}))]).await;
    world.join(healthy(node("ready"))).await.start("agent").await;
    world.join(node("failing")).await;
    let delay = Duration::from_secs(10);
    world.proxy.inject(move |call| if call.is_list_of("pods") { Fault::Delay(delay) } else { Fault::None });

    world.spawn_operator(&[]).await;
    let listed =
        found("the list of pods", async || world.proxy.calls().into_iter().find(|call| call.is_list_of("pods"))).await;
    assert_eq!(world.operator().http("/readyz").await, (503, "not listed yet: pods in kube-system\n".to_owned()));
    world.expect_taints("failing", [T, "taintgate.dev/other"]).await;
    assert!(world.proxy.calls().iter().filter(|call| call.is_write()).all(|call| call.at >= listed.at + delay));
    assert_eq!(world.taint_history("ready").await, [""]);
}

#[tokio::test]
async fn what_changed_during_an_expired_watch_is_seen_after_the_relist() {
    let world = World::start().await;
    world.enforce(gate(json!({}))).await;
    let kubelet = released(&world, "n1").await;
    world.join(node("gone")).await;
    world.expect_counts("gate", [2, 1, 1, 0]).await;
    let open = Arc::new(AtomicBool::new(false));
    let is_open = Arc::clone(&open);
    world.proxy.inject(move |call| match (is_open.load(Ordering::SeqCst), call.is_watch()) {
        (true, _) => Fault::None,
        (_, true) => Fault::Expire,
        (_, false) => Fault::Refuse(500),
    });
    world.proxy.cut();
    eventually("the relists", true, async || {
        world.proxy.count(|call| call.is_list_of("pods") && call.status == Some(500)) > 0
    })
    .await;

    kubelet.stop("agent").await;
    world.api.delete(&format!("{NODES}/gone")).await;
    open.store(true, Ordering::SeqCst);
    world.expect_counts("gate", [1, 0, 1, 0]).await;
    assert_eq!(world.taint_history("n1").await, ["", T, "", T]);
}

#[tokio::test]
async fn a_silently_dead_watch_is_noticed() {
    let world = World::with(Options::api_only()).await;
    world.enforce([health_policy("gate", json!({}))]).await;
    world.proxy.freeze();
    world.join(node("n1")).await;

    world.expect_taints("n1", [T]).await;
    world.operator().logs("did not answer in time").await;
}

#[tokio::test]
async fn a_taint_that_admission_protects_blocks_no_other_gate_and_no_other_node() {
    let world = World::with(Options::api_only()).await;
    world.enforce([health_policy("gate", json!({})), health_policy("other", json!({}))]).await;
    let kubelets = [world.join(node("guarded")).await, world.join(node("free")).await];
    world.expect_counts("gate", [2, 0, 2, 0]).await;
    let keeps = format!(
        "object.metadata.name != 'guarded' || (has(object.spec.taints) && object.spec.taints.exists(t, t.key == '{T}'))"
    );
    let object = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "guard"}, "spec": spec});
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"]});
    let binding =
        object("ValidatingAdmissionPolicyBinding", json!({"policyName": "guard", "validationActions": ["Deny"]}));
    let validations = json!([{"expression": keeps, "message": "the pool owns this taint"}]);
    world
        .apply([
            object(
                "ValidatingAdmissionPolicy",
                json!({"matchConstraints": {"resourceRules": [rule]}, "validations": validations}),
            ),
            binding.clone(),
        ])
        .await;
    let denied = async || {
        world.api.try_patch(&format!("{NODES}/guarded?dryRun=All"), &json!({"spec": {"taints": null}})).await.is_err()
    };
    eventually("the rule to take effect", true, denied).await;

    for kubelet in &kubelets {
        kubelet.set_condition("Healthy", "True", "").await;
    }
    world.expect_taints("free", NONE).await;
    world.expect_taints("guarded", [T]).await;
    assert_says(
        &world.expect_condition("gate", "Ready", "False", "WriteDenied").await,
        &["guarded", "the pool owns this taint"],
    );
    world.expect_condition("other", "Ready", "True", "Enforced").await;
    kubelets[0].set_condition("Healthy", "False", "").await;
    world.expect_taints("guarded", [T, "taintgate.dev/other"]).await;
    kubelets[0].set_condition("Healthy", "True", "").await;
    world.expect_taints("guarded", [T]).await;
    world.expect_condition("gate", "Ready", "False", "WriteDenied").await;
    let denials = || world.proxy.count(|call| call.status == Some(422));
    let before = denials();
    stays("backing off", true, QUIET * 2, async || denials() <= before + 4).await;

    world.api.delete(&api::path_of(&binding)).await;
    world.expect_taints("guarded", NONE).await;
    world.expect_condition("gate", "Ready", "True", "Enforced").await;
}
