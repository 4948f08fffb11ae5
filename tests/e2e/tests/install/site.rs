//! A cluster that has never seen taintgate, and the real Helm to install it with.

use std::ops::Deref;

use taintgate_e2e::prelude::*;
use taintgate_testbed::{helm::helm, process::Output, repository};

use crate::pods::{self, Replica};

/// Not the usual one, so that a namespace written into a template shows.
pub const NAMESPACE: &str = "gates";
pub const GATE: &str = "taintgate.dev/network";
pub const SYSTEM: &str = "example.com/system";
const CHART: &str = "deploy/helm/taintgate";

/// A whole control plane that also runs Deployments and Jobs.
pub fn with_workloads() -> Options {
    let mut options = Options { install: false, ..Options::default() };
    options.controllers.extend(["deployment-controller", "replicaset-controller", "job-controller"]);
    options
}

/// Values for a policy that waits for the DaemonSet `agent`.
pub fn gated() -> Value {
    json!({"policies": {"network": policy("network", &["agent"]).prompt()["spec"]}})
}

pub struct Site(pub World);

impl Deref for Site {
    type Target = World;

    fn deref(&self) -> &World {
        &self.0
    }
}

impl Site {
    /// Starts a cluster in which [`NAMESPACE`] enforces the restricted pod security profile.
    pub async fn start(options: Options) -> Self {
        let world = World::idle(options).await;
        world.api.create(&namespace(NAMESPACE).labelled("pod-security.kubernetes.io/enforce", "restricted")).await;
        let refusal = world.api.dry_run(&pod("careless").in_namespace(NAMESPACE)).await.expect_err("a refusal");
        assert!(refusal.message.contains("violates PodSecurity"), "{refusal:?}");
        Self(world)
    }

    pub async fn helm(&self, args: &[&str], input: &str) -> Output {
        self.helm_in(NAMESPACE, args, input).await
    }

    /// Runs `helm install` or `helm upgrade`, which must give no warning.
    pub async fn release(&self, verb: &str, values: Value) {
        let chart = repository(CHART);
        let output = self.helm(&[verb, "gate", &chart.to_string_lossy(), "--values=-"], &with_image(values)).await;
        assert!(!output.stderr.contains("Warning:"), "{}", output.stderr);
        output.ok();
    }

    /// Installs the chart with these values, and starts the replica that the API server calls, on the node `system`.
    /// Only what tolerates [`SYSTEM`] runs there.
    pub async fn install(values: Value) -> (Self, Replica) {
        let site = Self::start(with_workloads()).await;
        site.join(node("system").tainted(&[SYSTEM])).await;
        site.release("install", values).await;
        let replica = site.replica().await;
        let probe = node("probe").labelled("taintgate.dev/probe", "sent");
        let answered =
            async || site.api.dry_run(&probe).await.unwrap()["metadata"]["labels"]["taintgate.dev/probe"].take();
        eventually("the webhook", "answered", answered).await;
        (site, replica)
    }

    pub async fn replica(&self) -> Replica {
        Replica::start(self, &pods::scheduled(self, "operator", 2).await[0], true).await
    }

    /// Waits until admission gives a new node like this one exactly these taints.
    pub async fn expect_admitted<const N: usize>(&self, node: &Value, expected: [&str; N]) {
        let admitted =
            async || self.api.dry_run(node).await.map(|node| taints(&node)).unwrap_or_else(|error| vec![error.message]);
        eventually("the taints of a new node", expected, admitted).await;
    }
}

/// Runs `helm template`, which knows no cluster.
pub async fn template(values: Value, flags: &[&str]) -> Output {
    let mut helm = helm();
    helm.args(["template", "gate"]).arg(repository(CHART));
    helm.args(["--namespace", NAMESPACE, "--kube-version=1.30.0", "--values=-"]).args(flags);
    Output::of(helm, &with_image(values)).await
}

/// The only object of this kind and name.
#[track_caller]
pub fn the<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    let found: Vec<_> = objects.iter().filter(|object| object["kind"] == kind && api::name(object) == name).collect();
    assert_eq!(found.len(), 1, "objects of kind {kind} named {name}");
    found[0]
}

fn with_image(values: Value) -> String {
    json!({"image": {"repository": "example.invalid/taintgate"}}).merged(values).to_string()
}
