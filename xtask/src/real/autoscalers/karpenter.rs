//! Karpenter's kwok provider, with one NodePool that has no node yet.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use taintgate_e2e::prelude::*;
use taintgate_testbed::{ports::Port, process::Process};

use super::{Autoscaler::Karpenter, Flags, Setup, Story};

const POOL: &str = "/apis/karpenter.sh/v1/nodepools/default";
const PLAIN: Setup = Setup { name: "default-key", spec: "{}", autoscaler: Karpenter("{}"), story: Story::ScaleUp };

pub const SETUPS: &[Setup] = &[
    Setup { name: "broken-agent", story: Story::BrokenAgent, ..PLAIN },
    Setup { name: "retainted-alone", story: Story::RetaintedAlone, ..PLAIN },
    Setup { name: "replace-all", story: Story::Replace { is_broken: true }, ..PLAIN },
    Setup { name: "replace-one", story: Story::Replace { is_broken: false }, ..PLAIN },
    PLAIN,
    Setup { name: "own-key", spec: r#"{"taint": {"key": "example.com/own", "value": "a"}}"#, ..PLAIN },
    Setup {
        name: "unselected",
        spec: r#"{"nodeSelector": {"matchLabels": {"example.com/late": "yes"}}}"#,
        story: Story::Unselected,
        ..PLAIN
    },
    Setup { name: "trap-no-webhook", story: Story::Trap("StartupTaintUnknown", false), ..PLAIN },
    Setup {
        name: "trap-dedicated",
        spec: r#"{"mode": "Always", "daemonSets": [], "nodeSelector": {"matchLabels": {"example.com/pool": "a"}}}"#,
        autoscaler: Karpenter(r#"{"requirements": [{"key": "example.com/pool", "operator": "In", "values": ["a"]}]}"#),
        story: Story::Trap("DedicationUnknown", true),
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

/// Every NodeClaim has a gate's taint to start with, has initialised and has not drifted. The pool is as it was made.
pub async fn expect_settled(world: &World) {
    let claims = async || world.api.list("/apis/karpenter.sh/v1/nodeclaims").await;
    let is = |claim: &Value, kind: &str| condition_of(claim, kind)["status"] == "True";
    eventually("the NodeClaims to initialise", true, async || {
        claims().await.iter().all(|claim| is(claim, "Initialized"))
    })
    .await;
    for claim in claims().await {
        assert!(items(&claim["spec"]["startupTaints"]).len() == 1 && !is(&claim, "Drifted"), "{claim}");
    }
    assert_eq!(world.api.get(POOL).await["metadata"]["generation"], 1);
    assert!(!world.nodes.all().await.iter().any(|revision| has_marker(&revision.object)));
}
