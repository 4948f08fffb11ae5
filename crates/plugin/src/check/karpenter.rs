//! Findings in Karpenter's NodePools.

use serde_json::json;
use taintgate_base::taint::{Effect, Taint};
use taintgate_core::rules::Gate;

use super::{Check, Cluster, Finding, node_pool::NodePool, taints::expects_a_policy};
use crate::output::some_of;

pub(super) fn check(cluster: &Cluster<'_>) -> Check {
    let mut check = Check::default();
    for pool in &cluster.around.node_pools {
        let pool = match pool {
            Ok(pool) => pool,
            Err(name) => {
                check.unread(format!("NodePool {name}: it cannot be decoded"));
                continue;
            }
        };
        check.findings.extend(dedications(pool, cluster));
        check.findings.extend(orphans(pool, cluster));
    }
    check
}

/// Whether Karpenter waits by itself for the taint to go from the pool's nodes. It knows the prefix since 1.13.
pub(super) fn knows(pool: &NodePool, taint: &Taint) -> bool {
    pool.startup_taints.iter().any(|known| known.is(&taint.id())) || taint.key.starts_with("readiness.k8s.io/")
}

impl NodePool {
    /// The command that replaces one of its lists of taints. A pool's own text may be anything, so it is quoted.
    fn setting<'t>(&self, list: &str, taints: impl Iterator<Item = &'t Taint>) -> String {
        let patch = json!({"spec": {"template": {"spec": {list: taints.collect::<Vec<_>>()}}}});
        format!(
            "kubectl patch nodepools.karpenter.sh {} --type=merge -p '{}'",
            self.name,
            patch.to_string().replace('\'', "\\u0027")
        )
    }
}

/// A pod that does not tolerate a dedicated node's taint never fits the node that was launched for it.
fn dedications(pool: &NodePool, cluster: &Cluster<'_>) -> Vec<Finding> {
    let live = cluster.engine.rules().gates.iter().filter(|gate| gate.dedicates() && !gate.policy.dry_run);
    let claims =
        live.filter(|gate| pool.is_selected_by(gate, cluster)).filter_map(|gate| Some((gate, gate.taints().next()?)));
    let is_unknown = |taint: &Taint| {
        taint.effect != Effect::PreferNoSchedule
            && !pool.taints.iter().any(|known| known.is(&taint.id()) && known.value == taint.value)
    };
    let finding = |(gate, taint): (&Gate, &Taint)| Finding {
        reason: "DedicationUnknown",
        object: format!("NodePool {}", pool.name),
        message: format!(
            "its taints lack {taint}, which {} keeps on its nodes, so Karpenter launches node after node for a pod \
             that does not tolerate it",
            gate.name
        ),
        fix: format!(
            "unless only some of its nodes are dedicated, which then need a pool of their own, list it; that drifts \
             the pool's nodes:\n{}",
            pool.setting("taints", pool.taints.iter().filter(|other| !other.is(&taint.id())).chain([taint]))
        ),
    };
    claims.filter(|(_, taint)| is_unknown(taint)).map(finding).collect()
}

fn orphans(pool: &NodePool, cluster: &Cluster<'_>) -> Vec<Finding> {
    let selecting = || cluster.startup_gates().filter(|gate| pool.may_be_selected_by(gate, cluster));
    let claimed = |taint: &Taint| selecting().flat_map(Gate::taints).any(|own| own.is(&taint.id()));
    let is_gate_key = |taint: &Taint| cluster.startup_gates().flat_map(Gate::taints).any(|own| own.key == taint.key);
    let (orphans, others): (Vec<&Taint>, Vec<&Taint>) = pool
        .startup_taints
        .iter()
        .partition(|taint| (expects_a_policy(&taint.key) || is_gate_key(taint)) && !claimed(taint));
    let finding = || Finding {
        reason: "TaintStranded",
        object: format!("NodePool {}", pool.name),
        message: format!("its nodes start with {}, which no policy will remove", some_of(&orphans)),
        fix: format!(
            "select the pool's nodes in a policy with this key and effect; or take it out, which drifts the pool's nodes:\n{}",
            pool.setting("startupTaints", others.iter().copied())
        ),
    };
    Vec::from_iter((!orphans.is_empty()).then(finding))
}
