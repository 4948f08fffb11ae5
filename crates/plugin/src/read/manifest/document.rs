//! One document, cut down as it is read, so that memory follows the largest object and not the file.

use std::fmt;

use anyhow::{Error, anyhow};
use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value, json};
use taintgate_api::{NodeTaintPolicySpec, Problem};
use taintgate_base::text::nearest;
use taintgate_cluster::watch::Slim;
use taintgate_core::facts::{DaemonSet, Namespace};
use taintgate_gate_client::slim;

use super::{
    bounded::{self, Bounded},
    strict,
};
use crate::{
    analyse::node_pool::{self, NodePool},
    workload::{Profile, Service, wire},
};

const KINDS: [&str; 2] = ["NodeTaintPolicy", "DaemonSet"];

pub(super) enum Document {
    Policy(String, Box<NodeTaintPolicySpec>),
    /// With its kind and name.
    InvalidPolicy(String, Vec<Problem>),
    DaemonSet(Box<DaemonSet>),
    Namespace(Namespace),
    Workload(Box<Profile>),
    Service(Service),
    NodePool(NodePool),
    Many(Vec<Self>),
    /// An array, which only a list's `items` may be.
    Items(Vec<Self>),
    /// What has no kind, as JSON, which is far smaller than its values. An item gets its kind from its list.
    Bare(String),
    /// What no gate depends on directly, and cannot be decoded.
    Skipped(String),
    Refused(Error),
    Other,
}

impl Document {
    fn of(mut object: Value, items: Option<Self>) -> Self {
        strict::drop_nulls(&mut object);
        let kind = object["kind"].as_str().unwrap_or_default().to_owned();
        let group = object["apiVersion"].as_str().map(|version| version.split_once('/').map_or("", |(group, _)| group));
        // Another group's kind of the same name is none of these. With no apiVersion, the checks say what is wrong.
        let is_foreign = |own: &str| group.is_some_and(|group| group != own);
        let workload = |profile: Profile| Self::Workload(profile.into());
        match (kind.as_str(), items) {
            ("", _) => Self::Bare(object.to_string()),
            (_, Some(Self::Items(items))) if let Some(implied) = kind.strip_suffix("List") => {
                // As the API server writes a list, its items have no kind of their own.
                let complete = |item| match item {
                    Self::Bare(text)
                        if !implied.is_empty()
                            && let Ok(Value::Object(mut fields)) = serde_json::from_str(&text) =>
                    {
                        fields.extend([
                            ("kind".into(), json!(implied)),
                            ("apiVersion".into(), object["apiVersion"].clone()),
                        ]);
                        Self::of(fields.into(), None)
                    }
                    item => item,
                };
                Self::Many(items.into_iter().map(complete).collect())
            }
            ("List", _) => Self::Refused(anyhow!("a List needs items")),
            ("DaemonSet" | "Deployment" | "StatefulSet", _) if is_foreign("apps") => Self::Other,
            ("Namespace" | "Service", _) if is_foreign("") => Self::Other,
            ("NodeTaintPolicy", _) => match strict::policy(&object) {
                Ok((name, spec)) => Self::Policy(name, spec.into()),
                Err(problems) => Self::InvalidPolicy(strict::title(&object), problems),
            },
            ("DaemonSet", _) => {
                let profile = lenient::<wire::DaemonSet>(&object, workload);
                strict::shrink::<slim::DaemonSet>(object).map_or_else(Self::Refused, |daemon_set| {
                    Self::Many(vec![Self::DaemonSet(daemon_set.into()), profile])
                })
            }
            ("Namespace", _) => strict::shrink::<slim::Namespace>(object).map_or_else(Self::Refused, Self::Namespace),
            ("Deployment", _) => lenient::<wire::Deployment>(&object, workload),
            ("StatefulSet", _) => lenient::<wire::StatefulSet>(&object, workload),
            ("Service", _) => lenient::<wire::Service>(&object, Self::Service),
            ("NodePool", _) if group == Some("karpenter.sh") => lenient::<node_pool::Wire>(&object, Self::NodePool),
            (other, _) => nearest(other, &KINDS)
                .map_or(Self::Other, |meant| Self::Refused(anyhow!("the kind {other:?} is unknown; write {meant}"))),
        }
    }
}

fn lenient<W: Slim>(object: &Value, keep: fn(W::Fact) -> Document) -> Document {
    let decoded = serde_path_to_error::deserialize::<_, W>(object);
    decoded.map_or_else(
        |error| Document::Skipped(format!("{}: {error}", strict::title(object))),
        |wire| keep(wire.shrink()),
    )
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Reading)
    }
}

struct Reading;

/// A scalar is a document with no kind.
macro_rules! scalars {
    ($($visit:ident: $kind:ty),*) => {
        $(fn $visit<E>(self, _: $kind) -> Result<Document, E> {
            Ok(Document::Bare(String::new()))
        })*
    };
}

impl<'de> Visitor<'de> for Reading {
    type Value = Document;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Document, E> {
        Ok(Document::Other)
    }

    fn visit_none<E>(self) -> Result<Document, E> {
        Ok(Document::Other)
    }

    fn visit_seq<S: SeqAccess<'de>>(self, mut seq: S) -> Result<Document, S::Error> {
        let mut items = Vec::new();
        while let Some(item) = seq.next_element()? {
            items.extend((!matches!(item, Document::Other)).then_some(item));
            if items.len() > bounded::MOST_VALUES {
                return Err(de::Error::custom(format!("a list has over {} items; split it", bounded::MOST_VALUES)));
            }
        }
        Ok(Document::Items(items))
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Document, M::Error> {
        let (mut fields, mut items, mut left) = (Map::new(), None, bounded::MOST_VALUES);
        while let Some(key) = map.next_key::<String>()? {
            let value = match key == "items" {
                // The key stays, to be refused in a kind that has no such field.
                true => {
                    items = Some(map.next_value()?);
                    Value::Bool(true)
                }
                false => map.next_value_seed(Bounded(&mut left))?,
            };
            fields.insert(key, value);
        }
        Ok(Document::of(fields.into(), items))
    }
}
