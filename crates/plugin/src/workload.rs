//! What the commands read of a Deployment, a ReplicaSet or a StatefulSet.

use serde::{Deserialize, de::IgnoredAny};
use taintgate_cluster::slim::Meta;
use taintgate_core::selector::Labels;

#[derive(Deserialize)]
pub struct Workload {
    pub metadata: Meta<Labels>,
    spec: Spec,
}

#[derive(Deserialize)]
struct Spec {
    template: Template,
}

#[derive(Deserialize)]
struct Template {
    spec: PodSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub service_account_name: Option<String>,
    pub tolerations: Vec<IgnoredAny>,
    pub containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Container {
    pub image: String,
    pub command: Vec<String>,
    pub args: Vec<String>,
}

impl Workload {
    pub fn pods(&self) -> &PodSpec {
        &self.spec.template.spec
    }
}
