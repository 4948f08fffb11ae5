//! The consistent reads behind a proof and a drain.

use serde_json::Value;
use taintgate_api::fence::{AGENTS, episode::Phase};
use taintgate_cluster::{Client, Error, watch::Target};
use taintgate_fence_core::controller::{Evidence, Fence, Pod};

use crate::wire::{self, Registration};

const KUBELET_LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

/// Reads what the NodeFence's phase needs.
pub async fn gather(client: &Client, fence: &Fence) -> Result<Evidence, Error> {
    let (node, mut evidence) = (&fence.name, Evidence::default());
    if fence.deleting || !fence.phase().uses_budget() {
        return Ok(evidence);
    }
    let bound = Target { field_selector: format!("spec.nodeName={node}"), ..Target::all("", "v1", "pods") };
    evidence.pods = wire::list::<wire::Pod>(client, &bound).await?;
    if fence.phase() != Phase::OutOfService {
        evidence.agent = wire::find(client, AGENTS, node).await?.map(|it: Registration| it.spec);
        for witness in evidence.agent.iter().flat_map(|agent| &agent.armed).flat_map(|arming| &arming.witnesses) {
            // The name is an agent's word, and goes into a path.
            if taintgate_core::selector::is_subdomain(&witness.node)
                && let Some(Registration { spec, .. }) = wire::find(client, AGENTS, &witness.node).await?
            {
                evidence.witnesses.push((witness.node.clone(), spec));
            }
        }
        let lease: Value = wire::find(client, KUBELET_LEASES, node).await?.unwrap_or_default();
        evidence.lease = lease["spec"]["renewTime"].as_str().unwrap_or_default().to_owned();
    } else if !evidence.pods.iter().any(Pod::must_leave) {
        // No field selector finds a node's attachments, so the whole list is read, and as late as possible.
        let all =
            wire::list::<wire::Attachment>(client, &Target::all("storage.k8s.io", "v1", "volumeattachments")).await?;
        evidence.attachments =
            all.into_iter().filter(|it| it.spec.node_name == *node).map(|it| it.metadata.name).collect();
    }
    Ok(evidence)
}
