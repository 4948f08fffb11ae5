//! What a policy's condition says.

use std::{collections::BTreeMap, time::Duration};

use serde_json::json;
use taintgate_api::policy::ConditionStatus;
use taintgate_fence_core::controller::Controller;

use crate::bench::{node, policy};

#[test]
fn a_policy_that_can_never_fence_says_why() {
    let unhealthy = |kinds: &[&str]| json!({"unhealthy": Vec::from_iter(kinds.iter().map(|kind| json!({"type": kind, "status": "False"})))});
    let cases = [
        (json!({}), 3, "worker", "Ready", "failed nodes are fenced"),
        (json!({}), 0, "worker", "NoNodes", "no node"),
        (json!({}), 2, "worker", "CannotFence", "asks for 2 healthy nodes, and one failure leaves 1"),
        (json!({}), 3, "control-plane", "CannotFence", "spec.controlPlane"),
        (json!({"minHealthy": "100%"}), 9, "worker", "CannotFence", "spec.minHealthy"),
        (json!({"maxConcurrent": 0}), 3, "worker", "CannotFence", "spec.maxConcurrent"),
        (json!({"maxConcurrent": "0%"}), 3, "worker", "CannotFence", "spec.maxConcurrent"),
        (unhealthy(&["ready"]), 3, "worker", "CannotFence", "no node has a condition ready"),
        (unhealthy(&["Ready", "Disk"]), 3, "worker", "Ready", "but no node has a condition Disk"),
    ];
    for (spec, size, role, reason, message) in cases {
        let nodes = (0..size).map(|at| {
            let mut node = node(&at.to_string(), ConditionStatus::True);
            node.labels = serde_json::from_value(json!({format!("node-role.kubernetes.io/{role}"): ""})).unwrap();
            node
        });
        let policies = policy(spec);
        let (census, _) =
            Controller::default().survey(&policies, Vec::from_iter(nodes).iter(), &BTreeMap::new(), Duration::ZERO);
        let (_, verdict) = census.policies(&Default::default()).next().unwrap();
        assert_eq!((verdict.sound, verdict.reason), (reason != "CannotFence", reason), "{message}");
        assert!(verdict.message.contains(message), "{verdict:?}");
    }
}
