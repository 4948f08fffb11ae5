//! Signatures, by cosign.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result};
use taintgate_testbed::tools::{Kit, run};

/// With no key it signs as the workflow.
pub struct Signer<'a> {
    key: Option<&'a str>,
}

impl<'a> Signer<'a> {
    pub fn new(key: Option<&'a str>) -> Result<Self> {
        if let Some(key) = key {
            run(Command::new(Kit::signing().program("cosign")).args(["public-key", "--key", key]))
                .with_context(|| format!("cannot use the key {key}; its password goes in COSIGN_PASSWORD"))?;
        }
        Ok(Self { key })
    }

    fn cosign(&self, verb: &str) -> Command {
        let mut cosign = Command::new(Kit::signing().program("cosign"));
        cosign.args([verb, "--yes"]).args(self.key.iter().flat_map(|key| ["--key", key, "--tlog-upload=false"]));
        cosign
    }

    /// An index is signed with each of its images.
    pub fn sign(&self, reference: &str) -> Result<()> {
        run(self.cosign("sign").args(["--recursive", reference])).with_context(|| format!("cannot sign {reference}"))
    }

    pub fn attest(&self, image: &str, sbom: &Path) -> Result<()> {
        run(self.cosign("attest").args(["--type=spdxjson", "--predicate"]).arg(sbom).arg(image))
            .context("cannot attach the SBOM to the image")
    }

    /// Writes `FILE.bundle`.
    pub fn sign_file(&self, file: &Path) -> Result<()> {
        let bundle = file.with_extension("bundle");
        run(self.cosign("sign-blob").arg("--bundle").args([&bundle, file]))
            .with_context(|| format!("cannot sign {}", file.display()))?;
        // cosign writes it for its owner alone.
        Ok(fs::set_permissions(bundle, fs::metadata(file)?.permissions())?)
    }
}
