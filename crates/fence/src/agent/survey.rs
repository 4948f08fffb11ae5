//! Looks for witnesses: lists other agents and calls them, but only while one is lacking or in doubt.

use std::collections::BTreeSet;

use futures::future::join_all;
use taintgate_api::fence::CIRCLE;
use taintgate_base::{store::Event, text::one_line};
use taintgate_cluster::{
    Error,
    watch::{self, Target},
};
use taintgate_fence_core::{
    Moment,
    agent::witnesses::{self, MOST, PAGE, Peer},
};

use super::{Shared, lock, now, peer};
use crate::wire::{self, Registration};

/// Among so few agents looking costs nothing.
const SMALL_CLUSTER: usize = 20;
/// In a larger one, the first surveys in a row follow each other at once, since it takes three to replace a witness.
const PROMPT: u32 = 4;
/// The rounds between the later ones double this many times.
const DOUBLINGS: u32 = 6;

#[derive(Default)]
pub struct Survey {
    next: Moment,
    /// How many there have been since all was last well.
    in_a_row: u32,
    /// The candidates that did not answer.
    silent: BTreeSet<String>,
    /// Whether there were candidates, and none answered.
    pub is_alone: bool,
}

impl Survey {
    pub async fn make_if_due(&mut self, shared: &Shared) -> Result<(), Error> {
        let is_in_doubt = lock(&shared.greeted).values().any(|said| *said != Some(false));
        if shared.agent().chosen().len() == MOST && !is_in_doubt {
            (self.next, self.in_a_row) = (Moment::ZERO, 0);
            return Ok(());
        }
        if now() < self.next {
            return Ok(());
        }
        let (began, peers) = (now(), peers(shared).await?);
        self.in_a_row += 1;
        let doublings = if peers.len() <= SMALL_CLUSTER { 0 } else { self.in_a_row.saturating_sub(PROMPT) };
        self.next = began + shared.settings.round() * (1 << doublings.min(DOUBLINGS));

        let candidates = shared.agent().candidates(peers);
        let outcomes = join_all(candidates.iter().map(|candidate| peer::greet(shared, &candidate.witness))).await;
        let reported = std::mem::take(&mut self.silent);
        for (Peer { witness, .. }, outcome) in candidates.iter().zip(&outcomes) {
            if let Err(error) = outcome
                && self.silent.insert(witness.node.clone())
                && !reported.contains(&witness.node)
            {
                tracing::warn!(
                    "cannot reach the agent of {} at {}: {error}",
                    witness.node,
                    one_line(&witness.address, 64)
                );
            }
        }
        self.is_alone = !candidates.is_empty() && outcomes.iter().all(Result::is_err);
        let called: Vec<_> = candidates.into_iter().zip(outcomes.iter().map(Result::is_ok)).collect();
        shared.agent().called(&called);
        Ok(())
    }
}

async fn peers(shared: &Shared) -> Result<Vec<Peer>, Error> {
    let peer = |agent: Registration| Peer::of(&agent.metadata.name, &agent.spec);
    let all = wire::target("nodefenceagents");
    let (page, is_large) = all.first::<Registration>(&shared.client, PAGE as u32).await?;
    let page = page.into_iter().filter_map(peer).collect();
    if !is_large {
        return Ok(page);
    }
    let circle = Target { label_selector: format!("{CIRCLE}={}", witnesses::circle(&shared.settings.node)), ..all };
    let (events, _) = watch::list_cached::<Registration>(&shared.client, &circle).await?;
    let circle = events.into_iter().filter_map(Event::into_object).filter_map(peer);
    Ok(witnesses::sample(circle.collect(), page))
}
