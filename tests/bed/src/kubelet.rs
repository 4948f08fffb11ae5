//! Simulated kubelets. Each writes as its node, under NodeRestriction, what a real one would.

use std::{collections::HashSet, time::Duration};

use http::Method;
use serde_json::{Value, json};

use crate::{
    Api, Cluster,
    api::{self, NODES, PODS, Refusal, STRATEGIC, items, pod_path, text},
    fixtures::{Fixture, condition, condition_of, timestamp, timestamp_in},
    history::{Task, follow},
    wait::found,
};

/// The pod's condition that turns when its sandbox is made, and when that is lost.
pub const SANDBOX: &str = "PodReadyToStartContainers";

#[derive(Clone)]
pub struct Kubelet {
    pub name: String,
    /// A client with this kubelet's identity.
    pub api: Api,
    pub(crate) admin: Api,
    /// How many seconds its clock is ahead.
    clock: i64,
}

impl Cluster {
    pub fn kubelet(&self, node: &str) -> Kubelet {
        Kubelet::new(&self.api, node)
    }

    /// Registers a node as its kubelet would.
    pub async fn join(&self, node: Value) -> Kubelet {
        let kubelet = self.kubelet(api::name(&node));
        kubelet.api.create(&node).await;
        kubelet
    }

    /// Runs every node's kubelet until the task is dropped. Each finishes deletions, and starts a pod that is bound
    /// to it after the time that `start_after` gives, if any.
    pub fn run_kubelets(&self, start_after: impl Fn(&Value) -> Option<Duration> + Send + 'static) -> Task {
        let (admin, mut seen) = (self.api.clone(), HashSet::new());
        let mut work = tokio::task::JoinSet::new();
        follow(&self.api, PODS, "0", move |kind, pod| {
            let (Some(node), true) = (pod["spec"]["nodeName"].as_str(), kind != "DELETED") else { return };
            let kubelet = Kubelet::new(&admin, node);
            while work.try_join_next().is_some() {}
            if !pod["metadata"]["deletionTimestamp"].is_null() {
                let admin = admin.clone();
                work.spawn(async move { persist(async || admin.try_delete(&pod_path(&pod)).await).await });
            } else if seen.insert(text(&pod["metadata"]["uid"]).to_owned())
                && let Some(delay) = start_after(&pod)
            {
                work.spawn(async move {
                    tokio::time::sleep(delay).await;
                    persist(async || kubelet.report(&pod, None).await).await;
                });
            }
        })
    }
}

/// Tries again while the API server is down or has not yet linked a pod to its node.
async fn persist<F: Future<Output = Result<Value, Refusal>>>(request: impl Fn() -> F) {
    for _ in 0..300 {
        match request().await {
            Err(Refusal { code: 0 | 403 | 429 | 500.., .. }) => tokio::time::sleep(Duration::from_millis(200)).await,
            _ => return,
        }
    }
}

/// The status of a pod that has just turned Ready, or has just failed for a reason such as `CrashLoopBackOff`.
pub fn pod_status(pod: &Value, failure: Option<&str>) -> Value {
    pod_status_at(pod, failure, &timestamp())
}

fn pod_status_at(pod: &Value, failure: Option<&str>, now: &str) -> Value {
    let ready = if failure.is_none() { "True" } else { "False" };
    let state = match failure {
        None => json!({"running": {"startedAt": now}}),
        Some(reason) => json!({"waiting": {"reason": reason}}),
    };
    let container = |spec: &Value| {
        let old = items(&pod["status"]["containerStatuses"]).iter().find(|old| old["name"] == spec["name"]);
        json!({"name": spec["name"], "image": spec["image"], "imageID": "", "ready": failure.is_none(), "restartCount": 0,
            "state": state, "lastState": old.map_or(json!({}), last_state)})
    };
    // The sandbox outlives its containers.
    let sandbox = Some(condition_of(pod, SANDBOX)).filter(|condition| condition["status"] == "True").cloned();
    let sandbox = sandbox.unwrap_or(json!({"type": SANDBOX, "status": "True", "lastTransitionTime": now}));
    let [ready, containers] =
        ["Ready", "ContainersReady"].map(|kind| json!({"type": kind, "status": ready, "lastTransitionTime": now}));
    json!({
        "phase": "Running",
        "startTime": pod["status"]["startTime"].as_str().unwrap_or(now),
        "conditions": [ready, containers, sandbox],
        "containerStatuses": items(&pod["spec"]["containers"]).iter().map(container).collect::<Value>(),
    })
}

/// What a container's `lastState` becomes once the run that this status shows has ended.
fn last_state(container: &Value) -> Value {
    let state = &container["state"];
    match state["running"]["startedAt"].as_str().or(state["terminated"]["startedAt"].as_str()) {
        Some(started) => json!({"terminated": {"exitCode": 1, "startedAt": started}}),
        None => container["lastState"].clone(),
    }
}

impl Kubelet {
    pub fn new(admin: &Api, node: &str) -> Self {
        Self { name: node.to_owned(), api: admin.as_kubelet(node), admin: admin.clone(), clock: 0 }
    }

    /// The same on a machine whose clock is this many seconds ahead, or behind if negative.
    pub fn with_clock(self, clock: i64) -> Self {
        Self { clock, ..self }
    }

    /// The time on its clock, as Kubernetes writes it.
    pub fn now(&self) -> String {
        timestamp_in(self.clock)
    }

    /// See [`pod_status`].
    pub fn pod_status(&self, pod: &Value, failure: Option<&str>) -> Value {
        pod_status_at(pod, failure, &self.now())
    }

    /// The pods labelled `app=APP` that are bound to the node.
    pub async fn pods(&self, app: &str) -> Vec<Value> {
        self.admin.list(&format!("{PODS}?fieldSelector=spec.nodeName%3D{}&labelSelector=app%3D{app}", self.name)).await
    }

    /// Waits for such a pod that is not terminating.
    pub async fn pod(&self, app: &str) -> Value {
        let live = async || self.pods(app).await.into_iter().find(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        found(&format!("a pod of {app} on {}", self.name), live).await
    }

    /// Reports a pod Ready, or failed for a reason. Of two reports at once, the later knows of the other's run.
    pub async fn report(&self, pod: &Value, failure: Option<&str>) -> Result<Value, Refusal> {
        let (path, mut pod) = (pod_path(pod), pod.clone());
        loop {
            let metadata = json!({"resourceVersion": pod["metadata"]["resourceVersion"]});
            let status = json!({"metadata": metadata, "status": self.pod_status(&pod, failure)});
            match self.api.try_patch(&format!("{path}/status"), &status).await {
                Err(refusal) if refusal.code == 409 => pod = self.admin.try_get(&path).await?,
                answer => return answer,
            }
        }
    }

    /// Waits for the app's pod and reports it Ready.
    pub async fn start(&self, app: &str) -> Value {
        api::expect(self.report(&self.pod(app).await, None).await, "start", app)
    }

    /// Waits for the app's pod and reports it in CrashLoopBackOff.
    pub async fn fail(&self, app: &str) -> Value {
        api::expect(self.report(&self.pod(app).await, Some("CrashLoopBackOff")).await, "fail", app)
    }

    /// Ends the app's pod, and removes it as a kubelet does once its containers have stopped.
    pub async fn stop(&self, app: &str) {
        self.api.delete(&pod_path(&self.pod(app).await)).await;
    }

    /// Merges into the node's status. Conditions merge by type.
    pub async fn try_post_status(&self, status: Value) -> Result<Value, Refusal> {
        self.api
            .request(Method::PATCH, &format!("{NODES}/{}/status", self.name), STRATEGIC, &json!({"status": status}))
            .await
    }

    pub async fn post_status(&self, status: Value) -> Value {
        api::expect(self.try_post_status(status).await, "post the status of", &self.name)
    }

    /// Without a new heartbeat, the node lifecycle controller would mark a node that is back as Unknown again.
    pub async fn set_condition(&self, kind: &str, status: &str, message: &str) {
        let times = json!({"lastTransitionTime": self.now(), "lastHeartbeatTime": self.now()});
        let condition = condition(kind, status, message).merged(times);
        self.post_status(json!({"conditions": [condition]})).await;
    }
}
