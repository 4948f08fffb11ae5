//! The objects of one watch that each belong to a node, found by that node.

use ahash::HashMap;
use taintgate_base::{Key, Text, store::Table};

use crate::facts::{Slice, jobs::JobPod};

pub(crate) trait OnNode: PartialEq {
    fn node(&self) -> &Text;

    /// What it shares with others, on whichever nodes, so that a change to it concerns their nodes too.
    fn pool(&self) -> Option<&Text> {
        None
    }
}

impl OnNode for JobPod {
    fn node(&self) -> &Text {
        &self.node
    }
}

impl OnNode for Slice {
    fn node(&self) -> &Text {
        &self.node
    }

    fn pool(&self) -> Option<&Text> {
        Some(&self.pool)
    }
}

#[derive(Debug, Default)]
struct Groups(HashMap<Text, Vec<Key>>);

impl Groups {
    fn add(&mut self, group: &Text, key: &Key) {
        let keys = self.0.entry(group.clone()).or_default();
        keys.reserve_exact(1);
        keys.push(key.clone());
    }

    fn remove(&mut self, group: &Text, key: &Key) {
        let Some(keys) = self.0.get_mut(group) else { return };
        keys.retain(|other| other != key);
        if keys.is_empty() {
            self.0.remove(group);
        }
    }
}

#[derive(Debug)]
pub(crate) struct ByNode<T> {
    pub(super) rows: Table<T>,
    nodes: Groups,
    pools: Groups,
}

impl<T> Default for ByNode<T> {
    fn default() -> Self {
        Self { rows: Table::default(), nodes: Groups::default(), pools: Groups::default() }
    }
}

impl<T: OnNode> ByNode<T> {
    fn members<'a>(&'a self, groups: &'a Groups, group: &Text) -> impl Iterator<Item = &'a T> + Clone + use<'a, T> {
        groups.0.get(group).into_iter().flatten().filter_map(|key| self.rows.get(key))
    }

    pub fn on(&self, node: &Text) -> impl Iterator<Item = &T> + Clone + use<'_, T> {
        self.members(&self.nodes, node)
    }

    pub fn in_pool(&self, pool: &Text) -> impl Iterator<Item = &T> + Clone + use<'_, T> {
        self.members(&self.pools, pool)
    }

    pub fn all(&self) -> impl Iterator<Item = &T> {
        self.rows.values()
    }

    /// Stores or removes a row, and returns the nodes for which that is news.
    pub(super) fn set(&mut self, key: Key, new: Option<T>) -> Vec<Text> {
        let old = self.rows.remove(&key);
        let mut nodes = Vec::new();
        for row in old.iter().chain(&new).filter(|_| old != new) {
            let others = row.pool().into_iter().flat_map(|pool| self.in_pool(pool));
            nodes.extend(others.chain([row]).map(T::node).cloned());
        }
        if let Some(old) = old {
            self.nodes.remove(old.node(), &key);
            old.pool().into_iter().for_each(|pool| self.pools.remove(pool, &key));
        }
        if let Some(new) = new {
            self.nodes.add(new.node(), &key);
            new.pool().into_iter().for_each(|pool| self.pools.add(pool, &key));
            self.rows.put(key, new);
        }
        nodes.sort();
        nodes.dedup();
        nodes.retain(|node| !node.is_empty());
        nodes
    }
}
