//! Takes programs out of a Debian package. It needs no root, and leaves the system's own package state alone.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result};

use super::{APT, run};

/// Puts the programs into `prefix/bin`, from the first of the packages that the system's sources offer.
pub fn unpack(packages: &[&str], programs: &[&str], prefix: &Path) -> Result<()> {
    fs::create_dir_all(prefix.join("bin"))?;
    let work = tempfile::tempdir_in(prefix)?;
    let work = work.path();
    fs::create_dir_all(work.join("lists/partial"))?;
    let apt = |args: &[&str]| {
        let folders = [format!("Dir::State::Lists={}/lists", work.display()), format!("Dir::Cache={}", work.display())];
        run(Command::new(APT).current_dir(work).args(folders.iter().flat_map(|option| ["-o", option])).args(args))
    };
    apt(&["update"])?;
    let failures: Vec<_> = packages.iter().map_while(|package| apt(&["download", package]).err()).collect();
    let mut files = fs::read_dir(work)?.flatten().map(|entry| entry.path());
    let package = files.find(|path| path.extension().is_some_and(|it| it == "deb"));
    let package = package.with_context(|| failures.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))?;
    run(Command::new("dpkg-deb").arg("--extract").arg(package).arg(work.join("files")))?;
    programs.iter().try_for_each(|program| {
        fs::rename(work.join("files/usr/bin").join(program), prefix.join("bin").join(program))
            .with_context(|| format!("the package lacks {program}"))
    })
}
