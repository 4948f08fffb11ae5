//! The names of the nodes that need a write: by priority, then by how long they have waited. Each is in it once.

use std::collections::BTreeMap;

use ahash::HashMap;
use taintgate_base::Text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::engine) enum Priority {
    /// A new or rebooted node lacks a taint.
    Window,
    /// The last gate opens, so that the node can take workloads.
    Release,
    /// Taints go and none comes, but another gate stays closed.
    PartialRelease,
    Taints,
    /// Only the record or a published condition is behind.
    Bookkeeping,
}

#[derive(Default)]
pub(super) struct Queue {
    order: BTreeMap<(Priority, u64), Text>,
    places: HashMap<Text, (Priority, u64)>,
    tickets: u64,
}

impl Queue {
    /// Queues the node, changes its priority, or takes it out.
    pub fn set(&mut self, name: &Text, priority: Option<Priority>) {
        let old = self.places.remove(name);
        old.and_then(|place| self.order.remove(&place));
        if let Some(priority) = priority {
            self.tickets += 1;
            let place = (priority, old.map_or(self.tickets, |(_, ticket)| ticket));
            self.order.insert(place, name.clone());
            self.places.insert(name.clone(), place);
        }
    }

    /// The first node, unless it is less urgent than this.
    pub fn pop(&mut self, least: Priority) -> Option<Text> {
        let name = self.order.first_entry().filter(|first| first.key().0 <= least)?.remove();
        self.places.remove(&name);
        Some(name)
    }

    pub fn len(&self) -> usize {
        self.order.len()
    }
}
