//! `kubectl ntp import`: another controller's configuration as NodeTaintPolicies.

mod readiness;

use std::path::Path;

use anyhow::{Context, Result};
use taintgate_base::yaml::{self, Booleans};
use taintgate_cluster::file;
use taintgate_core::rules::nidhogg;

use crate::{
    Outcome,
    output::{self, Format},
    policy_file::PolicyFile,
};

pub fn run(path: &Path, format: Option<Format>) -> Result<Outcome> {
    let (name, text) = (path.display(), file::read_text(path).map_err(anyhow::Error::msg)?);
    let read = || {
        let documents = yaml::documents(&text, Booleans::Yaml11).map_err(anyhow::Error::msg)?;
        // A Nidhogg config is no Kubernetes object.
        if documents.iter().any(|document| {
            document.get("kind").is_some() && document.get("daemonsets").or(document.get("daemonSets")).is_none()
        }) {
            return readiness::convert(documents);
        }
        let (config, warnings) = nidhogg::Config::read(&text).map_err(anyhow::Error::msg)?;
        warnings.iter().for_each(|warning| output::warning(&format!("{name}: {warning}")));
        let policies = config.policies().map_err(anyhow::Error::msg)?;
        Ok(PolicyFile {
            policies: policies.into_iter().map(|policy| (Vec::new(), policy)).collect(),
            ..PolicyFile::default()
        })
    };
    read().with_context(|| name.to_string())?.print(format).map(|()| Outcome::Clear)
}
