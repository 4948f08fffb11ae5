//! `taintgate_errors_total`, as the operator serves it.

use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};

/// Counters by one label.
pub type Counters = Family<[(&'static str, String); 1], Counter>;

/// Registers a counter for each operation, so that its series starts at zero.
pub fn register<const N: usize>(registry: &mut Registry, operations: [&str; N]) -> [Counter; N] {
    let family = Counters::default();
    registry.register("taintgate_errors", "Failed operations", family.clone());
    operations.map(|operation| family.get_or_create_owned(&[("operation", operation.to_owned())]))
}
