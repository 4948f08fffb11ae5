//! `kubectl ntp why`, for the cluster, a node, a policy or a pod.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use futures::future::join_all;
use taintgate_base::Text;
use taintgate_cluster::{Client, Error, now};
use taintgate_core::{
    engine::Engine,
    facts::{
        pod::{PodState, Trouble},
        record::Phase,
    },
    rules::Settings,
};
use taintgate_gate_client::{settings::SettingsFlags, slim};

use super::fence;
use crate::{
    Outcome,
    analyse::{self, Manifest, Snapshot, Surroundings, check::operator::Lease},
    output::{self, Format},
    read::{
        self, Subject,
        engine::{self, Extent},
        lease,
        partial::Gaps,
        surroundings,
    },
    render::{fencing::Fencing, why as render},
    workload::Kind,
};

#[derive(Args)]
pub struct Flags {
    /// A node's name, node/NAME, policy/NAME, or pod/NAME with -n [default: every node, grouped by cause]
    #[arg(id = "target", value_name = "OBJECT", value_parser = Subject::parse)]
    subject: Option<Subject>,
    #[command(flatten)]
    lease: lease::Flags,
    #[command(flatten)]
    settings: SettingsFlags,
}

pub async fn run(client: &Client, flags: Flags, format: Option<Format>) -> Result<Outcome> {
    let settings = engine::settings(&flags.settings)?;
    match &flags.subject {
        None => cluster(client, &flags.lease, settings, None, format).await,
        Some(Subject::Policy(name)) => cluster(client, &flags.lease, settings, Some(name), format).await,
        Some(Subject::Node(name)) => node(client, name, settings, format).await,
        Some(Subject::Pod(name)) => pod(client, name, settings, format).await,
    }
}

/// The workloads and the Pending pods, which are read only if they could explain something.
async fn surroundings(client: &Client, engine: &Engine) -> Surroundings {
    if !surroundings::any_verdict(engine, analyse::why::is_troubled) {
        return Surroundings::default();
    }
    let mut around = surroundings::workloads(client, &Gaps::default(), &mut Manifest::default()).await;
    around.read_pending(client, engine).await;
    around
        .unread
        .iter()
        .take(1)
        .for_each(|why| output::warning(&format!("what the agents need is not fully looked at: {why}")));
    around
}

async fn cluster(
    client: &Client,
    flags: &lease::Flags,
    settings: Settings,
    policy: Option<&Text>,
    format: Option<Format>,
) -> Result<Outcome> {
    let (engine, lease) = tokio::join!(engine::take(client, settings, Extent::Fleet), lease::read(client, flags));
    let engine = engine?;
    if let Some(name) = policy {
        ensure!(engine.rules().gate(name).is_some(), "there is no policy {name:?}; see `kubectl get ntp`");
    }
    let around = surroundings(client, &engine).await;
    let snapshot = Snapshot::new(&engine, &around, now());
    let mut why = analyse::why::Why::of(&snapshot, &lease.unwrap_or(Lease::Absent), policy);
    let gather = async |group: &analyse::why::Group<'_>| {
        let (requirement, reason) = group.example?;
        read::evidence::gather(client, &snapshot, requirement, reason).await
    };
    let observed = join_all(why.groups.iter().map(gather)).await;
    why.revise(observed);
    let outcome = Outcome::clear_if(why.is_clear());
    output::report(format, &render::Why::new(&snapshot, why, policy)).map(|()| outcome)
}

async fn node(client: &Client, name: &Text, settings: Settings, format: Option<Format>) -> Result<Outcome> {
    let mut engine = engine::take(client, settings.clone(), Extent::Node(name)).await?;
    if turns_on_the_cap(&engine, name) {
        engine = engine::take(client, settings, Extent::Cluster).await?;
    }
    // Someone who may not read NodeFences still gets the rest of the answer.
    let fence = match fence::read(client, name).await {
        Err(error) if error.downcast_ref().is_some_and(|error: &Error| error.code() == Some(403)) => None,
        other => other?,
    };
    let around = surroundings(client, &engine).await;
    let mut snapshot = Snapshot::new(&engine, &around, now());
    snapshot.decisions.retain(|(node, _)| node.name == *name);
    let early_pods = read::early::of_node(client, &snapshot, name).await;
    let decided = snapshot.decision(name).context("the node cannot be read")?;
    let unmet: BTreeMap<_, _> =
        decided.1.verdicts.iter().flat_map(|verdict| verdict.unmet()).map(|unmet| (&unmet.0.label, unmet)).collect();
    let gather = async |(requirement, reason)| {
        let observed = read::evidence::gather(client, &snapshot, requirement, reason).await?;
        Some((requirement.label.clone(), observed))
    };
    let observed = join_all(unmet.into_values().map(gather)).await.into_iter().flatten().collect();
    let fencing = fence.map(|fence| Fencing::of(fence, name));
    let why = render::node::Why::new(&snapshot, decided, &observed, fencing, early_pods);
    output::report(format, &why).map(|()| Outcome::clear_if(!why.held && !why.is_unenforced))
}

/// Whether the node would take a new place under some `retaint.max`. Only the other nodes can tell if there is one.
fn turns_on_the_cap(engine: &Engine, name: &Text) -> bool {
    let record = engine.index().node(name).and_then(|seen| seen.node.record.valid());
    let placed = |policy| record.and_then(|record| record.entry(policy)).is_some_and(|entry| entry.phase.uses_budget());
    let mut verdicts = engine.decision(name, now()).into_iter().flat_map(|decision| decision.verdicts);
    verdicts.any(|verdict| {
        verdict.state.is_capped()
            || (verdict.state.phase().is_some_and(Phase::uses_budget) && !placed(&verdict.gate.name))
    })
}

async fn pod(client: &Client, name: &Text, settings: Settings, format: Option<Format>) -> Result<Outcome> {
    let (namespace, pods) = (client.namespace(), Kind::Pod.target().within(client.namespace()));
    let found = pods
        .find::<slim::Pod>(client, name)
        .await
        .with_context(|| format!("cannot read the pod {namespace}/{name}"))?;
    let pod =
        found.ok_or_else(|| anyhow!("there is no pod {name:?} in the namespace {namespace}; name another with -n"))?;
    let scheduler = match pod.state() {
        PodState::NotReady(Trouble::Unscheduled(message)) => message,
        _ => None,
    };
    let placement: taintgate_core::facts::placement::Placement = pod.spec.into();
    let mut why = render::pod::Why {
        pod: format!("{namespace}/{name}"),
        node: placement.node_name.clone(),
        scheduler,
        fit: Default::default(),
    };
    if why.node.is_none() {
        let engine = engine::take(client, settings, Extent::Fleet).await?;
        why.fit = analyse::why::pod::fit(&Snapshot::new(&engine, &Surroundings::default(), now()), &placement);
    }
    output::report(format, &why).map(|()| Outcome::clear_if(why.fit.gates.is_empty()))
}
