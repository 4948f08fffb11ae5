//! ResourceSlices. A device's attributes, which are most of the object, are skipped.

use serde::Deserialize;
use taintgate_base::{Key, Text};
use taintgate_cluster::{meta::Meta, watch::Slim};
use taintgate_core::facts;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Slice {
    metadata: Meta,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    driver: Text,
    node_name: Text,
    pool: Pool,
    devices: Option<Vec<Device>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Pool {
    name: Text,
    generation: i64,
    resource_slice_count: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Device {
    taints: Vec<DeviceTaint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DeviceTaint {
    effect: Text,
}

impl Slim for Slice {
    type Fact = facts::Slice;

    fn identity(&self) -> (Key, &str) {
        self.metadata.identity()
    }

    fn shrink(self) -> facts::Slice {
        let Self { metadata, spec: Spec { driver, node_name, pool, devices } } = self;
        // A taint with any other effect keeps no pod off its device.
        let stops = |taint: &DeviceTaint| matches!(&*taint.effect, "NoSchedule" | "NoExecute");
        facts::Slice {
            node: node_name,
            owner: metadata.owner_references.into_iter().find(|owner| owner.kind == "Node").map(|owner| owner.uid),
            driver,
            pool: pool.name,
            generation: pool.generation,
            pool_size: pool.resource_slice_count,
            devices: devices.iter().flatten().filter(|device| !device.taints.iter().any(stops)).count() as u32,
        }
    }
}
