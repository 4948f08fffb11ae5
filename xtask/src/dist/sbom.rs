//! The bill of materials: the crates in the two programs, and the image's C library and certificate authorities.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use serde_json::json;
use taintgate_testbed::{
    operator::cargo,
    repository,
    tools::{Kit, output, release, run},
};

use crate::image::VERSION;

pub fn write(folder: &Path) -> Result<PathBuf> {
    let work = tempfile::tempdir()?;
    fs::write(work.path().join("Cargo.lock"), shipped_crates()?)?;
    let records = work.path().join("conda-meta");
    fs::create_dir(&records)?;
    for (name, version, licence) in
        [("glibc", release::GLIBC, "LGPL-2.1-or-later"), ("ca-certificates", release::CERTIFICATES, "MPL-2.0")]
    {
        let record = json!({"name": name, "version": version, "license": licence});
        fs::write(records.join(format!("{name}.json")), record.to_string())?;
    }
    let file = folder.join(format!("taintgate-{VERSION}.spdx.json"));
    let mut syft = Command::new(Kit::signing().program("syft"));
    syft.env("SYFT_CHECK_FOR_APP_UPDATE", "false").args([
        "scan",
        "--source-name=taintgate",
        "--source-version",
        VERSION,
    ]);
    run(syft.arg(format!("dir:{}", work.path().display())).arg(format!("--output=spdx-json={}", file.display())))?;
    Ok(file)
}

/// Cargo.lock, without what only tests and build scripts use.
fn shipped_crates() -> Result<String> {
    let flags =
        ["--locked", "--package=taintgate", "--package=kubectl-ntp", "--edges=normal", "--target=all", "--prefix=none"];
    let tree = output(cargo().arg("tree").args(flags))?;
    let entry = |line: &str| {
        let (name, rest) = line.split_once(" v")?;
        Some(format!("\nname = \"{name}\"\nversion = \"{}\"\n", rest.split(' ').next()?))
    };
    let shipped: Vec<String> = tree.lines().filter_map(entry).collect();
    let lock = fs::read_to_string(repository("Cargo.lock"))?;
    let packages = lock.split("[[package]]").filter(|package| shipped.iter().any(|start| package.starts_with(start)));
    Ok(packages.flat_map(|package| ["[[package]]", package]).collect())
}
