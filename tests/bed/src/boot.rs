//! What a real kubelet reports as it registers, restarts and reboots, for simulated ones to copy.
//!
//! Every time in it is on the node's clock. A short reboot leaves the Node Ready, with its old `lastTransitionTime`.

use serde_json::{Value, json};

use crate::{
    api::{self, Refusal, items, pod_path},
    fixtures::Fixture,
    kubelet::Kubelet,
};

/// The conditions that a kubelet writes in every status, with their healthy values.
const CONDITIONS: [(&str, &str); 4] =
    [("MemoryPressure", "False"), ("DiskPressure", "False"), ("PIDPressure", "False"), ("Ready", "True")];

/// The orders in which a reboot has been seen to reach the API server. In each the Event `Rebooted` precedes the
/// containers' start.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    /// The old Ready status stands beside the new boot ID for a moment.
    BootIdFirst,
    PodsLostFirst,
    /// The kubelet cannot write its Node yet, and its pods turn Ready under the old boot ID.
    PodsReadyFirst,
}

pub fn new_boot_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

impl Kubelet {
    /// Creates the Node with the kubelet's own conditions, besides any others that it has.
    pub async fn try_register(&self, node: Value) -> Result<Value, Refusal> {
        let now = self.now();
        let own = CONDITIONS.map(
            |(kind, status)| json!({"type": kind, "status": status, "lastTransitionTime": now, "lastHeartbeatTime": now}),
        );
        let others = items(&node["status"]["conditions"]).iter().filter(|condition| condition["type"] != "Ready");
        let conditions: Value = own.iter().chain(others).cloned().collect();
        self.api.try_create(&node.merged(json!({"status": {"conditions": conditions}}))).await
    }

    pub async fn register(&self, node: Value) {
        api::expect(self.try_register(node).await, "register", &self.name);
    }

    /// The start of a reboot in the order [`Order::BootIdFirst`]. Pods keep their old status.
    pub async fn reboot(&self) {
        api::expect(self.try_reboot(&new_boot_id()).await, "reboot", &self.name);
    }

    pub async fn try_reboot(&self, boot: &str) -> Result<Value, Refusal> {
        let announcement = self.announcement(boot);
        let node = self.try_post_boot(boot).await?;
        // Events are sent in the background, and may be lost.
        _ = self.api.try_create(&announcement).await;
        Ok(node)
    }

    /// Writes the boot ID, which always comes with a heartbeat.
    pub async fn try_post_boot(&self, boot: &str) -> Result<Value, Refusal> {
        self.try_post_status(json!({"nodeInfo": {"bootID": boot}}).merged(self.heartbeat())).await
    }

    /// A status that changes nothing but the time, as a kubelet posts every five minutes.
    pub fn heartbeat(&self) -> Value {
        json!({"conditions": [{"type": "Ready", "lastHeartbeatTime": self.now()}]})
    }

    /// The Event `Rebooted`.
    pub fn announcement(&self, boot: &str) -> Value {
        let (name, now) = (&self.name, self.now());
        json!({
            "apiVersion": "v1", "kind": "Event", "metadata": {"generateName": format!("{name}."), "namespace": "default"},
            "involvedObject": {"kind": "Node", "name": name, "uid": name}, "source": {"component": "kubelet", "host": name},
            "type": "Warning", "reason": "Rebooted", "message": format!("Node {name} has been rebooted, boot id: {boot}"),
            "firstTimestamp": now, "lastTimestamp": now, "count": 1,
        })
    }

    /// Reports the app's pod as a kubelet finds it after a hard reset.
    pub async fn lose(&self, app: &str) {
        api::expect(self.try_lose(&self.pod(app).await).await, "lose", app);
    }

    pub async fn try_lose(&self, pod: &Value) -> Result<Value, Refusal> {
        let mut status = self.pod_status(pod, Some("Unknown"));
        for container in status["containerStatuses"].as_array_mut().into_iter().flatten() {
            let started = container["lastState"].take()["terminated"]["startedAt"].take();
            container["state"] = json!({"terminated": {"reason": "Unknown", "exitCode": 255, "startedAt": started, "finishedAt": self.now()}});
        }
        for condition in status["conditions"].as_array_mut().into_iter().flatten() {
            *condition = condition.take().merged(json!({"status": "False", "lastTransitionTime": self.now()}));
        }
        self.api.try_patch(&format!("{}/status", pod_path(pod)), &json!({"status": status})).await
    }

    /// Up to 1.34 a kubelet that restarts reports a probed pod as not ready, and then as ready. Its containers run on.
    pub async fn restart(&self, app: &str) {
        let pod = self.pod(app).await;
        for failure in [Some("Unready"), None] {
            let conditions = self.pod_status(&pod, failure)["conditions"].take();
            self.api.patch(&format!("{}/status", pod_path(&pod)), &json!({"status": {"conditions": conditions}})).await;
        }
    }
}
