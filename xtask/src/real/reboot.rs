//! A node is reset hard and rebooted in order, while the operator watches and while it is down.

use taintgate_e2e::{assert_says, ntp, prelude::*};
use taintgate_testbed::{
    guest::{Guest, Machine},
    history::version,
};

use super::lab::{CILIUM, LEASE, Lab, WORKER, agent, container, is_ready, is_running};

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
        assert_eq!([self.closings(self.gate, before).await, self.closings(STORAGE, before).await], [1, 1]);
        self.lab.say(&format!("{way:?}: the gates closed, and opened {lag:.2?} after their agents were Ready"));
    }

    async fn unwatched(&self, way: Way) {
        let before = self.lab.taint_history(WORKER).await.len();
        self.scale_operator(0).await;
        self.reboot(way).await;
        let agent = self.lab.make_ready(self.worker, CILIUM).await;
        self.await_heartbeat_after(text(&condition_of(&agent, "Ready")["lastTransitionTime"])).await;
        if let Way::HardReset = way {
            // As after a power cut: the new replica lists as a standby, and again once the Lease has run out.
            self.lab.api.patch(LEASE, &json!({"spec": {"holderIdentity": "dead", "leaseDurationSeconds": 15}})).await;
        }
        self.scale_operator(1).await;
        self.lab.expect_taints(WORKER, [STORAGE]).await;
        assert_says(&ntp(self.lab, &["why", WORKER]).await.stdout, &[&format!("({}:NoSchedule): Released", self.gate)]);
        self.expect_dated_by_the_event().await;
        self.lab.expect_counts("network", [1, 1, 0, 0]).await;
        self.recover(DISKS, STORAGE).await;
        assert_eq!([self.closings(self.gate, before).await, self.closings(STORAGE, before).await], [0, 1]);
        self.lab.say(&format!("{way:?} with the operator down: only the gate whose agent had not recovered closed"));
    }

    /// How often the taint has been added, after this many entries of the worker's history.
    async fn closings(&self, taint: &str, known: usize) -> usize {
        let history = self.lab.taint_history(WORKER).await;
        let carried: Vec<bool> = history[known - 1..].iter().map(|set| set.split(',').any(|it| it == taint)).collect();
        carried.windows(2).filter(|pair| pair == &[false, true]).count()
    }

    /// With a heartbeat after the agent's Ready, only the Event shows that this is of the present boot. A kubelet
    /// posts one whenever it finds its status changed.
    async fn await_heartbeat_after(&self, ready: &str) {
        let is_later = async || {
            let status = format!("{NODES}/{WORKER}/status");
            let node = self.lab.api.patch(&status, &json!({"status": {"nodeInfo": {"osImage": "outdated"}}})).await;
            text(&condition_of(&node, "Ready")["lastHeartbeatTime"]) > ready
        };
        eventually("a heartbeat after the agent's Ready", true, is_later).await;
    }

    async fn expect_dated_by_the_event(&self) {
        let node = self.lab.node(WORKER).await;
        let event = self.lab.expect_event(WORKER, "Rebooted", text(&node["status"]["nodeInfo"]["bootID"])).await;
        let booted = async || {
            let node = self.lab.node(WORKER).await;
            let record = text(&node["metadata"]["annotations"]["taintgate.dev/state"]);
            serde_json::from_str::<Value>(record).expect("a record")["booted"].take()
        };
        eventually("the boot's time in the record", event["firstTimestamp"].clone(), booted).await;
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
