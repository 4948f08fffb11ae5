//! The consistent reads behind a proof and a drain.

use taintgate_api::fence::{
    AGENTS,
    episode::{Phase, Proof},
    pulse::{KUBELET_LEASES, Lease},
};
use taintgate_cluster::{Client, Error, watch::Target};
use taintgate_fence_core::controller::{Evidence, Fence, Pod, PowerRules};

use crate::{
    jobs::Jobs,
    wire::{self, Registration},
};

/// Reads what the NodeFence's phase needs.
pub async fn gather(client: &Client, fence: &Fence, power: Option<&PowerRules>) -> Result<Evidence, Error> {
    if !fence.needs_evidence() {
        return Ok(Evidence::default());
    }
    let mut evidence =
        if fence.phase().uses_budget() { surroundings(client, fence).await? } else { Evidence::default() };
    let jobs = Jobs::new(client, client.namespace());
    if let Some(job) = fence.job() {
        evidence.job = jobs.state(&job).await?;
    } else if let Some(power) = power.filter(|_| matches!(fence.phase(), Phase::Admitted | Phase::Fencing)) {
        evidence.secret = Some(jobs.secret_version(&power.pod_template, &fence.name).await?);
    }
    // Last, so that the silence that it shows is as recent as can be.
    let Lease { spec } = wire::find(client, KUBELET_LEASES, &fence.name).await?.unwrap_or_default();
    Ok(Evidence { lease: spec.renew_time.unwrap_or_default(), lease_seconds: spec.lease_duration_seconds, ..evidence })
}

async fn surroundings(client: &Client, fence: &Fence) -> Result<Evidence, Error> {
    let (node, mut evidence) = (&fence.name, Evidence::default());
    evidence.pods = wire::pods(client, node).await?;
    let (is_out, proof) = (fence.phase() == Phase::OutOfService, fence.status.as_ref().map(|status| &status.proof));
    if !is_out || proof.and_then(|name| Proof::named(name)).is_some_and(Proof::is_by_timer) {
        evidence.agent = wire::find(client, AGENTS, node).await?.map(|agent: Registration| agent.spec);
        for witness in evidence.agent.iter().flat_map(|agent| &agent.armed).flat_map(|arming| &arming.witnesses) {
            // The name is an agent's word, and goes into a path.
            if taintgate_base::selector::is_subdomain(&witness.node)
                && let Some(Registration { spec, .. }) = wire::find(client, AGENTS, &witness.node).await?
            {
                evidence.witnesses.push((witness.node.clone(), spec));
            }
        }
    }
    if is_out && !evidence.pods.iter().any(Pod::must_leave) {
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
