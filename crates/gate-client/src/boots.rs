//! When nodes rebooted by their own clocks, as the kubelets' Events tell.
//!
//! They are listed when needed and never watched: the API server does not cache Events, so a watch would load etcd.

use std::collections::HashMap;

use serde::Deserialize;
use taintgate_base::{Key, Text, Time, store::Event};
use taintgate_cluster::{
    Client, Error,
    meta::Meta,
    watch::{self, Slim, Target},
};
use taintgate_core::facts::index::Boot;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rebooted {
    metadata: Meta,
    involved_object: Subject,
    message: String,
    /// A kubelet that cannot write its Node repeats the Event, and this time stays.
    first_timestamp: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Subject {
    name: Text,
}

impl Slim for Rebooted {
    type Fact = Option<(Boot, Time)>;

    fn identity(&self) -> (Key, &str) {
        self.metadata.identity()
    }

    fn shrink(self) -> Self::Fact {
        let (_, id) = self.message.rsplit_once("boot id: ")?;
        Some((Boot { node: self.involved_object.name, id: id.into() }, self.first_timestamp?))
    }
}

/// Each of the boots, with the time of its Event if that still exists.
pub async fn date(client: &Client, boots: &[Boot]) -> Result<Vec<(Boot, Option<Time>)>, Error> {
    let target = Target {
        namespace: Some("default".to_owned()),
        field_selector: "reason=Rebooted,involvedObject.kind=Node".to_owned(),
        ..Target::all("", "v1", "events")
    };
    let mut dates: HashMap<Boot, Option<Time>> = boots.iter().map(|boot| (boot.clone(), None)).collect();
    for event in watch::list::<Rebooted>(client, &target).await? {
        if let Event::Put(_, Some((boot, at))) = event
            && let Some(date) = dates.get_mut(&boot)
        {
            *date = Some(date.map_or(at, |other| other.min(at)));
        }
    }
    Ok(dates.into_iter().collect())
}
