//! `kubectl ntp validate`: the checks that need no cluster, on rendered manifests.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use taintgate_cluster::now;

use crate::{
    Outcome,
    analyse::validate::Validation,
    output::{self, Format},
    read::manifest,
};

#[derive(Args)]
pub struct Flags {
    /// A file or folder of manifests, each of up to 64 MiB; - reads standard input. May be repeated
    #[arg(long, short, required = true, value_name = "FILE")]
    filename: Vec<PathBuf>,
}

/// `namespace` is that of the objects that name none.
pub fn run(flags: &Flags, namespace: &str, format: Option<Format>) -> Result<Outcome> {
    let mut manifest = manifest::read_rendered(&flags.filename)?;
    manifest.place_in(namespace);
    let validation = Validation::of(manifest, now());
    output::report(format, &validation).map(|()| Outcome::clear_if(validation.check.findings.is_empty()))
}
