//! `kubectl ntp import`: another controller's configuration as NodeTaintPolicies.

mod readiness;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use taintgate_base::yaml::{self, Booleans};
use taintgate_cluster::file;
use taintgate_core::rules::nidhogg;

use crate::{
    Outcome,
    output::{self, Format},
    render::policy_file::PolicyFile,
};

pub fn run(path: &Path, format: Option<Format>) -> Result<Outcome> {
    let (name, text) = (path.display(), file::read_text(path).map_err(anyhow::Error::msg)?);
    let read = || {
        let documents = yaml::documents(&text, Booleans::Yaml11).map_err(anyhow::Error::msg)?;
        let mut kept: Vec<String> = documents.iter().flat_map(kept_configs).collect();
        ensure!(kept.len() < 2, "it holds {} Nidhogg configs; pass one", kept.len());
        // A Nidhogg config is no Kubernetes object.
        if kept.is_empty() && documents.iter().any(|document| document.get("kind").is_some() && !is_config(document)) {
            return readiness::convert(documents);
        }
        let text = kept.pop().unwrap_or_else(|| text.clone());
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

fn is_config(document: &Value) -> bool {
    document.get("daemonsets").or(document.get("daemonSets")).is_some()
}

/// Nidhogg's configs in a ConfigMap, in a list of objects, or in its chart's values.
fn kept_configs(document: &Value) -> Vec<String> {
    let holds_one = |text: &&str| yaml::documents(text, Booleans::Yaml11).is_ok_and(|all| all.iter().any(is_config));
    match (document["kind"].as_str(), &document["configuration"]) {
        (Some("ConfigMap"), _) => {
            let files = document["data"].as_object().into_iter().flatten().filter_map(|(_, text)| text.as_str());
            files.filter(holds_one).map(str::to_owned).collect()
        }
        (Some(_), _) => document["items"].as_array().into_iter().flatten().flat_map(kept_configs).collect(),
        (None, configuration) => Vec::from_iter(is_config(configuration).then(|| configuration.to_string())),
    }
}
