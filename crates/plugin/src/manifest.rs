//! Reads the files given to `plan`, as strictly as `kubectl apply` would.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::Value;
use taintgate_api::NodeTaintPolicySpec;
use taintgate_cluster::{file, slim, watch::Slim};
use taintgate_core::{
    facts::{DaemonSet, Namespace},
    policy::Policy,
    selector::is_subdomain,
    text::nearest,
};

const KINDS: [&str; 2] = ["NodeTaintPolicy", "DaemonSet"];
const TOP: [&str; 5] = ["apiVersion", "kind", "metadata", "spec", "status"];

/// The objects that can change a gate. Other kinds are passed over.
#[derive(Default)]
pub struct Manifest {
    pub policies: Vec<(String, NodeTaintPolicySpec)>,
    pub daemon_sets: Vec<DaemonSet>,
    pub namespaces: Vec<Namespace>,
}

pub fn read(paths: &[PathBuf]) -> Result<Manifest> {
    let mut manifest = Manifest::default();
    for path in paths {
        let text = file::read_text(path).map_err(anyhow::Error::msg)?;
        manifest.take_stream(&text).with_context(|| path.display().to_string())?;
    }
    let names = paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ");
    ensure!(
        !manifest.policies.is_empty() || !manifest.daemon_sets.is_empty(),
        "{names} holds no NodeTaintPolicy or DaemonSet"
    );
    Ok(manifest)
}

impl Manifest {
    fn take_stream(&mut self, text: &str) -> Result<()> {
        if let Ok(objects) = serde_json::Deserializer::from_str(text).into_iter().collect::<Result<Vec<Value>, _>>() {
            return objects.into_iter().try_for_each(|object| self.take(object));
        }
        for document in serde_yaml::Deserializer::from_str(text) {
            let mut document = serde_yaml::Value::deserialize(document).context("not YAML or JSON")?;
            document.apply_merge()?;
            self.take(serde_json::to_value(document)?)?;
        }
        Ok(())
    }

    fn take(&mut self, mut object: Value) -> Result<()> {
        drop_nulls(&mut object);
        let kind = object["kind"].as_str().unwrap_or_default().to_owned();
        match kind.as_str() {
            _ if object.is_null() => {}
            "" => bail!("a document has no kind; each needs apiVersion, kind and metadata"),
            "List" | "NodeTaintPolicyList" => {
                let items: Vec<Value> = serde_json::from_value(object["items"].take()).context("a List needs items")?;
                items.into_iter().try_for_each(|item| self.take(item))?;
            }
            "NodeTaintPolicy" => self.policies.push(policy(object)?),
            "DaemonSet" => self.daemon_sets.push(shrink::<slim::DaemonSet>(object).context("a DaemonSet")?),
            "Namespace" => self.namespaces.push(shrink::<slim::Namespace>(object).context("a Namespace")?),
            other => nearest(other, &KINDS)
                .map_or(Ok(()), |meant| Err(anyhow!("the kind {other:?} is unknown; write {meant}")))?,
        }
        Ok(())
    }
}

/// To the API server, a field that is null is absent.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

fn shrink<W: Slim>(object: Value) -> Result<W::Fact> {
    Ok(serde_path_to_error::deserialize::<_, W>(object)?.shrink())
}

fn policy(mut object: Value) -> Result<(String, NodeTaintPolicySpec)> {
    let mut unknown: Vec<String> = object
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, _)| key.clone())
        .filter(|key| !TOP.contains(&key.as_str()))
        .collect();
    let name = object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
    let spec =
        Some(object["spec"].take()).filter(|spec| !spec.is_null()).unwrap_or_else(|| Value::Object(Default::default()));
    let mut note = |path: serde_ignored::Path<'_>| unknown.push(format!("spec.{path}").replace(".?", ""));
    let spec: Result<NodeTaintPolicySpec, _> =
        serde_path_to_error::deserialize(serde_ignored::Deserializer::new(spec, &mut note));
    let problem = |problem: String| anyhow!("NodeTaintPolicy {name:?}: {problem}");
    // A misspelt field comes first, because it is often the reason why another seems to be missing.
    if !unknown.is_empty() {
        return Err(problem(format!("unknown field {}; see `kubectl explain ntp.spec`", unknown.join(", "))));
    }
    ensure!(
        object["apiVersion"] == "taintgate.dev/v1alpha1",
        problem("apiVersion must be taintgate.dev/v1alpha1".to_owned())
    );
    ensure!(is_subdomain(&name), problem("metadata.name must be a name in lower case".to_owned()));
    let spec = spec.map_err(|error| problem(format!("spec.{error}")))?;
    let (_, errors) = Policy::read(&name, &spec);
    ensure!(errors.is_empty(), problem(errors.join("; ")));
    Ok((name, spec))
}
