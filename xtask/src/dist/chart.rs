//! The chart, with the release's image as its default.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use taintgate_testbed::{
    repository,
    tools::{Kit, output, run},
};

use crate::image::VERSION;

fn helm() -> Command {
    let mut helm = Command::new(Kit::helm().program("helm"));
    helm.env("KUBECONFIG", "/dev/null");
    helm
}

/// It names the image by its tag. A digest among the defaults would silently win over a user's `image.tag`.
pub fn package(image: &str, homepage: &str, folder: &Path) -> Result<PathBuf> {
    let work = tempfile::tempdir()?;
    let chart = work.path().join("taintgate");
    super::copy(&repository("deploy/helm/taintgate"), &chart)?;
    super::copy(&repository("LICENSE"), &chart)?;
    let edit = |file: &str, old: &str, new: &str| {
        let text = fs::read_to_string(chart.join(file))?;
        ensure!(text.contains(old), "the chart's {file} lacks {old:?}");
        Ok(fs::write(chart.join(file), text.replace(old, new))?)
    };
    let images =
        format!("annotations:\n  artifacthub.io/images: |\n    - {{name: taintgate, image: \"{image}:{VERSION}\"}}\n");
    edit("Chart.yaml", "annotations:\n", &images)?;
    edit("Chart.yaml", "keywords:", &format!("home: {0}\nsources: [{0}]\nkeywords:", serde_json::json!(homepage)))?;
    edit("values.yaml", "repository: \"\"", &format!("repository: \"{image}\""))?;
    edit("README.md", "REGISTRY", image.trim_end_matches("/taintgate"))?;
    run(helm().arg("package").arg(&chart).arg("--destination").arg(folder))?;
    Ok(folder.join(format!("taintgate-{VERSION}.tgz")))
}

/// Returns it by its digest.
pub fn push(package: &Path, registry: &str) -> Result<String> {
    // crane and cosign assume the same of a registry on loopback.
    let is_plain = ["localhost:", "127.0.0.1:"].iter().any(|host| registry.starts_with(host));
    run(helm()
        .arg("push")
        .arg(package)
        .arg(format!("oci://{registry}/charts"))
        .arg(format!("--plain-http={is_plain}")))
    .context("cannot push the chart")?;
    let name = format!("{registry}/charts/taintgate");
    let digest = output(Command::new(Kit::crane().program("crane")).args(["digest", &format!("{name}:{VERSION}")]))?;
    Ok(format!("{name}@{}", digest.trim()))
}
