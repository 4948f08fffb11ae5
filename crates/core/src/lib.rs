//! Every decision that taintgate makes, with no client, no runtime and no clock.
//!
//! ```text
//! Change ──> index ──(policies, DaemonSets, namespaces)──> rules::compile ──> Rules
//!              │                                                                │
//!              └──(one node, its pods, its CSINode)──> decide(rules, facts, now) ┘
//!                                                         │
//!                          Decision: taints, record, reasons, next deadline
//!                                                         │
//!                                  engine: queue, timers, budget, tallies ──> Write, status
//! ```
//!
//! [`decide::decide`] holds the rules for a node. The operator, the webhook and `kubectl ntp` all call it.
//! [`engine::Engine`] is the state machine around it: callers feed it changes and the time, and carry out its writes.

/// Runs the statement while a unit test has planted that `plant::Fault`. It is nothing in any other build.
macro_rules! plant {
    ($fault:ident, $effect:expr) => {
        #[cfg(test)]
        if crate::plant::PLANTED.get() == Some(crate::plant::Fault::$fault) {
            $effect;
        }
    };
}

// The reference model names the crate as an integration test does.
#[cfg(test)]
extern crate self as taintgate_core;

pub mod annotation;
pub mod decide;
pub mod early;
pub mod engine;
pub mod facts;
pub mod index;
pub mod injection;
pub mod need;
pub mod nidhogg;
pub mod overrides;
pub mod placement;
#[cfg(test)]
mod plant;
pub mod policy;
pub mod record;
pub mod rules;

use taintgate_base::{Text, Time, selector, taint, text, yaml};
