//! Pending pods that the awaited agents may depend on, such as a cloud controller or a CNI's operator.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use taintgate_cluster::{
    Client, Error, slim,
    watch::{self, Event, Slim, Target},
};
use taintgate_core::{Text, decide::Obstacles, facts::Key, placement::Placement, rules::Gate, taint::TaintId};

use super::{Cluster, Finding};
use crate::{
    kept_out::{closed_gates, joined, patch_command},
    output::some_of,
    workload::Workload,
};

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

pub(super) async fn check(client: &Client, cluster: &Cluster<'_>) -> Result<Vec<Finding>, Error> {
    let held: Vec<_> = (cluster.decisions.iter())
        .map(|(node, decision)| (node, closed_gates(node, decision), Obstacles::of(cluster.engine.rules(), node)))
        .filter(|(_, closed, _)| !closed.is_empty())
        .collect();
    if held.is_empty() {
        return Ok(Vec::new());
    }
    let agent_namespaces: BTreeSet<&Text> =
        cluster.startup_gates().flat_map(Gate::daemon_sets).map(|need| &need.key.namespace).collect();
    let target =
        Target { field_selector: "spec.nodeName=,status.phase=Pending".to_owned(), ..Target::all("", "v1", "pods") };
    let mut found: BTreeMap<(Text, Key), (BTreeSet<TaintId>, Vec<Key>)> = BTreeMap::new();
    for event in watch::list::<Wire>(client, &target).await? {
        let Event::Put(key, Pod { owner: (kind, name), critical, placement }) = event else { continue };
        let is_system = critical || key.namespace == "kube-system" || agent_namespaces.contains(&key.namespace);
        let fitting = held
            .iter()
            .filter(|(node, _, obstacles)| placement.targets(node) && obstacles.against(&placement).is_none());
        let against = fitting.flat_map(|(_, closed, _)| closed).filter(|taint| placement.is_repelled_by(taint));
        let against: BTreeSet<TaintId> = against.map(|taint| taint.id()).collect();
        if is_system && kind != "DaemonSet" && !against.is_empty() {
            let (taints, pods) = found.entry((kind, Key { namespace: key.namespace.clone(), name })).or_default();
            taints.extend(against);
            pods.push(key);
        }
    }
    let mut findings = Vec::new();
    for ((kind, key), (taints, pods)) in found {
        let (object, fix) = match workload(client, &kind, &key).await {
            Some((kind, key, has_list)) => {
                (format!("{kind} {key}"), patch_command(&kind.to_lowercase(), &key, has_list, &taints))
            }
            None => (
                format!("{kind} {key}"),
                format!("tolerations: {}", taints.iter().map(TaintId::toleration).collect::<Value>()),
            ),
        };
        findings.push(Finding {
            reason: "PodKeptOut",
            object,
            message: format!("{} is Pending and does not tolerate {}", some_of(pods), joined(&taints)),
            fix: format!("if an awaited agent needs it, no held node opens without it; let it in:\n{fix}"),
        });
    }
    Ok(findings)
}

/// The Deployment or StatefulSet behind a controller, and whether its template has tolerations. Whoever may not read
/// those still gets the finding, with a plainer fix.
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
    Some((kind, workload.metadata.identity().0, !workload.pods().tolerations.is_empty()))
}
