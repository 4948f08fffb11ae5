//! `kubectl ntp fence pause` and `resume`: set `spec.paused`, and wait until it has taken effect.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde::{Serialize, de::IgnoredAny};
use serde_json::json;
use taintgate_api::{
    duration,
    fence::{
        NodeFencePolicy,
        agent::{NodeFenceAgentSpec, Standby},
    },
    policy::ConditionStatus,
};
use taintgate_cluster::{Client, client::Patch};
use taintgate_core::facts::index::Feed;
use taintgate_fence_client::wire::{self, Registration};
use taintgate_fence_core::controller::governing;
use taintgate_gate_client::feeds;
use tokio::time::{Instant, sleep};

use crate::{
    Outcome,
    output::{self, Format},
    read::object_name,
    render::{BAD, GOOD, Page, Report, some_of},
};

/// On a policy that `pause` paused, so that a bare `resume` ends no other pause.
const MARK: &str = "taintgate.dev/paused-for-maintenance";

#[derive(Args)]
pub struct Flags {
    /// NodeFencePolicies [default: all for pause, and for resume those that pause paused]
    #[arg(value_name = "POLICY", value_parser = object_name)]
    policies: Vec<String>,

    /// How long to wait; 0 looks once
    #[arg(long, default_value = "2m", value_name = "DURATION", value_parser = duration::parse)]
    timeout: Duration,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Switched {
    paused: bool,
    policies: Vec<String>,
    /// What has not taken effect, each with the policies or nodes that it is true of.
    waiting: BTreeMap<&'static str, Vec<String>>,
    /// Nodes that are not Ready, and whose agents have not answered. They are not waited for.
    not_ready: Vec<String>,
}

pub async fn run(client: &Client, flags: Flags, paused: bool, format: Option<Format>) -> Result<Outcome> {
    let policies = switch(client, &flags.policies, paused).await?;
    let deadline = Instant::now() + flags.timeout;
    loop {
        let switched = look(client, policies.clone(), paused).await?;
        if switched.waiting.is_empty() || Instant::now() >= deadline {
            return output::report(format, &switched).map(|()| Outcome::clear_if(switched.waiting.is_empty()));
        }
        sleep(Duration::from_secs(1)).await;
    }
}

/// Returns the policies that are meant.
async fn switch(client: &Client, named: &[String], paused: bool) -> Result<Vec<String>> {
    let target = wire::target("nodefencepolicies");
    let all: Vec<NodeFencePolicy> = target.items(client).await.context("cannot list the NodeFencePolicies")?;
    let name = |policy: &NodeFencePolicy| policy.metadata.name.clone().unwrap_or_default();
    ensure!(!all.is_empty(), "there is no NodeFencePolicy, so nothing is fenced");
    for wanted in named {
        ensure!(
            all.iter().any(|policy| name(policy) == *wanted),
            "there is no NodeFencePolicy {wanted}; see `kubectl get nfp`"
        );
    }
    let mut meant = Vec::new();
    for policy in all.iter().filter(|policy| named.is_empty() || named.contains(&name(policy))) {
        let (name, is_marked) =
            (name(policy), policy.metadata.annotations.iter().any(|annotations| annotations.contains_key(MARK)));
        if !paused && policy.spec.paused && !is_marked && named.is_empty() {
            output::warning(&format!(
                "{name} was paused by other means; to end that too, run: kubectl ntp fence resume {name}"
            ));
            continue;
        }
        if policy.spec.paused != paused || (is_marked && !paused) {
            let patch =
                json!({"metadata": {"annotations": {MARK: paused.then_some("true")}}, "spec": {"paused": paused}});
            let written = client.patch::<IgnoredAny>(&target.path_of(&name)?, Patch::Merge, &patch).await;
            written.with_context(|| format!("cannot change the NodeFencePolicy {name}"))?;
        }
        meant.push(name);
    }
    Ok(meant)
}

async fn look(client: &Client, policies: Vec<String>, paused: bool) -> Result<Switched> {
    let mut switched = Switched { paused, policies, waiting: BTreeMap::new(), not_ready: Vec::new() };
    let stored = super::policies(client).await?;
    for stored in stored.iter().filter(|stored| switched.policies.contains(&stored.policy.name.to_string())) {
        let why = match &stored.policy.rules {
            Ok(rules) if rules.paused != paused => "spec.paused was set back, as by a GitOps tool, in",
            _ if stored.status["observedGeneration"] != stored.generation => {
                "the fence controller has not seen the change of"
            }
            _ => continue,
        };
        switched.waiting.entry(why).or_default().push(stored.policy.name.to_string());
    }

    let agents = wire::list::<Registration>(client, &wire::target("nodefenceagents")).await;
    let lagging: BTreeMap<_, _> = (agents.context("cannot list the NodeFenceAgents")?.into_iter())
        .filter_map(|agent| Some((agent.metadata.name, (lag(&agent.spec, paused)?, agent.spec.node_uid))))
        .collect();
    if lagging.is_empty() {
        return Ok(switched);
    }
    let all: Vec<_> = stored.into_iter().map(|stored| stored.policy).collect();
    for node in wire::list::<wire::Node>(client, &feeds::target(&Feed::Nodes)).await.context("cannot list the nodes")? {
        let is_meant =
            governing(&all, &node.labels).is_some_and(|policy| switched.policies.contains(&policy.name.to_string()));
        let name = node.name.to_string();
        match lagging.get(&node.name).filter(|(_, uid)| is_meant && **uid == *node.uid) {
            Some((why, _)) if node.ready() == Some(ConditionStatus::True) => {
                switched.waiting.entry(why).or_default().push(name)
            }
            Some(_) if paused => switched.not_ready.push(name),
            _ => {}
        }
    }
    Ok(switched)
}

/// What shows that an agent has not followed the switch.
fn lag(agent: &NodeFenceAgentSpec, paused: bool) -> Option<&'static str> {
    match agent {
        _ if agent.address.is_empty() => None,
        _ if !paused => (agent.standby == Some(Standby::Paused)).then_some("the agent still stands by on"),
        _ => agent.standby.is_none().then_some("the agent has not stopped its watchdog on"),
    }
}

impl Report for Switched {
    fn render(&self, page: &mut Page) {
        let policies = some_of(&self.policies);
        match (self.waiting.is_empty(), self.paused) {
            _ if self.policies.is_empty() => page.text(0, "Nothing was resumed."),
            (true, true) => page.line(0, GOOD, "Paused", &format!("{policies}; to end it: kubectl ntp fence resume")),
            (true, false) => page.line(0, GOOD, "Resumed", &policies),
            (false, _) => {
                page.line(0, BAD, "Not in effect", &format!("for {policies}; run this again to go on waiting"))
            }
        }
        for (why, names) in &self.waiting {
            page.text(2, &format!("{why} {}", some_of(names)));
        }
        if !self.not_ready.is_empty() {
            let nodes = some_of(&self.not_ready);
            page.text(2, &format!("not Ready, and if the machine runs it may still be reset: {nodes}"));
        }
    }
}
