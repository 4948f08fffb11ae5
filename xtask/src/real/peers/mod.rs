//! Scenes beside other projects' programs, which are given as ready-made binaries.

pub mod health_check;
pub mod multus;
pub mod problem_detector;

use std::{ffi::OsString, path::PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use taintgate_e2e::prelude::*;
use taintgate_testbed::repository;

use super::{Scene, Story};

#[derive(Args)]
#[group(skip)]
pub struct Flags {
    /// Also run the scene for this program: medik8s' Node Health Check operator
    #[arg(long, value_name = "BINARY", requires = "node_healthcheck_config")]
    node_healthcheck: Option<PathBuf>,
    /// The folder `config` of its source, which has its CRD and its role
    #[arg(long, value_name = "DIR", requires = "node_healthcheck")]
    node_healthcheck_config: Option<PathBuf>,
    /// Also run the scene for Multus, whose static programs `multus` and `thin_entrypoint` are in this folder
    #[arg(long, value_name = "DIR")]
    multus: Option<PathBuf>,
    /// Also run the scene for this static program: node-problem-detector
    #[arg(long, value_name = "BINARY")]
    node_problem_detector: Option<PathBuf>,
}

impl Flags {
    pub(super) fn scenes(&self) -> impl Iterator<Item = Scene> {
        let all = [
            (&self.multus, Scene::Nodes(Story::Multus)),
            (&self.node_problem_detector, Scene::Nodes(Story::ProblemDetector)),
            (&self.node_healthcheck, Scene::HealthCheck),
        ];
        all.into_iter().filter_map(|(path, scene)| path.as_ref().map(|_| scene))
    }

    /// The same flags for a scene's process. It fails if a file is missing.
    pub fn arguments(&self) -> Result<Vec<OsString>> {
        let all: [(_, _, &[&str]); 4] = [
            ("--node-healthcheck", &self.node_healthcheck, &[]),
            ("--node-healthcheck-config", &self.node_healthcheck_config, &health_check::FILES),
            ("--multus", &self.multus, &multus::PROGRAMS),
            ("--node-problem-detector", &self.node_problem_detector, &[]),
        ];
        let mut arguments = Vec::new();
        for (flag, path, inside) in all {
            let Some(path) = path else { continue };
            for file in inside.iter().map(|name| path.join(name)).chain(inside.is_empty().then(|| path.clone())) {
                ensure!(file.is_file(), "{flag}: there is no such file as {}", file.display());
            }
            arguments.extend([flag.into(), std::path::absolute(path)?.into()]);
        }
        Ok(arguments)
    }
}

/// The policy of a file in `examples/`.
fn example(name: &str) -> Value {
    let yaml = std::fs::read_to_string(repository(&format!("examples/{name}.yaml"))).expect("read an example");
    api::documents(&yaml).remove(0)
}

/// The ServiceAccount `kube-system/NAME`, with these permissions.
fn account(name: &str, rules: Value) -> [Value; 3] {
    let role = |kind| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": name}});
    let subject = json!({"kind": "ServiceAccount", "name": name, "namespace": "kube-system"});
    [
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": "kube-system"}}),
        role("ClusterRole").merged(json!({"rules": rules})),
        role("ClusterRoleBinding")
            .merged(json!({"roleRef": {"kind": "ClusterRole", "name": name}, "subjects": [subject]})),
    ]
}

/// A privileged DaemonSet on the workers' own network, which runs this script under that account. It sees the guest's
/// files under `/host`, and has no probe.
fn node_agent(name: &str, script: &str) -> Value {
    let container = json!({
        "securityContext": {"privileged": true},
        "volumeMounts": [{"name": "host", "mountPath": "/host"}],
    });
    let spec = json!({
        "hostNetwork": true, "serviceAccountName": name, "automountServiceAccountToken": true,
        "volumes": [{"name": "host", "hostPath": {"path": "/"}}],
    });
    daemon_set(name).pod_spec(super::lab::on_worker(script, container).merged(spec)).tolerating_all()
}
