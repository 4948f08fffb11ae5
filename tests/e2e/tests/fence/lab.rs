//! A cluster with the fence controller in it, and words to assert with.

use std::{ops::Deref, path::PathBuf, process::Command};

use taintgate_e2e::prelude::*;
use taintgate_testbed::{process::Output, repository, tools::Kit};

use crate::machine::Site;

pub const FENCES: &str = "/apis/taintgate.dev/v1alpha1/nodefences";
pub const FENCE_POLICIES: &str = "/apis/taintgate.dev/v1alpha1/nodefencepolicies";
pub const AGENTS: &str = "/apis/taintgate.dev/v1alpha1/nodefenceagents";

pub const SUSPECT: &str = "taintgate.dev/fencing";
pub const QUARANTINE: &str = "taintgate.dev/fencing:NoExecute";
pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute";

pub const WITH_AGENTS: [&str; 3] = ["fence.enabled=true", "fence.agent.enabled=true", "fence.agent.keySecret=peers"];

/// Renders the chart with these values.
pub async fn helm(values: &[&str]) -> Output {
    let mut helm = Command::new(Kit::helm().program("helm"));
    helm.args(["template", "taintgate"]).arg(repository("deploy/helm/taintgate")).env("KUBECONFIG", "/dev/null");
    helm.args(["--namespace=taintgate", "--kube-version=1.30.0", "--set=image.repository=example.invalid/taintgate"]);
    helm.arg("--set=webhook.enabled=false").args(values.iter().flat_map(|value| ["--set", value]));
    Output::of(helm, "").await
}

/// The chart's objects for fencing.
pub async fn rendered(values: &[&str]) -> Vec<Value> {
    let is_fencing =
        |object: &Value| text(&object["metadata"]["labels"]["app.kubernetes.io/component"]).starts_with("fence-");
    api::documents(&helm(values).await.ok()).into_iter().filter(is_fencing).collect()
}

/// A policy named `all` with the shortest waits, and no budget to speak of.
pub fn fence_policy() -> Value {
    let unhealthy = ["False", "Unknown"].map(|status| json!({"type": "Ready", "status": status, "after": "0s"}));
    json!({
        "apiVersion": "taintgate.dev/v1alpha1", "kind": "NodeFencePolicy", "metadata": {"name": "all"},
        "spec": {"unhealthy": unhealthy, "minHealthy": 0, "maxConcurrent": "100%", "proofs": {"margin": "2s"}, "releaseAfter": "1s"},
    })
}

/// A node's taints of fencing, sorted.
pub fn fencing_taints(node: &Value) -> Vec<String> {
    taints(node).into_iter().filter(|taint| taint.contains("/fencing") || taint.contains("/out-of-service")).collect()
}

pub struct Lab {
    pub controller: Operator,
    pub site: Site,
    kubeconfig: PathBuf,
    pub world: World,
}

impl Deref for Lab {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl Lab {
    /// With no controller of Kubernetes' own.
    pub async fn bare(policy: Value) -> Self {
        Self::with(Options::api_only(), policy).await
    }

    /// With the controllers that move a StatefulSet's pod and its volume.
    pub fn full() -> Options {
        let controllers = vec![
            "statefulset-controller",
            "node-lifecycle-controller",
            "taint-eviction-controller",
            "pod-garbage-collector-controller",
            "persistentvolume-attach-detach-controller",
            "persistentvolume-binder-controller",
        ];
        Options { controllers, ..Options::default() }
    }

    pub async fn with(options: Options, policy: Value) -> Self {
        let values = [&WITH_AGENTS[..], &["fence.power.enabled=true", "fence.remediation.enabled=true"]].concat();
        let (world, objects) = tokio::join!(World::idle(options), rendered(&values));
        let is_needed = |object: &Value| {
            ["ServiceAccount", "Role", "Template"].iter().any(|kind| text(&object["kind"]).contains(kind))
        };
        found("kube-node-lease", async || world.api.try_get("/api/v1/namespaces/kube-node-lease").await.ok()).await;
        world.apply(objects.into_iter().filter(is_needed).chain([policy])).await;
        // The authorizer learns of roles by a watch.
        for (account, path) in [("fence", "leases/x"), ("fence", "pods"), ("fence-agent", "nodefences")] {
            let path = match path {
                "pods" => PODS.to_owned(),
                "nodefences" => FENCES.to_owned(),
                _ => format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/{path}"),
            };
            let user = world
                .api
                .with_header("impersonate-user", &format!("system:serviceaccount:taintgate:taintgate-{account}"));
            eventually("the roles to apply", false, async || {
                user.try_get(&path).await.is_err_and(|error| error.code == 403)
            })
            .await;
        }
        let token = world.token("taintgate", "taintgate-fence").await;
        let kubeconfig = world.write_kubeconfig(&world.proxy.url, &token, "taintgate");
        let controller = Operator::spawn(&world, &kubeconfig, &["fence", "controller", "--remediations"]).ready().await;
        Self { controller, site: Site::default(), kubeconfig, world }
    }

    pub async fn another_controller(&self, flags: &[&str]) -> Operator {
        self.spawn_controller(flags).ready().await
    }

    pub fn spawn_controller(&self, flags: &[&str]) -> Operator {
        Operator::spawn(self, &self.kubeconfig, &[&["fence", "controller"], flags].concat())
    }

    /// Kills the controller and starts another.
    pub async fn restart_controller(&mut self) {
        self.controller.kill();
        self.controller = self.another_controller(&[]).await;
    }

    /// Registers a node whose kubelet has already fallen silent.
    pub async fn dead_node(&self, node: Value) {
        self.join(node.merged(json!({"status": {"conditions": [condition("Ready", "Unknown", "")]}}))).await;
    }

    pub async fn set_ready(&self, node: &str, status: &str) {
        self.kubelet(node).set_condition("Ready", status, "").await;
    }

    /// The node's NodeFence, or null.
    pub async fn fence(&self, node: &str) -> Value {
        self.api.get(&format!("{FENCES}/{node}")).await
    }

    /// The NodeFence's phase and what it waits for.
    pub async fn phase_and_reason(&self, node: &str) -> [String; 2] {
        let status = self.fence(node).await["status"].take();
        [&status["phase"], &status["blocker"]["reason"]].map(|field| text(field).to_owned())
    }

    /// Waits for a phase and a blocker, and returns the blocker's message.
    pub async fn expect_fence(&self, node: &str, phase: &str, reason: &str) -> String {
        eventually(&format!("the NodeFence {node}"), [phase, reason], async || self.phase_and_reason(node).await).await;
        text(&self.fence(node).await["status"]["blocker"]["message"]).to_owned()
    }

    pub async fn fencing(&self, node: &str) -> Vec<String> {
        fencing_taints(&self.node(node).await)
    }

    /// Waits until the node has no NodeFence, and checks that nothing of fencing is left on it.
    pub async fn expect_released(&self, node: &str) {
        let left = async || (self.fence(node).await, self.fencing(node).await);
        eventually(&format!("the release of {node}"), (Value::Null, Vec::new()), left).await;
        assert!(self.node(node).await["metadata"]["annotations"]["taintgate.dev/out-of-service"].is_null());
    }

    /// When the node was first seen out of service, if it ever was.
    pub async fn out_of_service_at(&self, node: &str) -> Option<Instant> {
        let is_out = |revision: &Value| {
            api::name(revision) == node && fencing_taints(revision).contains(&OUT_OF_SERVICE.to_owned())
        };
        self.nodes.all().await.iter().find(|revision| is_out(&revision.object)).map(|revision| revision.at)
    }

    /// A confirmation for the node's present episode.
    pub async fn confirmation(&self, name: &str) -> Value {
        let episode =
            found("an episode", async || self.fence(name).await["status"]["episode"].as_str().map(str::to_owned));
        let (episode, node) = (episode.await, self.node(name).await);
        let lease =
            self.api.get(&format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{name}")).await;
        let ready =
            items(&node["status"]["conditions"]).iter().find(|condition| condition["type"] == "Ready").expect("Ready");
        let heartbeat = ready["lastHeartbeatTime"].as_str().unwrap_or(text(&ready["lastTransitionTime"]));
        json!({
            "nodeUID": node["metadata"]["uid"], "bootID": node["status"]["nodeInfo"]["bootID"], "episode": episode,
            "pulse": {"leaseRenewTime": text(&lease["spec"]["renewTime"]), "readyHeartbeatTime": heartbeat},
            "at": timestamp(),
        })
    }

    /// Confirms as a BMC tool would.
    pub async fn confirm(&self, node: &str, confirmation: &Value) {
        self.api.patch(&format!("{FENCES}/{node}"), &json!({"spec": {"confirmation": confirmation}})).await;
    }

    pub async fn confirm_off(&self, node: &str) {
        self.confirm(node, &self.confirmation(node).await).await;
    }

    pub async fn edit_fence_policy(&self, spec: Value) {
        self.api.patch(&format!("{FENCE_POLICIES}/all"), &json!({"spec": spec})).await;
    }

    /// A VolumeAttachment that stays until the returned path is deleted.
    pub async fn attach(&self, node: &str) -> String {
        let attachment = json!({
            "apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttachment", "metadata": {"name": format!("disk-of-{node}")},
            "spec": {"attacher": "disk.example.com", "nodeName": node, "source": {"persistentVolumeName": "disk"}},
        });
        api::path_of(&self.api.create(&attachment).await)
    }
}
