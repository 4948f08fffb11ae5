//! Five pods that each need a node with eight devices, and a policy that has Karpenter replace the nodes that fail.

use taintgate_e2e::{assert_says, ntp, prelude::*};
use taintgate_testbed::{
    Api,
    accelerators::{DRIVER, JOBS_NAMESPACE, NODE_CLAIMS, pod_template, slice},
    history::{Task, follow},
    kubelet::Kubelet,
    operator::Webhook,
};

use super::{
    Flags, karpenter,
    stories::{admission, boot_new_nodes},
};

const PODS_ASKED: usize = 5;

/// With `is_broken` the agent is ready nowhere. Otherwise the first node comes up with seven devices.
pub async fn play(flags: &Flags, is_broken: bool) {
    let mut options = Options::default();
    options.controllers.push("job-controller");
    let mut world = World::around(Cluster::with(options).await).await;
    world.grant("jobs.enabled=true,replace.enabled=true").await;
    let webhook = Webhook::new(&world);
    let args = [&webhook.flags()[..], &["--leader-election", "--jobs-namespace", JOBS_NAMESPACE]].concat();
    world.start_operator(&args).await;
    let spec = json!({
        "devices": [{"driver": DRIVER, "atLeast": 8}], "jobs": [{"podTemplate": "burn-in"}],
        "timeout": {"after": "20s", "action": "Replace"},
    });
    world
        .enforce([pod_template("burn-in"), daemon_set("agent").tolerating_all(), policy("gpu", &["agent"]).spec(spec)])
        .await;
    world.apply(admission(&world, &webhook).await).await;
    let _kubelets = world.run_kubelets(move |pod| match text(&pod["metadata"]["namespace"]) {
        "kube-system" => (!is_broken).then_some(Duration::from_secs(3)),
        JOBS_NAMESPACE => None,
        _ => Some(Duration::ZERO),
    });
    let _machines = [boot_new_nodes(&world), publish_devices(&world.api), pass_tests(&world.api)];
    let _karpenter = karpenter::start(&world, flags, "{}").await;
    let claims = History::record(&world.api, NODE_CLAIMS).await;
    for number in 0..PODS_ASKED {
        let ports = json!([{"containerPort": 80, "hostPort": 80}]);
        let container = json!({"name": "main", "image": "example.invalid/app", "ports": ports});
        world.api.create(&pod(&format!("train-{number}")).spec(json!({"containers": [container]}))).await;
    }
    let count = async |kind: &str| claims.all().await.iter().filter(|revision| revision.kind == kind).count();

    if is_broken {
        let entries = async || items(&world.policy("gpu").await["status"]["replaced"]).len();
        found("the second replacement", async || (entries().await >= 2).then_some(())).await;
        world.start_operator(&args).await;
        let message = world.expect_condition("gpu", "ReplacementPaused", "True", "TooManyInARow").await;
        assert_says(&message, &["3 nodes were replaced", "waiting for DaemonSet kube-system/agent"]);
        eventually("the NodeClaims that were deleted", 3, async || count("DELETED").await).await;
        stays("the NodeClaims that were deleted", 3, Duration::from_secs(45), async || count("DELETED").await).await;
        assert_says(&ntp(&world, &["why"]).await.stdout, &["ReplacementPaused"]);
        assert_eq!(count("ADDED").await, PODS_ASKED + 3);
        return println!("three nodes were replaced, though the leader was killed at the second, and then no more");
    }
    let pods = async || world.api.list("/api/v1/namespaces/default/pods").await;
    let running = async || pods().await.iter().filter(|pod| pod["status"]["phase"] == "Running").count();
    eventually("the pods that run", PODS_ASKED, running).await;
    let replaced = world.policy("gpu").await["status"]["replaced"].take();
    assert_says(text(&replaced[0]["waitedFor"]), &["7 of 8"]);
    assert!(pods().await.iter().all(|pod| pod["spec"]["nodeName"] != replaced[0]["node"]));
    eventually("Karpenter to finish the deletion", 1, async || count("DELETED").await).await;
    assert_eq!((items(&replaced).len(), count("DELETED").await, count("ADDED").await), (1, 1, PODS_ASKED + 1));
    karpenter::expect_settled(&world).await;
    println!("the node with 7 of 8 devices was replaced, no test's pod launched a node, and all five pods run");
}

/// As a DRA driver would.
fn publish_devices(admin: &Api) -> Task {
    let (api, mut devices) = (admin.clone(), 7);
    follow(admin, NODES, "0", move |kind, node| {
        if kind == "ADDED" {
            let (api, slice) = (api.clone(), slice(api::name(&node), std::mem::replace(&mut devices, 8)));
            tokio::spawn(async move { api.create(&slice).await });
        }
    })
}

fn pass_tests(admin: &Api) -> Task {
    let api = admin.clone();
    follow(admin, PODS, "0", move |_, pod| {
        let is_test = pod["metadata"]["namespace"] == JOBS_NAMESPACE && pod["status"]["phase"] == "Pending";
        if let Some(node) = pod["spec"]["nodeName"].as_str().filter(|_| is_test) {
            let kubelet = Kubelet::new(&api, node);
            tokio::spawn(async move { kubelet.end(&pod, 0, "").await });
        }
    })
}
