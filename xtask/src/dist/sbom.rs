//! The bill of materials: the crates in the two programs, and the image's C library and certificate authorities.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use serde_json::{Value, json};
use taintgate_testbed::{
    repository,
    tools::{Kit, release, run},
};

use crate::{
    crates::{self, Crate},
    image::VERSION,
};

pub fn write(folder: &Path) -> Result<PathBuf> {
    let work = tempfile::tempdir()?;
    let crates = crates::shipped()?;
    fs::write(work.path().join("Cargo.lock"), lock_of(&crates)?)?;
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

    // syft finds no licence in a Cargo.lock.
    let mut sbom: Value = serde_json::from_slice(&fs::read(&file)?)?;
    for package in sbom["packages"].as_array_mut().into_iter().flatten() {
        if let Some(own) =
            crates.iter().find(|own| package["name"] == own.name && package["versionInfo"] == own.version)
        {
            package["licenseDeclared"] = json!(own.licence);
        }
    }
    fs::write(&file, sbom.to_string())?;
    Ok(file)
}

/// Cargo.lock, with only these.
fn lock_of(crates: &[Crate]) -> Result<String> {
    let start = |Crate { name, version, .. }: &Crate| format!("\nname = \"{name}\"\nversion = \"{version}\"\n");
    let (starts, lock) = (Vec::from_iter(crates.iter().map(start)), fs::read_to_string(repository("Cargo.lock"))?);
    let packages = lock.split("[[package]]").filter(|package| starts.iter().any(|start| package.starts_with(start)));
    Ok(packages.flat_map(|package| ["[[package]]", package]).collect())
}
