//! cluster-autoscaler keeps adding nodes unless it knows that a taint means "still starting".

use std::time::Duration;

use serde::de::IgnoredAny;
use taintgate_api::policy::Mode;
use taintgate_base::{Text, taint::Taint};
use taintgate_cluster::{Client, Error, now, watch::Target};
use taintgate_core::{facts::Node, rules::Gate};

use super::{
    Cluster, Finding,
    keys::{STARTUP, STATUS, under},
};
use crate::{
    output::{count, some_of},
    rehearsal::pools::KARPENTER,
    workload::Id,
};

const IGNORE: &str = "ignore-taint.cluster-autoscaler.kubernetes.io/";
/// Managed autoscalers run out of sight, and leave only this.
const STATUS_MAP: &str = "cluster-autoscaler-status";
/// A node with a startup taint is starting for this long after its creation, and unready from then on.
const STARTING: Duration = Duration::from_secs(15 * 60);

pub struct Autoscaler {
    object: String,
    /// Absent when it is managed, and takes no flags.
    words: Option<Vec<String>>,
}

impl Autoscaler {
    /// `words` are those of its command line.
    pub(super) fn deployed(deployment: &Id, words: &[String]) -> Self {
        Self { object: deployment.to_string(), words: Some(words.to_vec()) }
    }

    pub(super) fn managed() -> Self {
        Self { object: "cluster-autoscaler (managed)".to_owned(), words: None }
    }

    fn values(&self, flag: &'static str) -> impl Iterator<Item = &str> {
        let words = self.words.as_deref().unwrap_or_default();
        words.iter().enumerate().filter_map(move |(at, word)| {
            match word.trim_start_matches('-').strip_prefix(flag)? {
                "" => words.get(at + 1).map(String::as_str),
                rest => rest.strip_prefix('='),
            }
        })
    }

    pub(super) fn is_startup(&self, key: &str) -> bool {
        [STARTUP, IGNORE].into_iter().chain(self.values("startup-taint-prefix")).any(|prefix| key.starts_with(prefix))
            || self.values("startup-taint").chain(self.values("ignore-taint")).any(|known| known == key)
    }

    fn is_status(&self, key: &str) -> bool {
        key.starts_with(STATUS) || self.values("status-taint").any(|known| known == key)
    }
}

pub(super) async fn leaves_a_status(client: &Client) -> Result<bool, Error> {
    let maps = Target::all("", "v1", "configmaps").within("kube-system");
    Ok(maps.find::<IgnoredAny>(client, STATUS_MAP).await?.is_some())
}

pub(super) fn check(cluster: &Cluster<'_>) -> Vec<Finding> {
    let of = |autoscaler| {
        let gates = cluster.startup_gates().filter(|gate| !is_for_karpenter(gate));
        gates.filter_map(move |gate| misread(autoscaler, gate, cluster)).chain(unready(autoscaler, cluster))
    };
    cluster.around.autoscalers.iter().flat_map(of).collect()
}

/// Whether it selects none but Karpenter's nodes.
pub(super) fn is_for_karpenter(gate: &Gate) -> bool {
    let mut tests = gate.policy.claim.iter().flat_map(|claim| &claim.selector.0);
    tests.any(|test| test.key == KARPENTER && !test.accepts(None))
}

fn misread(autoscaler: &Autoscaler, gate: &Gate, cluster: &Cluster<'_>) -> Option<Finding> {
    let claim = gate.policy.claim.as_ref()?;
    let (policy, key, retaint) = (&gate.name, &claim.taint.key, &claim.retaint.key);
    let is_status = !autoscaler.is_startup(retaint) && autoscaler.is_status(retaint);
    let status = (gate.policy.mode == Mode::Continuous && !is_status).then(|| under(STATUS, key));
    let object = autoscaler.object.clone();
    if autoscaler.is_startup(key) {
        let message =
            format!("{policy} taints old nodes again with {retaint}, which is no status taint, so it misjudges them");
        let fix = cluster.rekeying(gate, None, Some(status?)).map_or_else(
            || "gate these nodes with a NodeTaintPolicy that sets retaint.key, or the mode Startup".to_owned(),
            |steps| {
                format!("give those nodes a status key; the tolerations for it come first, and roll the pods:{steps}")
            },
        );
        return Some(Finding { reason: "StatusTaintUnknown", object, message, fix });
    }
    let message =
        format!("it does not know {key} as a startup taint, so it keeps adding nodes while {policy} holds them");
    let fix = match cluster.rekeying(gate, Some(under(STARTUP, key)), status) {
        _ if cluster.around.readable_pools().any(|pool| pool.may_be_held_by(gate, cluster)) => format!(
            "no key suits both it and Karpenter; keep {policy} to the nodes that have the label {KARPENTER}, and give \
             the others a policy with a key under {STARTUP}, as `kubectl ntp init` does"
        ),
        Some(steps) => format!(
            "use keys that it knows, also in any pool or admission policy that sets this one; the tolerations for them \
             come first, and roll the pods:{steps}"
        ),
        None => format!("start cluster-autoscaler with --startup-taint={key}, or use a key under {STARTUP}"),
    };
    Some(Finding { reason: "StartupTaintUnknown", object, message, fix })
}

/// Nodes that are held long after their creation, as after a reboot.
fn unready(autoscaler: &Autoscaler, cluster: &Cluster<'_>) -> Option<Finding> {
    let holds =
        |taint: &Taint| autoscaler.is_startup(&taint.key) && cluster.startup_gates().any(|gate| gate.has(&taint.id()));
    let is_unready = |node: &&Node| now().since(node.created) > STARTING && node.taints.iter().any(holds);
    let names: Vec<&Text> =
        cluster.decisions.iter().map(|(node, _)| *node).filter(is_unready).map(|node| &node.name).collect();
    let first = names.first()?;
    Some(Finding {
        reason: "HeldAsUnready",
        object: autoscaler.object.clone(),
        message: format!(
            "it counts {} of {} as unready, for a startup taint at over 15 minutes old: {}. By default it removes \
             such a node after 20 minutes, and halts above 45%",
            names.len(),
            count(cluster.decisions.len(), "node"),
            some_of(&names)
        ),
        fix: format!(
            "reboot no more nodes until these are released; to see what one waits for:\nkubectl ntp why {first}"
        ),
    })
}
