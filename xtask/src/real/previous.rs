//! The release that users upgrade from: its chart and its image, built once from the repository's history.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use taintgate_testbed::{
    operator::build,
    repository,
    tools::{
        Sources,
        host::{self, GIT},
        run,
    },
};

use super::lab::IMAGE;
use crate::image;

/// Its commit, which is also its image's tag.
pub const COMMIT: &str = "9f24607";
const CHART: &str = "deploy/helm/taintgate";
const ARCHIVE: &str = "taintgate.tar";

pub struct Release {
    pub chart: PathBuf,
    pub image: PathBuf,
}

pub fn locate() -> Result<Release> {
    let is_whole = |folder: &Path| folder.join(ARCHIVE).is_file();
    let folder = Sources::from_environment().cached(&format!("release-{COMMIT}"), is_whole, make)?;
    Ok(Release { chart: folder.join(CHART), image: folder.join(ARCHIVE) })
}

fn make(folder: &Path) -> Result<()> {
    host::require(&[GIT], &std::env::var_os("PATH").unwrap_or_default())?;
    let sources = tempfile::NamedTempFile::new()?;
    run(GIT.command().current_dir(repository("")).args(["archive", COMMIT, "--output"]).arg(sources.path()))
        .with_context(|| format!("cannot read the commit {COMMIT}; in a shallow clone, run: git fetch --unshallow"))?;
    tar::Archive::new(sources).unpack(folder)?;
    // In this checkout's build folder, cargo would take the one release's crates for the other's.
    let work = tempfile::tempdir_in(folder)?;
    let [manifest, target] = [&folder.join("Cargo.toml"), work.path()].map(|path| path.display().to_string());
    let binaries =
        build(&["--release", "--locked", "--package=taintgate", "--manifest-path", &manifest, "--target-dir", &target]);
    image::pack(&image::Binaries::Local(&binaries), &format!("{IMAGE}:{COMMIT}"), &folder.join(ARCHIVE)).map(drop)
}
