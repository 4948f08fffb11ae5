//! What the operator's Lease says about whether it runs.

use std::time::Duration;

use clap::Args;
use serde::Deserialize;
use serde_json::Value;
use taintgate_cluster::{Client, now};
use taintgate_core::{Time, selector::is_subdomain};

/// Twice the lease, which allows for some difference between the clocks.
pub const FRESH: Duration = Duration::from_secs(30);

#[derive(Args)]
#[group(skip)]
pub struct Flags {
    /// The namespace of the operator's Lease [default: any]
    #[arg(long, value_name = "NAMESPACE", value_parser = name)]
    leader_namespace: Option<String>,

    /// The name of the operator's Lease
    #[arg(long, value_name = "NAME", default_value = "taintgate", value_parser = name)]
    leader_lease: String,
}

pub fn name(text: &str) -> Result<String, &'static str> {
    is_subdomain(text).then(|| text.to_owned()).ok_or("write an object's name, in lower case")
}

pub enum Lease {
    /// Held, by the Lease of this `namespace/name`.
    Held(String),
    Lapsed(String),
    /// There is none, as without `--leader-election`, or it may not be read.
    Unknown,
}

pub async fn read(client: &Client, flags: &Flags) -> Lease {
    let scope = flags.leader_namespace.as_ref().map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
    let path =
        format!("/apis/coordination.k8s.io/v1{scope}/leases?fieldSelector=metadata.name%3D{}", flags.leader_lease);
    let list: Value = client.get(&path).await.unwrap_or_default();
    let leases = list["items"].as_array().into_iter().flatten().map(|lease| {
        let has_holder = lease["spec"]["holderIdentity"].as_str().is_some_and(|holder| !holder.is_empty());
        let fresh = Time::deserialize(&lease["spec"]["renewTime"]).is_ok_and(|renewed| now().since(renewed) < FRESH);
        (
            has_holder && fresh,
            format!("{}/{}", lease["metadata"]["namespace"].as_str().unwrap_or_default(), flags.leader_lease),
        )
    });
    match leases.max() {
        Some((true, name)) => Lease::Held(name),
        Some((false, name)) => Lease::Lapsed(name),
        None => Lease::Unknown,
    }
}
