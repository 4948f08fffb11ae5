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
    remediation::{Progress, Request, failed, is_abandoned, progress},
};

use super::{pass::Leader, write};
use crate::wire;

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
    /// `fences` must come from a consistent read that was made before this call.
    pub async fn serve_requests(&mut self, census: &Census<'_>, nodes: &Table<Node>, fences: &BTreeMap<Text, Fence>) {
        let list = async |this: &mut Self| wire::list::<Stored>(&this.client, &all()).await;
        let Some(requests) = self.attempt("list NodeFenceRemediations".to_owned(), None, list).await else { return };
        let (mut wanted, mut is_whole) = (BTreeSet::new(), true);
        for request in requests.iter().filter(|request| request.is_open()) {
            let action = format!("serve the NodeFenceRemediation {}", request.identity().0);
            match self.attempt(action, None, async |this| this.serve(census, nodes, fences, request).await).await {
                Some(node) => wanted.extend(node),
                None if request.begun().is_some() => wanted.extend(request.begun().map(Text::from)),
                None => is_whole = false,
            }
        }
        for fence in fences.values().filter(|fence| is_whole && !wanted.contains(&fence.name)) {
            let (node, end) =
                (nodes.named(&fence.name), Action::Delete("no NodeFenceRemediation asks for it any more"));
            if is_abandoned(fence, self.is_healthy(census, node)) {
                let delete = async |this: &mut Self| write::apply(&this.client, fence, node, &end).await;
                if self.attempt(format!("end the NodeFence {}", fence.name), node, delete).await.is_some() {
                    self.reporter.done(fence, node, &end);
                }
            }
        }
    }

    /// Returns the node, if the request still wants it fenced.
    async fn serve(
        &mut self,
        census: &Census<'_>,
        nodes: &Table<Node>,
        fences: &BTreeMap<Text, Fence>,
        stored: &Stored,
    ) -> Result<Option<Text>, Error> {
        let name = match stored.node(&self.client).await? {
            Ok(name) => name,
            Err(failure) => return stored.report(&self.client, None, &failure).await.map(|()| None),
        };
        let request = Request {
            is_begun: stored.begun().is_some(),
            is_timed_out: stored.metadata.annotations.contains_key(TIMED_OUT),
        };
        // The first look decides for good, so it does not go by the watch.
        let node = match !request.is_begun && is_subdomain(&name) {
            true => wire::node(&self.client, &name).await?,
            false => nodes.named(&name).cloned(),
        };
        let Some(progress) = progress(request, fences.get(&name), self.is_healthy(census, node.as_ref())) else {
            return write::create(&self.client, &name, SOURCE_REMEDIATION).await.map(|()| Some(name));
        };
        // One that finds a NodeFence on its way out waits to open its own.
        let is_begun = request.is_begun
            || fences.get(&name).is_some_and(|fence| !fence.deleting && fence.phase() != Phase::Recovering);
        stored.report(&self.client, is_begun.then_some(&name), &progress).await?;
        Ok(progress.succeeded.is_none().then_some(name))
    }
}
