//! The scene that the end-to-end tests share: a control plane, the operator behind a proxy, and words to assert with.

pub mod joins;

use std::{ops::Deref, time::Duration};

use serde_json::{Value, json};
use taintgate_testbed::{
    Cluster, Operator, Proxy,
    api::{self, NODES, POLICIES, text},
    cluster::Options,
    eventually,
    fixtures::{condition_of, taints},
    history::History,
    operator::binary,
    process::Output,
    repository,
    wait::found,
};

/// What nearly every test needs.
pub mod prelude {
    pub use std::time::{Duration, Instant};

    pub use serde_json::{Value, json};
    pub use taintgate_testbed::{
        Cluster, Fault, Operator, Proxy,
        api::{self, NODES, OVERRIDES, PODS, POLICIES, items, text},
        cluster::Options,
        eventually,
        fixtures::*,
        history::History,
        stays,
        wait::found,
    };

    pub use crate::{NONE, QUIET, World};
}

/// No taints.
pub const NONE: [&str; 0] = [];
/// How long a test watches for something that must not happen, once the operator has had its cue.
pub const QUIET: Duration = Duration::from_millis(1500);

/// A cluster, and the operator running under the RBAC of `deploy/`.
pub struct World {
    operator: Option<Operator>,
    /// All of the operator's requests pass through it.
    pub proxy: Proxy,
    /// Every revision of every Node.
    pub nodes: History,
    pub cluster: Cluster,
}

impl Deref for World {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl World {
    pub async fn start() -> Self {
        Self::with(Options::default()).await
    }

    pub async fn with(options: Options) -> Self {
        let mut world = Self::idle(options).await;
        world.start_operator(&[]).await;
        world
    }

    /// The same with the operator not yet running.
    pub async fn idle(options: Options) -> Self {
        Self::around(Cluster::shared(options).await).await
    }

    /// The same around any cluster.
    pub async fn around(cluster: Cluster) -> Self {
        Self {
            operator: None,
            proxy: Proxy::start(&cluster).await,
            nodes: History::record(&cluster.api, NODES).await,
            cluster,
        }
    }

    pub fn operator(&self) -> &Operator {
        self.operator.as_ref().expect("a running operator")
    }

    /// Starts the operator, after killing the one that runs, and waits until it is ready.
    pub async fn start_operator(&mut self, args: &[&str]) {
        self.kill_operator();
        self.operator = Some(Operator::start(&self.cluster, &self.proxy.url, args).await);
    }

    /// Starts the operator and does not wait for it.
    pub async fn spawn_operator(&mut self, args: &[&str]) {
        self.kill_operator();
        self.operator = Some(Operator::spawn(&self.cluster, &self.operator_kubeconfig(&self.proxy.url).await, args));
    }

    pub fn kill_operator(&mut self) {
        self.operator = None;
    }

    /// Applies objects in order.
    pub async fn apply(&self, objects: impl IntoIterator<Item = Value>) {
        for object in objects {
            self.api.apply(&object).await;
        }
    }

    /// Applies objects in order, and waits until the operator has reported on each policy among them.
    pub async fn enforce(&self, objects: impl IntoIterator<Item = Value>) {
        let objects: Vec<Value> = objects.into_iter().collect();
        self.apply(objects.clone()).await;
        for policy in objects.iter().filter(|object| object["kind"] == "NodeTaintPolicy") {
            self.observed(api::name(policy)).await;
        }
    }

    pub async fn policy(&self, name: &str) -> Value {
        self.api.get(&format!("{POLICIES}/{name}")).await
    }

    /// Waits until the policy's status describes its present spec.
    pub async fn observed(&self, name: &str) -> Value {
        let current = |policy: &Value| {
            !policy.is_null() && policy["status"]["observedGeneration"] == policy["metadata"]["generation"]
        };
        found(&format!("the status of {name}"), async || Some(self.policy(name).await).filter(current)).await
    }

    /// Merges into a policy's spec.
    pub async fn edit_policy(&self, name: &str, spec: Value) {
        self.api.patch(&format!("{POLICIES}/{name}"), &json!({"spec": spec})).await;
    }

    pub async fn delete_policy(&self, name: &str) {
        self.api.delete(&format!("{POLICIES}/{name}")).await;
    }

    /// Sets a node's label, or removes it.
    pub async fn label(&self, node: &str, key: &str, value: Option<&str>) {
        self.api.patch(&format!("{NODES}/{node}"), &json!({"metadata": {"labels": {key: value}}})).await;
    }

    /// See [`taints`].
    pub async fn taints(&self, node: &str) -> Vec<String> {
        taints(&self.node(node).await)
    }

    /// Waits until the node has exactly these taints, in sorted order.
    pub async fn expect_taints<const N: usize>(&self, node: &str, expected: [&str; N]) {
        eventually(&format!("the taints of {node}"), expected, async || self.taints(node).await).await;
    }

    /// The node's taints through all of its revisions, each set joined by commas, without repeats.
    pub async fn taint_history(&self, node: &str) -> Vec<String> {
        let mut sets: Vec<String> =
            self.nodes.of(node).await.iter().map(|revision| taints(revision).join(",")).collect();
        sets.dedup();
        sets
    }

    /// The names of the nodes that carry the taint.
    pub async fn carrying(&self, taint: &str) -> Vec<String> {
        let nodes = self.api.list(NODES).await;
        nodes
            .iter()
            .filter(|node| taints(node).iter().any(|carried| carried == taint))
            .map(|node| api::name(node).to_owned())
            .collect()
    }

    /// Waits for `status.nodes`: matched, ready, tainted, stranded.
    pub async fn expect_counts(&self, policy: &str, [matched, ready, tainted, stranded]: [u32; 4]) {
        let expected = json!({"matched": matched, "ready": ready, "tainted": tainted, "stranded": stranded});
        eventually(&format!("the counts of {policy}"), expected, async || {
            self.policy(policy).await["status"]["nodes"].take()
        })
        .await;
    }

    /// Waits for a policy's condition to have this status and reason, and returns its message.
    pub async fn expect_condition(&self, policy: &str, kind: &str, status: &str, reason: &str) -> String {
        let field = async |name: &str| text(&condition_of(&self.policy(policy).await, kind)[name]).to_owned();
        let both = async || [field("status").await, field("reason").await];
        eventually(&format!("{kind} of {policy}"), [status, reason], both).await;
        field("message").await
    }

    /// Waits until the policy lists the node as waiting for this reason, and returns the entry.
    pub async fn expect_waiting(&self, policy: &str, node: &str, reason: &str) -> Value {
        let entry = async || {
            api::items(&self.policy(policy).await["status"]["waiting"])
                .iter()
                .find(|entry| entry["node"] == node)
                .cloned()
        };
        eventually(&format!("why {node} waits"), reason, async || entry().await.unwrap_or_default()["reason"].take())
            .await;
        entry().await.unwrap_or_default()
    }

    /// Waits for an Event on the object whose message contains the text, and returns it.
    pub async fn expect_event(&self, object: &str, reason: &str, containing: &str) -> Value {
        let path = format!("/api/v1/events?fieldSelector=involvedObject.name%3D{object},reason%3D{reason}");
        let event =
            async || self.api.list(&path).await.into_iter().find(|event| text(&event["message"]).contains(containing));
        found(&format!("a {reason} Event on {object} with {containing:?}"), event).await
    }

    /// Asserts that the operator makes no further write to a node for a while.
    pub async fn expect_no_node_writes(&self, time: Duration) {
        taintgate_testbed::stays("the number of node writes", self.proxy.node_writes(), time, async || {
            self.proxy.node_writes()
        })
        .await;
    }
}

impl Drop for World {
    /// Every test thereby shows that the RBAC suffices.
    fn drop(&mut self) {
        let forbidden: Vec<_> = self.proxy.calls().into_iter().filter(|call| call.status == Some(403)).collect();
        assert!(std::thread::panicking() || forbidden.is_empty(), "the operator lacks a right: {forbidden:#?}");
    }
}

/// Runs `kubectl ntp` as an administrator.
pub async fn ntp(cluster: &Cluster, args: &[&str]) -> Output {
    ntp_with_input(cluster, args, "").await
}

pub async fn ntp_with_input(cluster: &Cluster, args: &[&str], input: &str) -> Output {
    let mut command = cluster.command(binary("kubectl-ntp"));
    command.args(args).arg("--kubeconfig").arg(&cluster.kubeconfig);
    Output::of(command, input).await
}

/// Asserts that the text holds each of the parts.
#[track_caller]
pub fn assert_says(text: &str, parts: &[&str]) {
    let flat = |text: &str| text.replace("\n# ", " ").split_whitespace().collect::<Vec<_>>().join(" ");
    for part in parts {
        assert!(flat(text).contains(&flat(part)), "{part:?} is not in:\n{text}");
    }
}

/// The policy that the README tells a new user to apply.
pub fn readme_policy() -> Value {
    let readme = std::fs::read_to_string(repository("README.md")).expect("read the README");
    let blocks = readme.split("```yaml\n").skip(1).filter_map(|rest| Some(rest.split_once("```")?.0));
    blocks.flat_map(api::documents).find(|object| object["kind"] == "NodeTaintPolicy").expect("the README's policy")
}

/// Installs a CRD of Karpenter's that takes any field.
pub async fn install_karpenter_kind(cluster: &Cluster, kind: &str) {
    let (plural, schema) =
        (format!("{}s", kind.to_lowercase()), json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}));
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.karpenter.sh")},
        "spec": {"group": "karpenter.sh", "scope": "Cluster", "names": {"kind": kind, "plural": plural}, "versions": [version]},
    });
    cluster.api.apply(&crd).await;
    found("the CRD", async || cluster.api.try_get(&format!("/apis/karpenter.sh/v1/{plural}")).await.ok()).await;
}
