//! Pending pods that a gate keeps out, and that its agents may depend on, such as a cloud controller or a CNI's operator.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use taintgate_base::{Key, Text, store::Event, taint::TaintId};
use taintgate_cluster::{
    Client, Error,
    watch::{self, Slim, Target},
};
use taintgate_core::{
    decide::{Decision, Obstacles},
    engine::Engine,
    facts::{Node, placement::Placement},
    rules::Gate,
};
use taintgate_gate_client::slim;

use crate::{
    kept_out::{closed_gates, patch_command},
    workload::Workload,
};

/// The pods of one owner.
pub struct Pending {
    pub kind: Text,
    pub key: Key,
    pub pods: Vec<Key>,
    pub taints: BTreeSet<TaintId>,
    pub host_network: bool,
    /// The command that lets them in, or else the YAML.
    pub fix: String,
}

#[derive(serde::Deserialize)]
struct Wire(slim::Pod);

struct Pod {
    /// Its controller's kind and name, or its own.
    owner: (Text, Text),
    critical: bool,
    placement: Placement,
}

impl Slim for Wire {
    type Fact = Pod;

    fn identity(&self) -> (Key, &str) {
        self.0.identity()
    }

    fn shrink(self) -> Pod {
        let slim::Pod { metadata, spec, .. } = self.0;
        let controller = metadata.owner_references.into_iter().find(|owner| owner.controller);
        Pod {
            owner: controller.map_or(("Pod".into(), metadata.name), |owner| (owner.kind, owner.name)),
            critical: spec.priority_class_name.as_ref().is_some_and(|class| class.starts_with("system-")),
            placement: spec.into(),
        }
    }
}

/// Those that are part of the cluster's system, and those of which `is_wanted` holds.
pub async fn find(
    client: &Client,
    engine: &Engine,
    decisions: &[(&Node, Decision<'_>)],
    is_wanted: impl Fn(&Key) -> bool,
) -> Result<Vec<Pending>, Error> {
    let held: Vec<_> = (decisions.iter())
        .map(|(node, decision)| (node, closed_gates(node, decision), Obstacles::of(engine.rules(), node)))
        .filter(|(_, closed, _)| !closed.is_empty())
        .collect();
    if held.is_empty() {
        return Ok(Vec::new());
    }
    let live = engine.rules().gates.iter().filter(|gate| !gate.policy.dry_run);
    let agent_namespaces: BTreeSet<&Text> = live.flat_map(Gate::daemon_sets).map(|need| &need.key.namespace).collect();
    let target =
        Target { field_selector: "spec.nodeName=,status.phase=Pending".to_owned(), ..Target::all("", "v1", "pods") };
    let mut owners: BTreeMap<(Text, Key), (Placement, Vec<Key>)> = BTreeMap::new();
    for event in watch::list_cached::<Wire>(client, &target).await?.0 {
        let Event::Put(key, Pod { owner: (kind, name), critical, placement }) = event else { continue };
        let is_system = critical || key.namespace == "kube-system" || agent_namespaces.contains(&key.namespace);
        let owner = Key { namespace: key.namespace.clone(), name };
        if kind != "DaemonSet" && (is_system || is_wanted(&owner)) {
            owners.entry((kind, owner)).or_insert((placement, Vec::new())).1.push(key);
        }
    }
    let kept_out = owners.into_iter().filter_map(|((kind, key), (placement, mut pods))| {
        let fitting = held
            .iter()
            .filter(|(node, _, obstacles)| placement.targets(node) && obstacles.against(&placement).is_none());
        let against = fitting.flat_map(|(_, closed, _)| closed).filter(|taint| placement.is_repelled_by(taint));
        let taints: BTreeSet<TaintId> = against.map(|taint| taint.id()).collect();
        let fix = format!("tolerations: {}", taints.iter().map(TaintId::toleration).collect::<Value>());
        pods.sort();
        (!taints.is_empty()).then_some(Pending { kind, key, pods, taints, host_network: placement.host_network, fix })
    });
    Ok(futures::future::join_all(kept_out.map(|pending| with_workload(client, pending))).await)
}

/// Whoever may not read the workload still gets the pods, with a plainer fix.
async fn with_workload(client: &Client, pending: Pending) -> Pending {
    let Some((kind, key, has_list)) = workload(client, &pending.kind, &pending.key).await else { return pending };
    Pending {
        fix: patch_command(&kind.to_lowercase(), &key, has_list, &pending.taints),
        kind: kind.into(),
        key,
        ..pending
    }
}

/// The Deployment or StatefulSet behind a controller, and whether its template has tolerations.
async fn workload(client: &Client, kind: &str, key: &Key) -> Option<(&'static str, Key, bool)> {
    let get = async |plural, name: &str| {
        crate::lease::name(name).ok()?;
        Target::all("apps", "v1", plural).within(&key.namespace).get::<Workload>(client, name).await.ok()
    };
    let (kind, workload) = match kind {
        "StatefulSet" => ("StatefulSet", get("statefulsets", &key.name).await?),
        "ReplicaSet" => {
            let set = get("replicasets", &key.name).await?;
            let owner = set.metadata.owner_references.iter().find(|owner| owner.kind == "Deployment")?;
            ("Deployment", get("deployments", &owner.name).await?)
        }
        _ => return None,
    };
    Some((kind, workload.metadata.identity().0, workload.has_tolerations()))
}
