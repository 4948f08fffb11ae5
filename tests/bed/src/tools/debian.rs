//! Takes files out of Debian packages. It needs no root, and leaves the system's own package state alone.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::{APT, output, run};

/// Package lists of our own, from the system's sources.
pub struct Apt(TempDir);

impl Apt {
    /// Fetches the lists into a temporary folder in this one.
    pub fn update(folder: &Path) -> Result<Self> {
        let apt = Self(tempfile::tempdir_in(folder)?);
        fs::create_dir_all(apt.0.path().join("lists/partial"))?;
        run(apt.command(APT).arg("update"))?;
        Ok(apt)
    }

    fn command(&self, program: &str) -> Command {
        let work = self.0.path();
        let folders = [format!("Dir::State::Lists={}/lists", work.display()), format!("Dir::Cache={}", work.display())];
        let mut command = Command::new(program);
        command.env("LC_ALL", "C").current_dir(work).args(folders.iter().flat_map(|option| ["-o", option]));
        command
    }

    /// The package that a metapackage stands for.
    pub fn behind(&self, metapackage: &str) -> Result<String> {
        let listing = output(self.command("apt-cache").args(["depends", metapackage]))?;
        let first = listing.lines().find_map(|line| line.trim().strip_prefix("Depends: "));
        first.map(str::to_owned).with_context(|| format!("the system's sources lack {metapackage}"))
    }

    /// Unpacks a package, without what it depends on.
    pub fn extract(&self, package: &str, into: &Path) -> Result<()> {
        run(self.command(APT).args(["download", package]))?;
        let mut files = fs::read_dir(self.0.path())?.flatten().map(|entry| entry.path());
        let file: PathBuf =
            files.find(|path| path.extension().is_some_and(|extension| extension == "deb")).context("no download")?;
        run(Command::new("dpkg-deb").arg("--extract").arg(&file).arg(into))?;
        Ok(fs::remove_file(file)?)
    }
}

/// Puts the programs into `prefix/bin`, from those of the packages that the system's sources offer.
pub fn unpack(packages: &[&str], programs: &[&str], prefix: &Path) -> Result<()> {
    fs::create_dir_all(prefix.join("bin"))?;
    let apt = Apt::update(prefix)?;
    let files = apt.0.path().join("files");
    let failures: Vec<String> = packages
        .iter()
        .filter_map(|package| apt.extract(package, &files).err())
        .map(|error| error.to_string())
        .collect();
    anyhow::ensure!(failures.len() < packages.len(), "{}", failures.join("; "));
    programs.iter().try_for_each(|program| {
        fs::rename(files.join("usr/bin").join(program), prefix.join("bin").join(program))
            .with_context(|| format!("the package lacks {program}"))
    })
}
