//! What it takes for the operator to evict a pod.

use serde_json::{Value, json};

use crate::{Cluster, fixtures::Fixture};

impl Cluster {
    /// Gives the operator the permission that the chart's `earlyPods.evict.enabled` gives.
    pub async fn allow_eviction(&self) {
        let object = |kind: &str| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": "evict"}});
        let rules = json!([{"apiGroups": [""], "resources": ["pods/eviction"], "verbs": ["create"]}]);
        self.api.apply(&object("ClusterRole").merged(json!({"rules": rules}))).await;
        let binding = json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "evict"},
            "subjects": [{"kind": "ServiceAccount", "namespace": "taintgate", "name": "taintgate"}],
        });
        self.api.apply(&object("ClusterRoleBinding").merged(binding)).await;
    }

    /// The pod with a controller that exists, so that it is not collected, and that makes no other pod.
    pub async fn owned(&self, pod: Value) -> Value {
        let metadata = json!({"namespace": pod["metadata"]["namespace"], "name": "owner"});
        let owner = self.api.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})).await;
        let reference = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner["metadata"]["uid"], "controller": true});
        pod.merged(json!({"metadata": {"ownerReferences": [reference]}}))
    }
}
