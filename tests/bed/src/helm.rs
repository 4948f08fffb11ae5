//! The real Helm.

use std::process::Command;

use crate::{Cluster, process::Output, tools::Kit};

/// Helm, without any `HELM_KUBEAPISERVER` or the like that would point it at another cluster.
pub fn helm() -> Command {
    let mut helm = Command::new(Kit::helm().program("helm"));
    helm.env_clear().env("KUBECONFIG", "/dev/null").env("HOME", "/nonexistent");
    helm
}

impl Cluster {
    pub async fn helm_in(&self, namespace: &str, args: &[&str], input: &str) -> Output {
        let mut helm = helm();
        helm.args(args).args(["--namespace", namespace, "--kubeconfig"]).arg(&self.kubeconfig);
        helm.env("KUBECACHEDIR", self.scratch("cache")).env("HELM_CACHE_HOME", self.scratch("helm"));
        Output::of(helm, input).await
    }
}
