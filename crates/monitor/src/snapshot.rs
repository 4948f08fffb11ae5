//! What is reported of a node at one moment.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};
use taintgate_base::{Key, Text, taint::Taint};
use taintgate_cluster::{meta::Meta, watch::Slim};

use crate::filter::Filter;

/// A Node, as far as it is decoded.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Node {
    metadata: Meta<Option<Pairs>, Option<Pairs>>,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    taints: Option<Vec<Taint>>,
}

impl Slim for Node {
    type Fact = Self;

    fn identity(&self) -> (Key, &str) {
        self.metadata.identity()
    }

    fn shrink(self) -> Self {
        self
    }
}

/// Labels or annotations, sorted by key. A pair is two pointers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "BTreeMap<Text, Text>")]
pub struct Pairs(Box<[(Text, Text)]>);

impl Pairs {
    pub fn get(&self, key: &Text) -> Option<&Text> {
        self.0.binary_search_by(|(candidate, _)| candidate.cmp(key)).ok().map(|at| &self.0[at].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Text, &Text)> {
        self.0.iter().map(|(key, value)| (key, value))
    }

    fn kept_by(self, filter: &Filter) -> Self {
        Self(self.0.into_iter().filter(|(key, _)| filter.keeps(key)).collect())
    }
}

impl From<BTreeMap<Text, Text>> for Pairs {
    fn from(map: BTreeMap<Text, Text>) -> Self {
        Self(map.into_iter().collect())
    }
}

impl Serialize for Pairs {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Snapshot {
    pub uid: Text,
    pub labels: Pairs,
    pub annotations: Pairs,
    /// Sorted, because their order on the node means nothing.
    pub taints: Box<[Taint]>,
}

impl Snapshot {
    pub fn of(Node { metadata, spec }: Node, filter: &Filter) -> Self {
        let mut taints: Box<[Taint]> =
            spec.taints.into_iter().flatten().filter(|taint| filter.keeps(&taint.key)).collect();
        taints.sort_by_key(Taint::id);
        Self {
            uid: metadata.uid.into(),
            labels: metadata.labels.unwrap_or_default().kept_by(filter),
            annotations: metadata.annotations.unwrap_or_default().kept_by(filter),
            taints,
        }
    }
}
