//! A Job that runs a user's PodTemplate once, as the tests of new nodes and power fencing both make.

use std::time::Duration;

use serde_json::{Value, json};

/// The pod of a stored PodTemplate, on its way to becoming a Job.
pub struct Draft(Value);

impl Draft {
    pub fn of(pod_template: &Value) -> Self {
        Self(pod_template["template"].clone())
    }

    pub fn spec(&mut self) -> &mut Value {
        &mut self.0["spec"]
    }

    /// Adds a test of the node's name, with `In` or `NotIn`, to whatever else the pod asks of its node. No autoscaler
    /// launches a node for a pod that names one in this way.
    pub fn require_node(&mut self, operator: &str, node: &str) {
        let required = &mut self.spec()["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        let terms = list(&mut required["nodeSelectorTerms"]);
        terms.extend(terms.is_empty().then(|| json!({})));
        for term in terms {
            let test = json!({"key": "metadata.name", "operator": operator, "values": [node]});
            list(&mut term["matchFields"]).insert(0, test);
        }
    }

    /// The Job and its pod have their name as the value of `label`. Both are `kept` for so long after the end.
    ///
    /// It makes one pod. Whether to try again is for the caller to decide.
    pub fn into_job(mut self, name: &str, label: &str, kept: Duration) -> Value {
        self.spec()["restartPolicy"] = json!("Never");
        self.0["metadata"]["labels"][label] = json!(name);
        let spec = json!({"backoffLimit": 0, "ttlSecondsAfterFinished": kept.as_secs(), "template": self.0});
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name, "labels": {label: name}}, "spec": spec})
    }
}

/// A stored PodTemplate's resourceVersion, which grows with each edit.
pub fn version_of(pod_template: &Value) -> Option<u64> {
    pod_template["metadata"]["resourceVersion"].as_str()?.parse().ok()
}

/// Whether a stored Job will make no further pod.
pub fn is_over(job: &Value) -> bool {
    let mut conditions = job["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| {
        condition["status"] == "True" && matches!(condition["type"].as_str(), Some("Complete" | "Failed"))
    })
}

/// The list that this is, or an empty one in its place.
pub fn list(value: &mut Value) -> &mut Vec<Value> {
    if !value.is_array() {
        *value = json!([]);
    }
    value.as_array_mut().expect("it has just been made a list")
}
