//! The keys of a plane's etcd, read and deleted through its JSON gateway.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::Method;
use serde_json::{Value, json};

use crate::{
    Api,
    api::{items, text},
};

pub(crate) struct Etcd(Api);

/// What a key held when it was deleted.
pub(crate) struct Deleted {
    pub value: Vec<u8>,
    /// The revision of the deletion.
    pub revision: u64,
}

impl Etcd {
    pub fn at(address: &str) -> Self {
        Self(Api::plain(&format!("http://{address}")))
    }

    /// Every key of Kubernetes, with the revision of its last change.
    pub async fn keys(&self) -> Result<BTreeMap<String, u64>> {
        let range = json!({"key": encode("/registry/"), "range_end": encode("/registry0"), "keys_only": true});
        let entry = |pair: &Value| Ok((String::from_utf8(decode(&pair["key"])?)?, number(&pair["mod_revision"])?));
        items(&self.call("range", &range).await?["kvs"]).iter().map(entry).collect()
    }

    /// One key at a time, as the API server deletes. If several shared a revision, a watch that resumed after the first
    /// would miss the others.
    pub async fn delete(&self, key: &str) -> Result<Option<Deleted>> {
        let answer = self.call("deleterange", &json!({"key": encode(key), "prev_kv": true})).await?;
        let Some(pair) = items(&answer["prev_kvs"]).first() else { return Ok(None) };
        Ok(Some(Deleted { value: decode(&pair["value"])?, revision: number(&answer["header"]["revision"])? }))
    }

    async fn call(&self, method: &str, request: &Value) -> Result<Value> {
        let answer = self.0.request(Method::POST, &format!("/v3/kv/{method}"), "application/json", request).await;
        answer.map_err(|refusal| anyhow!("etcd refused a {method}: {} ({})", refusal.message, refusal.code))
    }
}

fn encode(key: &str) -> String {
    BASE64_STANDARD.encode(key)
}

fn decode(bytes: &Value) -> Result<Vec<u8>> {
    BASE64_STANDARD.decode(text(bytes)).context("etcd sent no base64")
}

/// The gateway writes 64-bit numbers as strings.
fn number(digits: &Value) -> Result<u64> {
    text(digits).parse().context("etcd sent no revision")
}
