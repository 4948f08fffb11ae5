//! One pass of the leader: count, open episodes, move each NodeFence as far as it goes, report.
//!
//! Writes are made one after another against a consistent list of NodeFences, which is what keeps the budget.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use taintgate_api::fence::SOURCE_CONTROLLER;
use taintgate_base::Text;
use taintgate_cluster::{Client, Error, retry::Retry};
use taintgate_fence_core::controller::{Action, Census, Controller, Evidence, Fence, Node, Pod, Policy, View};

use super::{cache::Cache, evidence, report::Reporter, supplies::Stock, write};
use crate::wire;

/// After this long a pass leaves the rest to the next, so that a storm of suspects holds up no node that was admitted.
const SLICE: Duration = Duration::from_secs(2);
/// How often a parked NodeFence's evidence is read while it, its Node and the policies stay as they are.
const REST: Duration = Duration::from_secs(15);
/// More than any phase needs. It ends a tug of war with someone who undoes our writes.
const STEPS: usize = 12;

/// The versions of a NodeFence and its Node, and the sum of the policies' generations.
type Versions = (String, Option<String>, i64);

pub struct Leader<'a> {
    pub client: Client,
    pub reporter: Reporter<'a>,
    /// Those whose requests are served.
    pub namespaces: &'a [String],
    controller: Controller,
    stock: Stock,
    start: Instant,
    /// The actions that are failing, and when each may be tried again.
    failing: BTreeMap<String, (Retry, Instant)>,
    resting: BTreeMap<Text, (Versions, Instant)>,
}

impl<'a> Leader<'a> {
    pub fn new(client: Client, reporter: Reporter<'a>, namespaces: &'a [String]) -> Self {
        Self {
            client,
            reporter,
            namespaces,
            controller: Controller::default(),
            stock: Stock::default(),
            start: Instant::now(),
            failing: BTreeMap::new(),
            resting: BTreeMap::new(),
        }
    }

    pub async fn pass(&mut self, cache: &mut Cache) {
        let began = self.start.elapsed();
        let has_requests = cache.requests.as_ref().is_some_and(|requests| !requests.is_empty());
        let fences = match cache.fences.is_empty() && !has_requests {
            true => Some(Vec::new()),
            false => {
                let list =
                    async |this: &mut Self| wire::list::<wire::Fence>(&this.client, &wire::target("nodefences")).await;
                self.attempt("list NodeFences".to_owned(), None, list).await
            }
        };
        cache.catch_up();
        if std::mem::take(&mut cache.lost_sight) || fences.is_none() {
            self.controller.lost_sight();
        }
        let Some(fences) = fences.filter(|_| cache.is_current()) else { return };
        let mut fences: BTreeMap<Text, Fence> = fences.into_iter().map(|fence| (fence.name.clone(), fence)).collect();
        self.reporter.metrics.show(fences.values());

        let stored = wire::oldest_first(cache.policies.values());
        let policies: Vec<Policy> = stored.iter().map(|stored| stored.policy.clone()).collect();
        let (mut census, suspects) =
            self.controller.survey(&policies, cache.nodes.values(), &fences, self.start.elapsed());

        if has_requests || (cache.requests.is_some() && fences.values().any(|fence| fence.for_request)) {
            let unwanted = self.serve_requests(&census, &cache.nodes, &fences).await;
            fences.retain(|name, _| !unwanted.contains(name));
        } else {
            self.reporter.metrics.given_up.set(0);
        }
        self.resting.retain(|_, (_, looked)| looked.elapsed() < REST);
        let (urgent, others): (Vec<_>, Vec<_>) = fences
            .into_values()
            .partition(|fence| fence.needs_evidence() && (!fence.is_parked() || fence.confirmation.is_some()));
        let generations: i64 = stored.iter().map(|stored| stored.generation).sum();
        let (always, slice_ends) = (urgent.len(), Instant::now() + SLICE);
        for (at, fence) in urgent.into_iter().chain(others).enumerate() {
            if at < always || Instant::now() < slice_ends {
                let node = cache.nodes.named(&fence.name);
                let versions = (fence.version.clone(), node.map(|node| node.version.clone()), generations);
                if fence.is_parked() {
                    if self.resting.get(&fence.name).is_some_and(|(known, _)| *known == versions) {
                        continue;
                    }
                    self.resting.insert(fence.name.clone(), (versions, Instant::now()));
                }
                let action = format!("advance the NodeFence {}", fence.name);
                self.attempt(action, node, async |this| this.advance(&mut census, fence, node, began).await).await;
            }
        }
        let slice_ends = Instant::now() + SLICE;
        for name in suspects.iter().take_while(|_| Instant::now() < slice_ends) {
            let (action, node) = (format!("create the NodeFence {name}"), cache.nodes.named(name));
            self.attempt(action, node, async |this| this.open(&census, name).await).await;
        }
        let refresh = async |this: &mut Self| this.stock.refresh(&this.client, &policies).await;
        let is_stocked =
            self.attempt("read the PodTemplates and list the Secrets".to_owned(), None, refresh).await.is_some();
        let verdicts: Vec<_> = census.policies(&self.stock.supplies).filter(|_| is_stocked).collect();
        for (stored, (counts, verdict)) in stored.into_iter().zip(verdicts) {
            let action = format!("write the status of the NodeFencePolicy {}", stored.policy.name);
            self.attempt(action, None, async |this| write::policy_status(&this.client, stored, counts, &verdict).await)
                .await;
        }
        self.failing.retain(|_, (_, due)| due.elapsed() < Duration::from_secs(60));
    }

    /// Tries an action unless it is backing off. A conflict only means that the next pass must look again.
    pub async fn attempt<T>(
        &mut self,
        action: String,
        node: Option<&Node>,
        work: impl AsyncFnOnce(&mut Self) -> Result<T, Error>,
    ) -> Option<T> {
        if self.failing.get(&action).is_some_and(|(_, due)| Instant::now() < *due) {
            return None;
        }
        match work(self).await {
            Ok(value) => {
                if let Some((mut retry, _)) = self.failing.remove(&action) {
                    retry.succeeded();
                }
                return Some(value);
            }
            Err(Error::NotLeader) => {}
            Err(error) if error.code() == Some(409) => {}
            Err(error) => {
                let (retry, due) =
                    self.failing.entry(action.clone()).or_insert_with(|| (Retry::new(&action), Instant::now()));
                self.reporter.failed(&action, &error, node.filter(|_| !retry.is_failing()));
                *due = Instant::now() + retry.failed(&error, "");
            }
        }
        None
    }

    pub fn is_healthy(&mut self, census: &Census<'_>, node: Option<&Node>) -> Option<bool> {
        node.map(|node| self.controller.is_healthy(census, node, self.start.elapsed()))
    }

    async fn open(&mut self, census: &Census<'_>, name: &str) -> Result<(), Error> {
        let Some(node) = wire::node(&self.client, name).await? else { return Ok(()) };
        let pods = self.pods_if_cordoned(&node).await?;
        if self.controller.suspects(census, &node, &pods, self.start.elapsed()) {
            write::create(&self.client, name, SOURCE_CONTROLLER).await?;
        }
        Ok(())
    }

    pub async fn pods_if_cordoned(&self, node: &Node) -> Result<Vec<Pod>, Error> {
        if node.is_cordoned { wire::pods(&self.client, &node.name).await } else { Ok(Vec::new()) }
    }

    async fn advance(
        &mut self,
        census: &mut Census<'_>,
        mut fence: Fence,
        cached: Option<&Node>,
        began: Duration,
    ) -> Result<(), Error> {
        // A NodeFence that waits for the budget or for its node costs no request.
        if !fence.needs_evidence() && self.step(census, &fence, cached, &Evidence::default(), began).is_none() {
            return Ok(());
        }
        for _ in 0..STEPS {
            let power = cached.and_then(|node| census.rules(node).power.as_ref());
            let evidence = evidence::gather(&self.client, &fence, power).await?;
            let node = wire::node(&self.client, &fence.name).await?;
            let Some(action) = self.step(census, &fence, node.as_ref(), &evidence, began) else { break };
            if let Some(node) = node.as_ref().filter(|_| fence.is_admitted_by(&action)) {
                census.spend(node);
            }
            let written = write::apply(&self.client, &fence, node.as_ref(), &action).await?;
            self.reporter.done(&fence, node.as_ref(), &action);
            let Some(written) = written else { break };
            fence = written;
        }
        Ok(())
    }

    fn step(
        &mut self,
        census: &Census<'_>,
        fence: &Fence,
        node: Option<&Node>,
        evidence: &Evidence,
        began: Duration,
    ) -> Option<Action> {
        let view = View { node, evidence, began, ended: self.start.elapsed(), stamp: taintgate_cluster::now() };
        self.controller.step(census, fence, &view)
    }
}
