//! Serves NodeFenceRemediations: finds each one's node, opens its NodeFence, and reports in its conditions.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};
use taintgate_api::fence::{
    SOURCE_REMEDIATION,
    episode::Phase,
    remediation::{NODE_NAME, PROCESSING, SUCCEEDED, TIMED_OUT},
};
use taintgate_base::{Key, Text, Time, selector::is_subdomain, store::Table};
use taintgate_cluster::{
    Client, Error,
    client::Patch,
    watch::{Slim, Target},
};
use taintgate_fence_core::{
    controller::{Action, Census, Fence, Node},
    remediation::{IN_MAINTENANCE, Progress, Request, Subject, failed, is_abandoned, progress},
};

use super::{pass::Leader, write};
use crate::wire;

const NOT_SERVED: &str = "NamespaceNotServed";

pub fn all() -> Target {
    wire::target("nodefenceremediations")
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Stored {
    metadata: Meta,
    status: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Meta {
    name: Text,
    namespace: Text,
    resource_version: String,
    deletion_timestamp: Option<Time>,
    annotations: BTreeMap<String, String>,
    owner_references: Vec<Value>,
}

impl Slim for Stored {
    type Fact = Self;

    fn identity(&self) -> (Key, &str) {
        (Key::new(&self.metadata.namespace, &self.metadata.name), &self.metadata.resource_version)
    }

    fn shrink(self) -> Self {
        self
    }
}

impl Stored {
    fn condition(&self, kind: &str) -> &Value {
        self.status["conditions"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|condition| condition["type"] == kind)
            .unwrap_or(&Value::Null)
    }

    fn is_open(&self) -> bool {
        self.metadata.deletion_timestamp.is_none()
            && !matches!(self.condition(SUCCEEDED)["status"].as_str(), Some("True" | "False"))
    }

    /// The node of a request that has failed, and for which a health check makes no other.
    fn given_up(&self) -> Option<&str> {
        let outcome = self.condition(SUCCEEDED);
        let named = self.begun().or(self.metadata.annotations.get(NODE_NAME).map(String::as_str));
        (outcome["status"] == "False" && outcome["reason"] != IN_MAINTENANCE && outcome["reason"] != NOT_SERVED)
            .then(|| named.unwrap_or(&self.metadata.name))
    }

    /// The node whose NodeFence it has opened.
    fn begun(&self) -> Option<&str> {
        self.status["node"].as_str().filter(|name| !name.is_empty())
    }

    /// The node that it is for, or why there is none here.
    async fn node(&self, client: &Client) -> Result<Result<Text, Progress>, Error> {
        let Meta { name, namespace, annotations, owner_references, .. } = &self.metadata;
        if let Some(node) = self.begun().or(annotations.get(NODE_NAME).map(String::as_str)) {
            return Ok(Ok(node.into()));
        }
        let owner = |kind: &str| owner_references.iter().find(|owner| owner["kind"] == kind);
        let Some(machine) = owner("Machine").filter(|_| owner("NodeHealthCheck").is_none()) else {
            return Ok(Ok(name.clone()));
        };
        let (api, machine) = (machine["apiVersion"].as_str(), machine["name"].as_str());
        let is_path = |api: &&str| {
            api.split_once('/').is_some_and(|(group, version)| is_subdomain(group) && is_subdomain(version))
        };
        let (Some(api), Some(machine)) = (api.filter(is_path), machine.filter(|name| is_subdomain(name))) else {
            return Ok(Err(failed("NodeNotFound", "its owner does not name a Machine")));
        };
        let machines = format!("/apis/{api}/namespaces/{namespace}/machines");
        let machine = wire::find::<Value>(client, &machines, machine).await?.unwrap_or_default();
        let Some(node) = machine["status"]["nodeRef"]["name"].as_str().filter(|name| is_subdomain(name)) else {
            return Ok(Err(failed("NodeNotFound", "its Machine has no Node")));
        };
        // A Machine may belong to another cluster, where a node has the name of one of ours.
        let here = wire::find::<Value>(client, "/api/v1/nodes", node).await?.unwrap_or_default();
        let provider = &machine["spec"]["providerID"];
        Ok(match provider.is_string() && *provider == here["spec"]["providerID"] {
            true => Ok(node.into()),
            false => {
                Err(failed("NodeNotFound", format!("this cluster has no Node {node} with its Machine's providerID")))
            }
        })
    }

    async fn report(&self, client: &Client, node: Option<&str>, progress: &Progress) -> Result<(), Error> {
        let condition = |kind: &str, status: &str| {
            let old = self.condition(kind);
            let since = if old["status"] == status {
                old["lastTransitionTime"].clone()
            } else {
                json!(taintgate_cluster::now().second())
            };
            json!({"type": kind, "status": status, "reason": progress.reason, "message": progress.message, "lastTransitionTime": since})
        };
        let (processing, succeeded) = match progress.succeeded {
            None => ("True", "Unknown"),
            Some(true) => ("False", "True"),
            Some(false) => ("False", "False"),
        };
        let conditions = json!([condition(PROCESSING, processing), condition(SUCCEEDED, succeeded)]);
        if conditions == self.status["conditions"] {
            return Ok(());
        }
        let Meta { name, namespace, resource_version, .. } = &self.metadata;
        let patch = json!({"metadata": {"resourceVersion": resource_version}, "status": {"node": node, "conditions": conditions}});
        client.patch::<IgnoredAny>(&all().within(namespace).status_of(name)?, Patch::Merge, &patch).await.map(drop)
    }
}

impl Leader<'_> {
    /// `fences` must come from a consistent read that was made before this call. Returns those that must not go on,
    /// because no request is known to want them.
    pub async fn serve_requests(
        &mut self,
        census: &Census<'_>,
        nodes: &Table<Node>,
        fences: &BTreeMap<Text, Fence>,
    ) -> BTreeSet<Text> {
        let list = async |this: &mut Self| wire::list::<Stored>(&this.client, &all()).await;
        let requests = self.attempt("list NodeFenceRemediations".to_owned(), None, list).await;
        let mut wanted = BTreeSet::new();
        for request in requests.iter().flatten().filter(|request| request.is_open()) {
            let (action, mut node) = (format!("serve the NodeFenceRemediation {}", request.identity().0), None);
            self.attempt(action, None, async |this| this.serve(census, nodes, fences, request, &mut node).await).await;
            wanted.extend(node.unwrap_or_else(|| request.begun().map(Text::from)));
        }
        if let Some(requests) = &requests {
            let failed: BTreeSet<Text> = requests.iter().filter_map(Stored::given_up).map(Text::from).collect();
            let unfenced =
                failed.iter().filter(|name| !fences.contains_key(*name)).filter_map(|name| nodes.named(name));
            let count = unfenced.filter(|node| self.is_healthy(census, Some(node)) == Some(false)).count();
            self.reporter.metrics.given_up.set(count as i64);
        }
        let mut unwanted = BTreeSet::new();
        for fence in fences.values().filter(|fence| !wanted.contains(&fence.name)) {
            let (node, end) =
                (nodes.named(&fence.name), Action::Delete("no NodeFenceRemediation asks for it any more"));
            if is_abandoned(fence, self.is_healthy(census, node)) {
                unwanted.insert(fence.name.clone());
                let (action, delete) = (format!("end the NodeFence {}", fence.name), async |this: &mut Self| {
                    write::apply(&this.client, fence, node, &end).await
                });
                if requests.is_some() && self.attempt(action, node, delete).await.is_some() {
                    self.reporter.done(fence, node, &end);
                }
            }
        }
        unwanted
    }

    /// Sets `wants` to the node that the request still wants fenced, or to none, as soon as that is known.
    async fn serve(
        &mut self,
        census: &Census<'_>,
        nodes: &Table<Node>,
        fences: &BTreeMap<Text, Fence>,
        stored: &Stored,
        wants: &mut Option<Option<Text>>,
    ) -> Result<(), Error> {
        let namespace = &stored.metadata.namespace;
        let name = if self.namespaces.iter().any(|served| **served == **namespace) {
            stored.node(&self.client).await?
        } else {
            let fix = "add it to the chart's value fence.remediation.namespaces";
            Err(failed(NOT_SERVED, format!("requests in the namespace {namespace} are not served; {fix}")))
        };
        let name = match name {
            Ok(name) => name,
            Err(failure) => {
                *wants = Some(None);
                return stored.report(&self.client, stored.begun(), &failure).await;
            }
        };
        *wants = Some(Some(name.clone()));
        let request = Request {
            is_begun: stored.begun().is_some(),
            is_timed_out: stored.metadata.annotations.contains_key(TIMED_OUT),
        };
        // The first look decides for good, so it does not go by the watch.
        let node = match !request.is_begun && is_subdomain(&name) {
            true => wire::node(&self.client, &name).await?,
            false => nodes.named(&name).cloned(),
        };
        let fence = fences.get(&name);
        let subject = match &node {
            None => Subject::Missing,
            Some(node) if self.is_healthy(census, Some(node)) == Some(true) => Subject::Healthy,
            Some(_) if fence.is_some_and(|fence| !fence.deleting) => Subject::Failing,
            Some(node) => {
                node.maintenance(&self.pods_if_cordoned(node).await?).map_or(Subject::Failing, Subject::InMaintenance)
            }
        };
        let Some(progress) = progress(request, fence, subject) else {
            return write::create(&self.client, &name, SOURCE_REMEDIATION).await;
        };
        *wants = Some(progress.succeeded.is_none().then(|| name.clone()));
        // One that finds a NodeFence on its way out waits to open its own.
        let is_begun =
            request.is_begun || fence.is_some_and(|fence| !fence.deleting && fence.phase() != Phase::Recovering);
        stored.report(&self.client, is_begun.then_some(&name), &progress).await
    }
}
