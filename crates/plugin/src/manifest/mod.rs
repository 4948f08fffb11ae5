//! Reads the files given to `plan`, as strictly as `kubectl apply` would.

mod strict;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};
use taintgate_api::NodeTaintPolicySpec;
use taintgate_cluster::{file, slim};
use taintgate_core::{
    facts::{DaemonSet, Namespace},
    text::nearest,
    yaml::{self, Booleans},
};

const KINDS: [&str; 2] = ["NodeTaintPolicy", "DaemonSet"];
const EXTENSIONS: [&str; 3] = ["json", "yaml", "yml"];

/// The objects that can change a gate. Other kinds are passed over.
#[derive(Default)]
pub struct Manifest {
    pub policies: Vec<(String, NodeTaintPolicySpec)>,
    pub daemon_sets: Vec<DaemonSet>,
    pub namespaces: Vec<Namespace>,
}

pub fn read(paths: &[PathBuf]) -> Result<Manifest> {
    let mut manifest = Manifest::default();
    for path in paths.iter().map(|path| files(path)).collect::<Result<Vec<_>>>()?.concat() {
        let text = file::read_text(&path).map_err(anyhow::Error::msg)?;
        let taken = yaml::documents(&text, Booleans::Yaml11)
            .map_err(anyhow::Error::msg)
            .and_then(|all| all.into_iter().try_for_each(|object| manifest.take(object)));
        taken.with_context(|| path.display().to_string())?;
    }
    let names = paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ");
    ensure!(
        !manifest.policies.is_empty() || !manifest.daemon_sets.is_empty(),
        "{names} holds no NodeTaintPolicy or DaemonSet"
    );
    Ok(manifest)
}

/// The file itself, or a folder's manifests by name. As in kubectl, folders within it are left out.
fn files(path: &Path) -> Result<Vec<PathBuf>> {
    if path == Path::new("-") || !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.with_context(|| format!("cannot read {}", path.display()))?;
    files.retain(|file| {
        !file.is_dir() && file.extension().is_some_and(|it| EXTENSIONS.iter().any(|known| it == *known))
    });
    ensure!(!files.is_empty(), "{} holds no .json, .yaml or .yml file; name one, or its folder", path.display());
    files.sort();
    Ok(files)
}

impl Manifest {
    fn take(&mut self, mut object: Value) -> Result<()> {
        drop_nulls(&mut object);
        let kind = object["kind"].as_str().unwrap_or_default().to_owned();
        match kind.as_str() {
            _ if object.is_null() => {}
            "" => bail!("a document has no kind; each needs apiVersion, kind and metadata"),
            _ if kind == "List" || (kind.ends_with("List") && object.get("items").is_some()) => {
                let items: Vec<Value> = serde_json::from_value(object["items"].take()).context("a List needs items")?;
                // As the API server writes a list, its items have no kind of their own.
                let implied = [("kind", json!(kind.strip_suffix("List"))), ("apiVersion", object["apiVersion"].take())];
                for mut item in items {
                    if let Some(fields) = item.as_object_mut().filter(|fields| !fields.contains_key("kind")) {
                        fields.extend(implied.clone().map(|(field, value)| (field.to_owned(), value)));
                    }
                    self.take(item)?;
                }
            }
            "NodeTaintPolicy" => {
                let (name, spec) = strict::policy(object)?;
                let repeated = self.policies.iter().any(|(earlier, _)| *earlier == name);
                ensure!(!repeated, "NodeTaintPolicy {name:?} is given twice; rename or remove one");
                self.policies.push((name, spec));
            }
            "DaemonSet" => self.daemon_sets.push(strict::shrink::<slim::DaemonSet>(object)?),
            "Namespace" => self.namespaces.push(strict::shrink::<slim::Namespace>(object)?),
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
