//! One pending pod and an agent that takes 45 s, beside a real autoscaler with its kwok provider.
//!
//! A recipe must launch exactly one node and pass `check`. A trap launches more, and `check` must have said so. The
//! autoscaler creates its Nodes itself, so their kubelets are simulated.

mod cluster_autoscaler;
mod karpenter;

use std::{ffi::OsString, fmt, path::PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use taintgate_e2e::{assert_says, ntp, prelude::*, readme_policy};
use taintgate_testbed::{
    history::{Task, follow},
    kubelet::Kubelet,
    operator::Webhook,
    repository,
};

const AGENT_TAKES: Duration = Duration::from_secs(45);
/// More nodes than can be launched while the agent starts.
const RUNAWAY: usize = 8;
const BOOT_TAKES: Duration = Duration::from_secs(3);

#[derive(Args, Default)]
#[group(skip)]
pub struct Flags {
    /// Also run the scenes for this program: Karpenter's kwok provider, 1.13 or later
    #[arg(long, value_name = "BINARY", requires = "karpenter_crds")]
    karpenter: Option<PathBuf>,
    /// The folder with Karpenter's CRDs, the KWOKNodeClass among them
    #[arg(long, value_name = "DIR", requires = "karpenter")]
    karpenter_crds: Option<PathBuf>,
    /// Also run the scenes for this program: cluster-autoscaler with its kwok provider
    #[arg(long, value_name = "BINARY")]
    cluster_autoscaler: Option<PathBuf>,
}

pub struct Setup {
    name: &'static str,
    policy: Policy,
    /// The labels that the agent's DaemonSet selects.
    agent_needs: &'static [(&'static str, &'static str)],
    autoscaler: Autoscaler,
    /// For a trap, the reason that `check` gives.
    finding: Option<&'static str>,
}

enum Policy {
    Readme,
    Example(&'static str),
    /// Nothing but the DaemonSet, and so the key `taintgate.dev/network`.
    Defaults,
}

enum Autoscaler {
    /// With more of its NodePool's `spec.template.spec`, as JSON.
    Karpenter(&'static str),
    /// With more flags.
    ClusterAutoscaler(&'static [&'static str]),
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.autoscaler {
            Autoscaler::Karpenter(_) => write!(f, "karpenter-{}", self.name),
            Autoscaler::ClusterAutoscaler(_) => write!(f, "cluster-autoscaler-{}", self.name),
        }
    }
}

impl Flags {
    pub fn setups(&self) -> impl Iterator<Item = &'static Setup> {
        let karpenter = self.karpenter.iter().flat_map(|_| karpenter::SETUPS);
        karpenter.chain(self.cluster_autoscaler.iter().flat_map(|_| cluster_autoscaler::SETUPS))
    }

    fn paths(&self) -> impl Iterator<Item = (&'static str, &PathBuf)> {
        let all = [
            ("--karpenter", &self.karpenter),
            ("--karpenter-crds", &self.karpenter_crds),
            ("--cluster-autoscaler", &self.cluster_autoscaler),
        ];
        all.into_iter().filter_map(|(flag, path)| Some((flag, path.as_ref()?)))
    }

    pub fn validate(&self) -> Result<()> {
        for (flag, path) in self.paths().filter(|(_, path)| Some(*path) != self.karpenter_crds.as_ref()) {
            ensure!(
                path.is_file(),
                "{flag} must name a program's file, and there is no such file as {}",
                path.display()
            );
        }
        self.karpenter_crds.iter().try_for_each(|folder| karpenter::crds(folder).map(drop))
    }

    /// The same flags for a scene's process.
    pub fn arguments(&self) -> Result<Vec<OsString>> {
        let pairs = self.paths().map(|(flag, path)| Ok([flag.into(), std::path::absolute(path)?.into()]));
        Ok(pairs.collect::<Result<Vec<[OsString; 2]>>>()?.concat())
    }
}

pub async fn play(flags: &Flags, setup: &Setup) {
    let mut world = World::around(Cluster::start().await).await;
    let webhook = Webhook::new(&world);
    world.start_operator(&webhook.flags()).await;
    let policy = match setup.policy {
        Policy::Readme => readme_policy(),
        Policy::Example(path) => {
            api::documents(&std::fs::read_to_string(repository(path)).expect("read the example")).remove(0)
        }
        Policy::Defaults => policy("network", &["node-agent"]),
    };
    let needs: Value = setup.agent_needs.iter().copied().collect();
    let agents = items(&policy["spec"]["daemonSets"]).iter().map(|awaited| daemon_set(text(&awaited["name"])));
    let agents = agents.map(|agent| agent.pod_spec(json!({"nodeSelector": needs})).tolerating_all());
    world.enforce(agents.chain([webhook.configuration(), policy.clone()])).await;
    let _machines = boot_new_nodes(&world);
    let _kubelets = world.run_kubelets(|pod| {
        Some(if pod["metadata"]["namespace"] == "kube-system" { AGENT_TAKES } else { Duration::ZERO })
    });
    let autoscaler = match setup.autoscaler {
        Autoscaler::Karpenter(pool) => karpenter::start(&world, flags, pool).await,
        Autoscaler::ClusterAutoscaler(more) => cluster_autoscaler::start(&world, flags, more).await,
    };

    let check = ntp(&world, &["check"]).await;
    let container = json!({"name": "main", "image": "example.invalid/app", "resources": {"requests": {"cpu": "500m"}}});
    let workload = pod("workload").spec(json!({"containers": [container]}));
    let created = Instant::now();
    world.api.create(&workload).await;
    let launched = async || world.nodes.all().await.iter().filter(|revision| revision.kind == "ADDED").count();
    found("the workload to be bound, or the launches to run away", async || {
        assert!(autoscaler.status().is_none(), "the autoscaler exited:\n{}", autoscaler.tail(20));
        let is_bound = world.api.get(&api::path_of(&workload)).await["spec"]["nodeName"].is_string();
        (is_bound || launched().await >= RUNAWAY).then_some(())
    })
    .await;
    let waited = created.elapsed();
    // A launch that was under way at that moment counts too.
    tokio::time::sleep(Duration::from_secs(12)).await;
    let (launched, said) = (launched().await, check.stdout.lines().next().unwrap_or_default());
    println!("nodes launched: {launched}; the pod waited {} s; `check` had said: {said}", waited.as_secs());

    assert!(waited >= AGENT_TAKES || launched >= RUNAWAY, "the pod was bound before its agent was ready");
    match setup.finding {
        None => assert_eq!((launched, check.ok().lines().last()), (1, Some("No findings."))),
        Some(reason) => {
            assert!(launched > 1, "this is no trap");
            assert_says(&check.stdout, &[reason]);
            assert_eq!(check.code, Some(1));
        }
    }
    if let (Autoscaler::Karpenter(_), Some(_)) = (&setup.autoscaler, setup.finding) {
        karpenter::expect_drift(&world, &policy).await;
    }
}

/// Reports each new node as Ready after a moment, as its kubelet would.
fn boot_new_nodes(world: &World) -> Task {
    let admin = world.api.clone();
    follow(&world.api, NODES, "0", move |kind, node| {
        if kind == "ADDED" {
            let kubelet = Kubelet::new(&admin, api::name(&node));
            tokio::spawn(async move {
                tokio::time::sleep(BOOT_TAKES).await;
                kubelet.set_condition("Ready", "True", "").await;
            });
        }
    })
}
