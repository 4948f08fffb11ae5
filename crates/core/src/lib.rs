//! Every decision that taintgate makes, with no client, no runtime and no clock.
//!
//! It has four layers, and each uses only those above it in this list:
//!
//! | Layer | Answers | For |
//! |---|---|---|
//! | [`facts`] | What does the cluster hold, and what has this process seen? | |
//! | [`rules`] | What do the policies ask, whatever the node? | all nodes |
//! | [`decide`] | What should this node look like now? | one node |
//! | [`engine`] | What is there to write, read and tell, and in which order? | the fleet |
//!
//! The operator, the webhook and `kubectl ntp` all call [`decide::decide`]. [`engine::Engine`] is the state machine
//! around it: callers give it inputs and the time, and carry out its outputs.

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

pub mod decide;
pub mod engine;
pub mod facts;
#[cfg(test)]
mod plant;
pub mod rules;
