//! The autoscalers that run in the cluster's own Deployments. Managed ones run out of sight.

use std::fmt;

use serde::Deserialize;
use taintgate_cluster::{
    Client, Error,
    watch::{self, Event, Slim, Target},
};
use taintgate_core::facts::Key;

use crate::workload::{Container, Workload};

#[derive(Default)]
pub(super) struct Autoscalers {
    /// Each with the words of its command line.
    pub cluster_autoscalers: Vec<(Key, Vec<String>)>,
    /// The lowest version that a Karpenter states.
    pub karpenter: Option<Version>,
}

/// A major and a minor version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Version(pub u32, pub u32);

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

#[derive(Deserialize)]
struct Deployment(Workload);

enum Program {
    ClusterAutoscaler(Vec<String>),
    Karpenter(Version),
}

impl Container {
    fn cluster_autoscaler(&self) -> Option<Program> {
        let words: Vec<String> =
            self.command.iter().chain(&self.args).flat_map(|it| it.split_whitespace()).map(str::to_owned).collect();
        let is_it = |path: &str| path.rsplit('/').next().is_some_and(|name| name.starts_with("cluster-autoscaler"));
        (is_it(&self.image) || words.first().is_some_and(|program| is_it(program)))
            .then_some(Program::ClusterAutoscaler(words))
    }

    /// The tag of an image that is named `karpenter` or `karpenter/controller`.
    fn karpenter(&self) -> Option<Version> {
        let (name, tag) = self.image.split('@').next()?.rsplit_once(':')?;
        Version::read(tag).filter(|_| name.trim_end_matches("/controller").rsplit('/').next() == Some("karpenter"))
    }
}

impl Slim for Deployment {
    type Fact = Option<Program>;

    fn identity(&self) -> (Key, &str) {
        self.0.metadata.identity()
    }

    fn shrink(self) -> Self::Fact {
        let (containers, labels) = (&self.0.pods().containers, &self.0.metadata.labels);
        let labelled = || {
            Version::read(labels.get("app.kubernetes.io/version")?)
                .filter(|_| labels.has("app.kubernetes.io/name", "karpenter"))
        };
        let karpenter = containers.iter().find_map(Container::karpenter).or_else(labelled);
        karpenter.map(Program::Karpenter).or_else(|| containers.iter().find_map(Container::cluster_autoscaler))
    }
}

pub(super) async fn find(client: &Client) -> Result<Autoscalers, Error> {
    let mut found = Autoscalers::default();
    for event in watch::list::<Deployment>(client, &Target::all("apps", "v1", "deployments")).await? {
        match event {
            Event::Put(key, Some(Program::ClusterAutoscaler(words))) => found.cluster_autoscalers.push((key, words)),
            Event::Put(_, Some(Program::Karpenter(version))) => {
                found.karpenter = Some(found.karpenter.map_or(version, |other| other.min(version)));
            }
            _ => {}
        }
    }
    Ok(found)
}
