//! Reads the files given to a command, as strictly as `kubectl apply` would, and puts their objects into an engine.

mod document;
pub mod strict;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use taintgate_api::NodeTaintPolicySpec;
use taintgate_base::{
    Key, Text,
    taint::Toleration,
    yaml::{self, Booleans, Limits},
};
use taintgate_cluster::{file, now};
use taintgate_core::{
    engine::{Engine, Input},
    facts::{
        DaemonSet, Namespace, StoredPolicy,
        index::{Event, Feed, Object},
    },
    rules::preview,
};

use self::document::Document;
use crate::{check::node_pool::NodePool, workload::Profile};

const EXTENSIONS: [&str; 3] = ["json", "yaml", "yml"];

/// The objects that can change a gate, or what comes of it. Other kinds are passed over.
#[derive(Default)]
pub struct Manifest {
    pub policies: Vec<(String, NodeTaintPolicySpec)>,
    pub daemon_sets: Vec<DaemonSet>,
    pub namespaces: Vec<Namespace>,
    pub workloads: Vec<Profile>,
    pub node_pools: Vec<NodePool>,
    /// The policies that the API server would refuse. Each error opens with the kind and the name.
    pub invalid: Vec<Error>,
    /// The workloads and pools that cannot be decoded.
    pub skipped: Vec<String>,
}

/// Small files, in which an invalid policy is an error.
pub fn read(paths: &[PathBuf]) -> Result<Manifest> {
    read_each(paths, 1, Limits::SMALL, |manifest| manifest.invalid.drain(..).next().map_or(Ok(()), Err))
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
        let documents = yaml::documents_within(&text, Booleans::Yaml11, limits).map_err(Error::msg);
        let taken = documents.and_then(|all| manifest.take(Document::Many(all))).and_then(|()| vet(&mut manifest));
        taken.with_context(|| path.display().to_string())?;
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
    fn take(&mut self, document: Document) -> Result<()> {
        match document {
            Document::Policy(name, _) if self.policies.iter().any(|(earlier, _)| *earlier == name) => {
                bail!("NodeTaintPolicy {name:?} is given twice; rename or remove one");
            }
            Document::Policy(name, spec) => self.policies.push((name, *spec)),
            Document::InvalidPolicy(error) => self.invalid.push(error),
            Document::DaemonSet(daemon_set) => self.daemon_sets.push(*daemon_set),
            Document::Namespace(namespace) => self.namespaces.push(namespace),
            Document::Workload(mut profile) => {
                profile.is_in_file = true;
                self.workloads.push(*profile);
            }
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

    /// Gives the objects that name no namespace this one.
    pub fn place_in(&mut self, namespace: &str) {
        let keys = self
            .daemon_sets
            .iter_mut()
            .map(|daemon_set| &mut daemon_set.key)
            .chain(self.workloads.iter_mut().map(|workload| &mut workload.id.key));
        keys.filter(|key| key.namespace.is_empty()).for_each(|key| key.namespace = namespace.into());
    }

    /// The namespaces of the DaemonSets that its policies wait for.
    pub fn namespaces_named(&self) -> impl Iterator<Item = Text> {
        let specs = || self.policies.iter().map(|(_, spec)| spec);
        let listed = specs().flat_map(|spec| &spec.daemon_sets).map(|entry| &entry.namespace);
        let selected = specs().flat_map(|spec| &spec.daemon_set_selectors).map(|entry| &entry.namespace);
        listed.chain(selected).map(|namespace| namespace.as_str().into())
    }

    /// Does to the engine what applying it would, and returns the policies' names. `injects` tells which DaemonSets pass
    /// through the webhook.
    pub fn put(&mut self, engine: &mut Engine, injects: impl Fn(&Key) -> bool) -> BTreeSet<Text> {
        let put = |engine: &mut Engine, feed, key, object| {
            engine.handle(Input::Watched(feed, Event::Put(key, object)), now())
        };
        for namespace in self.namespaces.drain(..) {
            put(engine, Feed::Namespaces, Key::new("", &namespace.name), Object::Namespace(namespace));
        }
        let names = self.policies.iter().map(|(name, _)| name.as_str().into()).collect();
        for (name, spec) in self.policies.drain(..) {
            let created = engine.index().policy(&name.as_str().into()).map_or_else(now, |stored| stored.created);
            put(
                engine,
                Feed::Policies,
                Key::new("", &name),
                Object::Policy(StoredPolicy::unsaved(&name, spec, created).into()),
            );
        }
        for mut daemon_set in self.daemon_sets.drain(..) {
            if injects(&daemon_set.key) {
                let preview = preview::daemon_set(engine.rules(), engine.index(), &daemon_set, now());
                let added = preview.to_tolerate.iter().filter(|(_, dry_run)| !dry_run);
                daemon_set.placement.tolerations.extend(added.map(|(taint, _)| Toleration::from(&taint.id())));
            }
            put(engine, Feed::DaemonSets, daemon_set.key.clone(), Object::DaemonSet(daemon_set.into()));
        }
        while !engine.catch_up(now()) {}
        names
    }
}
