//! The autoscalers that run in the cluster's own Deployments. Managed ones run out of sight.

use std::fmt;

use super::{Container, Workload};

/// A major and a minor version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32);

impl Version {
    fn read(written: &str) -> Option<Self> {
        let mut numbers = written.trim_start_matches('v').split(['.', '-']).map(str::parse);
        // NodePools came with 0.32, so a lower number is some provider's own.
        Some(Self(numbers.next()?.ok()?, numbers.next()?.ok()?)).filter(|version| *version >= Self(0, 32))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

pub enum Scaler {
    /// With the words of its command line.
    ClusterAutoscaler(Vec<String>),
    Karpenter(Version),
}

impl Container {
    fn cluster_autoscaler(&self) -> Option<Scaler> {
        let words: Vec<String> =
            self.command.iter().chain(&self.args).flat_map(|arg| arg.split_whitespace()).map(str::to_owned).collect();
        let is_it = |path: &str| path.rsplit('/').next().is_some_and(|name| name.starts_with("cluster-autoscaler"));
        (is_it(&self.image) || words.first().is_some_and(|program| is_it(program)))
            .then_some(Scaler::ClusterAutoscaler(words))
    }

    /// The tag of an image that is named `karpenter` or `karpenter/controller`.
    fn karpenter(&self) -> Option<Version> {
        let (name, tag) = self.image.split('@').next()?.rsplit_once(':')?;
        Version::read(tag).filter(|_| name.trim_end_matches("/controller").rsplit('/').next() == Some("karpenter"))
    }
}

impl Scaler {
    pub(super) fn of(deployment: &Workload) -> Option<Self> {
        let (containers, labels) = (&deployment.pods().containers, &deployment.metadata.labels);
        let labelled = || {
            Version::read(labels.get("app.kubernetes.io/version")?)
                .filter(|_| labels.has("app.kubernetes.io/name", "karpenter"))
        };
        let karpenter = containers.iter().find_map(Container::karpenter).or_else(labelled);
        karpenter.map(Self::Karpenter).or_else(|| containers.iter().find_map(Container::cluster_autoscaler))
    }
}
