//! The plugin's archives, and the manifest by which krew installs them.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};
use taintgate_testbed::repository;

use crate::{crates, image::VERSION, platform::Platform};

pub fn write(built: &[(Platform, PathBuf)], url: &str, homepage: &str, folder: &Path) -> Result<()> {
    let notices = crates::notices()?;
    let entry = |(platform, binaries): &(Platform, PathBuf)| {
        let name = format!("kubectl-ntp-{VERSION}-{platform}.tar.gz");
        pack(*platform, binaries, &notices, &folder.join(&name))?;
        Ok(json!({
            "selector": {"matchLabels": {"os": platform.os, "arch": platform.architecture}},
            "uri": format!("{url}/{name}"),
            "sha256": super::checksums(folder, [&name])?.split(' ').next(),
            "bin": platform.plugin(),
        }))
    };
    let spec = json!({
        "version": format!("v{VERSION}"),
        "homepage": homepage,
        "shortDescription": "Explain and open the node gates of taintgate",
        "description": "taintgate keeps a node tainted until the DaemonSets that workloads need there are ready. \
                        This plugin writes and rehearses its policies, says why a node is held, and opens gates in an emergency.",
        "platforms": built.iter().map(entry).collect::<Result<Value>>()?,
    });
    let manifest = json!({"apiVersion": "krew.googlecontainertools.github.com/v1alpha2", "kind": "Plugin", "metadata": {"name": "ntp"}, "spec": spec});
    Ok(fs::write(folder.join("ntp.yaml"), serde_saphyr::to_string(&manifest)?)?)
}

fn pack(platform: Platform, binaries: &Path, notices: &str, archive: &Path) -> Result<()> {
    let mut tar = tar::Builder::new(GzEncoder::new(File::create(archive)?, Compression::default()));
    let read = |file: PathBuf| fs::read(&file).with_context(|| format!("cannot read {}", file.display()));
    // A binary that was downloaded has lost its mode.
    for (name, contents, mode) in [
        (platform.plugin(), read(binaries.join(platform.plugin()))?, 0o755),
        ("LICENSE", read(repository("LICENSE"))?, 0o644),
        (crates::NOTICES, notices.into(), 0o644),
    ] {
        let mut header = tar::Header::new_ustar();
        header.set_entry_type(tar::EntryType::Regular);
        header.set_mode(mode);
        header.set_size(contents.len() as u64);
        tar.append_data(&mut header, name, &contents[..])?;
    }
    Ok(tar.into_inner()?.finish().map(drop)?)
}
