//! `devices`, `nodeLabels`, `jobs` and `timeout.action: Replace`.

mod devices;
mod jobs;
mod replacing;

use taintgate_testbed::accelerators::*;

use crate::*;

const JOBS: &str = "/apis/batch/v1/namespaces/taintgate-jobs/jobs";
const WITH_JOBS: [&str; 1] = ["--jobs-namespace=taintgate-jobs"];

fn with_jobs() -> Options {
    let mut options = Options::default();
    options.controllers.push("job-controller");
    options
}

fn with_gpus(name: &str, count: u32) -> Value {
    let gpus = json!({RESOURCE: count.to_string()});
    node(name).merged(json!({"status": {"capacity": gpus, "allocatable": gpus}}))
}

/// Waits until the policy `gate` says this of the node.
async fn expect_message(world: &World, node: &str, reason: &str, part: &str) {
    let says = |entry: &Value| text(&entry["message"]).contains(part);
    found(part, async || Some(world.expect_waiting("gate", node, reason).await).filter(says)).await;
}
