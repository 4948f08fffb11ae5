//! Workloads and Services as the API server and manifests have them.

use std::time::Duration;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};
use taintgate_api::keys;
use taintgate_base::{
    Key, Text,
    selector::{Labels, is_subdomain},
    text::one_line,
};
use taintgate_cluster::{
    meta::{Annotations, Keep, Meta},
    watch::Slim,
};
use taintgate_gate_client::slim;

use super::{Id, Kind, Manager, Profile, Role, role};

const HELM: &str = "meta.helm.sh/release-name";
const ARGO: &str = "argocd.argoproj.io/tracking-id";

struct Tools;

impl Keep for Tools {
    fn keeps(key: &str) -> bool {
        [HELM, ARGO].contains(&key)
    }
}

#[derive(Deserialize)]
pub struct Workload {
    metadata: Meta<Labels, Annotations<Tools>>,
    #[serde(default)]
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    template: Template,
    update_strategy: Value,
    volume_claim_templates: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Template {
    metadata: Meta<Labels>,
    spec: PodSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    service_account_name: Option<Text>,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    volumes: Vec<Value>,
    termination_grace_period_seconds: Option<u32>,
    dns_policy: String,
    #[serde(flatten)]
    scheduling: slim::PodSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    image: String,
    command: Vec<String>,
    args: Vec<String>,
    env: Vec<Variable>,
    volume_mounts: Vec<Mount>,
    startup_probe: Option<Probe>,
    readiness_probe: Option<Probe>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Variable {
    name: String,
    value: String,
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

impl Container {
    /// Its command and arguments with its variables put in, and then those variables.
    fn settings(&self) -> impl Iterator<Item = String> {
        let expand = |text: &String| {
            let variables = self.env.iter().rev().filter(|_| text.contains("$("));
            variables.fold(text.clone(), |text, variable| {
                one_line(&text.replace(&format!("$({})", variable.name), &variable.value), 4096)
            })
        };
        self.command.iter().chain(&self.args).chain(self.env.iter().map(|variable| &variable.value)).map(expand)
    }

    /// Its image's last name. What comes before that tells only who publishes it.
    fn program(&self) -> &str {
        self.image.rsplit('/').next().and_then(|name| name.split([':', '@']).next()).unwrap_or_default()
    }
}

impl Workload {
    pub fn service_account(&self) -> Key {
        Key::new(&self.metadata.namespace, self.spec.template.spec.service_account_name.as_deref().unwrap_or("default"))
    }

    pub fn profile(self, kind: Kind) -> Profile {
        let (manager, Self { metadata, spec }) = (self.manager(), self);
        let pods = spec.template.spec;
        let containers = || pods.init_containers.iter().chain(&pods.containers);
        let is_written = |volume: &&Value| {
            let mounts = containers().flat_map(|container| &container.volume_mounts);
            mounts.filter(|mount| volume["name"] == mount.name).map(|mount| mount.read_only).min() != Some(true)
        };
        let paths = pods.volumes.iter().filter(is_written).filter_map(|volume| volume["hostPath"]["path"].as_str());
        let settings: Vec<String> = containers().flat_map(Container::settings).collect();
        let words =
            || settings.iter().flat_map(|setting| setting.split([' ', '\n', '=', ','])).filter(|word| !word.is_empty());
        let probes = || {
            pods.containers
                .iter()
                .flat_map(|container| [&container.startup_probe, &container.readiness_probe])
                .flatten()
        };
        let surge = &spec.update_strategy["rollingUpdate"]["maxSurge"];
        let release = metadata.annotations.0.get(HELM).map(|name| name.as_str().into());
        let mut profile = Profile {
            id: Id { kind, key: metadata.identity().0 },
            placement: Default::default(),
            pod_labels: spec.template.metadata.labels,
            role: None,
            manager,
            release: release.or_else(|| metadata.labels.get("app.kubernetes.io/instance").cloned()),
            is_unneeded: metadata.labels.has(keys::NEEDED, "false"),
            settings: if kind == Kind::DaemonSet { words().map(Text::from).collect() } else { Box::default() },
            paths: paths.map(|path| path.replace('\\', "/").trim_end_matches('/').into()).collect(),
            inline_drivers: pods
                .volumes
                .iter()
                .filter_map(|volume| volume["csi"]["driver"].as_str())
                .map(Text::from)
                .collect(),
            claims_a_volume: !spec.volume_claim_templates.is_empty()
                || pods.volumes.iter().any(|volume| volume["persistentVolumeClaim"].is_object()),
            has_probe: probes().next().is_some(),
            asks_for_dns: pods.dns_policy == "ClusterFirstWithHostNet",
            rolls_with_a_gap: surge.is_null() || [json!(0), json!("0%")].contains(surge),
            stopping: Duration::from_secs(pods.termination_grace_period_seconds.unwrap_or(30).into()),
            starting: Duration::from_secs(
                probes().map(|probe| probe.initial_delay_seconds).max().unwrap_or_default().into(),
            ),
        };
        let programs = pods.containers.iter().flat_map(|container| [container.program(), &container.name]);
        profile.role = role::of(&profile, &programs.chain([&*metadata.name]).collect::<Vec<_>>());
        if kind != Kind::DaemonSet {
            let has_flags = matches!(profile.role(), Some(Role::Autoscaler | Role::Nidhogg));
            profile.settings =
                words().filter(|word| has_flags || word.contains(':') || is_subdomain(word)).map(Text::from).collect();
        }
        Profile { placement: pods.scheduling.into(), ..profile }
    }

    fn manager(&self) -> Option<Manager> {
        let Meta { labels, annotations, owner_references, .. } = &self.metadata;
        let has = |key| labels.get(key).is_some() || annotations.0.contains_key(key);
        let tools = [
            (ARGO, "Argo CD"),
            ("argocd.argoproj.io/instance", "Argo CD"),
            ("kustomize.toolkit.fluxcd.io/name", "Flux"),
            (HELM, "Helm"),
        ];
        let tool = tools.into_iter().find(|(key, _)| has(key)).map(|(_, name)| name.into());
        (labels.has("addonmanager.kubernetes.io/mode", "Reconcile").then_some(Manager::AddOns))
            .or_else(|| {
                owner_references
                    .iter()
                    .find(|owner| owner.controller)
                    .map(|owner| Manager::Controller(owner.kind.clone()))
            })
            .or_else(|| tool.or_else(|| labels.get("app.kubernetes.io/managed-by").cloned()).map(Manager::Tool))
    }
}

/// A workload whose kind is the one at this position in [`Kind`]. A list's items do not say theirs.
#[derive(Deserialize)]
pub struct OfKind<const KIND: usize>(Workload);

pub type Deployment = OfKind<0>;
pub type StatefulSet = OfKind<1>;
pub type DaemonSet = OfKind<2>;

impl<const KIND: usize> Slim for OfKind<KIND> {
    type Fact = Profile;

    fn identity(&self) -> (Key, &str) {
        self.0.metadata.identity()
    }

    fn shrink(self) -> Profile {
        self.0.profile([Kind::Deployment, Kind::StatefulSet, Kind::DaemonSet][KIND])
    }
}

/// It also reads any object of which only the name is wanted.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Service {
    metadata: Meta,
    spec: ServiceSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServiceSpec {
    selector: Labels,
}

impl Slim for Service {
    type Fact = super::Service;

    fn identity(&self) -> (Key, &str) {
        self.metadata.identity()
    }

    fn shrink(self) -> Self::Fact {
        super::Service { key: self.identity().0, selector: self.spec.selector }
    }
}
