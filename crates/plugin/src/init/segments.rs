//! The parts of a cluster that need keys of their own, because different autoscalers launch their nodes.

use taintgate_api::selector::{Expression, Operator};

use crate::{
    check::{
        Cluster,
        keys::{KNOWS_READINESS, READINESS, STARTUP, STATUS},
    },
    rehearsal::pools::{CONTROL_PLANE, KARPENTER},
};

/// The pools of these providers are scaled by a managed cluster-autoscaler, or can be at the turn of a switch.
const MANAGED: [&str; 2] = ["cloud.google.com/gke-nodepool", "kubernetes.azure.com/agentpool"];

pub struct Segment {
    /// For its policies' names.
    pub suffix: &'static str,
    pub selector: Option<Expression>,
    pub prefix: &'static str,
    /// For `retaint.key`.
    pub again: Option<&'static str>,
    /// Why these keys.
    pub reason: String,
}

pub fn test(key: &str, operator: Operator, values: &[&str]) -> Expression {
    Expression { key: key.to_owned(), operator, values: values.iter().map(|value| (*value).to_owned()).collect() }
}

pub fn of(cluster: &Cluster<'_>) -> Vec<Segment> {
    let (around, pools) = (cluster.around, &cluster.pools);
    let has_karpenter = around.karpenter.is_some() || pools.iter().any(|pool| pool.node_pool().is_some());
    let may_be_managed = pools.iter().any(|pool| MANAGED.iter().any(|label| pool.next.labels.get(label).is_some()));
    let scaled = |selector| Segment {
        suffix: "",
        selector,
        prefix: STARTUP,
        again: Some(STATUS),
        reason: format!(
            "cluster-autoscaler waits for a new node with a key under {STARTUP}, and takes one under {STATUS} for a passing fault."
        ),
    };
    let launched = |suffix, selector| Segment {
        suffix,
        selector,
        prefix: READINESS,
        again: None,
        reason: match around.karpenter {
            Some(version) if version >= KNOWS_READINESS => {
                format!("Karpenter {version} waits for a new node with a key under {READINESS}.")
            }
            Some(version) => format!(
                "Karpenter {version} knows only the keys that a NodePool lists. From {KNOWS_READINESS} on it waits for any under {READINESS}."
            ),
            None if has_karpenter => format!(
                "Karpenter waits for a new node with a key under {READINESS}, if it is {KNOWS_READINESS} or later. No Deployment tells its version."
            ),
            None => format!(
                "No autoscaler was found. The keys are under {READINESS}, which Karpenter knows. If you add cluster-autoscaler, `kubectl ntp check` prints the change."
            ),
        },
    };
    let on_karpenter = |operator| Some(test(KARPENTER, operator, &[]));
    match (has_karpenter, !around.autoscalers.is_empty()) {
        (true, true) => {
            vec![scaled(on_karpenter(Operator::DoesNotExist)), launched("-karpenter", on_karpenter(Operator::Exists))]
        }
        (false, is_scaled) if is_scaled || may_be_managed => vec![scaled(None)],
        _ => vec![launched("", None)],
    }
}

/// Ways to leave some nodes ungated for what the agents need, each with those nodes in words.
pub fn refuges() -> [(Expression, &'static str); 3] {
    [
        (test(CONTROL_PLANE, Operator::DoesNotExist, &[]), "the control plane"),
        (test("kubernetes.azure.com/mode", Operator::NotIn, &["system"]), "the system pools"),
        (test(KARPENTER, Operator::Exists, &[]), "the nodes that Karpenter does not launch"),
    ]
}
