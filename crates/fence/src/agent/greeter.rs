//! Greets the witnesses at every beat, and notes which of them should be looked into.

use std::{collections::BTreeMap, sync::Arc};

use super::{Shared, lock, now, peer};

/// By witness: whether it last said that it is on the control plane, or nothing if it did not answer.
pub type Greeted = BTreeMap<String, Option<bool>>;

pub async fn run(shared: Arc<Shared>) {
    loop {
        shared.key.refresh(now());
        let (witnesses, beat) = {
            let agent = shared.agent();
            (agent.to_greet(), agent.beat())
        };
        lock(&shared.greeted).retain(|node, _| witnesses.iter().any(|witness| witness.node == *node));
        // A silent witness must delay no greeting to the others.
        for witness in witnesses {
            let shared = Arc::clone(&shared);
            tokio::spawn(async move {
                let reply = peer::greet(&shared, &witness).await.ok();
                lock(&shared.greeted).insert(witness.node, reply.map(|reply| reply.control_plane));
            });
        }
        tokio::time::sleep(beat).await;
    }
}
