//! Carries out one node write, and says what is known of its fate.

use std::time::Duration;

use taintgate_cluster::{Client, Error};
use taintgate_core::engine::{Answer, Change, Write};
use taintgate_gate_client::nodes;

/// A busy API server shares its time by requests. With half as many, releases fall behind a storm of pod updates.
const PARALLEL: usize = 32;

/// Records and conditions are written only while fewer writes are under way, so that a release finds the server idle.
pub const UNHURRIED: usize = 4;

/// Under a low `--kube-api-qps` fewer, since a write that waits for its turn was decided too long ago.
pub fn parallelism(qps: f64) -> usize {
    if qps > 0.0 { (qps.ceil() as usize).clamp(1, PARALLEL) } else { PARALLEL }
}

pub struct Done {
    pub write: Write,
    pub answer: Answer,
    /// A failure that is neither a conflict nor a denial.
    pub error: Option<Error>,
}

impl Done {
    /// How long the API server asks all writers to wait.
    pub fn pause(&self) -> Option<Duration> {
        self.error.as_ref()?.retry_after()
    }
}

pub async fn write(client: Client, write: Write) -> Done {
    let client = &client;
    let Write { node, version, .. } = &write;
    let result = match &write.change {
        Change::Node(patch) => {
            let annotations: Vec<_> = patch.annotations.iter().map(|(key, new)| (key.clone(), new.encode())).collect();
            nodes::write(client, node, version, patch.taints.as_deref(), &annotations).await
        }
        Change::Conditions(changes) => nodes::write_conditions(client, node, version, changes).await,
    };
    let (answer, error) = match result {
        Ok(node) => (Answer::Written(node.into()), None),
        Err(error) => match error.code() {
            // Reading it beats waiting for the watch, which may be behind or dead.
            Some(409) => (Answer::Conflict(nodes::get(client, node).await.ok().map(Box::new)), None),
            Some(404) => (Answer::Refused, None),
            Some(422) if annotations_are_too_long(&error) => (Answer::NoRoom(error.to_string()), None),
            Some(400 | 403 | 422) => (Answer::Denied(error.to_string()), None),
            Some(400..500) => (Answer::Refused, Some(error)),
            None if matches!(error, Error::NotLeader) => (Answer::Refused, None),
            _ => (Answer::Unknown, Some(error)),
        },
    };
    Done { write, answer, error }
}

fn annotations_are_too_long(error: &Error) -> bool {
    let mut causes = error.status().into_iter().flat_map(|status| &status.details).flat_map(|details| &details.causes);
    causes.any(|cause| cause.reason == "FieldValueTooLong" && cause.field == "metadata.annotations")
}
