//! cluster-autoscaler keeps adding nodes unless it knows that a taint means "still starting".

use std::time::Duration;

use serde::de::IgnoredAny;
use taintgate_api::policy::Mode;
use taintgate_cluster::{Client, Error, now, watch::Target};
use taintgate_core::{
    Text,
    facts::{Key, Node},
    taint::Taint,
};

use super::{Cluster, Finding};
use crate::output::{count, some_of};

const STARTUP: &str = "startup-taint.cluster-autoscaler.kubernetes.io/";
const IGNORE: &str = "ignore-taint.cluster-autoscaler.kubernetes.io/";
const STATUS: &str = "status-taint.cluster-autoscaler.kubernetes.io/";
/// Managed autoscalers run out of sight, and leave only this.
const STATUS_MAP: &str = "cluster-autoscaler-status";
/// A node with a startup taint is starting for this long after its creation, and unready from then on.
const STARTING: Duration = Duration::from_secs(15 * 60);

struct Autoscaler {
    object: String,
    /// Absent when it is managed, and takes no flags.
    words: Option<Vec<String>>,
}

impl Autoscaler {
    fn values(&self, flag: &'static str) -> impl Iterator<Item = &str> {
        let words = self.words.as_deref().unwrap_or_default();
        words.iter().enumerate().filter_map(move |(at, word)| {
            match word.trim_start_matches('-').strip_prefix(flag)? {
                "" => words.get(at + 1).map(String::as_str),
                rest => rest.strip_prefix('='),
            }
        })
    }

    fn is_startup(&self, key: &str) -> bool {
        [STARTUP, IGNORE].into_iter().chain(self.values("startup-taint-prefix")).any(|prefix| key.starts_with(prefix))
            || self.values("startup-taint").chain(self.values("ignore-taint")).any(|known| known == key)
    }

    fn is_status(&self, key: &str) -> bool {
        key.starts_with(STATUS) || self.values("status-taint").any(|known| known == key)
    }

    fn or_flag(&self, flag: &str, key: &str) -> String {
        self.words.as_ref().map(|_| format!(", or start cluster-autoscaler with --{flag}={key}")).unwrap_or_default()
    }
}

/// `deployed` are the Deployments that run it, each with its command line.
pub(super) async fn check(
    client: &Client,
    deployed: Vec<(Key, Vec<String>)>,
    cluster: &Cluster<'_>,
) -> Result<Vec<Finding>, Error> {
    let own = |(key, words)| Autoscaler { object: format!("Deployment {key}"), words: Some(words) };
    let mut autoscalers: Vec<Autoscaler> = deployed.into_iter().map(own).collect();
    let maps = Target::all("", "v1", "configmaps").within("kube-system");
    if autoscalers.is_empty() && maps.find::<IgnoredAny>(client, STATUS_MAP).await?.is_some() {
        autoscalers.push(Autoscaler { object: "cluster-autoscaler (managed)".to_owned(), words: None });
    }
    Ok(autoscalers.iter().flat_map(|autoscaler| findings(autoscaler, cluster)).collect())
}

fn findings(autoscaler: &Autoscaler, cluster: &Cluster<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for gate in cluster.startup_gates() {
        let Some(claim) = &gate.policy.claim else { continue };
        let (policy, key, retaint) = (&gate.name, &claim.taint.key, &claim.retaint.key);
        let name = key.rsplit('/').next().unwrap_or_default();
        let mut add =
            |reason, message, fix| findings.push(Finding { reason, object: autoscaler.object.clone(), message, fix });
        if !autoscaler.is_startup(key) {
            add(
                "StartupTaintUnknown",
                format!(
                    "it does not know {key} as a startup taint, so it keeps adding nodes while {policy} holds them"
                ),
                format!(
                    "set taint.key of {policy} to {STARTUP}{name} once its DaemonSets tolerate that{}",
                    autoscaler.or_flag("startup-taint", key)
                ),
            );
        } else if gate.policy.mode == Mode::Continuous
            && (autoscaler.is_startup(retaint) || !autoscaler.is_status(retaint))
        {
            let flag = if retaint == key { String::new() } else { autoscaler.or_flag("status-taint", retaint) };
            add(
                "StatusTaintUnknown",
                format!(
                    "{policy} taints old nodes again with {retaint}, which is no status taint, so it misjudges them"
                ),
                format!(
                    "set retaint.key of {policy} to {STATUS}{name} once its DaemonSets tolerate that, or its mode to \
                     Startup{flag}"
                ),
            );
        }
    }
    findings.extend(unready(autoscaler, cluster));
    findings
}

/// Nodes that are held long after their creation, as after a reboot.
fn unready(autoscaler: &Autoscaler, cluster: &Cluster<'_>) -> Option<Finding> {
    let holds =
        |taint: &Taint| autoscaler.is_startup(&taint.key) && cluster.startup_gates().any(|it| it.has(&taint.id()));
    let is_unready = |node: &&Node| now().since(node.created) > STARTING && node.taints.iter().any(holds);
    let names: Vec<&Text> =
        cluster.decisions.iter().map(|(node, _)| *node).filter(is_unready).map(|it| &it.name).collect();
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
