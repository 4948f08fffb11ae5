//! `cargo xtask site`: the manual as a site.
//!
//! The pages link to examples and manifests, so the site has the repository's own layout.

use std::{fs, process::Command};

use anyhow::{Result, ensure};
use taintgate_testbed::{
    repository,
    tools::{Kit, run as run_command},
};

const CONTENTS: [&str; 9] =
    ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "SECURITY.md", "LICENSE", "docs", "examples", "deploy", "crds"];
/// Without the preprocessor `index`, links to README.md stay whole.
const BOOK: &str = "[book]\ntitle = \"taintgate\"\nsrc = \"pages\"\n[build]\ncreate-missing = false\nuse-default-preprocessors = false\n[output.html.print]\nenable = false\n";

pub fn run() -> Result<()> {
    let (work, site) = (tempfile::tempdir()?, repository("target/site"));
    let pages = work.path().join("pages");
    fs::create_dir(&pages)?;
    run_command(Command::new("cp").arg("-R").args(CONTENTS.map(repository)).arg(&pages))?;
    let summary = fs::read_to_string(repository("docs/SUMMARY.md"))?;
    fs::write(pages.join("SUMMARY.md"), summary.replace("](", "](docs/").replace("docs/../", ""))?;
    fs::write(work.path().join("book.toml"), BOOK)?;
    run_command(
        Command::new(Kit::site().program("mdbook")).arg("build").arg(work.path()).arg("--dest-dir").arg(&site),
    )?;

    let mut check = Command::new(Kit::site().program("lychee"));
    check.args([
        "--offline",
        "--include-fragments",
        "--no-progress",
        "--no-ignore",
        "--extensions=html",
        "--exclude-path=404.html",
    ]);
    ensure!(
        check.arg(&site).status()?.success(),
        "the manual has a broken link; a new page must be in docs/SUMMARY.md"
    );
    println!("Wrote {}", site.join("index.html").display());
    Ok(())
}
