//! A conditional write to a node, made again after a conflict or a passing failure.

use taintgate_base::taint::{Taint, TaintId};
use taintgate_cluster::{Client, Error, retry};
use taintgate_core::facts::Node;
use taintgate_gate_client::nodes;
use tokio::time::sleep;

const TRIES: usize = 10;

/// `write` gets the node as it was last read. One that is gone needs no write.
pub async fn persist(
    client: &Client,
    mut node: Node,
    write: impl AsyncFn(&Node) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut delays = retry::delays().take(TRIES);
    loop {
        let Err(error) = unless_gone(write(&node).await) else { return Ok(()) };
        let passing = error.code().is_none_or(|code| matches!(code, 409 | 429 | 500..));
        let Some(delay) = delays.next().filter(|_| passing) else { return Err(error) };
        sleep(delay.max(error.retry_after().unwrap_or_default())).await;
        node = nodes::get(client, &node.name).await.unwrap_or(node);
    }
}

pub fn taints_without(node: &Node, going: &[TaintId]) -> Vec<Taint> {
    node.taints.iter().filter(|taint| !going.contains(&taint.id())).cloned().collect()
}

pub fn unless_gone<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.code() == Some(404) => Ok(None),
        other => other.map(Some),
    }
}
