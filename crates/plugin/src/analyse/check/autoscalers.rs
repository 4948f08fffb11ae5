//! What Karpenter and cluster-autoscaler make of the policies' taints.

use std::time::Duration;

use taintgate_base::taint::{Effect, Taint};
use taintgate_core::{facts::Node, rules::Gate};

use super::taints::expects_a_policy;
use crate::{
    analyse::{
        Cause, Finding, Snapshot, Step,
        node_pool::NodePool,
        rehearsal::{Pool, pools::CONTROL_PLANE},
    },
    workload::{Profile, Role},
};

/// cluster-autoscaler takes a node with a startup taint to be starting for this long, and unready from then on.
const STARTING: Duration = Duration::from_secs(15 * 60);

/// Each cluster-autoscaler, with its Deployment unless a provider runs it out of sight.
fn cluster_autoscalers<'a>(snapshot: &Snapshot<'a>) -> Vec<Option<&'a Profile>> {
    let deployed = snapshot.around.workloads.all().filter(|workload| workload.role() == Some(&Role::Autoscaler));
    let deployed: Vec<_> = deployed.map(Some).collect();
    if deployed.is_empty() && snapshot.around.has_managed_autoscaler { vec![None] } else { deployed }
}

fn takes_for_startup(autoscaler: Option<&Profile>, key: &str) -> bool {
    const PREFIXES: [&str; 2] =
        ["startup-taint.cluster-autoscaler.kubernetes.io/", "ignore-taint.cluster-autoscaler.kubernetes.io/"];
    let given = |flag| autoscaler.into_iter().flat_map(move |autoscaler| autoscaler.flag(flag)).map(|value| &**value);
    PREFIXES.into_iter().chain(given("startup-taint-prefix")).any(|prefix| key.starts_with(prefix))
        || given("startup-taint").chain(given("ignore-taint")).any(|known| known == key)
}

/// Whether the pool's autoscaler, unless the webhook tells it, would take a node with this taint for one that is
/// finished, and add another.
pub fn misleads(snapshot: &Snapshot<'_>, pool: &Pool, taint: &Taint) -> bool {
    // Karpenter knows the prefix since 1.13.
    let knows = |pool: &NodePool| {
        pool.startup_taints.iter().any(|known| known.is(&taint.id())) || taint.key.starts_with("readiness.k8s.io/")
    };
    match pool.node_pool() {
        _ if taint.effect == Effect::PreferNoSchedule || pool.next.labels.get(CONTROL_PLANE).is_some() => false,
        Some(name) => snapshot.around.node_pools.iter().any(|pool| pool.name == *name && !knows(pool)),
        None => cluster_autoscalers(snapshot).into_iter().any(|autoscaler| !takes_for_startup(autoscaler, &taint.key)),
    }
}

/// Gates whose keys an autoscaler does not know, in a cluster whose webhook does not tell it.
pub fn uninformed(snapshot: &Snapshot<'_>) -> impl Iterator<Item = Finding> {
    let is_untold = snapshot.around.webhooks.as_ref().is_some_and(|webhooks| !webhooks.node_claims);
    snapshot.startup_gates().filter(move |_| is_untold).filter_map(|gate| {
        let taint = gate.taints().next()?;
        let misled = snapshot.pools().iter().filter(|pool| gate.selects(&pool.next) && misleads(snapshot, pool, taint));
        let pools: Vec<String> = misled.map(|pool| pool.name.clone()).collect();
        (!pools.is_empty())
            .then(|| Finding::in_policy(gate, Cause::StartupTaintUnknown { taint: taint.id(), pools }, []))
    })
}

/// Nodes that are held long after their creation.
pub fn unready(snapshot: &Snapshot<'_>) -> Option<Finding> {
    let autoscaler = *cluster_autoscalers(snapshot).first()?;
    let holds = |taint: &Taint| {
        taint.is_marker()
            || (takes_for_startup(autoscaler, &taint.key) && snapshot.startup_gates().any(|gate| gate.has(&taint.id())))
    };
    let is_unready = |node: &&Node| snapshot.now.since(node.created) > STARTING && node.taints.iter().any(holds);
    let nodes: Vec<_> =
        snapshot.decisions.iter().map(|(node, _)| *node).filter(is_unready).map(|node| node.name.clone()).collect();
    let object = autoscaler.map_or("cluster-autoscaler (managed)".to_owned(), |autoscaler| autoscaler.id.to_string());
    let step = Step::on("ntp why", nodes.first()?);
    Some(Finding::new(object, Cause::HeldAsUnready(nodes), [step]))
}

pub fn node_pools(snapshot: &Snapshot<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for pool in &snapshot.around.node_pools {
        let mut add = |cause, list, taints| {
            findings.push(Finding::new(
                format!("NodePool {}", pool.name),
                cause,
                [Step::SetPoolTaints { pool: pool.name.clone(), list, taints }],
            ));
        };
        // A pod that does not tolerate a dedicated node's taint never fits the node that was launched for it.
        let dedications = snapshot
            .rules
            .gates
            .iter()
            .filter(|gate| gate.dedicates() && !gate.policy.dry_run && pool.is_selected_by(gate, snapshot));
        for (gate, taint) in dedications.filter_map(|gate| Some((gate, gate.taints().next()?))) {
            let is_known = pool.taints.iter().any(|known| known.is(&taint.id()) && known.value == taint.value);
            if taint.effect != Effect::PreferNoSchedule && !is_known {
                let taints =
                    pool.taints.iter().filter(|other| !other.is(&taint.id())).chain([taint]).cloned().collect();
                add(Cause::DedicationUnknown { taint: taint.clone(), policy: gate.name.clone() }, "taints", taints);
            }
        }
        let is_claimed = |taint: &Taint| {
            snapshot.startup_gates().any(|gate| gate.has(&taint.id()) && pool.may_be_selected_by(gate, snapshot))
        };
        let is_a_gates_key =
            |taint: &Taint| snapshot.startup_gates().flat_map(Gate::taints).any(|own| own.key == taint.key);
        let (stranded, others): (Vec<Taint>, _) = pool
            .startup_taints
            .iter()
            .cloned()
            .partition(|taint| (expects_a_policy(&taint.key) || is_a_gates_key(taint)) && !is_claimed(taint));
        if !stranded.is_empty() {
            add(Cause::PoolTaintStranded(stranded), "startupTaints", others);
        }
    }
    findings
}
