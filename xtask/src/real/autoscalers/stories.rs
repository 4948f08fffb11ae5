//! What each scene with an autoscaler does and expects.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use taintgate_e2e::{assert_says, ntp, prelude::*, readme_policy};
use taintgate_testbed::{
    history::{Task, follow},
    kubelet::Kubelet,
    operator::Webhook,
    process::Process,
};

use super::{Autoscaler, Flags, Setup, Story, cluster_autoscaler, karpenter};
use crate::real::lab::{CNI, IMAGE, NAMESPACE, chart};

const AGENT_TAKES: Duration = Duration::from_secs(45);
const BOOT_TAKES: Duration = Duration::from_secs(3);
const BROKEN_FOR: Duration = Duration::from_secs(20 * 60);
/// More nodes than can be launched while the agent starts.
const RUNAWAY: usize = 8;

struct Scene {
    world: World,
    autoscaler: Process,
    /// Whether each workload needs a node to itself.
    is_exclusive: bool,
}

pub async fn play(flags: &Flags, setup: &Setup) {
    if let Story::Replace { is_broken } = setup.story {
        return super::replacing::play(flags, is_broken).await;
    }
    let mut world = World::around(Cluster::start().await).await;
    let webhook = Webhook::new(&world);
    world.start_operator(&webhook.flags()).await;
    let policy = readme_policy().spec(serde_json::from_str(setup.spec).expect("JSON"));
    let agent = (policy["spec"]["mode"] != "Always").then(|| daemon_set(CNI).tolerating_all());
    world.enforce(agent.into_iter().chain([policy])).await;
    if !matches!(setup.story, Story::Trap(_, false)) {
        world.apply(admission(&world, &webhook).await).await;
    }
    let _machines = boot_new_nodes(&world);
    let is_broken = Arc::new(AtomicBool::new(setup.story == Story::BrokenAgent));
    let broken = Arc::clone(&is_broken);
    let _kubelets = world.run_kubelets(move |pod| match pod["metadata"]["namespace"] == "kube-system" {
        true => (!broken.load(Relaxed)).then_some(AGENT_TAKES),
        false => Some(Duration::ZERO),
    });
    let autoscaler = match setup.autoscaler {
        Autoscaler::Karpenter(pool) => karpenter::start(&world, flags, pool).await,
        Autoscaler::ClusterAutoscaler => cluster_autoscaler::start(&world, flags, setup.story).await,
    };
    let (check, scene) =
        (ntp(&world, &["check"]).await, Scene { world, autoscaler, is_exclusive: setup.story == Story::Retainted });
    let world = &scene.world;
    let asked = scene.ask_for("workload").await;
    if setup.story == Story::BrokenAgent {
        scene.keep_broken().await;
        is_broken.store(false, Relaxed);
        for node in world.api.list(NODES).await {
            world.kubelet(api::name(&node)).start(CNI).await;
        }
    }
    let before = if setup.story == Story::BrokenAgent { scene.launched().await } else { 0 };
    let (waited, launched) = scene.outcome("workload", asked).await;
    if let Story::Trap(reason, _) = setup.story {
        assert!(launched > 1, "this is no trap");
        return assert_says(&check.stdout, &[reason]);
    }
    assert_eq!((launched, check.ok().lines().last()), (before.max(1), Some("No findings.")));
    assert_eq!(waited >= AGENT_TAKES, setup.story != Story::Unselected, "when the pod was bound");
    let leftovers = async || {
        let nodes = world.api.list(NODES).await;
        nodes.iter().filter(|node| has_marker(node) || !taints(node).is_empty()).count()
    };
    eventually("the nodes with a taint", 0, leftovers).await;
    if let Autoscaler::Karpenter(_) = setup.autoscaler {
        karpenter::expect_settled(world).await;
    }
    if matches!(setup.story, Story::Retainted | Story::RetaintedAlone) {
        scene.retaint().await;
    }
}

impl Scene {
    async fn launched(&self) -> usize {
        assert!(self.autoscaler.status().is_none(), "the autoscaler exited:\n{}", self.autoscaler.tail(20));
        self.world.nodes.all().await.iter().filter(|revision| revision.kind == "ADDED").count()
    }

    async fn ask_for(&self, name: &str) -> Instant {
        let ports = self.is_exclusive.then(|| json!([{"containerPort": 80, "hostPort": 80}]));
        let resources = json!({"requests": {"cpu": "500m"}});
        let container = json!({"name": "main", "image": "example.invalid/app", "resources": resources, "ports": ports});
        let asked = Instant::now();
        self.world.api.create(&pod(name).spec(json!({"containers": [container]}))).await;
        asked
    }

    /// How long the pod waited, and how many nodes have been launched in all.
    async fn outcome(&self, name: &str, asked: Instant) -> (Duration, usize) {
        found("the pod to be bound, or the launches to run away", async || {
            let is_bound = self.world.api.get(&api::path_of(&pod(name))).await["spec"]["nodeName"].is_string();
            (is_bound || self.launched().await >= RUNAWAY).then_some(())
        })
        .await;
        let waited = asked.elapsed();
        // A launch that was under way at that moment counts too.
        tokio::time::sleep(Duration::from_secs(12)).await;
        let launched = self.launched().await;
        println!("nodes launched: {launched}; the pod {name} waited {} s", waited.as_secs());
        (waited, launched)
    }

    /// cluster-autoscaler gives up on a starting node after fifteen minutes, and tries one more.
    async fn keep_broken(&self) {
        let start = Instant::now();
        while start.elapsed() < BROKEN_FOR {
            let allowed = if start.elapsed() < Duration::from_secs(15 * 60) { 1 } else { 2 };
            assert!(self.launched().await <= allowed, "too many nodes after {:?}", start.elapsed());
            tokio::time::sleep(Duration::from_secs(5)).await;
        }
        assert!(self.world.api.get(&api::path_of(&pod("workload"))).await["spec"]["nodeName"].is_null());
    }

    async fn retaint(&self) {
        let first = api::name(&self.world.api.list(NODES).await[0]).to_owned();
        self.world.kubelet(&first).fail(CNI).await;
        if self.is_exclusive {
            let asked = self.ask_for("neighbour").await;
            assert_eq!(self.outcome("neighbour", asked).await.1, 2);
        }
        let before = self.launched().await;
        let node =
            found("the taint", async || Some(self.world.node(&first).await).filter(|node| !taints(node).is_empty()));
        assert!(!has_marker(&node.await));
        let asked = self.ask_for("second").await;
        assert_eq!(self.outcome("second", asked).await.1, before + 1);
        self.world.kubelet(&first).start(CNI).await;
        self.world.expect_taints(&first, NONE).await;
    }
}

/// The chart's webhooks, led to the operator on loopback, and its admission policy.
pub async fn admission(world: &World, webhook: &Webhook) -> Vec<Value> {
    let (chart, image) = (chart().display().to_string(), format!("--set=image.repository={IMAGE}"));
    let rendered =
        world.helm_in(NAMESPACE, &["template", "taintgate", &chart, &image, "--dry-run=server"], "").await.ok();
    let mut objects = api::documents(&rendered);
    objects.retain(|object| text(&object["kind"]).starts_with("Mutating"));
    objects.iter_mut().for_each(|object| webhook.take_calls_of(object));
    objects
}

/// Reports each new node as Ready after a moment, as its kubelet would.
pub fn boot_new_nodes(world: &World) -> Task {
    let admin = world.api.clone();
    follow(&world.api, NODES, "0", move |kind, node| {
        if kind == "ADDED" {
            let kubelet = Kubelet::new(&admin, api::name(&node));
            tokio::spawn(async move {
                tokio::time::sleep(BOOT_TAKES).await;
                kubelet.set_condition("Ready", "True", "").await;
            });
        }
    })
}
