//! One program from its project's release downloads. Nothing is installed unless its SHA-256 is the published one.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Command,
};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use super::run;

pub struct Download {
    /// `HOST/PATH` of the file.
    file: String,
    /// `HOST/PATH` of its checksum, alone or in a list.
    checksums: String,
    program: &'static str,
}

impl Download {
    pub fn bare(file: String, program: &'static str) -> Self {
        Self { checksums: format!("{file}.sha256"), file, program }
    }

    /// `STEM.tar.gz`, which holds the program, at the top or in one top folder.
    pub fn archive(release: &str, stem: &str, checksums: &str, program: &'static str) -> Self {
        Self { file: format!("{release}/{stem}.tar.gz"), checksums: format!("{release}/{checksums}"), program }
    }

    pub fn fetch(&self, mirror: &str, bin: &Path) -> Result<()> {
        fs::create_dir_all(bin)?;
        let scratch = tempfile::tempdir_in(bin)?;
        let get = |address: &str, name: &str| {
            let (url, path) = (format!("{mirror}{address}"), scratch.path().join(name));
            let options = ["--fail", "--silent", "--show-error", "--location", "--connect-timeout", "20", "--output"];
            run(Command::new("curl").args(options).arg(&path).arg(&url))
                .with_context(|| format!("cannot get {url}"))
                .map(|()| path)
        };
        let checksums = fs::read_to_string(get(&self.checksums, "checksums")?)?;
        let mut file = get(&self.file, "download")?;
        let name = self.file.rsplit('/').next().unwrap_or_default();
        let published = checksums.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [sum] => Some(sum),
            [sum, listed] if listed.trim_start_matches('*') == name => Some(sum),
            _ => None,
        });
        let mut hasher = Sha256::new();
        std::io::copy(&mut File::open(&file)?, &mut hasher)?;
        ensure!(published == Some(&format!("{:x}", hasher.finalize())), "{name} does not match its published checksum");
        if name.ends_with(".tar.gz") {
            run(Command::new("tar")
                .arg("-xzf")
                .arg(&file)
                .args([r"--transform=s|^[^/]*/||", "-C"])
                .arg(scratch.path()))?;
            file = scratch.path().join(self.program);
        }
        fs::set_permissions(&file, Permissions::from_mode(0o755))?;
        Ok(fs::rename(file, bin.join(self.program))?)
    }
}
