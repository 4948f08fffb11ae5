//! The crates in the two programs, and the notices that their licences ask a release to carry.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::Result;
use serde_json::Value;
use taintgate_testbed::{
    api::{items, text},
    operator::cargo,
    tools::output,
};

pub const NOTICES: &str = "THIRD-PARTY-NOTICES";

pub struct Crate {
    pub name: String,
    pub version: String,
    pub licence: String,
}

/// Without those that only tests and build scripts use.
pub fn shipped() -> Result<Vec<Crate>> {
    let packages = ["--package=taintgate", "--package=kubectl-ntp"];
    let flags = ["--locked", "--edges=normal", "--target=all", "--prefix=none", "--format={l}|{p}"];
    let entry = |line: &str| {
        let (licence, package) = line.split_once('|')?;
        let (name, rest) = package.split_once(" v")?;
        let version = rest.split(' ').next()?.to_owned();
        Some(Crate { name: name.to_owned(), version, licence: licence.replace(" / ", "/").replace('/', " OR ") })
    };
    Ok(output(cargo().arg("tree").args(packages).args(flags))?.lines().filter_map(entry).collect())
}

/// Each crate with its licence and authors, and then each distinct text of their licence files.
pub fn notices() -> Result<String> {
    let metadata: Value = serde_json::from_str(&output(cargo().args(["metadata", "--locked", "--format-version=1"]))?)?;
    let (shipped, mut list, mut texts) = (shipped()?, String::new(), BTreeMap::<String, Vec<&str>>::new());
    for package in items(&metadata["packages"]).iter().filter(|package| !package["source"].is_null()) {
        let is_it = |own: &&Crate| package["name"] == own.name && package["version"] == own.version;
        let Some(Crate { name, version, licence }) = shipped.iter().find(is_it) else { continue };
        let authors = Vec::from_iter(items(&package["authors"]).iter().map(text)).join(", ");
        list += &format!("{name} {version}\t{licence}\t{authors}\n");
        for file in fs::read_dir(Path::new(text(&package["manifest_path"])).with_file_name(""))? {
            let file = file?;
            let title = file.file_name().to_string_lossy().to_uppercase();
            if ["LICEN", "COPY", "NOTICE"].iter().any(|start| title.starts_with(start)) && file.path().is_file() {
                texts.entry(String::from_utf8_lossy(&fs::read(file.path())?).into_owned()).or_default().push(name);
            }
        }
    }
    let sections = texts.iter().map(|(text, names)| format!("\n\n==== {}\n\n{}\n", names.join(", "), text.trim_end()));
    Ok(format!("taintgate and kubectl-ntp contain these crates.\n\n{list}{}", String::from_iter(sections)))
}
