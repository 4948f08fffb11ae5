//! What opens a gate whatever it waits for: the bypass label, and NodeTaintOverrides.

use taintgate_base::Text;

use crate::facts::{
    Node,
    clock::Clock,
    overrides::{Override, Overrides, is_labelled},
};

/// What opens one gate on one node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bypass {
    pub label: bool,
    /// Their names.
    pub overrides: Vec<Text>,
    /// Whether the gate would be closed without it.
    pub spares: bool,
}

impl Bypass {
    pub fn opens(&self) -> bool {
        self.label || self.is_override()
    }

    pub fn is_override(&self) -> bool {
        !self.overrides.is_empty()
    }
}

/// What may open any gate on one node.
pub(super) struct Bypasses<'a> {
    label: bool,
    overrides: Vec<&'a Override>,
}

impl<'a> Bypasses<'a> {
    pub fn on(node: &Node, overrides: &'a Overrides) -> Self {
        Self { label: is_labelled(node), overrides: overrides.all().filter(|each| each.reaches(node)).collect() }
    }

    pub fn of(&self, policy: &Text, clock: &mut Clock) -> Bypass {
        let covering = self.overrides.iter().filter(|each| {
            plant!(OverrideNeverExpires, return each.names(policy));
            each.names(policy) && !clock.reached(each.until)
        });
        Bypass { label: self.label, overrides: covering.map(|each| each.name.clone()).collect(), spares: false }
    }
}
