//! A pool of accelerators whose bad nodes are to be replaced, and the check that no other NodeClaim is ever deleted.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use fastrand::Rng;
use serde_json::{Value, json};
use taintgate_testbed::{
    Cluster,
    accelerators::{NODE_CLAIMS, RESOURCE},
    api::{self, NODES, text},
    fixtures::{Fixture, condition, node, pod, policy, timestamp},
    history::{Revision, Task, follow, version},
};

use super::{
    checker::{Kind, Violation},
    scenario::{WORKLOAD_APP, taints_under},
};

const POOL: &str = "accelerators";
const TAINT: &str = "chaos.test/gpu";
const TIMEOUT: Duration = Duration::from_secs(2);
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
/// The most nodes that the pool has.
const SIZE: usize = 6;

/// Until the task is dropped, a Node goes a moment after its NodeClaim, as under Karpenter.
pub async fn install(cluster: &Cluster) -> Task {
    taintgate_e2e::install_karpenter_kind(cluster, "NodeClaim").await;
    cluster.grant("replace.enabled=true").await;
    let spec = json!({
        "taint": {"key": TAINT}, "nodeSelector": {"matchLabels": {"pool": POOL}}, "retaint": {"after": "0s", "max": "100%"},
        "devices": [{"resource": RESOURCE, "atLeast": 8}], "timeout": {"after": format!("{TIMEOUT:?}"), "action": "Replace"},
    });
    cluster.api.create(&policy("gpu", &[]).spec(spec)).await;
    let admin = cluster.api.clone();
    follow(&cluster.api, NODE_CLAIMS, "0", move |kind, claim| {
        let (admin, is_deleted) = (admin.clone(), kind == "DELETED");
        tokio::spawn(async move {
            tokio::time::sleep(Duration::from_millis(500)).await;
            if is_deleted {
                _ = admin.try_delete(&format!("{NODES}/{}", api::name(&claim))).await;
            }
        });
    })
}

/// Launches good nodes, bad ones, and bad ones that must stay. Devices come and go, also around the timeout.
pub async fn act_until(cluster: &Cluster, seed: u64, end: Instant) {
    let mut rng = Rng::with_seed(seed.rotate_left(32));
    for number in 0.. {
        let present = cluster.api.list(&format!("{NODES}?labelSelector=pool%3D{POOL}")).await;
        // The first stays as it is, for a planted fault to find.
        match rng.choice(&present).map(api::name).filter(|name| *name != "g0") {
            None if present.len() >= SIZE => {}
            Some(name) if present.len() >= SIZE && rng.bool() => {
                _ = cluster.api.try_delete(&format!("{NODES}/{name}")).await
            }
            Some(name) if present.len() >= SIZE || rng.u8(..3) == 0 => {
                _ = cluster
                    .kubelet(name)
                    .try_post_status(json!({"allocatable": {RESOURCE: rng.u8(7..9).to_string()}}))
                    .await
            }
            _ => launch(cluster, &format!("g{number}"), if number == 0 { 0 } else { rng.u8(..8) }).await,
        }
        tokio::time::sleep(Duration::from_millis(rng.u64(500..1500))).await;
        if Instant::now() >= end {
            return;
        }
    }
}

async fn launch(cluster: &Cluster, name: &str, kind: u8) {
    let status = json!({
        "allocatable": {RESOURCE: if kind < 6 { "7" } else { "8" }},
        "conditions": [condition("Ready", "True", ""), condition("Healthy", "True", "")],
        "nodeInfo": {"bootID": format!("{}/{name}", timestamp())},
    });
    let joining = node(name).labelled("pool", POOL).tainted(&[TAINT]).merged(json!({"status": status}));
    cluster.join(if kind == 0 { joining.annotated(DO_NOT_DISRUPT, "true") } else { joining }).await;
    if kind == 1 {
        cluster.api.create(&pod(name).labelled("app", WORKLOAD_APP).spec(json!({"nodeName": name}))).await;
    }
    cluster.claim(name).await;
}

/// Returns how many nodes were replaced. Only the operator deletes NodeClaims.
pub fn check(history: &[Revision], claims: &[Revision], violations: &mut Vec<Violation>) -> usize {
    let mut deletions = claims.iter().filter(|claim| claim.kind == "DELETED").peekable();
    let mut nodes: HashMap<&str, (Instant, &Value)> = HashMap::new();
    let (mut released, mut busy, mut going) = (HashSet::new(), HashSet::new(), HashSet::new());
    let (mut passed, mut in_a_row, mut replaced) = (HashSet::new(), 0, 0);
    for revision in history.iter().map(Some).chain([None]) {
        let is_earlier = |claim: &&Revision| revision.is_none_or(|next| version(&claim.object) < version(&next.object));
        while let Some(Revision { object, at, .. }) = deletions.next_if(is_earlier) {
            let name = api::name(object);
            (replaced, in_a_row) = (replaced + 1, in_a_row + 1);
            // Someone else may have deleted the Node while the request was on its way.
            let Some((joined, node)) = nodes.get(name) else { continue };
            let faults = [
                (released.contains(name), "it had been released"),
                (busy.contains(name), "it ran a workload"),
                (node["metadata"]["annotations"][DO_NOT_DISRUPT].is_string(), "it was marked"),
                (*at + Duration::from_millis(500) < *joined + TIMEOUT, "its timeout had not passed"),
                (!going.is_empty(), "another node was still going"),
                (in_a_row > 3, "it was the fourth in a row"),
            ];
            let told = |(_, fault): &(bool, &str)| Violation {
                kind: Kind::WrongDeletion,
                detail: format!("{name} was replaced, and {fault}"),
            };
            violations.extend(faults.iter().filter(|(is_so, _)| *is_so).map(told));
            going.insert(name);
        }
        let Some(Revision { kind, object, at }) = revision else { break };
        let name = api::name(object);
        if object["kind"] == "Pod" {
            busy.extend((object["metadata"]["namespace"] == "default").then(|| text(&object["spec"]["nodeName"])));
        } else if kind == "DELETED" {
            nodes.remove(name);
            going.remove(name);
        } else if object["metadata"]["labels"]["pool"] == POOL {
            nodes.entry(name).or_insert((*at, object)).1 = object;
            let is_open = taints_under(object, TAINT).is_empty();
            released.extend(is_open.then_some(name));
            if is_open
                && object["metadata"]["annotations"]["taintgate.dev/first-time-ready"].is_string()
                && passed.insert(name)
            {
                // A replacement that was counted just before the pass may land just after it.
                in_a_row = -1;
            }
        }
    }
    replaced
}
