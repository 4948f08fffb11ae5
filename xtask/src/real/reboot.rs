//! A node is reset hard and rebooted in order, while the operator watches and while it is down.

use taintgate_e2e::{assert_says, ntp, prelude::*};
use taintgate_testbed::{
    guest::{Guest, Machine},
    history::version,
};

use super::lab::{CILIUM, Lab, WORKER, agent, container, is_ready, is_running};

const OPERATOR: &str = "/apis/apps/v1/namespaces/taintgate/deployments/taintgate";
/// A second agent, which is the one that does not recover.
const DISKS: &str = "disks";
const STORAGE: &str = "taintgate.dev/storage";
/// From an agent's Ready to its taint's going.
const PROMPT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
enum Way {
    HardReset,
    OrderlyReboot,
}

struct Scene<'a> {
    lab: &'a Lab,
    worker: &'a Guest,
    /// The taint of the README's policy.
    gate: &'a str,
}

pub async fn play(lab: &Lab, clock: i64) {
    lab.install().await;
    let gate = lab.apply_readme().await;
    lab.enforce([agent(DISKS).tolerating_all(), policy("storage", &[DISKS]).spec(json!({"mode": "Startup"}))]).await;
    lab.apply([agent(CILIUM).tolerating_all()]).await;
    let worker = lab.power_on(&Machine { clock, images: Vec::new(), ..lab.machine(WORKER) });
    let scene = Scene { lab, worker: &worker, gate: &gate };
    for agent in [CILIUM, DISKS] {
        lab.expect_pod(agent, "to run", is_running).await;
    }
    let offset = worker.clock_offset().await;
    assert!((offset - clock).abs() < 15, "the guest's clock is {offset} s ahead");
    let lag = scene.recover(CILIUM, &gate).await.max(scene.recover(DISKS, STORAGE).await);
    lab.say(&format!("a node whose clock is {offset} s ahead joined, and was released {lag:.2?} after its agents"));

    for way in [Way::HardReset, Way::OrderlyReboot] {
        scene.watched(way).await;
    }
    for way in [Way::HardReset, Way::OrderlyReboot] {
        scene.unwatched(way).await;
    }
}

impl Scene<'_> {
    async fn watched(&self, way: Way) {
        let before = self.lab.taint_history(WORKER).await.len();
        self.reboot(way).await;
        self.lab.expect_taints(WORKER, [self.gate, STORAGE]).await;
        self.lab.expect_waiting("network", WORKER, "PodNotReady").await;
        let lag = self.recover(CILIUM, self.gate).await.max(self.recover(DISKS, STORAGE).await);
        let closed = format!("{},{STORAGE}", self.gate);
        let history = self.lab.taint_history(WORKER).await;
        assert_eq!(self.gates_in(&history[before..]), [&closed, STORAGE, ""], "each gate closes and opens once");
        self.lab.say(&format!("{way:?}: the gates closed, and opened {lag:.2?} after their agents were Ready"));
    }

    async fn unwatched(&self, way: Way) {
        let before = self.lab.taint_history(WORKER).await.len();
        self.scale_operator(0).await;
        self.reboot(way).await;
        self.lab.make_ready(self.worker, CILIUM).await;
        self.scale_operator(1).await;
        self.lab.expect_taints(WORKER, [STORAGE]).await;
        assert_says(&ntp(self.lab, &["why", WORKER]).await.stdout, &[&format!("({}:NoSchedule): Released", self.gate)]);
        self.lab.expect_counts("network", [1, 1, 0, 0]).await;
        self.recover(DISKS, STORAGE).await;
        assert_eq!(self.gates_in(&self.lab.taint_history(WORKER).await[before..]), [STORAGE, ""]);
        self.lab.say(&format!("{way:?} with the operator down: only the gate whose agent had not recovered closed"));
    }

    /// Sets of taints without Kubernetes' own, which come when a reboot is slow, and without repeats or a first
    /// empty one.
    fn gates_in(&self, history: &[String]) -> Vec<String> {
        let ours =
            |set: &String| set.split(',').filter(|it| [self.gate, STORAGE].contains(it)).collect::<Vec<_>>().join(",");
        let mut sets: Vec<String> = history.iter().map(ours).skip_while(String::is_empty).collect();
        sets.dedup();
        sets
    }

    /// Reboots the worker, and waits until its new boot ID and its agents' new containers show.
    async fn reboot(&self, way: Way) {
        let boot = async || self.lab.node(WORKER).await["status"]["nodeInfo"]["bootID"].take();
        let old_boot = boot().await;
        let mut old_pods = Vec::new();
        for agent in [CILIUM, DISKS] {
            old_pods.push((agent, self.lab.expect_pod(agent, "to be Ready", is_ready).await));
        }
        match way {
            Way::HardReset => self.worker.reset().await,
            Way::OrderlyReboot => self.worker.reboot().await,
        }
        eventually("a new boot ID", true, async || boot().await != old_boot).await;
        for (agent, old) in old_pods {
            let is_new =
                |pod: &Value| is_running(pod) && container(pod)["containerID"] != container(&old)["containerID"];
            self.lab.expect_pod(agent, "to run again", is_new).await;
        }
    }

    /// Makes an agent ready, and returns how long its taint outlasted the kubelet's report of that.
    async fn recover(&self, agent: &str, taint: &str) -> Duration {
        let carries = |node: &Value| taints(node).iter().any(|it| it == taint);
        assert!(carries(&self.lab.node(WORKER).await), "{taint} went before {agent} was ready");
        let pod = self.lab.make_ready(self.worker, agent).await;
        eventually(&format!("{taint} on the worker"), false, async || carries(&self.lab.node(WORKER).await)).await;

        let (pods, nodes) = (self.lab.pods.all().await, self.lab.nodes.all().await);
        let pods = pods.iter().rev().filter(|it| api::name(&it.object) == api::name(&pod));
        let ready = pods.take_while(|it| is_ready(&it.object)).last().expect("the pod's turning Ready");
        let nodes = nodes.iter().rev().filter(|it| api::name(&it.object) == WORKER);
        let opened = nodes.take_while(|it| !carries(&it.object)).last().expect("the taint's going");
        assert!(version(&ready.object) < version(&opened.object), "{taint} went before {agent} was Ready");
        let lag = opened.at.saturating_duration_since(ready.at);
        assert!(lag <= PROMPT, "{taint} went {lag:?} after {agent} was Ready");
        lag
    }

    /// Its new pods stay off the node that reboots.
    async fn scale_operator(&self, replicas: usize) {
        let spec = json!({"replicas": replicas, "template": {"spec": {"nodeSelector": {"pool": "system"}}}});
        self.lab.api.patch(OPERATOR, &json!({"spec": spec})).await;
        self.lab.expect_operators(replicas).await;
    }
}
