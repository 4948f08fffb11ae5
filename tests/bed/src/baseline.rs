//! Returns a plane to the state in which it started, or says why that cannot be trusted.
//!
//! A reset only deletes what was added, and does so in etcd, where no finalizer, grace period or webhook can delay it.
//! The API server's caches see ordinary deletions.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};

use crate::{api, etcd::Etcd, plane::Plane, wait::found};

/// The API server keeps renewing this Lease.
const SERVERS_OWN: &str = "/registry/leases/kube-system/apiserver-";

/// The API server builds handlers and compiles rules from these in the background, and no read shows when it has
/// dropped them again.
const LASTING: [&str; 4] = [
    "/registry/apiextensions.k8s.io/",
    "/registry/apiregistration.k8s.io/",
    "/registry/validatingadmissionpolicybindings/",
    "/registry/mutatingadmissionpolicybindings/",
];

/// A request that was on its way when its test ended can add a key during a reset, but not again and again.
const ROUNDS: usize = 4;

pub(crate) struct Baseline {
    etcd: Etcd,
    keys: BTreeMap<String, u64>,
}

impl Baseline {
    /// Waits until the API server has made all of its own objects, some of which come after it is ready.
    pub async fn of(plane: &Plane) -> Self {
        let etcd = Etcd::at(&plane.access.etcd);
        let settled = async || {
            let before = keys(&etcd).await.expect("read etcd");
            tokio::time::sleep(Duration::from_millis(300)).await;
            (keys(&etcd).await.expect("read etcd") == before).then_some(before)
        };
        let keys = found("the API server to stop writing", settled).await;
        Self { etcd, keys }
    }

    /// On success etcd holds exactly the baseline, and the API server's watch caches know it.
    pub async fn restore(&self, plane: &Plane) -> Result<()> {
        for _ in 0..ROUNDS {
            let added = self.added().await?;
            if added.is_empty() {
                return Ok(());
            }
            let mut last_deletions = BTreeMap::new();
            for key in added {
                if let Some(deleted) = self.etcd.delete(&key).await? {
                    let kind = type_of(&deleted.value).with_context(|| format!("cannot tell the kind of {key}"))?;
                    last_deletions.insert(api::collection(&kind), deleted.revision);
                }
            }
            for (collection, revision) in last_deletions {
                // With no limit the watch cache serves this, once it has reached the revision.
                let list = format!("{collection}?resourceVersion={revision}&resourceVersionMatch=NotOlderThan");
                plane
                    .admin
                    .try_get(&list)
                    .await
                    .map_err(|refusal| anyhow!("cannot get {list}: {}", refusal.message))?;
            }
        }
        bail!("something still writes to it")
    }

    /// The keys to delete. Fails if deleting them would not be enough.
    async fn added(&self) -> Result<Vec<String>> {
        let mut present = keys(&self.etcd).await?;
        for (key, revision) in &self.keys {
            ensure!(present.remove(key) == Some(*revision), "{key} was changed");
        }
        if let Some(key) = present.keys().find(|key| LASTING.iter().any(|prefix| key.starts_with(prefix))) {
            bail!("{key} was added");
        }
        Ok(present.into_keys().collect())
    }
}

async fn keys(etcd: &Etcd) -> Result<BTreeMap<String, u64>> {
    let mut keys = etcd.keys().await?;
    keys.retain(|key, _| !key.starts_with(SERVERS_OWN));
    Ok(keys)
}

/// The `apiVersion` and `kind` of a stored object. A custom resource is JSON. Any other is a protobuf envelope that
/// starts with those two strings, each after its tag and its length.
fn type_of(stored: &[u8]) -> Option<Value> {
    let Some([0x0a, _, 0x0a, rest @ ..]) = stored.strip_prefix(b"k8s\0") else {
        let object: Value = serde_json::from_slice(stored).ok()?;
        return Some(json!({"apiVersion": object["apiVersion"], "kind": object["kind"]}));
    };
    let (version, rest) = short_string(rest)?;
    let (kind, _) = short_string(rest.strip_prefix(&[0x12])?)?;
    Some(json!({"apiVersion": version, "kind": kind}))
}

/// A string after one byte of length, and what follows it.
fn short_string(bytes: &[u8]) -> Option<(&str, &[u8])> {
    let (length, rest) = bytes.split_first()?;
    let (string, rest) = rest.split_at_checked(usize::from(*length))?;
    Some((str::from_utf8(string).ok()?, rest))
}
