//! A report as receivers get it. The first seven fields are k8s-node-label-monitor's, and none is ever null.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use serde::Serialize;
use serde_json::json;
use taintgate_api::keys;
use taintgate_base::{Text, Time, taint::Taint};

use crate::{
    ledger::HANDOVER,
    report::{Doubt, Kind, Report},
    snapshot::{Pairs, Snapshot},
};

static NO_NODE: LazyLock<Snapshot> = LazyLock::new(Snapshot::default);
static NO_DOUBT: LazyLock<Doubt> = LazyLock::new(Doubt::default);

type Values<'a> = BTreeMap<&'a Text, &'a Text>;
type Keys<'a> = BTreeSet<&'a Text>;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Payload<'a> {
    node: &'a Text,
    labels_added: Values<'a>,
    labels_updated: Values<'a>,
    labels_deleted: Keys<'a>,
    annotations_added: Values<'a>,
    annotations_updated: Values<'a>,
    annotations_deleted: Keys<'a>,
    taints_added: Vec<&'a Taint>,
    taints_removed: Vec<&'a Taint>,
    event: Kind,
    uid: &'a Text,
    time: Time,
    delivery_id: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    gates_opened: Option<bool>,
}

impl<'a> Payload<'a> {
    pub fn of(report: &'a Report) -> Self {
        let (from, to) = (report.from.as_deref().unwrap_or(&NO_NODE), report.to.as_deref().unwrap_or(&NO_NODE));
        let doubt = report.doubt.as_deref().unwrap_or(&NO_DOUBT);
        let (labels_added, labels_updated, labels_deleted) = compare(&from.labels, &to.labels, &doubt.labels);
        let (annotations_added, annotations_updated, annotations_deleted) =
            compare(&from.annotations, &to.annotations, &doubt.annotations);
        let possible = from.taints.iter().chain(doubt.taints.iter().filter(|taint| !from.taints.contains(taint)));
        Self {
            node: &report.node,
            labels_added,
            labels_updated,
            labels_deleted,
            annotations_added,
            annotations_updated,
            annotations_deleted,
            taints_added: to
                .taints
                .iter()
                .filter(|taint| !from.taints.contains(taint) || doubt.taints.contains(taint))
                .collect(),
            taints_removed: possible.filter(|taint| !to.taints.contains(taint)).collect(),
            event: report.kind,
            uid: &report.uid,
            time: report.time,
            delivery_id: &report.id,
            gates_opened: None,
        }
    }

    /// With the field `gatesOpened`, if it is asked for. A replay tells only of openings that may have gone unreported.
    pub fn with_gates(self, is_asked: bool) -> Self {
        let is_recent = |since: &Text| {
            serde_json::from_value(json!(since)).is_ok_and(|since: Time| self.time.since(since) < HANDOVER)
        };
        let mut set = self.annotations_added.iter().chain(&self.annotations_updated);
        let opened =
            set.any(|(key, since)| **key == keys::READY_SINCE && (self.event != Kind::Sync || is_recent(since)));
        Self { gates_opened: is_asked.then_some(opened), ..self }
    }

    /// Everything that a receiver changes when it applies this.
    pub fn touched(&self) -> Doubt {
        let keys = |added: &Values<'_>, updated: &Values<'_>, deleted: &Keys<'_>| {
            added.keys().chain(updated.keys()).chain(deleted).map(|&key| key.clone()).collect()
        };
        Doubt {
            labels: keys(&self.labels_added, &self.labels_updated, &self.labels_deleted),
            annotations: keys(&self.annotations_added, &self.annotations_updated, &self.annotations_deleted),
            taints: self.taints_added.iter().chain(&self.taints_removed).map(|&taint| taint.clone()).collect(),
        }
    }

    pub fn json(&self) -> String {
        serde_json::to_string(self).expect("every key is a string")
    }
}

/// What was added, updated and deleted. A key in doubt counts as different.
fn compare<'a>(from: &'a Pairs, to: &'a Pairs, doubt: &'a BTreeSet<Text>) -> (Values<'a>, Values<'a>, Keys<'a>) {
    let different = to.iter().filter(|(key, value)| from.get(key) != Some(value) || doubt.contains(*key));
    let (added, updated) = different.partition(|(key, _)| from.get(key).is_none());
    let deleted = from.iter().map(|(key, _)| key).chain(doubt).filter(|key| to.get(key).is_none());
    (added, updated, deleted.collect())
}
