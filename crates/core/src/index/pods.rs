//! The pods of one watch, found by name or by node.

use std::collections::HashMap;

use super::{
    Era,
    table::{Sweep, Table},
};
use crate::{
    Text,
    facts::{Key, Pod},
};

#[derive(Debug, Default)]
pub(crate) struct Pods {
    pub table: Table<(Era, Pod)>,
    by_node: HashMap<Text, Vec<Key>>,
}

impl Pods {
    pub fn on(&self, node: &Text) -> impl Iterator<Item = &(Era, Pod)> {
        self.by_node.get(node).into_iter().flatten().filter_map(|key| self.table.get(key))
    }

    /// Stores or removes a pod, and returns the nodes for which that is news. One that is unchanged keeps its era.
    pub fn set(&mut self, key: Key, pod: Option<(Era, Pod)>) -> Vec<Text> {
        if self.table.get(&key).map(|(_, old)| old) == pod.as_ref().map(|(_, new)| new) {
            self.table.mark(&key);
            return Vec::new();
        }
        let to = pod.as_ref().and_then(|(_, pod)| pod.node.clone());
        let old = match pod {
            Some(pod) => self.table.put(key.clone(), pod),
            None => self.table.remove(&key),
        };
        let from = old.and_then(|(_, pod)| pod.node);
        if from == to {
            return to.into_iter().collect();
        }
        if let Some(node) = &from
            && let Some(keys) = self.by_node.get_mut(node)
        {
            keys.retain(|other| *other != key);
            if keys.is_empty() {
                self.by_node.remove(node);
            }
        }
        if let Some(node) = &to {
            self.by_node.entry(node.clone()).or_default().push(key);
        }
        from.into_iter().chain(to).collect()
    }
}
