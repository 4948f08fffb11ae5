//! The values that the gate, fencing and the monitor all speak of, with no client, no runtime and no clock.

mod cap;
pub mod job;
mod key;
pub mod selector;
pub mod store;
pub mod taint;
pub mod text;
mod time;
pub mod yaml;

pub use self::{cap::Cap, key::Key, text::Text, time::Time};
