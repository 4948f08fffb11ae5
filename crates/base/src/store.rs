//! The objects of one watch, kept in place across relists by marking and sweeping.

use ahash::HashMap;

use crate::{Key, Text};

/// What a watch reports. A list may begin again before it has ended.
#[derive(Clone, Debug)]
pub enum Event<T> {
    Listing,
    Put(Key, T),
    Delete(Key),
    /// The object exists but could not be decoded.
    Unreadable(Key),
    Listed,
    /// The watch or the list has failed, and changes may be passing unseen.
    Interrupted,
    /// The watch goes on where it broke.
    Resumed,
}

impl<T> Event<T> {
    pub fn into_object(self) -> Option<T> {
        if let Self::Put(_, object) = self { Some(object) } else { None }
    }

    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Event<U> {
        match self {
            Self::Listing => Event::Listing,
            Self::Put(key, object) => Event::Put(key, convert(object)),
            Self::Delete(key) => Event::Delete(key),
            Self::Unreadable(key) => Event::Unreadable(key),
            Self::Listed => Event::Listed,
            Self::Interrupted => Event::Interrupted,
            Self::Resumed => Event::Resumed,
        }
    }
}

/// Each row carries the number of the last list, or the watch after it, that showed it.
#[derive(Clone, Debug)]
pub struct Table<T> {
    rows: HashMap<Key, (u32, T)>,
    list: u32,
    is_current: bool,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { rows: HashMap::default(), list: 0, is_current: false }
    }
}

impl<T> Table<T> {
    /// Follows a watch. An object that cannot be decoded counts as absent.
    pub fn apply(&mut self, event: Event<T>) {
        match event {
            Event::Listing => {
                self.begin_list();
                self.is_current = false;
            }
            Event::Put(key, row) => _ = self.put(key, row),
            Event::Delete(key) | Event::Unreadable(key) => _ = self.remove(&key),
            Event::Listed => {
                self.rows.retain(|_, (list, _)| *list == self.list);
                self.is_current = true;
            }
            Event::Interrupted => self.is_current = false,
            Event::Resumed => self.is_current = true,
        }
    }

    /// Whether the watch that it [follows](Self::apply) has listed, and is unbroken.
    pub fn is_current(&self) -> bool {
        self.is_current
    }

    /// The row of a cluster-scoped object.
    pub fn named(&self, name: &Text) -> Option<&T> {
        self.get(&name.clone().into())
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Key, &T)> {
        self.rows.iter().map(|(key, (_, row))| (key, row))
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn get(&self, key: &Key) -> Option<&T> {
        self.rows.get(key).map(|(_, row)| row)
    }

    pub fn get_mut(&mut self, key: &Key) -> Option<&mut T> {
        self.rows.get_mut(key).map(|(_, row)| row)
    }

    /// The row, unless it dates from before the latest list began.
    pub fn get_marked(&self, key: &Key) -> Option<&T> {
        self.rows.get(key).filter(|(list, _)| *list == self.list).map(|(_, row)| row)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.rows.values().map(|(_, row)| row)
    }

    pub fn put(&mut self, key: Key, row: T) -> Option<T> {
        self.rows.insert(key, (self.list, row)).map(|(_, old)| old)
    }

    /// Has a row swept unless the current list shows it.
    pub fn unmark(&mut self, key: &Key) {
        if let Some((list, _)) = self.rows.get_mut(key) {
            *list = self.list.wrapping_sub(1);
        }
    }

    pub fn remove(&mut self, key: &Key) -> Option<T> {
        self.rows.remove(key).map(|(_, row)| row)
    }
}

/// The part of a table that does not depend on what it holds.
pub trait Sweep {
    /// Starts a list. An unfinished earlier one needs no undoing.
    fn begin_list(&mut self);
    /// Keeps a row through the current list as it is.
    fn mark(&mut self, key: &Key);
    /// The rows that the current list has not shown.
    fn unmarked(&self) -> Vec<Key>;
}

impl<T> Sweep for Table<T> {
    fn begin_list(&mut self) {
        self.list = self.list.wrapping_add(1);
    }

    fn mark(&mut self, key: &Key) {
        if let Some((list, _)) = self.rows.get_mut(key) {
            *list = self.list;
        }
    }

    fn unmarked(&self) -> Vec<Key> {
        self.rows.iter().filter(|(_, (list, _))| *list != self.list).map(|(key, _)| key.clone()).collect()
    }
}
