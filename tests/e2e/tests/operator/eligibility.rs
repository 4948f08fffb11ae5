//! Which nodes a DaemonSet is awaited on.

use std::collections::BTreeSet;

use fastrand::Rng;

use crate::*;

fn affinity(terms: Value) -> Value {
    json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}})
}

#[tokio::test]
async fn passing_taints_do_not_exclude_a_node_and_lasting_ones_do() {
    let mut world = World::idle(Options::default()).await;
    world.start_operator(&["--transient-taint", "example.com/warming-*"]).await;
    world
        .enforce([daemon_set("agent").tolerating(&[T, "eks.amazonaws.com/compute-type"]), policy("gate", &["agent"])])
        .await;
    world.join(node("control-plane").tainted(&["node-role.kubernetes.io/control-plane"])).await;
    let fargate = "eks.amazonaws.com/compute-type=fargate";
    world.join(node("fargate").labelled("eks.amazonaws.com/compute-type", "fargate").tainted(&[fargate])).await;
    world.join(node("fresh").merged(json!({"status": {"conditions": [condition("Ready", "False", "")]}}))).await;
    world.join(node("warming").tainted(&["example.com/warming-up", "node.cilium.io/agent-not-ready"])).await;

    world.expect_counts("gate", [2, 0, 2, 0]).await;
    assert_eq!(world.carrying(T).await, ["fresh", "warming"]);
    assert!(
        items(&world.node("fresh").await["spec"]["taints"])
            .iter()
            .any(|taint| taint["key"] == "node.kubernetes.io/not-ready")
    );
    for name in ["control-plane", "fargate"] {
        assert!(world.node(name).await["metadata"]["annotations"][STATE].is_null(), "{name} carries a record");
    }
}

#[tokio::test]
async fn each_node_waits_only_for_the_daemon_sets_that_target_it() {
    let world = World::start().await;
    let gpu = daemon_set("gpu")
        .tolerating_all()
        .pod_spec(affinity(json!([{"matchExpressions": [{"key": "gpu", "operator": "Exists"}]}])));
    let linux = daemon_set("linux").tolerating_all().pod_spec(json!({"nodeSelector": {"kubernetes.io/os": "linux"}}));
    world.enforce([gpu, linux, policy("gate", &["gpu", "linux"])]).await;
    let gpu = world.join(node("gpu").labelled("gpu", "a100")).await;
    let plain = world.join(node("plain")).await;
    world.join(node("windows").labelled("kubernetes.io/os", "windows")).await;
    world.expect_counts("gate", [2, 0, 2, 0]).await;

    gpu.start("linux").await;
    plain.start("linux").await;
    world.expect_counts("gate", [2, 1, 1, 0]).await;
    assert_eq!(world.carrying(T).await, ["gpu"]);
    gpu.start("gpu").await;
    world.expect_taints("gpu", NONE).await;
    assert_eq!(world.taint_history("windows").await, [""]);
}

#[tokio::test]
async fn a_runtime_class_and_a_namespace_selector_narrow_the_nodes() {
    let world = World::start().await;
    let class = json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "sandbox"},
        "handler": "runsc", "scheduling": {"nodeSelector": {"sandbox": "yes"}}});
    let agents = namespace("agents").annotated("scheduler.alpha.kubernetes.io/node-selector", "tier=edge");
    let agent =
        daemon_set("agent").in_namespace("agents").tolerating_all().pod_spec(json!({"runtimeClassName": "sandbox"}));
    let policy = policy("gate", &[]).spec(json!({"daemonSets": [{"namespace": "agents", "name": "agent"}]}));
    world.enforce([class, agents, agent, policy]).await;
    world.join(node("class").labelled("sandbox", "yes")).await;
    world.join(node("tier").labelled("tier", "edge")).await;
    let both = world.join(node("both").labelled("sandbox", "yes").labelled("tier", "edge")).await;

    world.expect_counts("gate", [1, 0, 1, 0]).await;
    assert_eq!(world.carrying(T).await, ["both"]);
    both.start("agent").await;
    world.expect_taints("both", NONE).await;
}

#[tokio::test]
async fn a_namespaces_selector_that_the_cluster_does_not_enforce_leaves_no_node_ungated() {
    let world = World::start().await;
    let agents = namespace("agents").annotated("openshift.io/node-selector", "tier=edge");
    let policy = policy("gate", &[]).spec(json!({"daemonSets": [{"namespace": "agents", "name": "agent"}]}));
    world.enforce([agents, daemon_set("agent").in_namespace("agents").tolerating_all(), policy]).await;
    let kubelet = world.join(node("n1").tainted(&[T])).await;

    world.expect_waiting("gate", "n1", "PodNotReady").await;
    kubelet.stop("agent").await;
    kubelet.start("agent").await;
    world.expect_counts("gate", [1, 1, 0, 0]).await;
    assert_eq!(world.taint_history("n1").await, [T, ""]);
}

#[tokio::test]
async fn a_dedicated_pool_keeps_its_taint_and_is_not_held_for_an_agent_that_cannot_run_there() {
    let world = World::start().await;
    let pool = |name: &str| {
        policy(name, &[]).spec(json!({"mode": "Always", "taint": {"key": "dedicated", "value": name}, "nodeSelector": {"matchLabels": {"pool": name}}}))
    };
    world.enforce([daemon_set("agent").tolerating(&[T]), policy("gate", &["agent"]), pool("db"), pool("ml")]).await;
    world.join(node("db").labelled("pool", "db")).await;
    world.join(node("plain")).await;

    world.expect_taints("plain", [T]).await;
    world.expect_counts("db", [1, 1, 1, 0]).await;
    world.expect_condition("ml", "Ready", "True", "Enforced").await;
    world.api.edit_taints("db", Vec::clear).await.unwrap();
    world.expect_taints("db", ["dedicated=db"]).await;
    world.label("db", "pool", Some("ml")).await;
    world.expect_taints("db", ["dedicated=ml"]).await;
    world.label("db", "pool", None).await;
    world.expect_taints("db", [T]).await;
    assert_eq!(world.taint_history("db").await, ["", "dedicated=db", "", "dedicated=db", "dedicated=ml", T]);
}

const KEYS: [&str; 3] = ["a", "b", "c"];
const VALUES: [&str; 4] = ["1", "2", "10", "x"];
const EFFECTS: [&str; 3] = ["NoSchedule", "NoExecute", "PreferNoSchedule"];
const NODE_COUNT: usize = 24;

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn some(rng: &mut Rng, range: std::ops::RangeInclusive<usize>, make: fn(&mut Rng) -> Value) -> Value {
    (0..rng.usize(range)).map(|_| make(rng)).collect()
}

fn random_node(rng: &mut Rng, number: usize) -> Value {
    let mut made = node(&format!("n{number}"));
    let mut taints = Vec::new();
    for key in KEYS {
        if rng.u8(..4) > 0 {
            made = made.labelled(key, pick(rng, &VALUES));
        }
        if rng.u8(..5) == 0 {
            taints.push(json!({"key": key, "value": pick(rng, &["", "1"]), "effect": pick(rng, &EFFECTS)}));
        }
    }
    made.spec(json!({"taints": taints, "unschedulable": rng.u8(..6) == 0}))
}

fn random_term(rng: &mut Rng) -> Value {
    let expression = |rng: &mut Rng| {
        let operator = pick(rng, &["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]);
        let count = match operator {
            "In" | "NotIn" => 2,
            "Gt" | "Lt" => 1,
            _ => 0,
        };
        json!({"key": pick(rng, &KEYS), "operator": operator, "values": (0..count).map(|_| pick(rng, &VALUES)).collect::<Value>()})
    };
    let field = |rng: &mut Rng| json!({"key": "metadata.name", "operator": pick(rng, &["In", "NotIn"]), "values": [format!("n{}", rng.usize(..NODE_COUNT))]});
    let fields = usize::from(rng.u8(..4) == 0);
    json!({"matchExpressions": some(rng, 0..=2, expression), "matchFields": some(rng, fields..=fields, field)})
}

fn random_toleration(rng: &mut Rng) -> Value {
    let effect = pick(rng, &["", "", "NoSchedule", "NoExecute"]);
    match rng.u8(..6) {
        0 => json!({"operator": "Exists", "effect": effect}),
        1 | 2 => json!({"key": pick(rng, &KEYS), "operator": "Exists", "effect": effect}),
        _ => json!({"key": pick(rng, &KEYS), "value": pick(rng, &["", "1"]), "effect": effect}),
    }
}

fn random_daemon_set(rng: &mut Rng, name: &str) -> Value {
    let mut made = daemon_set(name).pod_spec(json!({"tolerations": some(rng, 0..=3, random_toleration)}));
    if rng.u8(..4) == 0 {
        made = made.pod_spec(json!({"nodeSelector": {pick(rng, &KEYS): pick(rng, &VALUES)}}));
    }
    if rng.u8(..12) == 0 {
        made = made.pod_spec(json!({"nodeName": format!("n{}", rng.usize(..NODE_COUNT))}));
    }
    if rng.u8(..4) > 0 { made.pod_spec(affinity(some(rng, 1..=2, random_term))) } else { made }
}

/// The gates use PreferNoSchedule, which the DaemonSet controller ignores, so they cannot sway the comparison.
#[tokio::test]
async fn the_nodes_held_are_exactly_those_where_the_daemon_set_controller_puts_pods() {
    let mut world = World::idle(Options { scheduler: false, ..Options::default() }).await;
    let rng = &mut Rng::with_seed(std::env::var("TAINTGATE_SEED").map_or(1, |seed| seed.parse().unwrap()));
    for number in 0..NODE_COUNT {
        world.api.create(&random_node(rng, number)).await;
    }
    let not_ready =
        async || world.api.list(NODES).await.iter().filter(|node| node.to_string().contains("not-ready")).count();
    eventually("the nodes to be ready", 0, not_ready).await;
    let names: Vec<String> = (0..60).map(|number| format!("d{number}")).collect();
    for name in &names {
        world
            .apply([
                random_daemon_set(rng, name),
                policy(name, &[name]).spec(json!({"taint": {"effect": "PreferNoSchedule"}})),
            ])
            .await;
    }
    let placed = |stored: &Value| {
        stored["status"]["observedGeneration"] == 1
            && stored["status"]["currentNumberScheduled"] == stored["status"]["desiredNumberScheduled"]
    };
    let settled = async || world.api.list("/apis/apps/v1/daemonsets").await.iter().all(placed);
    eventually("the DaemonSet controller", true, settled).await;
    let target = |pod: &Value| {
        let pinned = pod.pointer("/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms/0/matchFields/0/values/0");
        format!("{} on {}", text(&pod["metadata"]["labels"]["app"]), pinned.map(text).unwrap())
    };
    let expected: BTreeSet<String> = world.api.list(PODS).await.iter().map(target).collect();
    assert!((200..1200).contains(&expected.len()), "{} of 1440 pairs is a lopsided sample", expected.len());

    world.start_operator(&[]).await;
    let held = async || {
        let nodes = world.api.list(NODES).await;
        let pairs = nodes.iter().flat_map(|node| {
            let policies = items(&node["spec"]["taints"])
                .iter()
                .filter_map(|taint| text(&taint["key"]).strip_prefix("taintgate.dev/"));
            policies.map(move |policy| format!("{policy} on {}", api::name(node)))
        });
        pairs.collect::<BTreeSet<String>>().symmetric_difference(&expected).cloned().collect::<Vec<_>>()
    };
    eventually("the differences", NONE, held).await;
}
