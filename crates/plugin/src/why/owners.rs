//! Whose a taint is, when no policy claims it.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::{Deserialize, de::IgnoredAny};
use taintgate_api::{
    fence::{OUT_OF_SERVICE, OUT_OF_SERVICE_RECORD},
    keys,
};
use taintgate_base::taint::Taint;
use taintgate_cluster::{Client, meta::Meta, watch::Target};
use taintgate_core::{
    facts::{Node, record::Stored},
    rules::Rules,
};

const NIDHOGG_PREFIX: &str = "nidhogg.uswitch.com";

/// All of a node's annotations, of which the engine keeps only its own.
pub struct Owners(BTreeMap<String, String>);

impl Owners {
    pub async fn read(client: &Client, name: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Annotated {
            metadata: Meta<IgnoredAny, BTreeMap<String, String>>,
        }
        let node = Target::all("", "v1", "nodes").get::<Annotated>(client, name).await;
        Ok(Self(node.with_context(|| format!("cannot read the node {name}"))?.metadata.annotations))
    }

    /// Anyone may set the out-of-service taint. Fencing keeps a record of its own.
    pub fn is_fencing(&self, taint: &Taint) -> bool {
        taint.key == keys::FENCING || (taint.key == OUT_OF_SERVICE && self.0.contains_key(OUT_OF_SERVICE_RECORD))
    }
}

/// Whether it closes a gate that the rules lack, as that of an operator with `--config-file` does.
pub fn is_unknown_gate(taint: &Taint, node: &Node, rules: &Rules) -> bool {
    let id = taint.id();
    let live = rules.gates.iter().filter(|gate| !gate.policy.dry_run);
    if rules.settings.nidhogg.is_some() || live.flat_map(|gate| gate.taints()).any(|own| own.is(&id)) {
        return false;
    }
    let configured = taint.key.split_once('/').is_some_and(|(prefix, _)| {
        prefix == NIDHOGG_PREFIX || *node.record_at(&format!("{prefix}{}", keys::NIDHOGG_STATE)) != Stored::Absent
    });
    let mut entries = node.record.valid().into_iter().flat_map(|record| &record.gates);
    configured
        || entries
            .any(|entry| entry.phase.is_held() && entry.taints.contains(&id) && rules.gate(&entry.policy).is_none())
}
