//! The devices that DRA drivers publish for a node.

use taintgate_base::Text;

use super::{Feed, Index};
use crate::facts::{Node, Slice};

impl Index {
    /// Whether the API server lacks the kind that the feed watches. The feed is then current, and empty.
    pub fn is_unserved(&self, feed: &Feed) -> bool {
        self.unserved.contains(feed)
    }

    /// For each driver of this feed of ResourceSlices, how many untainted devices the node has.
    ///
    /// A pool counts only when all the slices of its newest generation are there. A slice that an earlier Node of that name
    /// has left says nothing about this one.
    pub fn devices<'a>(&'a self, feed: &Feed, node: &'a Node) -> Vec<(&'a Text, u32)> {
        let Some(slices) = self.slices.get(feed) else { return Vec::new() };
        let counts = |slice: &&Slice| {
            let pool = slices.in_pool(&slice.pool).filter(|other| other.driver == slice.driver);
            let newest = pool.clone().map(|other| other.generation).max();
            newest == Some(slice.generation)
                && pool.filter(|other| other.generation == slice.generation).count() >= slice.pool_size as usize
                && slice.owner.as_ref().is_none_or(|uid| *uid == node.uid)
        };
        let mut devices: Vec<(&Text, u32)> = Vec::new();
        for slice in slices.on(&node.name).filter(counts) {
            match devices.iter_mut().find(|(driver, _)| **driver == slice.driver) {
                Some((_, count)) => *count += slice.devices,
                None => devices.push((&slice.driver, slice.devices)),
            }
        }
        devices
    }
}
