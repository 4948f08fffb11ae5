//! The admission policies, which the API server runs by itself.

use http::Method;
use taintgate_e2e::prelude::*;
use taintgate_testbed::{api::Refusal, operator::Webhook, tools::kubernetes_minor};

use crate::site::GATE;

const STATE: &str = "taintgate.dev/state";
const BYPASS: &str = "node-restriction.kubernetes.io/taintgate-bypass";
const KEPT: [&str; 3] = [STATE, "taintgate.dev/first-time-ready", "taintgate.dev/ready-since"];

#[tokio::test]
async fn a_kubelet_cannot_forge_or_erase_the_operators_annotations_and_its_other_writes_pass() {
    let world = World::with(Options::api_only()).await;
    world.apply_file("deploy/base/protect-annotations.yaml").await;
    let kubelet = world.kubelet("a");
    let forged = async |key: &str| kubelet.api.dry_run(&node("a").annotated(key, "{}")).await;
    eventually("the policy to take effect", true, async || forged(STATE).await.is_err()).await;
    for key in KEPT {
        assert_refused(forged(key).await, key);
    }

    // It registers, and cannot add what is not there yet.
    world.join(node("a")).await;
    let paths = [format!("{NODES}/a"), format!("{NODES}/a/status")];
    let annotate = async |path: &str, annotations: Value| {
        kubelet.api.try_patch(path, &json!({"metadata": {"annotations": annotations}})).await
    };
    for path in &paths {
        assert_refused(annotate(path, json!({STATE: "{}"})).await, STATE);
    }

    // The operator writes all three.
    world
        .enforce([policy("network", &[]).spec(json!({"conditions": [{"type": "Ready", "status": "True"}]})).prompt()])
        .await;
    let annotations = async || world.node("a").await["metadata"]["annotations"].take();
    let written = found("the annotations", async || {
        Some(annotations().await).filter(|annotations| KEPT.iter().all(|key| annotations[key].is_string()))
    })
    .await;
    for path in &paths {
        for key in KEPT {
            assert_refused(annotate(path, json!({key: "2020-01-01T00:00:00Z"})).await, key);
            assert_refused(annotate(path, json!({key: null})).await, key);
        }
        assert_refused(annotate(path, Value::Null).await, "taintgate.dev/");
        let mut replaced = world.node("a").await;
        replaced["metadata"]["annotations"].take();
        assert_refused(kubelet.api.request(Method::PUT, path, "application/json", &replaced).await, "taintgate.dev/");

        annotate(path, json!({"csi.volume.kubernetes.io/nodeid": "{}"})).await.expect("its own annotation");
        annotate(path, json!({"csi.volume.kubernetes.io/nodeid": null})).await.expect("the removal of its own");
        kubelet.api.request(Method::PUT, path, "application/json", &world.node("a").await).await.expect("a whole Node");
    }
    assert_eq!(annotations().await, written);
    kubelet.api.patch(&paths[0], &json!({"metadata": {"labels": {"rack": "7"}}})).await;
    kubelet.set_condition("Ready", "False", "").await;
    world.expect_taints("a", [GATE]).await;
    world.join(node("b").annotated("volumes.kubernetes.io/controller-managed-attach-detach", "true")).await;
    world.api.patch(&paths[0], &json!({"metadata": {"annotations": {STATE: null}}})).await;
}

#[track_caller]
fn assert_refused(answer: Result<Value, Refusal>, key: &str) {
    let refusal = answer.expect_err("the write should be refused");
    assert_eq!(refusal.code, 403, "{refusal:?}");
    assert!(refusal.message.contains(&format!("may not set, change or remove the annotation {key}")), "{refusal:?}");
}

/// Seeded policies and nodes over a few labels, so that every kind of test both passes and fails.
fn generated(rng: &mut fastrand::Rng) -> (Vec<Value>, Vec<Value>) {
    const KEYS: [&str; 3] = ["pool", "example.com/zone", "type"];
    const VALUES: [&str; 4] = ["a", "b", "", "virtual-kubelet"];
    fn some<T: Copy>(rng: &mut fastrand::Rng, all: &[T], one_in: u8) -> Vec<T> {
        all.iter().copied().filter(|_| rng.u8(..one_in) == 0).collect()
    }
    let labels = |rng: &mut fastrand::Rng, one_in| -> serde_json::Map<String, Value> {
        some(rng, &KEYS, one_in).into_iter().map(|key| (key.to_owned(), json!(rng.choice(VALUES)))).collect()
    };
    let test = |rng: &mut fastrand::Rng| {
        let (key, operator) = (rng.choice(KEYS), rng.choice(["In", "NotIn", "Exists", "DoesNotExist"]).unwrap());
        let values = [some(rng, &VALUES[1..], 2), vec![VALUES[0]]].concat();
        json!({"key": key, "operator": operator, "values": if operator.ends_with("In") { values } else { Vec::new() }})
    };
    let policies = (0..40).map(|number| {
        let tests: Vec<Value> = (0..rng.u8(..3)).map(|_| test(rng)).collect();
        let dedicates = !tests.is_empty() && rng.u8(..5) == 0;
        let key = if rng.bool() { String::new() } else { format!("example.com/k{number}") };
        policy(&format!("p{number}"), &[]).prompt().spec(json!({
            "nodeSelector": {"matchLabels": labels(rng, 4), "matchExpressions": tests},
            "taint": {"key": key, "value": rng.choice(["", "007"]), "effect": rng.choice(["NoSchedule", "NoSchedule", "PreferNoSchedule", "NoExecute"])},
            "mode": if dedicates { "Always" } else { "Continuous" },
            "resources": if dedicates { json!([]) } else { json!(["example.com/gpu"]) },
            "dryRun": rng.u8(..10) == 0,
        }))
    });
    let policies = policies.collect();
    let nodes = (0..60).map(|number| {
        let taints =
            ["theirs", "karpenter.sh/unregistered:NoExecute", "node.cloudprovider.kubernetes.io/uninitialized"];
        let special = [(BYPASS, "true"), ("eks.amazonaws.com/compute-type", "fargate"), ("karpenter.sh/nodepool", "a")];
        let plain = node(&format!("n{number}"))
            .merged(json!({"metadata": {"labels": labels(rng, 2)}}))
            .tainted(&some(rng, &taints, 6));
        some(rng, &special, 8).into_iter().fold(plain, |node, (key, value)| node.labelled(key, value))
    });
    (policies, nodes.collect())
}

#[tokio::test]
async fn since_1_34_the_mutating_policy_gives_each_node_what_the_operators_own_rules_would() {
    let mut world = World::idle(Options::api_only()).await;
    let (policies, nodes) = generated(&mut fastrand::Rng::with_seed(1));
    world
        .apply(policies.into_iter().chain([policy("empty", &[]), policy("all", &[]).spec(json!({"resources": ["a"]}))]))
        .await;
    let webhook = Webhook::new(&world);
    world.start_operator(&webhook.flags()).await;
    world.observed("empty").await;
    let admitted = async |world: &World, node: &Value| {
        let mut taints = items(&world.api.dry_run(node).await.unwrap()["spec"]["taints"]).to_vec();
        taints.sort_by_key(Value::to_string);
        taints
    };
    let answers = async |world: &World, expected: bool| {
        eventually("admission", expected, async || !admitted(world, &node("probe")).await.is_empty()).await;
        let each = nodes.iter().filter(|_| expected).map(|node| admitted(world, node));
        futures::future::join_all(each).await
    };
    let mut configuration = webhook.configuration();
    configuration["webhooks"][0]["failurePolicy"] = json!("Fail");
    world.apply([configuration.clone()]).await;
    let decided = answers(&world, true).await;
    assert!(decided.iter().map(Vec::len).collect::<std::collections::BTreeSet<_>>().len() > 10);

    world.kill_operator();
    world.api.delete(&api::path_of(&configuration)).await;
    eventually("the webhook to go", true, async || world.api.dry_run(&node("probe")).await.is_ok()).await;
    let version = if kubernetes_minor() < 36 { "v1beta1" } else { "v1" };
    world.apply_file(&format!("deploy/admission/taint-new-nodes-{version}.yaml")).await;
    for ((node, expected), got) in nodes.iter().zip(decided).zip(answers(&world, true).await) {
        assert_eq!(got, expected, "{}", node["metadata"]);
    }

    // It adds no second taint of a key and effect, leaves existing nodes alone, and follows the policies.
    let kubelet = world.join(node("n1").tainted(&["taintgate.dev/all=pool"])).await;
    assert!(world.taints("n1").await.contains(&"taintgate.dev/all=pool".to_owned()));
    world.api.edit_taints("n1", Vec::clear).await.expect("a release");
    kubelet.api.patch(&format!("{NODES}/n1"), &json!({}).labelled("pool", "a")).await;
    assert_eq!(world.taints("n1").await, NONE);
    world.kubectl(&["delete", "ntp", "--all"]).await.ok();
    answers(&world, false).await;
}
