//! Reads the files given to a command, as strictly as `kubectl apply` would.

mod bounded;
mod document;
pub mod strict;

use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use taintgate_base::yaml::{self, Booleans, Limits};
use taintgate_cluster::file;

use self::document::Document;
use crate::{analyse::Manifest, workload::Manager};

const EXTENSIONS: [&str; 3] = ["json", "yaml", "yml"];

/// Small files, in which an invalid policy is an error.
pub fn read(paths: &[PathBuf]) -> Result<Manifest> {
    read_each(paths, 1, Limits::SMALL, |manifest| {
        let first = manifest.invalid.drain(..).next();
        first.map_or(Ok(()), |(title, problems)| strict::refuse(problems).context(title))
    })
}

/// Files that may hold all of a cluster's manifests.
pub fn read_rendered(paths: &[PathBuf]) -> Result<Manifest> {
    read_each(paths, 64, Limits::LARGE, |_| Ok(()))
}

fn read_each(
    paths: &[PathBuf],
    mebibytes: u64,
    limits: Limits,
    vet: fn(&mut Manifest) -> Result<()>,
) -> Result<Manifest> {
    let mut manifest = Manifest::default();
    for path in paths.iter().map(|path| files(path)).collect::<Result<Vec<_>>>()?.concat() {
        let text = file::read_text_up_to(&path, mebibytes).map_err(Error::msg)?;
        manifest.add(&text, limits).and_then(|()| vet(&mut manifest)).with_context(|| path.display().to_string())?;
    }
    let names = paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ");
    ensure!(
        !manifest.policies.is_empty() || !manifest.daemon_sets.is_empty() || !manifest.invalid.is_empty(),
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
        !file.is_dir() && file.extension().is_some_and(|extension| EXTENSIONS.iter().any(|known| extension == *known))
    });
    ensure!(!files.is_empty(), "{} holds no .json, .yaml or .yml file; name one, or its folder", path.display());
    files.sort();
    Ok(files)
}

impl Manifest {
    pub fn add(&mut self, text: &str, limits: Limits) -> Result<()> {
        self.take(Document::Many(yaml::documents_within(text, Booleans::Yaml11, limits).map_err(Error::msg)?))
    }

    fn take(&mut self, document: Document) -> Result<()> {
        match document {
            Document::Policy(name, _) if self.policies.iter().any(|(earlier, _)| *earlier == name) => {
                bail!("NodeTaintPolicy {name:?} is given twice; rename or remove one");
            }
            Document::Policy(name, spec) => self.policies.push((name, *spec)),
            Document::InvalidPolicy(title, problems) => self.invalid.push((title, problems)),
            Document::DaemonSet(daemon_set) => self.daemon_sets.push(*daemon_set),
            Document::Namespace(namespace) => self.namespaces.push(namespace),
            Document::Workload(mut profile) => {
                profile.manager = Some(Manager::File);
                self.workloads.push(*profile);
            }
            Document::Service(service) => self.services.push(service),
            Document::NodePool(pool) => self.node_pools.push(pool),
            Document::Many(documents) => documents.into_iter().try_for_each(|document| self.take(document))?,
            Document::Items(_) | Document::Bare(_) => {
                return Err(anyhow!("a document has no kind; each needs apiVersion, kind and metadata"));
            }
            Document::Skipped(why) => self.skipped.push(why),
            Document::Refused(error) => return Err(error),
            Document::Other => {}
        }
        Ok(())
    }
}
