//! Runs the binaries as the image does, with no container engine: as user 65532, in a new root folder that holds only
//! the image's files and that this user cannot write to.

use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use taintgate_testbed::{
    Cluster,
    api::text,
    cluster::Options,
    eventually,
    fixtures::{Fixture, daemon_set, node, policy, taints},
    operator::binary,
    process::{Output, Process, Signal},
};

const USER: &str = "65532";

pub async fn run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    ensure!(folder.path().metadata()?.uid() == 0, "only root may change its root folder and user; run this as root");
    let root = folder.path().join("root");
    crate::image::assemble(&crate::image::Binaries::Local(&binary("")), &root)?;
    for program in ["/usr/local/bin/taintgate", "/usr/local/bin/kubectl-ntp", "/manager"] {
        print!("{program} --version: {}", Output::of(confined(&root, &[program, "--version"]), "").await.ok());
    }

    let cluster = Cluster::with(Options::api_only()).await;
    mount_kubeconfig(&cluster, &root).await?;
    let args = ["/usr/local/bin/taintgate", "run", "--kubeconfig=/kubeconfig", "--leader-election", "--metrics-addr=0"];
    let operator = Process::spawn(&mut confined(&root, &args), &cluster.scratch("taintgate.log"));
    cluster.api.apply(&daemon_set("agent").tolerating_all()).await;
    cluster.api.apply(&policy("network", &["agent"])).await;
    cluster.join(node("node-1")).await;
    let seen = async || {
        assert!(operator.status().is_none(), "taintgate exited:\n{}", operator.log());
        taints(&cluster.node("node-1").await)
    };
    eventually("the node's taints", ["taintgate.dev/network"], seen).await;

    let process = Path::new("/proc").join(operator.pid().to_string());
    let status = fs::read_to_string(process.join("status"))?;
    let field = |name: &str| status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
    ensure!(field("Uid:").split_whitespace().eq([USER; 4]), "taintgate runs as{}", field("Uid:"));
    ensure!(u64::from_str_radix(field("CapEff:").trim(), 16)? == 0, "taintgate has capabilities");
    println!("As user {USER} with no capabilities, the operator took the Lease and tainted a new node.");

    cluster
        .api
        .patch("/apis/taintgate.dev/v1alpha1/nodetaintpolicies/network", &json!({"spec": {"dryRun": true}}))
        .await;
    eventually("the node's taints", [""; 0], seen).await;
    operator.signal(Signal::TERM);
    ensure!(operator.exit().await.success(), "taintgate failed on SIGTERM:\n{}", operator.log());
    println!("It released the node, and stopped on SIGTERM.");
    Ok(())
}

fn confined(root: &Path, args: &[&str]) -> Command {
    let mut chroot = Command::new("chroot");
    chroot.env_clear().env("PATH", "/usr/sbin:/usr/bin");
    chroot.arg(format!("--userspec={USER}:{USER}")).arg(root).args(args);
    chroot
}

/// Puts the ServiceAccount's credentials into the root folder.
async fn mount_kubeconfig(cluster: &Cluster, root: &Path) -> Result<()> {
    let mut config: Value = serde_json::from_slice(&fs::read(cluster.operator_kubeconfig(&cluster.url).await)?)?;
    let authority = config.pointer_mut("/clusters/0/cluster/certificate-authority").context("no authority")?;
    let certificate = fs::read_to_string(text(authority))?;
    *authority = json!("/ca.crt");
    for (name, contents) in [("ca.crt", certificate), ("kubeconfig", config.to_string())] {
        fs::write(root.join(name), contents)?;
        fs::set_permissions(root.join(name), fs::Permissions::from_mode(0o644))?;
    }
    Ok(())
}
