//! The next node of each pool: which gates hold it as it joins, and whether its autoscaler would wait for it.

use std::collections::BTreeMap;

use serde::Serialize;
use taintgate_base::Text;
use taintgate_core::{
    decide::{Decision, Verdict},
    rules::need::Reason,
};

use crate::analyse::{Cause, Finding, Snapshot, check::autoscalers::misleads, needs::selectors, rehearsal::Pool};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NextNode {
    pub pool: String,
    pub held_by: Vec<Hold>,
    /// The gates that close only once it has got a label.
    pub held_later_by: Vec<Hold>,
    /// Whether an autoscaler would add more nodes while it is held.
    pub surplus: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Hold {
    pub policy: Text,
    pub taint: String,
    pub waits_for: Vec<Text>,
}

/// The policies that are meant count as enforced, whatever their `dryRun`. The findings are of those that close late.
pub fn nodes(snapshot: &Snapshot<'_>, is_meant: &dyn Fn(&Text) -> bool) -> (Vec<NextNode>, Vec<Finding>) {
    let (stage, around) = (snapshot.trial().enforcing(is_meant).stage(), snapshot.around);
    // A plan may come before the install, whose webhook tells the autoscalers.
    let is_untold = around.is_installed() && around.webhooks.as_ref().is_some_and(|webhooks| !webhooks.node_claims);
    let (mut next_nodes, mut late) = (Vec::new(), BTreeMap::<_, Vec<String>>::new());
    for pool in snapshot.pools() {
        let (joining, settled) = (stage.decide(&pool.joining), stage.decide(&pool.next));
        let (held, later): (Vec<&Verdict<'_>>, Vec<_>) = settled
            .verdicts
            .iter()
            .filter(|verdict| verdict.holds_node())
            .partition(|verdict| holds(&joining, verdict));
        for verdict in later.iter().filter(|verdict| is_meant(&verdict.gate.name)) {
            if let Some(cause) = late_label(snapshot, pool, verdict) {
                late.entry((&verdict.gate.name, cause)).or_default().push(pool.name.clone());
            }
        }
        let surplus = is_untold
            && held
                .iter()
                .filter_map(|verdict| verdict.gate.taints().next())
                .any(|taint| misleads(snapshot, pool, taint));
        let [held_by, held_later_by] = [held, later].map(|verdicts| verdicts.into_iter().map(hold).collect());
        next_nodes.push(NextNode { pool: pool.name.clone(), held_by, held_later_by, surplus });
    }
    let finding = |((policy, (requirement, label)), pools)| {
        Finding::new(format!("NodeTaintPolicy {policy}"), Cause::HeldTooLate { requirement, label, pools }, [])
    };
    (next_nodes, late.into_iter().map(finding).collect())
}

/// A hold for labels that may still arrive ends with the node's initialization, and does not wait for a vendor's.
fn holds(joining: &Decision<'_>, settled: &Verdict<'_>) -> bool {
    let lasts =
        |verdict: &Verdict<'_>| verdict.unmet().any(|(_, reason)| !matches!(reason, Reason::LabelsPending { .. }));
    joining.verdict(&settled.gate.name).is_some_and(|verdict| verdict.holds_node() && lasts(verdict))
}

/// What applies to the pool's nodes only once they have a label, and that label.
fn late_label(snapshot: &Snapshot<'_>, pool: &Pool, verdict: &Verdict<'_>) -> Option<(Text, Text)> {
    let is_late = |key: &&Text| pool.next.labels.get(key) != pool.joining.labels.get(key);
    let own = verdict.gate.policy.claim.iter().flat_map(|claim| &claim.selector.0).map(|test| &test.key).find(is_late);
    let of_an_agent = || {
        snapshot.agents(verdict.gate).into_iter().filter(|agent| agent.placement.targets(&pool.next)).find_map(
            |agent| {
                let label = selectors(agent).flat_map(|selector| &selector.0).map(|test| &test.key).find(is_late)?;
                Some((agent.id.to_string().into(), label.clone()))
            },
        )
    };
    own.map(|label| ("it".into(), label.clone())).or_else(of_an_agent)
}

fn hold(verdict: &Verdict<'_>) -> Hold {
    Hold {
        policy: verdict.gate.name.clone(),
        taint: verdict.gate.taints().next().map(ToString::to_string).unwrap_or_default(),
        waits_for: verdict.unmet().map(|(requirement, _)| requirement.label.clone()).collect(),
    }
}
