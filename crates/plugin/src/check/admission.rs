//! Whether a new node would get its taints, asked of the API server with dry runs.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde::Deserialize;
use serde_json::json;
use taintgate_api::keys;
use taintgate_base::{
    Text,
    selector::Selector,
    taint::{Taint, TaintId},
};
use taintgate_cluster::{
    Client, Error,
    meta::Meta,
    now,
    watch::{Slim, Target},
};
use taintgate_core::{
    decide::{Obstacles, admit},
    facts::Node,
    rules::Gate,
};
use taintgate_gate_client::slim;

use super::{Check, Cluster, Finding, node_pool::NodePool};
use crate::{kept_out::joined, lease, rehearsal::pools::labels_for};

/// The API server gives a webhook 30 s at most.
const DEADLINE: Duration = Duration::from_secs(40);
const TURN_ON: &str = "set the chart's webhook.daemonSets.enabled";

#[derive(Deserialize)]
struct Configuration {
    metadata: Meta,
    #[serde(default)]
    webhooks: Vec<Webhook>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Webhook {
    name: String,
    /// A Service or a URL.
    client_config: serde_json::Value,
    #[serde(default)]
    match_conditions: Vec<MatchCondition>,
}

#[derive(Clone, Deserialize)]
struct MatchCondition {
    expression: String,
}

impl Webhook {
    /// Those that the chart has narrowed it to.
    fn namespaces(&self) -> Option<Vec<Text>> {
        let mut lists =
            self.match_conditions.iter().filter_map(|test| test.expression.strip_prefix("request.namespace in "));
        serde_json::from_str(lists.next()?).ok()
    }

    fn is_ours(&self, endpoint: &str) -> bool {
        let paths = [&self.client_config["service"]["path"], &self.client_config["url"]];
        paths.iter().any(|path| path.as_str().is_some_and(|path| path.ends_with(endpoint)))
            && (self.name.contains("taintgate") || self.client_config["service"]["name"] == "taintgate-webhook")
    }
}

/// What the API server is configured to send to the webhook.
pub struct Webhooks {
    /// The names of the configuration and of the entry that send new Nodes.
    nodes: Option<(Text, String)>,
    node_claims: bool,
    /// The entry that sends DaemonSets.
    daemon_sets: Option<Webhook>,
}

impl Webhooks {
    pub(super) async fn read(client: &Client) -> Result<Self, Error> {
        let target = Target::all("admissionregistration.k8s.io", "v1", "mutatingwebhookconfigurations");
        let configurations: Vec<Configuration> = target.items(client).await?;
        let find = |endpoint| {
            configurations
                .iter()
                .find_map(|config| Some((config, config.webhooks.iter().find(|webhook| webhook.is_ours(endpoint))?)))
        };
        Ok(Self {
            nodes: find("/mutate-node").map(|(config, entry)| (config.metadata.name.clone(), entry.name.clone())),
            node_claims: find("/mutate-nodeclaim").is_some(),
            daemon_sets: find("/mutate-daemonset").map(|(_, entry)| entry.clone()),
        })
    }

    /// What the user must do before the namespace's DaemonSets are sent, if anything.
    pub(super) fn to_inject(&self, namespace: &Text) -> Option<String> {
        let Some(entry) = &self.daemon_sets else { return Some(TURN_ON.to_owned()) };
        let is_left_out = entry.namespaces().is_some_and(|sent| !sent.contains(namespace));
        is_left_out.then(|| format!("add {namespace} to the chart's webhook.daemonSets.namespaces"))
    }

    pub fn inform_autoscalers(&self) -> bool {
        self.node_claims
    }

    pub fn gate_nodes(&self) -> bool {
        self.nodes.is_some()
    }
}

/// A Node that is never stored, and the taints that it must get.
struct Probe {
    labels: BTreeMap<Text, Text>,
    taints: Vec<Taint>,
    expected: BTreeSet<TaintId>,
}

/// `pre_tainted` is the user's word that the pools set the taints.
pub(super) async fn check(client: &Client, cluster: &Cluster<'_>, pre_tainted: bool) -> anyhow::Result<Check> {
    let webhook = cluster.around.webhooks.as_ref().map_err(|error| anyhow::anyhow!("{error}"))?.nodes.as_ref();
    if webhook.is_none() && (pre_tainted || cluster.startup_gates().next().is_none()) {
        return Ok(Check::default());
    }
    let unreachable = |configuration, message| Finding {
        reason: "WebhookUnreachable",
        object: format!("MutatingWebhookConfiguration {configuration}"),
        message,
        fix: format!(
            "see that a replica is ready, that the control plane may reach its webhook port, and that the caBundle \
             signs its certificate; the API server's log has the error:\n{}",
            lease::PODS
        ),
    };
    let (mut missing, mut is_answered) = (BTreeSet::new(), false);
    for probe in probes(cluster) {
        let admitted = match (dry_run(client, &probe).await, webhook) {
            (Err(error), Some((name, hook)))
                if error.to_string().contains(&format!("failed calling webhook \"{hook}\"")) =>
            {
                return Ok(vec![unreachable(name, format!("no node can register: {error}"))].into());
            }
            (admitted, _) => admitted?,
        };
        is_answered |= admitted.labels.has(keys::PROBE, keys::PROBE_ANSWERED);
        missing.extend(probe.expected.into_iter().filter(|id| !admitted.carries(id)));
    }
    let finding = match webhook {
        // An answer that differs comes from a replica with other flags, or that is a moment behind.
        Some(_) if is_answered => None,
        Some((name, _)) if missing.is_empty() => Some(unreachable(name, "no replica answered a dry run".to_owned())),
        Some((name, _)) => {
            Some(unreachable(name, format!("in a dry run, a new node did not get {}", joined(&missing))))
        }
        None => {
            let pools: Vec<&NodePool> = cluster.around.readable_pools().collect();
            missing.retain(|id| pools.is_empty() || !pools.iter().all(|pool| sets(pool, id, cluster)));
            (!missing.is_empty()).then(|| no_admission(&missing))
        }
    };
    Ok(Vec::from_iter(finding).into())
}

fn no_admission(missing: &BTreeSet<TaintId>) -> Finding {
    Finding {
        reason: "NoAdmission",
        object: "taintgate".to_owned(),
        message: format!(
            "no webhook or admission policy gives a new node {}, so a workload can land before the operator adds it",
            joined(missing)
        ),
        fix: "set the chart's webhook.enabled; or, if every node pool sets the taint itself, pass --pre-tainted"
            .to_owned(),
    }
}

/// Whether the pool's nodes have the taint from the start, or never need it.
fn sets(pool: &NodePool, id: &TaintId, cluster: &Cluster<'_>) -> bool {
    pool.startup_taints.iter().any(|taint| taint.is(id))
        || !cluster.startup_gates().any(|gate| gate.has(id) && pool.may_be_held_by(gate, cluster))
}

/// As few as show every gate, and one at least.
fn probes(cluster: &Cluster<'_>) -> Vec<Probe> {
    let mut probes: Vec<Probe> = Vec::new();
    for gate in cluster.startup_gates() {
        let is_shown = |probe: &Probe| probe.expected.iter().any(|id| gate.has(id));
        if !probes.iter().any(is_shown) {
            probes.extend(Some(probe(cluster, Some(gate))).filter(is_shown));
        }
    }
    if probes.is_empty() { vec![probe(cluster, None)] } else { probes }
}

/// Like a node that the gate matches. While there is none, it has the labels that the gate's selectors ask for.
fn probe(cluster: &Cluster<'_>, gate: Option<&Gate>) -> Probe {
    let (engine, is_gate) = (cluster.engine, |name: &Text| gate.is_some_and(|gate| gate.name == *name));
    let model = cluster
        .decisions
        .iter()
        .find(|(_, decision)| decision.verdicts.iter().any(|verdict| verdict.matched() && is_gate(&verdict.gate.name)));
    let claimed = gate.and_then(|gate| gate.policy.claim.as_ref()).map(|claim| claim.selector.clone());
    let placed =
        gate.into_iter().flat_map(Gate::daemon_sets).find_map(|need| Some(need.placement.as_ref()?.selector.clone()));
    let (wanted, taints) = match model {
        Some((node, _)) => (
            vec![Selector::from(&node.labels)],
            Obstacles::of(engine.rules(), node).foreign().iter().copied().cloned().collect(),
        ),
        None => (placed.into_iter().chain(claimed).collect(), Vec::new()),
    };
    let mut labels = labels_for(&wanted);
    labels.insert(keys::PROBE.into(), keys::PROBE_SENT.into());
    let node = Node { labels: labels.clone().into(), taints: taints.clone().into(), ..Node::default() };
    let added = admit(engine.rules(), Arc::clone(engine.overrides()), node, now());
    let expected = added.iter().map(Taint::id).filter(|id| cluster.startup_gates().any(|gate| gate.has(id))).collect();
    Probe { labels, taints, expected }
}

async fn dry_run(client: &Client, probe: &Probe) -> Result<Node, Error> {
    let node = json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"generateName": "taintgate-probe-", "labels": probe.labels}, "spec": {"taints": probe.taints},
    });
    let path = format!("{}?dryRun=All", Target::all("", "v1", "nodes").path());
    client.with_deadline(DEADLINE).create(&path, &node).await.map(slim::Node::shrink)
}
