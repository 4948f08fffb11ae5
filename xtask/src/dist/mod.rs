//! `cargo xtask dist`: a whole release.
//!
//! The image and the chart go to a registry, and are signed there. Everything else is a file in one folder, and is
//! covered by the signature of `SHA256SUMS`.

mod chart;
mod plugin;
mod sbom;
mod signer;
#[cfg(test)]
mod tests;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use taintgate_testbed::{
    repository,
    tools::{Kit, output, run as run_command},
};

use self::signer::Signer;
use crate::{
    image::{self, Binaries, VERSION},
    platform::Platform,
};

#[derive(Args)]
pub struct Flags {
    /// The image goes to REGISTRY/taintgate and the chart to REGISTRY/charts/taintgate, with the credentials of `docker login`
    #[arg(long, value_name = "REGISTRY[/PATH]", value_parser = registry)]
    registry: String,
    /// Where you will upload the files. The krew manifest names it
    #[arg(long, value_parser = url)]
    url: String,
    /// The project's page, which the chart and the krew manifest link to [default: that of --url]
    #[arg(long, value_name = "URL", value_parser = url)]
    homepage: Option<String>,
    /// Sign with this key of cosign's, a file or a KMS address, and tell no public log
    #[arg(long, required_unless_present = "keyless")]
    key: Option<String>,
    /// Sign as the workflow that runs this, and enter the signatures in Sigstore's public log
    #[arg(long, conflicts_with = "key")]
    keyless: bool,
    /// The platforms to release for
    #[arg(long, value_delimiter = ',', value_parser = Platform::parse, default_values_t = Platform::ALL)]
    platforms: Vec<Platform>,
    /// A folder with binaries that were built elsewhere, such as FOLDER/darwin-arm64/kubectl-ntp
    #[arg(long, value_name = "FOLDER")]
    prebuilt: Option<PathBuf>,
    /// The folder for the files, which must be new or empty
    #[arg(long, value_name = "FOLDER", default_value = "target/dist")]
    output: PathBuf,
}

fn registry(written: &str) -> Result<String> {
    let registry = written.trim_end_matches('/');
    image::reference(&format!("{registry}/taintgate"))?;
    Ok(registry.to_owned())
}

fn url(written: &str) -> Result<String> {
    let is_whole = written.parse::<http::Uri>().is_ok_and(|url| matches!(url.scheme_str(), Some("https" | "http")));
    ensure!(is_whole, "write it as https://downloads.example.com/taintgate/v{VERSION}");
    Ok(written.trim_end_matches('/').to_owned())
}

pub fn run(flags: &Flags) -> Result<()> {
    // All that can be refused is refused before the long build, and before anything is pushed.
    let (folder, platforms) = (&flags.output, Platform::ALL.into_iter().filter(|one| flags.platforms.contains(one)));
    ensure!(platforms.clone().any(Platform::has_image), "the image needs a Linux platform; add one to --platforms");
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    ensure!(fs::read_dir(folder)?.next().is_none(), "{} is not empty; remove it, or pass --output", folder.display());
    let prebuilt = |platform: Platform| {
        flags.prebuilt.as_ref().map(|all| all.join(platform.to_string())).filter(|folder| folder.is_dir())
    };
    for platform in platforms.clone() {
        prebuilt(platform)
            .map_or_else(|| platform.require_toolchain(), |folder| require_programs(platform, &folder))?;
    }
    let signer = Signer::new(flags.key.as_deref())?;

    let build = |platform: Platform| Ok((platform, prebuilt(platform).map_or_else(|| platform.build(), Ok)?));
    let built: Vec<(Platform, PathBuf)> = platforms.map(build).collect::<Result<_>>()?;
    let homepage = flags.homepage.as_ref().unwrap_or(&flags.url);
    plugin::write(&built, &flags.url, homepage, folder)?;
    let sbom = sbom::write(folder)?;
    let name = format!("{}/taintgate", flags.registry);
    let package = chart::package(&name, homepage, folder)?;

    let image = push_image(&built, &name)?;
    write_manifest(&image, folder)?;
    signer.sign(&image)?;
    signer.attest(&image, &sbom)?;
    let chart = chart::push(&package, &flags.registry)?;
    signer.sign(&chart)?;
    signer.sign_file(&write_checksums(folder)?)?;
    println!("Pushed and signed {image}\nPushed and signed {chart}\nUpload {} to {}", folder.display(), flags.url);
    Ok(())
}

fn require_programs(platform: Platform, folder: &Path) -> Result<()> {
    for name in [platform.plugin()].into_iter().chain(platform.has_image().then_some("taintgate")) {
        ensure!(folder.join(name).is_file(), "{} lacks {name}; add it, or remove the folder", folder.display());
    }
    Ok(())
}

/// Pushes an image for each Linux platform and their index, and returns the index by its digest.
fn push_image(built: &[(Platform, PathBuf)], name: &str) -> Result<String> {
    let (work, tag) = (tempfile::tempdir()?, format!("{name}:{VERSION}"));
    let mut index = Command::new(Kit::crane().program("crane"));
    index.args(["index", "append", "--tag", &tag]);
    for (platform, binaries) in built.iter().filter(|(platform, _)| platform.has_image()) {
        let (own, archive) = (format!("{tag}-{}", platform.architecture), work.path().join(platform.to_string()));
        let digest = image::pack(&Binaries::Released(binaries, *platform), &own, &archive)?;
        image::push(&archive, &own)?;
        index.arg(format!("--manifest={name}@{digest}"));
    }
    Ok(output(&mut index).context("cannot push the image's index")?.trim().to_owned())
}

fn write_manifest(image: &str, folder: &Path) -> Result<()> {
    let mut kubectl = Command::new(Kit::kubernetes().program("kubectl"));
    let base = output(kubectl.args(["kustomize", "--kubeconfig=/dev/null"]).arg(repository("deploy/base")))?;
    Ok(fs::write(folder.join("taintgate.yaml"), base.replace(&format!("example.invalid/taintgate:{VERSION}"), image))?)
}

/// Lines as `sha256sum` prints them, for these files of the folder.
fn checksums(folder: &Path, files: impl IntoIterator<Item = impl AsRef<std::ffi::OsStr>>) -> Result<String> {
    output(Command::new("sha256sum").arg("--").args(files).current_dir(folder))
}

fn write_checksums(folder: &Path) -> Result<PathBuf> {
    let mut files = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
    files.sort();
    fs::write(folder.join("SHA256SUMS"), checksums(folder, files)?)?;
    Ok(folder.join("SHA256SUMS"))
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    run_command(Command::new("cp").arg("-R").args([from, to]))
}
