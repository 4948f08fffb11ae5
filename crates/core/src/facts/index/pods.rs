//! The pods of one watch, kept by node and found by name. They are of one namespace, and most of the index's objects.

use ahash::HashMap;
use taintgate_base::{Key, Text};

use super::{Era, Sweep};
use crate::facts::pod::Pod;

#[derive(Debug)]
struct Row {
    /// The number of the last list, or the watch after it, that showed it.
    list: u32,
    era: Era,
    pod: Pod,
}

#[derive(Debug, Default)]
pub(crate) struct Pods {
    /// A pod that is meant for no node concerns none, and is not kept.
    by_node: HashMap<Text, Vec<Row>>,
    /// Each pod's node.
    nodes: HashMap<Text, Text>,
    list: u32,
}

impl Pods {
    pub fn on(&self, node: &Text) -> impl Iterator<Item = (Era, &Pod)> {
        self.by_node.get(node).into_iter().flatten().map(|row| (row.era, &row.pod))
    }

    pub fn all(&self) -> impl Iterator<Item = &Pod> {
        self.by_node.values().flatten().map(|row| &row.pod)
    }

    fn row(&mut self, name: &Text) -> Option<&mut Row> {
        self.by_node.get_mut(self.nodes.get(name)?)?.iter_mut().find(|row| row.pod.name == *name)
    }

    /// Stores or removes a pod, and returns the nodes for which that is news. One that is unchanged keeps its era.
    pub fn set(&mut self, key: Key, pod: Option<(Era, Pod)>) -> Vec<Text> {
        if self.row(&key.name).map(|row| &row.pod) == pod.as_ref().map(|(_, new)| new) {
            self.mark(&key);
            return Vec::new();
        }
        let from = self.nodes.remove(&key.name);
        if let Some((node, rows)) = from.as_ref().and_then(|node| Some((node, self.by_node.get_mut(node)?))) {
            rows.retain(|row| row.pod.name != key.name);
            if rows.is_empty() {
                self.by_node.remove(node);
            }
        }
        let to = pod.as_ref().and_then(|(_, pod)| pod.node.clone());
        if let Some((node, (era, pod))) = to.clone().zip(pod) {
            self.nodes.insert(pod.name.clone(), node.clone());
            let rows = self.by_node.entry(node).or_default();
            rows.reserve_exact(1);
            rows.push(Row { list: self.list, era, pod });
        }
        from.filter(|from| to.as_ref() != Some(from)).into_iter().chain(to).collect()
    }
}

impl Sweep for Pods {
    fn begin_list(&mut self) {
        self.list = self.list.wrapping_add(1);
    }

    fn mark(&mut self, key: &Key) {
        let list = self.list;
        self.row(&key.name).into_iter().for_each(|row| row.list = list);
    }

    fn unmarked(&self) -> Vec<Key> {
        let stale = self.by_node.values().flatten().filter(|row| row.list != self.list);
        stale.map(|row| Key { namespace: Text::default(), name: row.pod.name.clone() }).collect()
    }
}
