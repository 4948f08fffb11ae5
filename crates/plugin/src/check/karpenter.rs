//! Karpenter launches another node for a pod that an unknown taint keeps off the last one.

use serde::Deserialize;
use taintgate_cluster::{
    Client, Error,
    slim::Meta,
    watch::{self, Event, Slim, Target},
};
use taintgate_core::{
    Text,
    facts::Key,
    rules::{Gate, Need},
    selector::{Expression, Labels, Operator, Selector},
    taint::Taint,
};

use super::{Cluster, Finding, gates::expects_a_policy};
use crate::output::some_of;

const POOL_LABEL: &str = "karpenter.sh/nodepool";

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodePool {
    metadata: Meta,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    template: Template,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Template {
    metadata: Meta<Labels>,
    spec: NodeSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeSpec {
    requirements: Selector,
    taints: Vec<Taint>,
    startup_taints: Vec<Taint>,
}

impl Slim for NodePool {
    type Fact = Template;

    fn identity(&self) -> (Key, &str) {
        self.metadata.identity()
    }

    fn shrink(self) -> Template {
        self.spec.template
    }
}

pub(super) async fn check(client: &Client, cluster: &Cluster<'_>) -> Result<Vec<Finding>, Error> {
    for version in ["v1", "v1beta1"] {
        match watch::list::<NodePool>(client, &Target::all("karpenter.sh", version, "nodepools")).await {
            Err(error) if error.code() == Some(404) => {}
            events => {
                let pools = events?
                    .into_iter()
                    .filter_map(|it| if let Event::Put(key, pool) = it { Some((key.name, pool)) } else { None });
                return Ok(pools.flat_map(|(name, pool)| findings(&name, &pool, cluster)).collect());
            }
        }
    }
    Ok(Vec::new())
}

fn findings(name: &Text, pool: &Template, cluster: &Cluster<'_>) -> Vec<Finding> {
    let object = || format!("NodePool {name}");
    let gates: Vec<&Gate> = cluster.startup_gates().filter(|gate| reaches(gate, name, pool, cluster)).collect();
    let listed = |taint: &Taint| pool.spec.startup_taints.iter().any(|known| known.is(&taint.id()));
    // From 1.13 Karpenter passes over readiness.k8s.io/ keys by itself.
    let mut unlisted: Vec<&Taint> = gates
        .iter()
        .filter_map(|gate| gate.taints().next())
        .filter(|it| !listed(it) && !it.key.starts_with("readiness.k8s.io/"))
        .collect();
    unlisted.sort_by_key(|taint| taint.id());
    unlisted.dedup();
    let entries: String = (unlisted.iter())
        .map(|taint| {
            let value = if taint.value.is_empty() { String::new() } else { format!(", value: {:?}", taint.value) };
            format!("\n  - {{key: {}{value}, effect: {}}}", taint.key, taint.effect)
        })
        .collect();
    let unknown = (!unlisted.is_empty()).then(|| Finding {
        reason: "StartupTaintUnknown",
        object: object(),
        message: format!(
            "its startupTaints lack {}, so Karpenter launches surplus nodes while one is held",
            some_of(&unlisted)
        ),
        fix: format!("add under spec.template.spec:\nstartupTaints:{entries}"),
    });
    let selecting = || cluster.startup_gates().filter(|gate| may_select(gate, name, pool, cluster));
    let claimed = |taint: &Taint| selecting().flat_map(Gate::taints).any(|own| own.is(&taint.id()));
    let is_gate_key = |taint: &Taint| cluster.startup_gates().flat_map(Gate::taints).any(|own| own.key == taint.key);
    let orphans = pool
        .spec
        .startup_taints
        .iter()
        .filter(|taint| (expects_a_policy(&taint.key) || is_gate_key(taint)) && !claimed(taint));
    let orphans = orphans.map(|taint| Finding {
        reason: "TaintStranded",
        object: object(),
        message: format!("its nodes start with {taint}, which no policy will remove"),
        fix: "select the pool's nodes in a policy with this key and effect, or take it out of startupTaints".to_owned(),
    });
    unknown.into_iter().chain(orphans).collect()
}

/// What the pool's own nodes show for the gate, if it has any.
fn observed(
    gate: &Gate,
    pool: &Text,
    cluster: &Cluster<'_>,
    test: fn(&taintgate_core::decide::Verdict<'_>) -> bool,
) -> Option<bool> {
    let nodes = cluster.decisions.iter().filter(|(node, _)| node.labels.has(POOL_LABEL, pool));
    nodes.map(|(_, decision)| decision.verdicts.iter().any(|it| it.gate.name == gate.name && test(it))).max()
}

fn may_select(gate: &Gate, name: &Text, pool: &Template, cluster: &Cluster<'_>) -> bool {
    observed(gate, name, cluster, |verdict| verdict.selected) == Some(true)
        || gate.policy.claim.as_ref().is_some_and(|claim| may_satisfy(name, pool, &claim.selector))
}

/// Whether the gate may hold the pool's nodes.
fn reaches(gate: &Gate, name: &Text, pool: &Template, cluster: &Cluster<'_>) -> bool {
    let may_run = |need: &Need| match need {
        Need::DaemonSet { everywhere: false, placement: Some(placement), .. } => {
            let fits = |selector| may_satisfy(name, pool, selector);
            fits(&placement.selector)
                && placement
                    .affinity
                    .as_ref()
                    .is_none_or(|terms| terms.iter().any(|term| fits(&term.match_expressions)))
                && !pool
                    .spec
                    .taints
                    .iter()
                    .any(|taint| placement.is_kept_out_by(taint) && !gate.taints().any(|own| own.is(&taint.id())))
        }
        Need::DaemonSet { .. } => true,
        _ => !gate.scoped,
    };
    observed(gate, name, cluster, |verdict| verdict.matched) == Some(true)
        || (may_select(gate, name, pool, cluster)
            && gate.requirements.iter().any(|requirement| may_run(&requirement.need)))
}

/// Whether a node of the pool could match. It gets the pool's labels, and those that Kubernetes and Karpenter set.
fn may_satisfy(name: &Text, pool: &Template, selector: &Selector) -> bool {
    let mut known = Selector::from(&pool.metadata.labels);
    known.0.extend(pool.spec.requirements.0.iter().cloned());
    known.0.push(Expression { key: POOL_LABEL.into(), operator: Operator::In, values: vec![name.clone()] });
    let may_exist = |key: &Text| {
        let prefix = key.split_once('/').map_or("", |(prefix, _)| prefix);
        prefix.ends_with("kubernetes.io") || prefix.starts_with("karpenter.") || known.0.iter().any(|it| it.key == *key)
    };
    !known.is_disjoint(selector) && selector.0.iter().all(|it| it.accepts(None) || may_exist(&it.key))
}
