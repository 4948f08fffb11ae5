//! Tells of early pods no faster than their Events are sent. A node whose turn is far off is read again when it is
//! near, so a fleet's reboot neither overflows the queue of Events nor keeps the names of its pods in memory.

use std::time::Duration;

use taintgate_base::{Text, Time};

use super::Evictor;

/// What an Event takes to send.
const PACE: Duration = Duration::from_millis(50);
/// How long before its turn a pod is told of.
const LEAD: Duration = Duration::from_secs(25);

impl Evictor {
    /// Whether to tell now of so many untold pods of a node that has just been read. Those that are about to be evicted
    /// cannot wait.
    pub(super) fn is_turn_to_tell(&mut self, node: &Text, untold: usize, now: Time) -> bool {
        let Some(watched) = self.nodes.get_mut(node) else { return false };
        let turn = watched.turn.take().unwrap_or_else(|| {
            let turn = self.told_by.max(now);
            self.told_by = turn + PACE * untold as u32;
            turn
        });
        let near = now + turn.since(now).saturating_sub(LEAD);
        if near > now && untold > 0 && !self.evictions.are_on(node) {
            watched.turn = Some(turn);
            let at = watched.next_read.map_or(near, |next| next.min(near));
            self.read_at(node, at);
            return false;
        }
        watched.cases.iter_mut().flat_map(|case| &mut case.pods).for_each(|known| known.is_told = true);
        true
    }
}
