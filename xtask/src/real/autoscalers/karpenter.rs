//! Karpenter's kwok provider, with one NodePool that has no node yet.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use taintgate_e2e::prelude::*;
use taintgate_testbed::{ports::Port, process::Process};

use super::{Autoscaler::Karpenter, Flags, Policy, Setup};

const POOL: &str = "/apis/karpenter.sh/v1/nodepools/default";
const UNKNOWN: Option<&str> = Some("StartupTaintUnknown");
const PLAIN: Setup =
    Setup { name: "", policy: Policy::Defaults, agent_needs: &[], autoscaler: Karpenter("{}"), finding: None };

pub const SETUPS: &[Setup] = &[
    Setup { name: "readme", policy: Policy::Readme, ..PLAIN },
    Setup { name: "recipe-readiness", policy: Policy::Example("examples/karpenter-readiness.yaml"), ..PLAIN },
    Setup {
        name: "recipe-startup-taints",
        policy: Policy::Example("examples/karpenter.yaml"),
        autoscaler: Karpenter(
            r#"{"startupTaints": [{"key": "taintgate.dev/karpenter-agents", "effect": "NoSchedule"}]}"#,
        ),
        ..PLAIN
    },
    Setup { name: "trap-default-key", finding: UNKNOWN, ..PLAIN },
    Setup {
        name: "trap-other-recipe",
        policy: Policy::Example("examples/cluster-autoscaler.yaml"),
        finding: UNKNOWN,
        ..PLAIN
    },
    Setup {
        name: "trap-other-effect",
        autoscaler: Karpenter(r#"{"startupTaints": [{"key": "taintgate.dev/network", "effect": "PreferNoSchedule"}]}"#),
        finding: UNKNOWN,
        ..PLAIN
    },
    Setup {
        name: "trap-providers-label",
        agent_needs: &[("kwok.x-k8s.io/node", "fake")],
        autoscaler: Karpenter(
            r#"{"requirements": [{"key": "karpenter.kwok.sh/instance-cpu", "operator": "Gte", "values": ["2"]}]}"#,
        ),
        finding: UNKNOWN,
        ..PLAIN
    },
    Setup {
        name: "trap-dedicated",
        policy: Policy::Example("examples/dedicated-pool.yaml"),
        autoscaler: Karpenter(
            r#"{"requirements": [{"key": "example.com/pool", "operator": "In", "values": ["database"]}]}"#,
        ),
        finding: Some("DedicationUnknown"),
        ..PLAIN
    },
];

/// The CRDs in the folder's YAML files.
pub fn crds(folder: &Path) -> Result<Vec<Value>> {
    let files = fs::read_dir(folder).with_context(|| format!("--karpenter-crds: cannot read {}", folder.display()))?;
    let mut crds = Vec::new();
    for file in files
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "yaml"))
    {
        let objects = fs::read_to_string(&file).map_err(anyhow::Error::from).and_then(|yaml| api::try_documents(&yaml));
        let objects = objects.with_context(|| format!("--karpenter-crds: cannot read {}", file.display()))?;
        crds.extend(objects.into_iter().filter(|object| object["kind"] == "CustomResourceDefinition"));
    }
    for kind in ["NodePool", "NodeClaim", "KWOKNodeClass"] {
        ensure!(
            crds.iter().any(|crd| crd["spec"]["names"]["kind"] == kind),
            "--karpenter-crds: {} has no CRD for {kind}; name kwok/charts/crds of Karpenter's source",
            folder.display()
        );
    }
    Ok(crds)
}

pub async fn start(world: &World, flags: &Flags, more: &str) -> Process {
    let (program, folder) = flags.karpenter.as_ref().zip(flags.karpenter_crds.as_ref()).expect("Karpenter's flags");
    world.apply(crds(folder).expect("Karpenter's CRDs")).await;
    let class =
        json!({"apiVersion": "karpenter.kwok.sh/v1alpha1", "kind": "KWOKNodeClass", "metadata": {"name": "default"}});
    let nodes = json!({
        "nodeClassRef": {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default"},
        "requirements": [{"key": "kubernetes.io/os", "operator": "In", "values": ["linux"]}],
    });
    let spec = json!({
        "template": {"spec": nodes.merged(serde_json::from_str(more).expect("JSON"))},
        "disruption": {"consolidateAfter": "Never"},
    });
    let pool =
        json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": "default"}, "spec": spec});
    for object in [class, pool] {
        found("Karpenter's CRDs to be served", async || world.api.try_get(&api::collection(&object)).await.ok()).await;
        world.api.create(&object).await;
    }

    // It listens on every address, and the scene's network has loopback alone.
    let [metrics, probes] = [(); 2].map(|()| Port::reserve().number.to_string());
    let mut command = world.command(program);
    command.args(["--disable-leader-election", "--metrics-port", &metrics, "--health-probe-port", &probes]);
    let karpenter = Process::spawn(command.env("SYSTEM_NAMESPACE", "kube-system"), &world.scratch("karpenter.log"));
    let ready = async || {
        assert!(karpenter.status().is_none(), "Karpenter exited:\n{}", karpenter.tail(20));
        condition_of(&world.api.get(POOL).await, "Ready")["status"].clone()
    };
    eventually("the NodePool to be Ready", "True", ready).await;
    karpenter
}

/// Shows what `check` and the recipes warn of.
pub async fn expect_drift(world: &World, policy: &Value) {
    let drifted = async || {
        let claims = world.api.list("/apis/karpenter.sh/v1/nodeclaims").await;
        claims.iter().any(|claim| condition_of(claim, "Drifted")["status"] == "True")
    };
    assert!(!drifted().await, "a node drifted with no cause");
    let listed = json!({"startupTaints": [taint(&format!("taintgate.dev/{}", api::name(policy)))]});
    world.api.patch(POOL, &json!({"spec": {"template": {"spec": listed}}})).await;
    eventually("a node to drift", true, drifted).await;
    println!("adding the taint to startupTaints drifted the pool's nodes");
}
