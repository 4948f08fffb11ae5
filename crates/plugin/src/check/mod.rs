//! `kubectl ntp check`: everything around the gates that would leave a node held or mislead an autoscaler.

pub mod admission;
mod autoscaler;
pub mod fix;
pub mod gates;
mod karpenter;
pub mod node_pool;
mod operator;
mod surroundings;
mod taints;
pub mod tolerations;

use std::collections::BTreeSet;

use anyhow::Result;
use clap::Args;
use serde::Serialize;
use taintgate_api::Problem;
use taintgate_base::{
    Text,
    taint::{Effect, Taint},
};
use taintgate_cluster::Client;
use taintgate_core::{decide::Decision, engine::Engine, facts::Node, rules::Gate};
use taintgate_gate_client::settings::SettingsFlags;

pub use self::surroundings::Surroundings;
use crate::{
    Outcome,
    lease::{self, Lease},
    output::{self, BAD, Format, GOOD, Page, Report, WARN, count},
    partial::Gaps,
    rehearsal::{Pool, Trial, pools::CONTROL_PLANE},
    rights,
    snapshot::{self, Extent},
};

#[derive(Args)]
pub struct Flags {
    /// Every node pool sets the gates' taints itself, so a cluster with no admission is no finding
    #[arg(long)]
    pre_tainted: bool,
    #[command(flatten)]
    lease: lease::Flags,
    #[command(flatten)]
    settings: SettingsFlags,
}

#[derive(Serialize)]
pub struct Finding {
    pub reason: &'static str,
    /// A kind and a name: `DaemonSet kube-system/cilium`.
    pub object: String,
    pub message: String,
    pub fix: String,
}

#[derive(Default, Serialize)]
pub struct Check {
    pub findings: Vec<Finding>,
    /// What could not be looked at.
    pub skipped: Vec<String>,
    /// Whether some of that is for a read that failed.
    #[serde(skip)]
    pub is_partial: bool,
}

/// The snapshot, every node's decision, and what stands around them.
pub struct Cluster<'a> {
    pub engine: &'a Engine,
    pub decisions: Vec<(&'a Node, Decision<'a>)>,
    pub around: &'a Surroundings,
    pub pools: Vec<Pool>,
    /// The policies that come from the user's file.
    pub in_file: BTreeSet<Text>,
}

impl<'a> Cluster<'a> {
    pub fn new(engine: &'a Engine, around: &'a Surroundings) -> Self {
        Self {
            engine,
            decisions: snapshot::decisions(engine),
            around,
            pools: around.pools(engine),
            in_file: BTreeSet::new(),
        }
    }

    pub fn trial(&self) -> Trial<'_> {
        Trial::new(self.engine, &self.around.workloads, &self.pools)
    }

    /// Whether the pool's autoscaler, unless the webhook tells it, would take a node with this taint for one that is
    /// finished, and add another.
    pub fn misleads(&self, pool: &Pool, taint: &Taint) -> bool {
        match pool.node_pool() {
            _ if taint.effect == Effect::PreferNoSchedule || pool.next.labels.get(CONTROL_PLANE).is_some() => false,
            Some(name) => self.around.readable_pools().any(|pool| pool.name == *name && !karpenter::knows(pool, taint)),
            None => self.around.autoscalers.iter().any(|autoscaler| !autoscaler.is_startup(&taint.key)),
        }
    }

    /// The live gates whose taint stops scheduling and then goes.
    fn startup_gates(&self) -> impl Iterator<Item = &Gate> {
        let stops = |gate: &Gate| gate.taints().any(|taint| taint.effect != Effect::PreferNoSchedule);
        self.engine.rules().gates.iter().filter(move |gate| !gate.policy.dry_run && !gate.dedicates() && stops(gate))
    }
}

pub async fn run(client: &Client, flags: Flags, format: Option<Format>) -> Result<Outcome> {
    let (settings, gaps) = (snapshot::settings(&flags.settings)?, Gaps::default());
    let (engine, around) = tokio::join!(
        snapshot::take(client, settings, Extent::Cluster),
        Surroundings::read(client, &gaps, Vec::new(), Vec::new())
    );
    let engine = engine?;
    let cluster = Cluster::new(&engine, &around);
    let mut check = Check::default();
    let lease = lease::read(client, &flags.lease).await.unwrap_or_else(|error| {
        check.skipped.push(format!("the operator's Lease: {error}"));
        Lease::Absent
    });
    check.findings.extend(operator::check(client, &cluster, lease).await?);
    check.extend(of_gates(client, &cluster).await);
    if let Some(config) = &engine.rules().settings.nidhogg {
        let finding = |rights::Lack { account, rule }| Finding {
            reason: "RightMissing",
            object: format!("ServiceAccount {account}"),
            message: "taintgate changes no node under it".to_owned(),
            fix: format!("add this RBAC rule: {rule}"),
        };
        let findings =
            rights::missing(client, config).await.map(|lacks| lacks.into_iter().map(finding).collect::<Vec<_>>());
        check.take("Nidhogg's rights", findings.map(Check::from));
    }
    check.findings.extend(autoscaler::uninformed(&cluster));
    check.take("admission", admission::check(client, &cluster, flags.pre_tainted).await);
    output::report(format, &check)?;
    Ok(Outcome::clear_if(check.findings.is_empty()))
}

/// All that does not concern how taintgate itself is installed.
pub async fn of_gates(client: &Client, cluster: &Cluster<'_>) -> Check {
    let parts = [
        gates::policies,
        tolerations::missing,
        tolerations::fragile,
        gates::annotations,
        gates::kept_out,
        gates::bypasses,
        taints::stranded,
    ];
    let mut check = Check::from(parts.into_iter().flat_map(|part| part(cluster)).collect::<Vec<_>>());
    let (contested, pending) = tokio::join!(taints::contested(client, cluster), gates::pending(client, cluster));
    check.take("contested taints", contested.map(Check::from));
    check.take("Pending pods", pending.map(Check::from));
    check.extend(karpenter::check(cluster));
    check.findings.extend(autoscaler::unready(cluster));
    cluster.around.unread.iter().for_each(|why| check.unread(why.clone()));
    check
}

impl From<Vec<Finding>> for Check {
    fn from(findings: Vec<Finding>) -> Self {
        Self { findings, ..Self::default() }
    }
}

impl Check {
    fn take(&mut self, what: &str, part: Result<Self, impl std::fmt::Display>) {
        match part {
            Ok(part) => self.extend(part),
            Err(error) => self.unread(format!("{what}: {error}")),
        }
    }

    fn extend(&mut self, Self { findings, skipped, is_partial }: Self) {
        self.findings.extend(findings);
        self.skipped.extend(skipped);
        self.is_partial |= is_partial;
    }

    pub fn unread(&mut self, why: String) {
        self.is_partial = true;
        if !self.skipped.contains(&why) {
            self.skipped.push(why);
        }
    }
}

impl Finding {
    pub fn of(reason: &'static str, object: String, problem: &Problem) -> Self {
        Self { reason, object, message: problem.cause.clone(), fix: problem.advice().to_owned() }
    }
}

impl Report for Check {
    fn render(&self, page: &mut Page) {
        for finding in &self.findings {
            page.line(0, BAD, finding.reason, &finding.object);
            page.text(2, &finding.message);
            page.fix(2, &finding.fix);
            page.blank();
        }
        self.skipped.iter().for_each(|skipped| page.line(0, WARN, "Not checked:", skipped));
        match self.findings.len() {
            0 => page.line(0, GOOD, "No findings.", ""),
            findings => page.text(0, &format!("{}.", count(findings, "finding"))),
        }
    }
}
