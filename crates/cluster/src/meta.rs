//! The metadata of any object, decoded without the parts that the reader does not need.

use std::{collections::BTreeMap, fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};
use taintgate_base::{Key, Text, Time};

/// An object's metadata. Labels and annotations are skipped unless a type is given for them.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta<L = IgnoredAny, A = IgnoredAny> {
    pub name: Text,
    pub namespace: Text,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub creation_timestamp: Option<Time>,
    pub deletion_timestamp: Option<Time>,
    pub owner_references: Vec<Owner>,
    pub labels: L,
    pub annotations: A,
}

impl<L, A> Meta<L, A> {
    pub fn identity(&self) -> (Key, &str) {
        (Key { namespace: self.namespace.clone(), name: self.name.clone() }, &self.resource_version)
    }

    /// The DaemonSet that controls the object.
    pub fn daemon_set(&self) -> Option<&Text> {
        self.controller("DaemonSet")
    }

    /// The name of its controller, if that is of this kind.
    pub fn controller(&self, kind: &str) -> Option<&Text> {
        self.owner_references.iter().find(|owner| owner.controller && owner.kind == kind).map(|owner| &owner.name)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Owner {
    pub kind: Text,
    pub name: Text,
    pub uid: Text,
    pub controller: bool,
}

/// Chooses annotations by key.
pub trait Keep {
    fn keeps(key: &str) -> bool;
}

/// The annotations that `K` chooses. The others, which can be as large as the object, are never copied.
pub struct Annotations<K>(pub BTreeMap<String, String>, PhantomData<K>);

impl<K> Default for Annotations<K> {
    fn default() -> Self {
        Self(BTreeMap::new(), PhantomData)
    }
}

impl<'de, K: Keep> Deserialize<'de> for Annotations<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de, K: Keep> Visitor<'de> for Annotations<K> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of annotations")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(key) = map.next_key::<String>()? {
            match K::keeps(&key) {
                true => _ = self.0.insert(key, map.next_value()?),
                false => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(self)
    }
}
