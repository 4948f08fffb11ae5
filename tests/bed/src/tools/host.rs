//! Programs that this machine must have itself, because they cannot be unpacked into the cache.

use std::{env, ffi::OsStr, path::PathBuf, process::Command};

use anyhow::{Result, ensure};

/// A program, and the Debian package that has it.
#[derive(Clone, Copy)]
pub struct Tool {
    program: &'static str,
    package: &'static str,
}

pub const QEMU: Tool = Tool { program: "qemu-system-x86_64", package: "qemu-system-x86" };
pub const MKFS: Tool = Tool { program: "mkfs.ext4", package: "e2fsprogs" };
pub const IP: Tool = Tool { program: "ip", package: "iproute2" };
pub const UNSHARE: Tool = Tool { program: "unshare", package: "util-linux" };
pub const GIT: Tool = Tool { program: "git", package: "git" };

impl Tool {
    /// A plain user's `PATH` often lacks the `sbin` folders.
    fn find(self, path: &OsStr) -> Option<PathBuf> {
        let folders = env::split_paths(path).flat_map(|folder| [folder.with_file_name("sbin"), folder]);
        folders.map(|folder| folder.join(self.program)).find(|file| file.is_file())
    }

    pub fn path(self) -> PathBuf {
        self.find(&env::var_os("PATH").unwrap_or_default()).unwrap_or_else(|| self.program.into())
    }

    pub fn command(self) -> Command {
        Command::new(self.path())
    }
}

/// Fails with one message for all the tools that this `PATH` lacks.
pub fn require(tools: &[Tool], path: &OsStr) -> Result<()> {
    let missing = tools.iter().filter(|tool| tool.find(path).is_none());
    let (programs, packages): (Vec<_>, Vec<_>) = missing.map(|tool| (tool.program, tool.package)).unzip();
    ensure!(
        programs.is_empty(),
        "this machine lacks {}; on Debian, run: apt-get install {}",
        programs.join(", "),
        packages.join(" ")
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_error_names_the_package_of_each_missing_tool_and_sbin_is_searched() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir(root.path().join("sbin")).unwrap();
        std::fs::write(root.path().join("sbin/ip"), "").unwrap();

        let error = require(&[QEMU, IP, MKFS], root.path().join("bin").as_os_str()).unwrap_err();
        assert_eq!(
            error.to_string(),
            "this machine lacks qemu-system-x86_64, mkfs.ext4; on Debian, run: apt-get install qemu-system-x86 e2fsprogs"
        );
    }
}
