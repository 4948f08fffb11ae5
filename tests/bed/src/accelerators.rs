//! Stand-ins for what surrounds a pool of accelerators: a DRA driver's slices, the end of a Job's pod, and NodeClaims.

use serde_json::{Value, json};

use crate::{
    Cluster,
    api::{self, NODES, items, pod_path},
    fixtures::{Fixture, namespace},
    kubelet::Kubelet,
    wait::found,
};

pub const DRIVER: &str = "gpu.example.com";
pub const RESOURCE: &str = "example.com/gpu";
pub const JOBS_NAMESPACE: &str = "taintgate-jobs";
pub const NODE_CLAIMS: &str = "/apis/karpenter.sh/v1/nodeclaims";

/// The only ResourceSlice of a node's pool, with as many attributes as a GPU's driver gives.
pub fn slice(node: &str, devices: usize) -> Value {
    let device = |number: usize| {
        let texts = ["architecture", "brand", "productName", "type", "uuid", "pciBusID", "pcieRoot", "addressingMode"];
        let attributes =
            Value::from_iter(texts.map(|name| (name, json!({"string": format!("{name}-{node:.30}-{number}")}))));
        json!({"name": format!("gpu-{number}"), "attributes": attributes, "capacity": {"memory": {"value": "80Gi"}}})
    };
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    let spec = json!({"driver": DRIVER, "nodeName": node, "pool": pool, "devices": (0..devices).map(device).collect::<Value>()});
    json!({"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": {"name": node}, "spec": spec})
}

pub fn pod_template(name: &str) -> Value {
    let spec = json!({"containers": [{"name": "main", "image": "example.invalid/test"}]});
    json!({"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": name, "namespace": JOBS_NAMESPACE}, "template": {"spec": spec}})
}

impl Cluster {
    /// Gives the operator the permissions that the chart gives with these values, and the Jobs their namespace.
    pub async fn grant(&self, values: &str) {
        let chart = crate::repository("deploy/helm/taintgate").display().to_string();
        let args =
            ["template", "taintgate", &chart, "--set=image.repository=example.invalid/taintgate", "--set", values];
        let rendered = api::documents(&self.helm_in("taintgate", &args, "").await.ok());
        self.api.apply(&namespace(JOBS_NAMESPACE)).await;
        for object in rendered {
            let name = match (api::text(&object["kind"]), api::name(&object)) {
                ("Role" | "RoleBinding", "taintgate-jobs") => "taintgate-jobs",
                // Under another name, so that a cluster that is shared keeps its own.
                ("ClusterRole" | "ClusterRoleBinding", "taintgate") => "granted",
                _ => continue,
            };
            let reference = if object["roleRef"].is_object() { json!({"roleRef": {"name": name}}) } else { json!({}) };
            self.api.apply(&object.merged(json!({"metadata": {"name": name}})).merged(reference)).await;
        }
    }

    /// Makes a NodeClaim of the node's name its owner, as Karpenter does when the node registers.
    pub async fn claim(&self, node: &str) {
        let claim = json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": {"name": node}, "status": {"nodeName": node}});
        let uid = self.api.create(&claim).await["metadata"]["uid"].take();
        let owner = json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "name": node, "uid": uid});
        self.api.patch(&format!("{NODES}/{node}"), &json!({"metadata": {"ownerReferences": [owner]}})).await;
    }
}

impl Kubelet {
    /// Waits for the pod of a Job that tests this node, bound to it and not yet ended.
    pub async fn job_pod(&self) -> Value {
        let path =
            format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{}&labelSelector=taintgate.dev/node-job", self.name);
        let is_live = |pod: &Value| {
            matches!(api::text(&pod["status"]["phase"]), "Pending" | "Running")
                && pod["metadata"]["deletionTimestamp"].is_null()
        };
        found(&format!("a Job's pod on {}", self.name), async || self.api.list(&path).await.into_iter().find(is_live))
            .await
    }

    /// Reports that the pod's containers have ended so.
    pub async fn end(&self, pod: &Value, exit_code: i32, message: &str) {
        let (phase, reason) = match exit_code {
            0 => ("Succeeded", "Completed"),
            137 => ("Failed", "OOMKilled"),
            // The container was lost in a reboot.
            255 => ("Failed", "Unknown"),
            _ => ("Failed", "Error"),
        };
        let end = json!({"exitCode": exit_code, "reason": reason, "message": message, "finishedAt": self.now()});
        let container = |spec: &Value| json!({"name": spec["name"], "image": spec["image"], "imageID": "", "ready": false, "restartCount": 0, "state": {"terminated": end}});
        let containers: Value = items(&pod["spec"]["containers"]).iter().map(container).collect();
        let status = json!({"status": {"phase": phase, "conditions": [], "containerStatuses": containers}});
        self.admin.patch(&format!("{}/status", pod_path(pod)), &status).await;
    }
}
