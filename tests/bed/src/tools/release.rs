//! What a release is built with and on, in fixed versions, so that it takes nothing from the machine that builds it.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail};

use super::{APT, Sources, conda_create, run};

const ZIGBUILD: &str = "0.24.1";
const ZIG: &str = "0.15.2";
/// conda-forge's later ones need x86-64-v2, which the default CPU of many hypervisors lacks.
pub const GLIBC: &str = "2.28";
pub const CERTIFICATES: &str = "2026.10.18";

/// The folder with `cargo-zigbuild`, and the Python whose `ziglang` it links with.
pub fn linker() -> Result<PathBuf> {
    let make = |folder: &Path| {
        run(Command::new("python3").args(["-m", "venv"]).arg(folder))
            .context("cannot make a Python environment; on Debian, run: apt-get install python3-venv")?;
        let packages = [format!("cargo-zigbuild=={ZIGBUILD}"), format!("ziglang=={ZIG}")];
        run(Command::new(folder.join("bin/pip")).args(["install", "--quiet"]).args(packages))
    };
    let is_whole = |folder: &Path| folder.join("bin/cargo-zigbuild").is_file();
    Ok(Sources::from_environment().cached(&format!("zigbuild-{ZIGBUILD}-{ZIG}"), is_whole, make)?.join("bin"))
}

/// A conda prefix with the C library of both architectures, and the certificate authorities.
pub fn runtime() -> Result<PathBuf> {
    let sources = Sources::from_environment();
    let packages = [
        format!("sysroot_linux-64={GLIBC}"),
        format!("sysroot_linux-aarch64={GLIBC}"),
        format!("ca-certificates={CERTIFICATES}"),
    ];
    let make = |prefix: &Path| {
        let mut failures = Vec::new();
        for manager in sources.managers.iter().filter(|manager| *manager != APT) {
            _ = fs::remove_dir_all(prefix);
            match conda_create(manager, prefix, &packages) {
                Ok(()) => return Ok(()),
                Err(error) => failures.push(format!("  {manager}: {error:#}")),
            }
        }
        bail!("cannot get the image's C library from conda-forge; install micromamba\n{}", failures.join("\n"))
    };
    let is_whole = |prefix: &Path| prefix.join("ssl/cacert.pem").is_file();
    sources.cached(&format!("runtime-{GLIBC}-{CERTIFICATES}"), is_whole, make)
}
