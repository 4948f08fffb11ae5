//! What is wrong with a policy. All but a missing DaemonSet freeze it, and in Nidhogg's place that does too.

use std::fmt;

use taintgate_api::{Problem, keys};
use taintgate_base::{Key, Text, taint::Taint};

/// The most policies that are enforced. Younger ones are `Invalid`.
pub const MAX_POLICIES: usize = 128;

#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    /// With the decoder's error.
    Undecodable(String),
    /// There is at least one.
    Invalid(Vec<Problem>),
    /// There are [`MAX_POLICIES`] older ones.
    Surplus,
    /// A watch of what the rules are made of is lost.
    RulesUnknown,
    /// An older policy sets the taint with another value.
    Conflict {
        older: Text,
        taint: Taint,
    },
    DaemonSetNotFound(Vec<Key>),
    NoRequirements {
        policy: Text,
    },
}

impl Fault {
    /// Whether nothing of the policy can be enforced, whatever the cluster holds.
    pub fn is_invalid(&self) -> bool {
        matches!(self, Self::Undecodable(_) | Self::Invalid(_) | Self::Surplus | Self::RulesUnknown)
    }

    /// The reason of the `Ready` condition.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Undecodable(_) | Self::Invalid(_) | Self::Surplus | Self::RulesUnknown => "Invalid",
            Self::Conflict { .. } => "Conflict",
            Self::DaemonSetNotFound(_) => "DaemonSetNotFound",
            Self::NoRequirements { .. } => "NoRequirements",
        }
    }

    /// Its first cause alone.
    pub fn headline(&self) -> String {
        if let Self::Invalid(problems) = self { problems[0].cause.clone() } else { self.problem().cause }
    }

    pub fn problem(&self) -> Problem {
        match self {
            Self::Invalid(problems) => Problem::merged(problems.clone()).expect("at least one"),
            Self::Undecodable(error) => format!("the spec cannot be read: {error}").into(),
            Self::Surplus => {
                Problem::new(format!("only the {MAX_POLICIES} oldest policies are enforced"), "merge or delete some")
            }
            Self::RulesUnknown => "the operator cannot read its rules".into(),
            Self::Conflict { older, taint } => Problem::new(
                format!("the older policy {older} sets {taint}"),
                "use the same value, another key, or a selector that excludes its nodes",
            ),
            Self::DaemonSetNotFound(missing) => {
                let names = missing.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
                Problem::new(
                    format!("DaemonSet {names} does not exist"),
                    "create it, correct the name, or set optional: true",
                )
            }
            Self::NoRequirements { policy } => Problem::new(
                "there is nothing to wait for",
                format!("add a requirement, or annotate a DaemonSet with {}={policy}", keys::POLICY),
            ),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.problem().fmt(f)
    }
}
