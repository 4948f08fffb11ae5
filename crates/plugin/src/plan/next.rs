//! The next node of each pool: which gates hold it, and whether its autoscaler would wait for it.

use serde::Serialize;
use taintgate_base::Text;
use taintgate_core::decide::Verdict;

use crate::{check::Cluster, rehearsal::Pool};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NextNode {
    pub pool: String,
    pub held_by: Vec<Hold>,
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

/// The policies that are meant count as enforced, whatever their `dryRun`.
pub fn nodes(cluster: &Cluster<'_>, is_meant: &dyn Fn(&Text) -> bool) -> Vec<NextNode> {
    let stage = cluster.trial().enforcing(is_meant).stage();
    // A plan may come before the install, whose webhook tells the autoscalers.
    let is_untold = cluster.around.webhooks.as_ref().is_ok_and(|all| all.gate_nodes() && !all.inform_autoscalers());
    let next = |pool: &Pool| {
        let decision = stage.decide(pool);
        let held = || decision.verdicts.iter().filter(|verdict| verdict.holds_node());
        let surplus = is_untold
            && held().filter_map(|verdict| verdict.gate.taints().next()).any(|taint| cluster.misleads(pool, taint));
        NextNode { pool: pool.name.clone(), held_by: held().map(hold).collect(), surplus }
    };
    cluster.pools.iter().map(next).collect()
}

fn hold(verdict: &Verdict<'_>) -> Hold {
    Hold {
        policy: verdict.gate.name.clone(),
        taint: verdict.gate.taints().next().map(ToString::to_string).unwrap_or_default(),
        waits_for: verdict.unmet().map(|(requirement, _)| requirement.label.clone()).collect(),
    }
}
