//! Renews the permit when greetings have not: by a read of its own, or else by asking the witnesses.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use taintgate_cluster::{Client, Error, retry::Retry};
use taintgate_fence_core::agent::Order;
use tokio::time::{Instant, sleep, sleep_until};

use super::{Shared, now, peer};
use crate::wire;

/// The orders that stand, by a consistent read that takes at most this long.
pub async fn orders(client: &Client, patience: Duration) -> Result<Vec<Order>, Error> {
    #[derive(serde::Deserialize)]
    struct List {
        items: Vec<wire::Fence>,
    }
    let list: List = client.with_deadline(patience).get(taintgate_api::fence::FENCES).await?;
    let fences = list.items.into_iter().map(taintgate_cluster::watch::Slim::shrink);
    Ok(fences.filter_map(|fence| Order::of(&fence.name, fence.status.as_ref()?)).collect())
}

pub async fn run(shared: Arc<Shared>) {
    let (round, mut retry) = (shared.settings.round(), Retry::new("list NodeFences"));
    loop {
        let spread = fastrand::f64();
        while !shared.agent().must_read(now(), spread) {
            sleep(round / 10).await;
        }
        let (next, asked) = (Instant::now() + round, now());
        match orders(&shared.client, round).await {
            Ok(orders) => {
                shared.agent().read(orders, asked);
                shared.read.notify_one();
                retry.succeeded();
            }
            Err(error) => {
                shared.agent().read_failed(now());
                shared.read_failures.inc();
                retry.failed(&error, &wire::target("nodefences").fix(&error));
                ask_witnesses(&shared).await;
            }
        }
        sleep_until(next).await;
    }
}

/// Each answer counts as it arrives, so a silent witness delays no permit.
async fn ask_witnesses(shared: &Shared) {
    let (witnesses, asked) = (shared.agent().witnesses(), now());
    let ask = async |witness| peer::ask(shared, &witness).await.map(|answer| (witness, answer));
    let (mut calls, mut answers) = (witnesses.into_iter().map(ask).collect::<FuturesUnordered<_>>(), Vec::new());
    while let Some(outcome) = calls.next().await {
        answers.extend(outcome.ok());
        shared.agent().heard(&answers, asked);
    }
}
