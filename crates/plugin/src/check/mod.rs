//! `kubectl ntp check`: everything around the gates that would leave a node held or mislead an autoscaler.

mod admission;
mod autoscaler;
mod deployments;
mod gates;
mod karpenter;
mod node_pool;
mod operator;
mod taints;

use anyhow::Result;
use clap::Args;
use serde::Serialize;
use taintgate_cluster::{Client, settings::SettingsFlags};
use taintgate_core::{decide::Decision, engine::Engine, facts::Node, rules::Gate, taint::Effect};

use crate::{
    Outcome,
    lease::{self, Lease},
    output::{self, BAD, Format, GOOD, Page, Report, WARN, count},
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
struct Finding {
    reason: &'static str,
    /// A kind and a name: `DaemonSet kube-system/cilium`.
    object: String,
    message: String,
    fix: String,
}

#[derive(Default, Serialize)]
struct Check {
    findings: Vec<Finding>,
    /// What could not be looked at.
    skipped: Vec<String>,
}

/// The snapshot, and every node's decision.
struct Cluster<'a> {
    engine: &'a Engine,
    decisions: Vec<(&'a Node, Decision<'a>)>,
}

impl Cluster<'_> {
    /// The live gates whose taint stops scheduling and then goes.
    fn startup_gates(&self) -> impl Iterator<Item = &Gate> {
        let stops = |gate: &Gate| gate.taints().any(|taint| taint.effect != Effect::PreferNoSchedule);
        self.engine.rules().gates.iter().filter(move |gate| !gate.policy.dry_run && !gate.dedicates() && stops(gate))
    }
}

pub async fn run(client: &Client, flags: Flags, format: Option<Format>) -> Result<Outcome> {
    let engine = snapshot::take(client, snapshot::settings(&flags.settings)?, Extent::Cluster).await?;
    let cluster = Cluster { engine: &engine, decisions: snapshot::decisions(&engine) };
    let mut check = Check::default();
    let (pending, pools, deployed) =
        tokio::join!(gates::pending(client, &cluster), node_pool::list(client), deployments::find(client));
    let lease = lease::read(client, &flags.lease).await.unwrap_or_else(|error| {
        check.skipped.push(format!("the operator's Lease: {error}"));
        Lease::Absent
    });
    check.findings.extend(operator::check(client, &cluster, lease).await?);
    check.findings.extend(
        [gates::check, gates::bypasses, taints::stranded, taints::unknown].into_iter().flat_map(|part| part(&cluster)),
    );
    check.take("contested taints", taints::contested(client, &cluster).await.map(Check::from));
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
    check.take("Pending pods", pending.map(Check::from));
    let readable: Vec<_> = pools.iter().flatten().flatten().collect();
    check.take("admission", admission::check(client, &cluster, &readable, flags.pre_tainted).await);
    let karpenter = deployed.as_ref().ok().and_then(|deployed| deployed.karpenter);
    check.take("Karpenter NodePools", pools.map(|pools| karpenter::check(&pools, karpenter, &cluster)));
    let autoscaler = async { autoscaler::check(client, deployed?.cluster_autoscalers, &cluster).await };
    check.take("cluster-autoscaler", autoscaler.await.map(Check::from));
    output::report(format, &check)?;
    Ok(Outcome::clear_if(check.findings.is_empty()))
}

impl From<Vec<Finding>> for Check {
    fn from(findings: Vec<Finding>) -> Self {
        Self { findings, skipped: Vec::new() }
    }
}

impl Check {
    fn take(&mut self, what: &str, part: Result<Self, impl std::fmt::Display>) {
        match part {
            Ok(Self { findings, skipped }) => {
                self.findings.extend(findings);
                self.skipped.extend(skipped);
            }
            Err(error) => self.skipped.push(format!("{what}: {error}")),
        }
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
