//! How taintgate is installed: what is sent to its webhook, and what comes of a dry run.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use taintgate_base::Text;
use taintgate_cluster::{
    Client, Error,
    meta::Meta,
    watch::{Slim, Target},
};
use taintgate_core::facts::Node;
use taintgate_gate_client::slim;

use crate::analyse::{Webhooks, check::admission::Probe};

/// The API server gives a webhook 30 s at most.
const DEADLINE: Duration = Duration::from_secs(40);

#[derive(Deserialize)]
struct Configuration {
    metadata: Meta,
    #[serde(default)]
    webhooks: Vec<Webhook>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Webhook {
    name: String,
    /// A Service or a URL.
    client_config: Value,
    #[serde(default)]
    match_conditions: Vec<Value>,
}

impl Webhook {
    /// Those that the chart has narrowed it to.
    fn namespaces(&self) -> Option<Vec<Text>> {
        let mut lists = self
            .match_conditions
            .iter()
            .filter_map(|test| test["expression"].as_str()?.strip_prefix("request.namespace in "));
        serde_json::from_str(lists.next()?).ok()
    }

    fn is_ours(&self, endpoint: &str) -> bool {
        let paths = [&self.client_config["service"]["path"], &self.client_config["url"]];
        paths.iter().any(|path| path.as_str().is_some_and(|path| path.ends_with(endpoint)))
            && (self.name.contains("taintgate") || self.client_config["service"]["name"] == "taintgate-webhook")
    }
}

pub async fn webhooks(client: &Client) -> Result<Webhooks, Error> {
    let all: Vec<Configuration> =
        Target::all("admissionregistration.k8s.io", "v1", "mutatingwebhookconfigurations").items(client).await?;
    let find = |endpoint| {
        all.iter().find_map(|config| Some((config, config.webhooks.iter().find(|webhook| webhook.is_ours(endpoint))?)))
    };
    let daemon_sets = find("/mutate-daemonset");
    Ok(Webhooks {
        nodes: find("/mutate-node").map(|(config, entry)| (config.metadata.name.clone(), entry.name.clone())),
        node_claims: find("/mutate-nodeclaim").is_some(),
        daemon_sets: daemon_sets.is_some(),
        namespaces: daemon_sets.and_then(|(_, entry)| entry.namespaces()),
    })
}

/// The Nodes as they would be stored, or else the API server's refusal because it cannot call the webhook.
pub async fn dry_runs(
    client: &Client,
    webhooks: &Webhooks,
    probes: &[Probe],
) -> Result<Result<Vec<Node>, String>, Error> {
    let (path, mut admitted) = (format!("{}?dryRun=All", Target::all("", "v1", "nodes").path()), Vec::new());
    let failure = webhooks.nodes.as_ref().map(|(_, entry)| format!("failed calling webhook \"{entry}\""));
    for Probe { labels, taints, .. } in probes {
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"generateName": "taintgate-probe-", "labels": labels}, "spec": {"taints": taints}});
        match client.with_deadline(DEADLINE).create::<slim::Node>(&path, &node).await {
            Err(error) if failure.as_ref().is_some_and(|failure| error.to_string().contains(failure)) => {
                return Ok(Err(error.to_string()));
            }
            node => admitted.push(node?.shrink()),
        }
    }
    Ok(Ok(admitted))
}
