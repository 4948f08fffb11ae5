//! What the commands read of a DaemonSet, a Deployment, a ReplicaSet or a StatefulSet, and what they make of it.

mod needs;
mod profile;
mod role;

use serde::Deserialize;
use serde_json::Value;
use taintgate_base::selector::Labels;
use taintgate_cluster::meta::Meta;
use taintgate_gate_client::slim;

pub use self::{
    needs::{Workloads, is_named_like},
    profile::{DaemonSet, Deployment, Id, Kind, Profile},
    role::Role,
};

#[derive(Deserialize)]
pub struct Workload {
    pub metadata: Meta<Labels>,
    #[serde(default)]
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    template: Template,
    update_strategy: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Template {
    spec: PodSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub service_account_name: Option<String>,
    pub containers: Vec<Container>,
    init_containers: Vec<Container>,
    volumes: Vec<Volume>,
    termination_grace_period_seconds: Option<u32>,
    #[serde(flatten)]
    scheduling: slim::PodSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub image: String,
    pub command: Vec<String>,
    pub args: Vec<String>,
    env: Vec<Variable>,
    volume_mounts: Vec<Mount>,
    startup_probe: Probe,
    readiness_probe: Probe,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Variable {
    name: String,
    value: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    name: String,
    host_path: HostPath,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct HostPath {
    path: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Mount {
    name: String,
    read_only: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Probe {
    initial_delay_seconds: u32,
}

impl Workload {
    pub fn pods(&self) -> &PodSpec {
        &self.spec.template.spec
    }

    pub fn has_tolerations(self) -> bool {
        !taintgate_core::facts::placement::Placement::from(self.spec.template.spec.scheduling).tolerations.is_empty()
    }
}

impl PodSpec {
    fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.init_containers.iter().chain(&self.containers)
    }

    /// What its containers are told: their commands, arguments and variables.
    fn settings(&self) -> impl Iterator<Item = &String> {
        self.all_containers().flat_map(|container| {
            container.command.iter().chain(&container.args).chain(container.env.iter().map(|variable| &variable.value))
        })
    }

    /// The host's paths that it does not merely read, with `/` for `\` and none at the end.
    fn written_paths(&self) -> Vec<String> {
        let is_only_read = |volume: &Volume| {
            let mounts = self
                .all_containers()
                .flat_map(|container| &container.volume_mounts)
                .filter(|mount| mount.name == volume.name);
            mounts.map(|mount| mount.read_only).min().unwrap_or(false)
        };
        let written = self.volumes.iter().filter(|volume| !volume.host_path.path.is_empty() && !is_only_read(volume));
        written.map(|volume| volume.host_path.path.replace('\\', "/").trim_end_matches('/').to_owned()).collect()
    }
}
