//! The objects of one watch, kept in place across relists by marking and sweeping.

use std::collections::HashMap;

use crate::Key;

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
#[derive(Debug)]
pub struct Table<T> {
    rows: HashMap<Key, (u32, T)>,
    list: u32,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { rows: HashMap::new(), list: 0 }
    }
}

impl<T> Table<T> {
    pub fn get(&self, key: &Key) -> Option<&T> {
        self.rows.get(key).map(|(_, row)| row)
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
