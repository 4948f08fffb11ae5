//! The consistent reads behind a proof and a drain.

use taintgate_api::fence::{
    AGENTS,
    episode::Phase,
    pulse::{KUBELET_LEASES, Lease},
};
use taintgate_cluster::{Client, Error, watch::Target};
use taintgate_fence_core::controller::{Evidence, Fence, Pod};

use crate::{
    jobs::Jobs,
    wire::{self, Registration},
};

/// Reads what the NodeFence's phase needs.
pub async fn gather(client: &Client, fence: &Fence) -> Result<Evidence, Error> {
    if !fence.needs_evidence() {
        return Ok(Evidence::default());
    }
    let mut evidence =
        if fence.phase().uses_budget() { surroundings(client, fence).await? } else { Evidence::default() };
    if let Some(job) = fence.job() {
        evidence.job = Jobs::new(client, client.namespace()).state(&job).await?;
    }
    // Last, so that the silence that it shows is as recent as can be.
    let Lease { spec } = wire::find(client, KUBELET_LEASES, &fence.name).await?.unwrap_or_default();
    Ok(Evidence { lease: spec.renew_time.unwrap_or_default(), lease_seconds: spec.lease_duration_seconds, ..evidence })
}

async fn surroundings(client: &Client, fence: &Fence) -> Result<Evidence, Error> {
    let (node, mut evidence) = (&fence.name, Evidence::default());
    let bound = Target { field_selector: format!("spec.nodeName={node}"), ..Target::all("", "v1", "pods") };
    evidence.pods = wire::list::<wire::Pod>(client, &bound).await?;
    if fence.phase() != Phase::OutOfService {
        evidence.agent = wire::find(client, AGENTS, node).await?.map(|agent: Registration| agent.spec);
        for witness in evidence.agent.iter().flat_map(|agent| &agent.armed).flat_map(|arming| &arming.witnesses) {
            // The name is an agent's word, and goes into a path.
            if taintgate_base::selector::is_subdomain(&witness.node)
                && let Some(Registration { spec, .. }) = wire::find(client, AGENTS, &witness.node).await?
            {
                evidence.witnesses.push((witness.node.clone(), spec));
            }
        }
    } else if !evidence.pods.iter().any(Pod::must_leave) {
        // No field selector finds a node's attachments, so the whole list is read, and as late as possible.
        let all =
            wire::list::<wire::Attachment>(client, &Target::all("storage.k8s.io", "v1", "volumeattachments")).await?;
        evidence.attachments = all
            .into_iter()
            .filter(|attachment| attachment.spec.node_name == *node)
            .map(|attachment| attachment.metadata.name)
            .collect();
    }
    Ok(evidence)
}
