//! What an autoscaler makes of a held node.

use std::time::Duration;

use serde::de::IgnoredAny;
use taintgate_base::{Text, taint::Taint};
use taintgate_cluster::{Client, Error, now, watch::Target};
use taintgate_core::{facts::Node, rules::Gate};

use super::{Cluster, Finding};
use crate::{
    output::{count, some_of},
    workload::Id,
};

const STARTUP: &str = "startup-taint.cluster-autoscaler.kubernetes.io/";
const IGNORE: &str = "ignore-taint.cluster-autoscaler.kubernetes.io/";
/// Managed autoscalers run out of sight, and leave only this.
const STATUS_MAP: &str = "cluster-autoscaler-status";
/// A node with a startup taint is starting for this long after its creation, and unready from then on.
const STARTING: Duration = Duration::from_secs(15 * 60);

pub struct Autoscaler {
    object: String,
    /// Its command line. A managed one takes no flags.
    words: Vec<String>,
}

impl Autoscaler {
    pub(super) fn deployed(deployment: &Id, words: &[String]) -> Self {
        Self { object: deployment.to_string(), words: words.to_vec() }
    }

    pub(super) fn managed() -> Self {
        Self { object: "cluster-autoscaler (managed)".to_owned(), words: Vec::new() }
    }

    fn values(&self, flag: &'static str) -> impl Iterator<Item = &str> {
        let words = &self.words;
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
}

pub(super) async fn leaves_a_status(client: &Client) -> Result<bool, Error> {
    let maps = Target::all("", "v1", "configmaps").within("kube-system");
    Ok(maps.find::<IgnoredAny>(client, STATUS_MAP).await?.is_some())
}

/// Gates whose keys an autoscaler does not know, in a cluster whose webhook does not tell it.
pub(super) fn uninformed(cluster: &Cluster<'_>) -> Vec<Finding> {
    let finding = |gate: &Gate| {
        let taint = gate.taints().next()?;
        let misled = cluster.pools.iter().filter(|pool| gate.selects(&pool.next) && cluster.misleads(pool, taint));
        let misled: Vec<&String> = misled.map(|pool| &pool.name).collect();
        (!misled.is_empty()).then(|| Finding {
            reason: "StartupTaintUnknown",
            object: format!("NodeTaintPolicy {}", gate.name),
            message: format!(
                "no webhook tells the autoscaler of {} that {} will go, so it adds nodes while one is held",
                some_of(misled),
                taint.id()
            ),
            fix: "set the chart's webhook.enabled, or give the autoscaler that key as a startup taint".to_owned(),
        })
    };
    let is_told = cluster.around.webhooks.as_ref().map_or(true, |webhooks| webhooks.inform_autoscalers());
    cluster.startup_gates().filter(|_| !is_told).filter_map(finding).collect()
}

/// Nodes that are held long after their creation.
pub(super) fn unready(cluster: &Cluster<'_>) -> Option<Finding> {
    let autoscaler = cluster.around.autoscalers.first()?;
    let holds = |taint: &Taint| {
        taint.is_marker()
            || (autoscaler.is_startup(&taint.key) && cluster.startup_gates().any(|gate| gate.has(&taint.id())))
    };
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
        fix: format!("fix what these nodes wait for; to see it:\nkubectl ntp why {first}"),
    })
}
