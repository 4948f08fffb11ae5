//! Reads NodeTaintOverrides.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;
use taintgate_api::{Problem, keys, overrides::NodeTaintOverrideSpec};
use taintgate_base::{Key, store::Event, text::one_line};
use taintgate_cluster::{
    Client, Error,
    meta::{Annotations, Keep, Meta},
    watch::{self, Slim, Target},
};
use taintgate_core::facts::overrides::Override;
use tokio::sync::mpsc;

pub fn target() -> Target {
    Target::all("taintgate.dev", "v1alpha1", "nodetaintoverrides")
}

#[derive(Deserialize)]
#[serde(try_from = "Stored")]
pub struct Wire(Override);

#[derive(Deserialize)]
struct Stored {
    metadata: Meta<IgnoredAny, Annotations<Opener>>,
    spec: NodeTaintOverrideSpec,
    #[serde(default)]
    status: Value,
}

struct Opener;

impl Keep for Opener {
    fn keeps(key: &str) -> bool {
        key == keys::OPENED_BY
    }
}

impl TryFrom<Stored> for Wire {
    type Error = Problem;

    fn try_from(Stored { metadata, spec, status }: Stored) -> Result<Self, Problem> {
        let mut read = Override::read(&metadata.name, &spec)?;
        (read.uid, read.version) = (metadata.uid.into(), metadata.resource_version);
        read.by = metadata.annotations.0.get(keys::OPENED_BY).map(|user| one_line(user, 200));
        read.status = serde_json::from_value(status).ok();
        // A finalizer must not keep a gate open.
        read.until = read.until.min(metadata.deletion_timestamp.unwrap_or(read.until));
        Ok(Self(read))
    }
}

impl Slim for Wire {
    type Fact = Override;

    fn identity(&self) -> (Key, &str) {
        (Key::new("", &self.0.name), &self.0.version)
    }

    fn shrink(self) -> Override {
        self.0
    }
}

pub async fn list(client: &Client) -> Result<Vec<Event<Override>>, Error> {
    watch::list::<Wire>(client, &target()).await
}

/// Follows them until the receiver is dropped.
pub async fn follow<M>(
    client: Client,
    sender: mpsc::Sender<M>,
    wrap: impl Fn(Event<Override>) -> M,
    failed: impl Fn(),
) {
    watch::watch::<Wire, M>(client, target(), sender, wrap, failed).await
}
