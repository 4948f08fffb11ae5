//! Pending pods and an agent that takes 45 s, beside a real autoscaler with its kwok provider.
//!
//! The webhooks and the admission policy are those of the chart's default values. The autoscaler creates its Nodes
//! itself, so their kubelets are simulated.

mod cluster_autoscaler;
mod karpenter;
mod replacing;
mod stories;

use std::{ffi::OsString, fmt, path::PathBuf};

use anyhow::{Result, ensure};
use clap::Args;

pub use self::stories::play;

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
    /// More of the README's policy, as JSON.
    spec: &'static str,
    autoscaler: Autoscaler,
    story: Story,
}

#[derive(Clone, Copy, PartialEq)]
enum Story {
    /// One pod gets exactly one node.
    ScaleUp,
    /// The same for a node that the policy turns out not to select.
    Unselected,
    /// The agent is broken for twenty minutes, and then fixed.
    BrokenAgent,
    /// The only node is tainted again, and another pod needs a node.
    RetaintedAlone,
    /// The same for one of two nodes that are full.
    Retainted,
    /// Nodes that fail are replaced: one of five, or with an agent that `is_broken` all.
    Replace { is_broken: bool },
    /// Nodes run away, and `check` has given this reason beforehand. The webhook is on or off.
    Trap(&'static str, bool),
}

enum Autoscaler {
    /// With more of its NodePool's `spec.template.spec`, as JSON.
    Karpenter(&'static str),
    ClusterAutoscaler,
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.autoscaler {
            Autoscaler::Karpenter(_) => write!(f, "karpenter-{}", self.name),
            Autoscaler::ClusterAutoscaler => write!(f, "cluster-autoscaler-{}", self.name),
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
