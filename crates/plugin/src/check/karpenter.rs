//! Karpenter launches another node for a pod that an unknown taint keeps off the last one.

use serde_json::json;
use taintgate_base::taint::{Effect, Taint};
use taintgate_core::rules::Gate;

use super::{
    Check, Cluster, Finding, Surroundings,
    autoscaler::is_for_karpenter,
    keys::{KNOWS_READINESS, READINESS, under},
    node_pool::NodePool,
    taints::expects_a_policy,
};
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
        let (known, unknown): (Vec<_>, Vec<_>) =
            unlisted(pool, cluster).into_iter().partition(|(_, taint)| knows(pool, taint, cluster.around));
        if cluster.around.karpenter.is_none() && !known.is_empty() {
            check.skipped.push(format!(
                "NodePool {}: no Deployment tells Karpenter's version; before {KNOWS_READINESS} it launches surplus \
                 nodes unless startupTaints has {}",
                pool.name,
                some_of(distinct(&known))
            ));
        }
        check.findings.extend((!unknown.is_empty()).then(|| surplus(pool, &unknown, cluster)));
        check.findings.extend(dedications(pool, cluster));
        check.findings.extend(orphans(pool, cluster));
    }
    check
}

/// Whether Karpenter waits for the taint to go from the pool's nodes. One of unknown version is taken to be recent.
pub(super) fn knows(pool: &NodePool, taint: &Taint, around: &Surroundings) -> bool {
    pool.lists(taint)
        || (taint.key.starts_with(READINESS) && around.karpenter.is_none_or(|version| version >= KNOWS_READINESS))
}

/// The gates that hold the pool's new nodes with a taint that it does not list.
fn unlisted<'c>(pool: &NodePool, cluster: &'c Cluster<'_>) -> Vec<(&'c Gate, &'c Taint)> {
    let gates = cluster.startup_gates().filter(|gate| pool.may_be_held_by(gate, cluster));
    gates.filter_map(|gate| Some((gate, gate.taints().next()?))).filter(|(_, taint)| !pool.lists(taint)).collect()
}

fn distinct<'t>(held: &[(&Gate, &'t Taint)]) -> Vec<&'t Taint> {
    let mut taints: Vec<&Taint> = held.iter().map(|(_, taint)| *taint).collect();
    taints.sort_by_key(|taint| taint.id());
    taints.dedup_by_key(|taint| taint.id());
    taints
}

fn surplus(pool: &NodePool, held: &[(&Gate, &Taint)], cluster: &Cluster<'_>) -> Finding {
    let (around, taints) = (cluster.around, distinct(held));
    // Another key must not strand what a pool sets, nor mislead another autoscaler.
    let rekeying = |(gate, taint): &(&Gate, &Taint)| {
        let is_free = around.karpenter.is_some_and(|version| version >= KNOWS_READINESS)
            && !around.readable_pools().any(|pool| pool.lists(taint))
            && (around.autoscalers.is_empty() || is_for_karpenter(gate));
        cluster.rekeying(gate, Some(under(READINESS, &taint.key)), None).filter(|_| is_free)
    };
    let other_way = match around.karpenter {
        Some(version) if version >= KNOWS_READINESS => String::new(),
        Some(version) => format!("upgrade Karpenter from {version} to {KNOWS_READINESS} and run this again; or "),
        None => format!("with Karpenter {KNOWS_READINESS} or later, use a key under {READINESS}; or "),
    };
    let fix = match held.iter().map(rekeying).collect::<Option<String>>() {
        Some(steps) => format!(
            "use a key that it knows, so that no pool changes; the tolerations for it come first, and roll the pods:{steps}"
        ),
        None => format!(
            "{other_way}list it, which drifts the pool's nodes, so that Karpenter replaces them all:\n{}",
            pool.listing(&taints)
        ),
    };
    let message =
        format!("its startupTaints lack {}, so Karpenter launches surplus nodes while one is held", some_of(&taints));
    Finding { reason: "StartupTaintUnknown", object: format!("NodePool {}", pool.name), message, fix }
}

impl NodePool {
    /// The command that adds these to its `startupTaints`.
    pub fn listing(&self, taints: &[&Taint]) -> String {
        self.setting("startupTaints", self.startup_taints.iter().chain(taints.iter().copied()))
    }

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
