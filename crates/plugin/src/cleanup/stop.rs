//! Stops what would taint nodes again: admission, and the operator's Deployment.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use taintgate_cluster::{Client, client::Patch};
use taintgate_core::facts::Key;
use tokio::time::{Instant, sleep};

use super::unless_gone;

/// A pod on a dead node never ends, and must not block an uninstall.
const STOP_PATIENCE: Duration = Duration::from_secs(60);
/// API servers reload their admission policies once a second, and nothing shows when all of them have.
const ADMISSION_RELOAD: Duration = Duration::from_secs(3);

pub async fn delete_admission(client: &Client, names: &[String]) -> Result<()> {
    const KINDS: [&str; 3] = [
        "v1/mutatingwebhookconfigurations",
        "v1/mutatingadmissionpolicybindings",
        "v1beta1/mutatingadmissionpolicybindings",
    ];
    let mut any = false;
    for object in names.iter().flat_map(|name| KINDS.map(|kind| format!("{kind}/{name}"))) {
        let deleted = client.delete(&format!("/apis/admissionregistration.k8s.io/{object}"), &json!({})).await;
        any |= unless_gone(deleted).with_context(|| format!("cannot delete {object}"))?.is_some();
    }
    if any {
        sleep(ADMISSION_RELOAD).await;
    }
    Ok(())
}

pub struct Deployment<'a> {
    key: &'a Key,
    path: String,
    /// The label selector of its pods, ready for a query.
    selector: String,
}

impl<'a> Deployment<'a> {
    pub async fn find(client: &Client, key: &'a Key) -> Result<Option<Self>> {
        let path = format!("/apis/apps/v1/namespaces/{}/deployments/{}", key.namespace, key.name);
        let found = unless_gone(client.get::<Value>(&path).await);
        let Some(deployment) = found.with_context(|| format!("cannot read the Deployment {key}"))? else {
            eprintln!("warning: there is no Deployment {key} to stop; see `kubectl get deployments --all-namespaces`");
            return Ok(None);
        };
        let labels = deployment["spec"]["selector"]["matchLabels"].as_object().into_iter().flatten();
        let selector: Vec<String> =
            labels.map(|(key, value)| format!("{key}%3D{}", value.as_str().unwrap_or_default())).collect();
        Ok(Some(Self { key, path, selector: selector.join(",") }))
    }

    pub async fn stop(&self, client: &Client) -> Result<()> {
        let Self { key, path, selector } = self;
        let failure = || format!("cannot stop the Deployment {key}");
        let none = json!({"spec": {"replicas": 0}});
        client.patch::<Value>(&format!("{path}/scale"), Patch::Merge, &none).await.with_context(failure)?;
        let live = "fieldSelector=status.phase!%3DSucceeded,status.phase!%3DFailed";
        let pods = format!("/api/v1/namespaces/{}/pods?labelSelector={selector}&{live}", key.namespace);
        let deadline = Instant::now() + STOP_PATIENCE;
        while client.get::<Value>(&pods).await.with_context(failure)?["items"].get(0).is_some() {
            if Instant::now() >= deadline {
                eprintln!("warning: pods of {key} have not ended; going on");
                break;
            }
            sleep(Duration::from_millis(500)).await;
        }
        Ok(())
    }
}
