//! Plays the engine's writes against its own index, to show where they lead without making them.

use std::time::Duration;

use taintgate_api::duration;
use taintgate_base::{Key, Time};

use super::{Answer, Capacity, Change, Engine, Input, Output, Write};
use crate::{
    decide::ConditionChange,
    facts::{
        Condition, Node,
        index::{Event, Feed, Object},
    },
};

impl Change {
    /// The node as the API server would hold it after this change, at the next version.
    pub fn applied_to(&self, node: &Node) -> Node {
        let version = node
            .version
            .parse::<u64>()
            .map_or_else(|_| format!("{}+", node.version), |version| (version + 1).to_string());
        let mut node = Node { version, ..node.clone() };
        match self {
            Self::Node(patch) => {
                node.taints = patch.taints.clone().map_or(node.taints, Into::into);
                for (key, value) in &patch.annotations {
                    node.annotate(key, value.encode().as_deref());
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
    /// Takes the reporters that no `maxAge` finds silent now to go on reporting until then.
    pub fn assume_heartbeats(&mut self, now: Time, until: Time) {
        let needs = self.rules().gates.iter().flat_map(|gate| &gate.requirements).map(|requirement| &requirement.need);
        let tests = needs.flat_map(|need| need.condition_tests());
        let ages: Vec<(&str, Duration)> =
            tests.filter_map(|test| Some((&*test.kind, duration::parse(test.max_age.as_ref()?).ok()?))).collect();
        let is_alive = |condition: &Condition| {
            let shortest = ages.iter().filter(|(kind, _)| *kind == &*condition.kind).map(|(_, age)| *age).min();
            shortest.is_some_and(|age| now < condition.reported + age)
        };
        let reporting = self.index().nodes().map(|seen| &seen.node).filter(|node| node.conditions.iter().any(is_alive));
        let renewed = |node: &Node| {
            let beats = node.conditions.iter().filter(|condition| is_alive(condition));
            let beats = beats.map(|condition| ConditionChange::Set(Condition { reported: until, ..condition.clone() }));
            Change::Conditions(beats.collect()).applied_to(node)
        };
        for node in reporting.map(renewed).collect::<Vec<_>>() {
            self.watched(&Feed::Nodes, Event::Put(Key::new("", &node.name), Object::Node(node.into())), now);
        }
    }

    /// Takes every write that is due as made, until none is, and returns them in order. The engine must be leading.
    pub fn rehearse(&mut self, now: Time) -> Vec<Write> {
        let mut writes = Vec::new();
        loop {
            while !self.catch_up(now) {}
            let capacity = Capacity { records: true, ..Capacity::default() };
            let Some(Output::WriteNode(write)) = self.next_output(capacity, now) else { return writes };
            let written = self.index().node(&write.node).map(|seen| write.change.applied_to(&seen.node).into());
            self.handle(Input::NodeWritten(write.clone(), written.map_or(Answer::Refused, Answer::Written)), now);
            self.notices.clear();
            writes.push(write);
        }
    }
}
