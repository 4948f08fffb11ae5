//! Stops what would taint nodes again: admission, and the operator's Deployment.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;
use taintgate_api::selector::LabelSelector;
use taintgate_base::{Key, selector::Selector};
use taintgate_cluster::{Client, client::Patch, watch::Target};
use tokio::time::{Instant, sleep};

use crate::commands::edit::unless_gone;

/// A pod on a dead node never ends, and must not block an uninstall.
const STOP_PATIENCE: Duration = Duration::from_secs(60);
/// API servers reload their admission policies once a second, and nothing shows when all of them have.
const ADMISSION_RELOAD: Duration = Duration::from_secs(3);

pub async fn delete_admission(client: &Client, names: &[String]) -> Result<()> {
    const KINDS: [(&str, &str); 3] = [
        ("v1", "mutatingwebhookconfigurations"),
        ("v1", "mutatingadmissionpolicybindings"),
        ("v1beta1", "mutatingadmissionpolicybindings"),
    ];
    let mut any = false;
    for (name, (version, resource)) in names.iter().flat_map(|name| KINDS.map(|kind| (name, kind))) {
        let path = Target::all("admissionregistration.k8s.io", version, resource).path_of(name)?;
        let deleted = client.delete(&path, &json!({})).await;
        any |= unless_gone(deleted).with_context(|| format!("cannot delete {version}/{resource}/{name}"))?.is_some();
    }
    if any {
        sleep(ADMISSION_RELOAD).await;
    }
    Ok(())
}

pub struct Deployment<'a> {
    key: &'a Key,
    path: String,
    /// Those of its pods that have not ended.
    pods: Target,
}

#[derive(Deserialize)]
struct Stored {
    spec: Spec,
}

#[derive(Deserialize)]
struct Spec {
    selector: LabelSelector,
}

impl<'a> Deployment<'a> {
    pub async fn find(client: &Client, key: &'a Key) -> Result<Option<Self>> {
        let deployments = Target::all("apps", "v1", "deployments").within(&key.namespace);
        let found = deployments.find(client, &key.name).await;
        let Some(Stored { spec }) = found.with_context(|| format!("cannot read the Deployment {key}"))? else {
            eprintln!("warning: there is no Deployment {key} to stop; see `kubectl get deployments --all-namespaces`");
            return Ok(None);
        };
        let pods = Target {
            label_selector: Selector::try_from(&spec.selector).map_err(anyhow::Error::msg)?.to_string(),
            field_selector: "status.phase!=Succeeded,status.phase!=Failed".to_owned(),
            ..Target::all("", "v1", "pods").within(&key.namespace)
        };
        Ok(Some(Self { key, path: deployments.path_of(&key.name)?, pods }))
    }

    pub async fn stop(&self, client: &Client) -> Result<()> {
        let Self { key, path, pods } = self;
        let failure = || format!("cannot stop the Deployment {key}");
        let none = json!({"spec": {"replicas": 0}});
        client.patch::<IgnoredAny>(&format!("{path}/scale"), Patch::Merge, &none).await.with_context(failure)?;
        let deadline = Instant::now() + STOP_PATIENCE;
        while !pods.items::<IgnoredAny>(client).await.with_context(failure)?.is_empty() {
            if Instant::now() >= deadline {
                eprintln!("warning: pods of {key} have not ended; going on");
                break;
            }
            sleep(Duration::from_millis(500)).await;
        }
        Ok(())
    }
}
