//! A node is reset hard and rebooted in order, while the operator watches and while it is down.

use taintgate_e2e::{assert_says, ntp, prelude::*};
use taintgate_testbed::{
    guest::{Guest, Machine},
    history::version,
};

use super::lab::{CNI, LEASE, Lab, WORKER, agent, container, is_ready, is_running};

/// From a new boot ID to the gates' closing, and from an agent's Ready to its taint's going.
const PROMPT: Duration = Duration::from_secs(5);
/// After two minutes of a boot the operator believes any report, whatever its date.
const DISTRUST: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug)]
enum Way {
    HardReset,
    OrderlyReboot,
}

#[derive(Clone, Copy)]
struct Gate<'a> {
    policy: &'a str,
    agent: &'a str,
    taint: &'a str,
}

impl Gate<'_> {
    fn is_closed(self, node: &Value) -> bool {
        taints(node).iter().any(|taint| taint == self.taint)
    }
}

struct Scene<'a> {
    lab: &'a Lab,
    worker: &'a Guest,
    /// How many seconds the worker's clock is ahead.
    clock: i64,
    /// The README's, and one of mode `Startup`.
    gates: [Gate<'a>; 2],
}

pub async fn play(lab: &Lab, clock: i64) {
    lab.install().await;
    let network = Gate { policy: "network", agent: CNI, taint: &lab.apply_readme().await };
    let storage = Gate { policy: "storage", agent: "disks", taint: "taintgate.dev/storage" };
    let startup = policy(storage.policy, &[storage.agent]).spec(json!({"mode": "Startup"}));
    // Each agent must get past the other's gate, so that either can recover first.
    lab.enforce([agent(network.agent).tolerating_all(), agent(storage.agent).tolerating_all(), startup]).await;
    let worker = lab.power_on(&Machine { clock, images: Vec::new(), ..lab.machine(WORKER) });
    let scene = Scene { lab, worker: &worker, clock, gates: [network, storage] };
    for gate in scene.gates {
        lab.expect_pod(gate.agent, "to run", is_running).await;
    }
    let lag = scene.recover(network).await.max(scene.recover(storage).await);
    lab.say(&format!("a node whose clock is {clock} s ahead joined, and was released {lag:.2?} after its agents"));

    for way in [Way::HardReset, Way::OrderlyReboot] {
        scene.watched(way).await;
    }
    scene.unwatched(Way::HardReset, network, storage).await;
    scene.unwatched(Way::OrderlyReboot, storage, network).await;
}

impl Scene<'_> {
    async fn watched(&self, way: Way) {
        let [network, storage] = self.gates;
        let before = self.lab.taint_history(WORKER).await.len();
        let boot = self.reboot(way).await;
        self.lab.expect_taints(WORKER, [network.taint, storage.taint]).await;
        self.lab.expect_waiting(network.policy, WORKER, "PodNotReady").await;
        let lag = self.recover(network).await.max(self.recover(storage).await);
        assert_eq!([self.closings(network, before).await, self.closings(storage, before).await], [1, 1]);

        let nodes = self.lab.nodes.all().await;
        let since_boot = || nodes.iter().filter(|revision| revision.object["status"]["nodeInfo"]["bootID"] == boot);
        let is_closed = |node: &Value| self.gates.iter().all(|gate| gate.is_closed(node));
        let booted = since_boot().next().expect("the new boot ID").at;
        let window = since_boot().find(|revision| is_closed(&revision.object)).expect("the gates' closing").at - booted;
        assert!(window <= PROMPT, "the gates closed {window:?} after the boot ID changed");
        assert!(booted.elapsed() < DISTRUST, "the node was too slow for its reports' dates to matter");
        self.lab.say(&format!(
            "{way:?}: the gates closed {window:.2?} after the boot ID, and opened {lag:.2?} after their agents were Ready"
        ));
    }

    async fn unwatched(&self, way: Way, recovered: Gate<'_>, failing: Gate<'_>) {
        let before = self.lab.taint_history(WORKER).await.len();
        self.lab.scale_operator(0).await;
        self.reboot(way).await;
        let agent = self.lab.make_ready(self.worker, recovered.agent).await;
        self.await_heartbeat_after(text(&condition_of(&agent, "Ready")["lastTransitionTime"])).await;
        if let Way::HardReset = way {
            // As after a power cut: the new replica lists as a standby, and again once the Lease has run out.
            self.lab.api.patch(LEASE, &json!({"spec": {"holderIdentity": "dead", "leaseDurationSeconds": 15}})).await;
        }
        self.lab.scale_operator(1).await;
        self.lab.expect_taints(WORKER, [failing.taint]).await;
        let released = format!("({}:NoSchedule): Released", recovered.taint);
        assert_says(&ntp(self.lab, &["why", WORKER]).await.stdout, &[&released]);
        self.expect_dated_by_the_event().await;
        self.lab.expect_counts(recovered.policy, [1, 1, 0, 0]).await;
        self.recover(failing).await;
        assert_eq!([self.closings(recovered, before).await, self.closings(failing, before).await], [0, 1]);
        self.lab.say(&format!(
            "{way:?} with the operator down: only {}, whose agent had not recovered, closed",
            failing.policy
        ));
    }

    /// How often the taint has been added, after this many entries of the worker's history.
    async fn closings(&self, Gate { taint, .. }: Gate<'_>, known: usize) -> usize {
        let history = self.lab.taint_history(WORKER).await;
        let carried: Vec<bool> =
            history[known - 1..].iter().map(|set| set.split(',').any(|carried| carried == taint)).collect();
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

    /// Reboots the worker, and waits until its new boot ID and its agents' new containers show. Returns that ID.
    async fn reboot(&self, way: Way) -> Value {
        let boot = async || self.lab.node(WORKER).await["status"]["nodeInfo"]["bootID"].take();
        let old_boot = boot().await;
        let mut old_pods = Vec::new();
        for Gate { agent, .. } in self.gates {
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
        let offset = self.worker.clock_offset().await;
        assert!((offset - self.clock).abs() < 15, "the guest's clock is {offset} s ahead");
        boot().await
    }

    /// Makes an agent ready, and returns how long its taint outlasted the kubelet's report of that.
    async fn recover(&self, gate @ Gate { agent, taint, .. }: Gate<'_>) -> Duration {
        let carries = |node: &Value| gate.is_closed(node);
        assert!(carries(&self.lab.node(WORKER).await), "{taint} went before {agent} was ready");
        let pod = self.lab.make_ready(self.worker, agent).await;
        eventually(&format!("{taint} on the worker"), false, async || carries(&self.lab.node(WORKER).await)).await;

        let (pods, nodes) = (self.lab.pods.all().await, self.lab.nodes.all().await);
        let pods = pods.iter().rev().filter(|revision| api::name(&revision.object) == api::name(&pod));
        let ready = pods.take_while(|revision| is_ready(&revision.object)).last().expect("the pod's turning Ready");
        let nodes = nodes.iter().rev().filter(|revision| api::name(&revision.object) == WORKER);
        let opened = nodes.take_while(|revision| !carries(&revision.object)).last().expect("the taint's going");
        assert!(version(&ready.object) < version(&opened.object), "{taint} went before {agent} was Ready");
        let lag = opened.at.saturating_duration_since(ready.at);
        assert!(lag <= PROMPT, "{taint} went {lag:?} after {agent} was Ready");
        lag
    }
}
