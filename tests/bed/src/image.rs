//! Packs a folder as a container image of one layer, in an OCI archive. The same files give the same bytes.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, Result};
use flate2::{Compression, write::GzEncoder};
pub use oci_spec::distribution::Reference;
use oci_spec::image::{
    ANNOTATION_REF_NAME, Arch, ConfigBuilder, Descriptor, Digest, ImageConfigurationBuilder, ImageIndexBuilder,
    ImageManifestBuilder, MediaType, OciLayoutBuilder, Os, RootFsBuilder, SCHEMA_VERSION,
};
use serde::Serialize;
use sha2::{Digest as _, Sha256};

/// What an image says besides its files.
#[derive(Clone, Copy)]
pub struct Config {
    /// As in an image's platform, such as `amd64`.
    pub architecture: &'static str,
    pub entrypoint: &'static str,
    /// The `PATH` of its containers.
    pub path: &'static str,
    pub user: &'static str,
    pub labels: &'static [(&'static str, &'static str)],
}

/// Writes the archive of an image with this name and tag, and returns the image's digest.
pub fn write(root: &Path, config: Config, reference: &str, archive: &Path) -> Result<String> {
    let file = File::create(archive).with_context(|| format!("cannot write {}", archive.display()))?;
    let mut archive = tar::Builder::new(file);
    let mut files = tar::Builder::new(Vec::new());
    files.mode(tar::HeaderMode::Deterministic);
    files.follow_symlinks(false);
    // Some file systems leave holes in a binary, and containerd cannot unpack the entry that would keep them.
    files.sparse(false);
    append_sorted(&mut files, root, Path::new(""))?;
    let files = files.into_inner()?;
    let mut packed = GzEncoder::new(Vec::new(), Compression::default());
    packed.write_all(&files)?;
    let layer = blob(&mut archive, MediaType::ImageLayerGzip, &packed.finish()?)?;

    let labels = config.labels.iter().map(|(key, value)| (key.to_string(), value.to_string()));
    let process = ConfigBuilder::default()
        .entrypoint([config.entrypoint.to_owned()])
        .env([format!("PATH={}", config.path)])
        .user(config.user)
        .labels(labels.collect::<HashMap<_, _>>());
    let configuration = ImageConfigurationBuilder::default()
        .os(Os::Linux)
        .architecture(Arch::from(config.architecture))
        .config(process.build()?)
        .rootfs(RootFsBuilder::default().diff_ids([digest(&files)?.to_string()]).build()?);
    let manifest = ImageManifestBuilder::default()
        .schema_version(SCHEMA_VERSION)
        .media_type(MediaType::ImageManifest)
        .config(blob(&mut archive, MediaType::ImageConfig, &sorted_json(configuration.build()?)?)?)
        .layers([layer]);
    let mut manifest = blob(&mut archive, MediaType::ImageManifest, &sorted_json(manifest.build()?)?)?;
    // containerd and Docker read the first, and the other tools the second.
    let names = ["io.containerd.image.name", ANNOTATION_REF_NAME].map(|key| (key.to_owned(), reference.to_owned()));
    manifest.set_annotations(Some(names.into()));

    let digest = manifest.digest().to_string();
    let index = ImageIndexBuilder::default().schema_version(SCHEMA_VERSION).manifests([manifest]);
    append(&mut archive, "index.json", &sorted_json(index.build()?)?)?;
    append(
        &mut archive,
        "oci-layout",
        &sorted_json(OciLayoutBuilder::default().image_layout_version("1.0.0").build()?)?,
    )?;
    archive.finish()?;
    Ok(digest)
}

/// Adds a plain file to a tar archive.
pub(crate) fn append(tar: &mut tar::Builder<File>, name: &str, contents: &[u8]) -> io::Result<()> {
    let mut header = tar::Header::new_ustar();
    header.set_entry_type(tar::EntryType::Regular);
    header.set_mode(0o644);
    header.set_size(contents.len() as u64);
    tar.append_data(&mut header, name, contents)
}

fn blob(archive: &mut tar::Builder<File>, kind: MediaType, contents: &[u8]) -> Result<Descriptor> {
    let digest = digest(contents)?;
    append(archive, &format!("blobs/sha256/{}", digest.digest()), contents)?;
    Ok(Descriptor::new(kind, contents.len() as u64, digest))
}

fn digest(contents: &[u8]) -> Result<Digest> {
    Ok(format!("sha256:{:x}", Sha256::digest(contents)).parse()?)
}

fn sorted_json(document: impl Serialize) -> Result<Vec<u8>> {
    let mut value = serde_json::to_value(document)?;
    value.sort_all_objects();
    Ok(value.to_string().into_bytes())
}

/// In the order of the names, not that of the file system.
fn append_sorted(tar: &mut tar::Builder<Vec<u8>>, root: &Path, folder: &Path) -> io::Result<()> {
    let mut entries = fs::read_dir(root.join(folder))?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let name = folder.join(entry.file_name());
        tar.append_path_with_name(entry.path(), &name)?;
        if entry.file_type()?.is_dir() {
            append_sorted(tar, root, &name)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_with_holes_is_packed_as_one_without() {
        const SIZE: usize = 1 << 20;
        let digests = [Vec::new(), vec![0; SIZE]].map(|written| {
            let (root, archive) = (tempfile::tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
            let mut file = File::create(root.path().join("program")).unwrap();
            file.write_all(&written).unwrap();
            file.set_len(SIZE as u64).unwrap();
            let config = Config { architecture: "amd64", entrypoint: "/program", path: "/", user: "1", labels: &[] };
            write(root.path(), config, "example.invalid/image:1", archive.path()).unwrap()
        });
        assert_eq!(digests[0], digests[1]);
    }
}
