//! Plays the engine's writes against its own index, to show where they lead without making them.

use super::{Answer, Change, Engine, Write};
use crate::{Time, decide::ConditionChange, facts::Node};

impl Change {
    /// The node as the API server would hold it after this change, at the next version.
    pub fn applied_to(&self, node: &Node) -> Node {
        let version =
            node.version.parse::<u64>().map_or_else(|_| format!("{}+", node.version), |it| (it + 1).to_string());
        let mut node = Node { version, ..node.clone() };
        match self {
            Self::Node(patch) => {
                node.taints = patch.taints.clone().unwrap_or(node.taints);
                for (key, value) in &patch.annotations {
                    node.annotate(key, value.as_deref());
                }
            }
            Self::Conditions(changes) => {
                for change in changes {
                    let (kind, new) = match change {
                        ConditionChange::Set(condition) => (&condition.kind, Some(condition.clone())),
                        ConditionChange::Remove(kind) => (kind, None),
                    };
                    node.conditions.retain(|condition| condition.kind != *kind);
                    node.conditions.extend(new);
                }
            }
        }
        node
    }
}

impl Engine {
    /// Takes every write that is due as made, until none is, and returns them in order. The engine must be leading.
    pub fn rehearse(&mut self, now: Time) -> Vec<Write> {
        let mut writes = Vec::new();
        loop {
            while !self.catch_up(now) {}
            let Some(write) = self.next_write(now) else { return writes };
            let written = self.index.node(&write.node).map(|seen| write.change.applied_to(&seen.node).into());
            self.finish(write.clone(), written.map_or(Answer::Refused, Answer::Written), now);
            writes.push(write);
        }
    }
}
