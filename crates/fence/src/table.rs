//! What a watch has shown of one collection.

use std::collections::{BTreeMap, BTreeSet};

use taintgate_base::{Key, Text, store::Event};

pub struct Table<T> {
    /// By name, or by `namespace/name`.
    pub rows: BTreeMap<Text, T>,
    /// The rows that the list under way has not shown yet.
    unseen: BTreeSet<Text>,
    pub current: bool,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { rows: BTreeMap::new(), unseen: BTreeSet::new(), current: false }
    }
}

fn name(key: Key) -> Text {
    if key.namespace.is_empty() { key.name } else { key.to_string().into() }
}

impl<T> Table<T> {
    pub fn apply(&mut self, event: Event<T>) {
        match event {
            Event::Listing => (self.unseen, self.current) = (self.rows.keys().cloned().collect(), false),
            Event::Put(key, row) => {
                let name = name(key);
                self.unseen.remove(&name);
                self.rows.insert(name, row);
            }
            Event::Delete(key) | Event::Unreadable(key) => _ = self.rows.remove(&name(key)),
            Event::Listed => {
                let gone = std::mem::take(&mut self.unseen);
                self.rows.retain(|name, _| !gone.contains(name));
                self.current = true;
            }
            Event::Interrupted => self.current = false,
            Event::Resumed => self.current = true,
        }
    }
}
