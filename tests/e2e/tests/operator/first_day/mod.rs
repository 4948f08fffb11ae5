//! From an unknown cluster to safe gates: `init`, `plan`, `tolerate` and `import`, and the fixes that they print.

mod fixes;
mod import;
mod init;
mod layout;
mod partial;
mod rehearsal;
mod replacement;
mod tolerate;

use self::layout::{autoscaler_status, reset, workload};
use crate::*;

/// Stock Cilium: an agent that tolerates everything, and an operator that does not.
fn cilium() -> [Value; 2] {
    let agent = json!({"hostNetwork": true, "hostPaths": ["/etc/cni/net.d"], "tolerations": [{"operator": "Exists"}]});
    let operator =
        json!({"hostNetwork": true, "tolerations": [{"key": "node.kubernetes.io/not-ready", "operator": "Exists"}]});
    [
        workload("DaemonSet", "kube-system/cilium", agent),
        workload("Deployment", "kube-system/cilium-operator", operator),
    ]
}

/// `plan --strict` of these objects: its result, and its findings as their reasons and objects.
async fn strict(cluster: &Cluster, objects: &[Value]) -> (Value, Vec<String>) {
    let output = ntp_with_input(cluster, &["plan", "--strict", "-f", "-", "-o", "json"], &stream(objects)).await;
    let plan: Value = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let names: Vec<String> = items(&plan["findings"])
        .iter()
        .map(|finding| format!("{} {}", text(&finding["reason"]), text(&finding["object"])))
        .collect();
    assert_eq!(output.code, Some(i32::from(!names.is_empty())), "{plan:#}");
    (plan, names)
}

/// Follows a fix of a plan: runs its commands, and makes its edits to the policy.
async fn follow(cluster: &Cluster, finding: &Value, policy: &mut Value) {
    for line in text(&finding["fix"]).lines().skip(1).filter(|line| !line.starts_with('#')) {
        match line.starts_with("kubectl ") {
            true => drop(shell(cluster, line).await.ok()),
            false => *policy = policy.take().merged(api::documents(line).remove(0)),
        }
    }
}

async fn tolerated(cluster: &Cluster, workload: &Value) -> Vec<String> {
    let stored = cluster.api.get(&api::path_of(workload)).await;
    items(&stored["spec"]["template"]["spec"]["tolerations"])
        .iter()
        .map(|toleration| text(&toleration["key"]).to_owned())
        .collect()
}
