//! Karpenter launches another node for a pod that an unknown taint keeps off the last one.

use taintgate_core::{
    Text,
    rules::Gate,
    taint::{Effect, Taint},
};

use super::{Check, Cluster, Finding, deployments::Version, node_pool::NodePool, taints::expects_a_policy};
use crate::output::some_of;

/// Karpenter waits for keys with this prefix to go, whatever its pools list, from [`KNOWS_READINESS`] on.
const READINESS: &str = "readiness.k8s.io/";
const KNOWS_READINESS: Version = Version(1, 13);

pub(super) fn check(pools: &[Result<NodePool, Text>], version: Option<Version>, cluster: &Cluster<'_>) -> Check {
    let mut check = Check::default();
    for pool in pools {
        let pool = match pool {
            Ok(pool) => pool,
            Err(name) => {
                check.skipped.push(format!("NodePool {name}: it cannot be decoded"));
                continue;
            }
        };
        let (known, unknown): (Vec<&Taint>, Vec<&Taint>) = (unlisted(pool, cluster).into_iter())
            .partition(|taint| taint.key.starts_with(READINESS) && version.is_none_or(|it| it >= KNOWS_READINESS));
        if version.is_none() && !known.is_empty() {
            check.skipped.push(format!(
                "NodePool {}: no Deployment tells Karpenter's version; before {KNOWS_READINESS} it launches surplus \
                 nodes unless startupTaints has {}",
                pool.name,
                some_of(&known)
            ));
        }
        check.findings.extend((!unknown.is_empty()).then(|| surplus(pool, &unknown, version)));
        check.findings.extend(dedications(pool, cluster));
        check.findings.extend(orphans(pool, cluster));
    }
    check
}

/// The taints that hold the pool's new nodes and that it does not list.
fn unlisted<'c>(pool: &NodePool, cluster: &'c Cluster<'_>) -> Vec<&'c Taint> {
    let gates = cluster.startup_gates().filter(|gate| pool.may_be_held_by(gate, cluster));
    let listed = |taint: &Taint| pool.startup_taints.iter().any(|known| known.is(&taint.id()));
    let mut taints: Vec<&Taint> = gates.filter_map(|gate| gate.taints().next()).filter(|it| !listed(it)).collect();
    taints.sort_by_key(|taint| taint.id());
    taints.dedup();
    taints
}

fn surplus(pool: &NodePool, taints: &[&Taint], version: Option<Version>) -> Finding {
    let keyed = format!("a key under {READINESS}, once the awaited DaemonSets tolerate it");
    let other_way = match version {
        Some(version) if version >= KNOWS_READINESS => format!("give the policy {keyed}"),
        Some(version) => format!("upgrade Karpenter from {version} to {KNOWS_READINESS} and use {keyed}"),
        None => format!("with Karpenter {KNOWS_READINESS} or later, give the policy {keyed}"),
    };
    Finding {
        reason: "StartupTaintUnknown",
        object: format!("NodePool {}", pool.name),
        message: format!(
            "its startupTaints lack {}, so Karpenter launches surplus nodes while one is held",
            some_of(taints)
        ),
        fix: format!(
            "{other_way}; or add this under spec.template.spec, which drifts the pool's nodes, so that Karpenter \
             replaces them all:\nstartupTaints:{}",
            taints.iter().copied().map(entry).collect::<String>()
        ),
    }
}

/// The taint as an item of a list in a NodePool.
fn entry(taint: &Taint) -> String {
    let value = if taint.value.is_empty() { String::new() } else { format!(", value: {:?}", taint.value) };
    format!("\n  - {{key: {}{value}, effect: {}}}", taint.key, taint.effect)
}

/// A pod that does not tolerate a dedicated node's taint never fits the node that was launched for it.
fn dedications(pool: &NodePool, cluster: &Cluster<'_>) -> Vec<Finding> {
    let live = cluster.engine.rules().gates.iter().filter(|gate| gate.dedicates() && !gate.policy.dry_run);
    let claims =
        live.filter(|gate| pool.is_selected_by(gate, cluster)).filter_map(|it| Some((it, it.taints().next()?)));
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
            "give those nodes a pool of their own, with this under spec.template.spec; the edit drifts that pool's \
             nodes:\ntaints:{}",
            entry(taint)
        ),
    };
    claims.filter(|(_, taint)| is_unknown(taint)).map(finding).collect()
}

fn orphans(pool: &NodePool, cluster: &Cluster<'_>) -> Vec<Finding> {
    let selecting = || cluster.startup_gates().filter(|gate| pool.may_be_selected_by(gate, cluster));
    let claimed = |taint: &Taint| selecting().flat_map(Gate::taints).any(|own| own.is(&taint.id()));
    let is_gate_key = |taint: &Taint| cluster.startup_gates().flat_map(Gate::taints).any(|own| own.key == taint.key);
    let orphans =
        pool.startup_taints.iter().filter(|it| (expects_a_policy(&it.key) || is_gate_key(it)) && !claimed(it));
    let finding = |taint| Finding {
        reason: "TaintStranded",
        object: format!("NodePool {}", pool.name),
        message: format!("its nodes start with {taint}, which no policy will remove"),
        fix: "select the pool's nodes in a policy with this key and effect; or take it out of startupTaints, which \
              drifts the pool's nodes"
            .to_owned(),
    };
    orphans.map(finding).collect()
}
