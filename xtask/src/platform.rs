//! The platforms of a release, and its build for each.

use std::{env, fmt, path::PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use taintgate_testbed::{
    operator::cargo,
    tools::{
        output,
        release::{self, GLIBC},
    },
};

/// With the names that images and krew use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Platform {
    pub os: &'static str,
    pub architecture: &'static str,
    target: &'static str,
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.os, self.architecture)
    }
}

impl Platform {
    pub const ALL: [Self; 5] = [
        Self { os: "linux", architecture: "amd64", target: "x86_64-unknown-linux-gnu" },
        Self { os: "linux", architecture: "arm64", target: "aarch64-unknown-linux-gnu" },
        Self { os: "windows", architecture: "amd64", target: "x86_64-pc-windows-gnu" },
        Self { os: "darwin", architecture: "amd64", target: "x86_64-apple-darwin" },
        Self { os: "darwin", architecture: "arm64", target: "aarch64-apple-darwin" },
    ];
    pub const NATIVE: Self = Self::ALL[cfg!(target_arch = "aarch64") as usize];

    pub fn parse(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|platform| platform.to_string() == name);
        found.with_context(|| format!("use one of {}", Self::ALL.map(|platform| platform.to_string()).join(", ")))
    }

    /// As Rust names it, such as `x86_64`.
    pub fn cpu(self) -> &'static str {
        self.target.split('-').next().unwrap_or_default()
    }

    pub fn has_image(self) -> bool {
        self.os == "linux"
    }

    pub fn plugin(self) -> &'static str {
        if self.os == "windows" { "kubectl-ntp.exe" } else { "kubectl-ntp" }
    }

    /// Fails unless this machine can build for it.
    pub fn require_toolchain(self) -> Result<()> {
        ensure!(
            self.os != "darwin" || env::var_os("SDKROOT").is_some(),
            "{self} needs Apple's SDK; build kubectl-ntp on a Mac and pass --prebuilt, set SDKROOT, or leave it out with --platforms"
        );
        let mut rustc = std::process::Command::new("rustc");
        let libraries = output(rustc.args(["--print=target-libdir", "--target", self.target]))?;
        ensure!(
            PathBuf::from(libraries.trim()).is_dir(),
            "{self} needs Rust's standard library; run: rustup target add {}",
            self.target
        );
        Ok(())
    }

    /// Returns the folder with the binaries. Zig links them, so they take no library or header from this machine.
    pub fn build(self) -> Result<PathBuf> {
        self.require_toolchain()?;
        let metadata: Value =
            serde_json::from_str(&output(cargo().args(["metadata", "--no-deps", "--format-version=1"]))?)?;
        let mut path = release::linker()?.into_os_string();
        path.extend([":".into(), env::var_os("PATH").unwrap_or_default()]);
        let mut build = cargo();
        // The places of panics would name the builder's home folder.
        let home = env::var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cargo")));
        build.env(
            "CARGO_ENCODED_RUSTFLAGS",
            format!("--remap-path-prefix={}=cargo", home.unwrap_or_default().display()),
        );
        build.env("PATH", path).args(["zigbuild", "--release", "--locked", "--package=kubectl-ntp", "--target"]);
        if self.has_image() {
            build.args([&format!("{}.{GLIBC}", self.target), "--package=taintgate"]);
        } else {
            build.arg(self.target);
        }
        ensure!(build.status()?.success(), "cannot build for {self}");
        let folder = metadata["target_directory"].as_str().context("cargo names no build folder")?;
        Ok([folder, self.target, "release"].iter().collect())
    }
}
