//! What the operator's Lease says about whether it runs.

use std::time::Duration;

use clap::Args;
use serde::Deserialize;
use taintgate_base::Time;
use taintgate_cluster::{Client, Error, meta::Meta, now, watch::Target};

use crate::analyse::check::operator::Lease;

/// Twice the lease, which allows for some difference between the clocks.
pub const FRESH: Duration = Duration::from_secs(30);
/// Longer than a leader rests between two renewals.
const RENEWAL: Duration = Duration::from_secs(3);

#[derive(Args)]
#[group(skip)]
pub struct Flags {
    /// The namespace of the operator's Lease [default: any]
    #[arg(long, value_name = "NAMESPACE", value_parser = super::object_name)]
    leader_namespace: Option<String>,

    /// The name of the operator's Lease
    #[arg(long, value_name = "NAME", default_value = "taintgate", value_parser = super::object_name)]
    leader_lease: String,
}

#[derive(Deserialize)]
struct Stored {
    metadata: Meta,
    #[serde(default)]
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    holder_identity: String,
    renew_time: Option<Time>,
}

/// A Lease that looks stale by this machine's clock is read again, since its holder's clock may be behind.
pub async fn read(client: &Client, flags: &Flags) -> Result<Lease, Error> {
    let target = Target {
        namespace: flags.leader_namespace.clone(),
        field_selector: format!("metadata.name={}", flags.leader_lease),
        ..Target::all("coordination.k8s.io", "v1", "leases")
    };
    let name = |lease: &Stored| format!("{}/{}", lease.metadata.namespace, lease.metadata.name);
    let leases: Vec<Stored> = target.items(client).await?;
    let claimed = || leases.iter().filter(|lease| !lease.spec.holder_identity.is_empty());
    if let Some(fresh) =
        claimed().find(|lease| lease.spec.renew_time.is_some_and(|renewed| now().since(renewed) < FRESH))
    {
        return Ok(Lease::Held(name(fresh)));
    }
    if claimed().next().is_some() {
        tokio::time::sleep(RENEWAL).await;
        let later: Vec<Stored> = target.items(client).await?;
        let is_renewed =
            |new: &&Stored| claimed().any(|old| name(old) == name(new) && old.spec.renew_time != new.spec.renew_time);
        if let Some(renewed) = later.iter().filter(|lease| !lease.spec.holder_identity.is_empty()).find(is_renewed) {
            return Ok(Lease::Held(name(renewed)));
        }
    }
    Ok(leases.iter().map(name).max().map_or(Lease::Absent, Lease::Lapsed))
}
