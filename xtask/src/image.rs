//! `cargo xtask image`, and the one description of the image, from which the Dockerfile is generated too.
//!
//! Its files are whatever `deploy/image/assemble.sh` gathers. The rest is [`CONFIG`].

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use taintgate_testbed::{
    image::{self, Config},
    operator::build,
    repository,
    tools::{Kit, Sources, run as run_command},
};

const ASSEMBLE: &str = "deploy/image/assemble.sh";
pub const RELEASE: [&str; 5] = ["--release", "--locked", "--package", "taintgate", "--bins"];
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

const CONFIG: Config = Config {
    entrypoint: "/usr/local/bin/taintgate",
    path: "/usr/local/bin",
    user: "65532:65532",
    labels: &[
        ("org.opencontainers.image.title", "taintgate"),
        ("org.opencontainers.image.description", "Keeps a Kubernetes node tainted until its DaemonSets are ready"),
        ("org.opencontainers.image.licenses", "Apache-2.0"),
    ],
};

#[derive(Args)]
pub struct Flags {
    /// Send it to a registry, with the credentials of `docker login` or `crane auth login`. Without a tag it gets the
    /// chart's version
    #[arg(long, value_name = "REGISTRY/NAME[:TAG]", value_parser = reference)]
    push: Option<String>,
    /// Where to write the archive [default: taintgate.tar, beside the release binaries]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(flags: Flags) -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "the image takes this machine's libraries, so build it on Linux");
    let binaries = build(&RELEASE);
    let archive = flags.output.unwrap_or_else(|| binaries.join("taintgate.tar"));
    let name = flags.push.clone().unwrap_or_else(|| format!("localhost/taintgate:{VERSION}"));
    let digest = pack(&binaries, &name, &archive)?;
    println!("Wrote {name} to {}, with the digest {digest}", archive.display());
    if flags.push.is_some() {
        push(&archive, &name)?;
        println!("Pushed {name}@{digest}");
    }
    Ok(())
}

/// The registry must be spelt out, so that a slip does not send the image to a public one.
fn reference(written: &str) -> Result<String> {
    let reference = image::Reference::try_from(written).context("write it as registry.example.com/taintgate:TAG")?;
    ensure!(reference.digest().is_none(), "the digest follows from the image; give a tag");
    ensure!(
        written.starts_with(&format!("{}/", reference.registry())),
        "it names no registry; write it as registry.example.com/{written}"
    );
    let has_tag = reference.tag().is_some_and(|tag| written.ends_with(&format!(":{tag}")));
    Ok(if has_tag { written.to_owned() } else { format!("{written}:{VERSION}") })
}

/// Fills a new folder with the image's files.
pub fn assemble(binaries: &Path, root: &Path) -> Result<()> {
    run_command(Command::new(repository(ASSEMBLE)).arg(binaries).arg(root)).context("cannot gather the image's files")
}

/// Writes the image of these binaries, and returns its digest.
pub fn pack(binaries: &Path, name: &str, archive: &Path) -> Result<String> {
    let work = tempfile::tempdir()?;
    let root = work.path().join("root");
    assemble(binaries, &root)?;
    if let Some(folder) = archive.parent() {
        fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    }
    image::write(&root, CONFIG, name, archive)
}

fn push(archive: &Path, name: &str) -> Result<()> {
    let crane = Kit::crane().locate(&Sources::from_environment())?.join("crane");
    let layout = tempfile::tempdir()?;
    tar::Archive::new(File::open(archive)?).unpack(&layout)?;
    run_command(Command::new(&crane).arg("push").arg(layout.path()).arg(name)).with_context(|| {
        let registry = name.split('/').next().unwrap_or_default();
        format!("cannot push {name}; if it needs credentials, run: {} auth login {registry}", crane.display())
    })
}

pub fn dockerfile() -> String {
    let Config { entrypoint, path, user, labels } = CONFIG;
    let labels: Vec<String> = labels.iter().map(|(key, value)| format!("{key}={value:?}")).collect();
    let (labels, flags, rust) = (labels.join(" \\\n      "), RELEASE.join(" "), env!("CARGO_PKG_RUST_VERSION"));
    format!(
        r#"FROM rust:{rust}-slim-bookworm AS build
WORKDIR /src
COPY . .
ARG TARGETARCH
RUN --mount=type=cache,id=taintgate-registry-$TARGETARCH,target=/usr/local/cargo/registry \
    --mount=type=cache,id=taintgate-target-$TARGETARCH,target=/src/target \
    cargo build {flags} \
    && {ASSEMBLE} target/release /image

FROM scratch
LABEL {labels}
COPY --from=build /image /
ENV PATH={path}
USER {user}
ENTRYPOINT ["{entrypoint}"]
"#
    )
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use taintgate_testbed::{eventually, operator::binary, ports::Port, process::Process, tools::output};

    use super::*;

    #[test]
    fn a_reference_needs_a_registry_and_gets_the_charts_version_for_a_tag() {
        let read = |written| reference(written).map_err(|error| error.to_string());
        assert_eq!(read("r.example.com/a/b:v1").unwrap(), "r.example.com/a/b:v1");
        assert_eq!(read("r.example.com/b:latest").unwrap(), "r.example.com/b:latest");
        assert_eq!(read("localhost:5000/b").unwrap(), format!("localhost:5000/b:{VERSION}"));
        assert!(read("team/taintgate:1").unwrap_err().contains("names no registry"));
        assert!(read("https://r.example.com/b").unwrap_err().contains("write it as"));
        assert!(read(&format!("r.example.com/b@sha256:{}", "0".repeat(64))).unwrap_err().contains("give a tag"));
    }

    #[tokio::test]
    async fn a_registry_serves_what_was_packed_and_packing_again_gives_the_same_digest() {
        let (port, work) = (Port::reserve(), tempfile::tempdir().unwrap());
        let crane = |args: &[&str]| {
            let mut command = Command::new(Kit::crane().program("crane"));
            command.args(args).env("DOCKER_CONFIG", work.path());
            command
        };
        let serving = &mut crane(&["registry", "serve", "--address", &port.address()]);
        let _registry = Process::spawn(serving, &work.path().join("registry.log"));
        eventually("the registry", true, async || std::net::TcpStream::connect(port.address()).is_ok()).await;
        let (name, archive) = (format!("{}/taintgate:test", port.address()), work.path().join("new/image.tar"));

        let digest = pack(&binary(""), &name, &archive).unwrap();
        push(&archive, &name).unwrap();

        assert_eq!(output(&mut crane(&["digest", &name])).unwrap().trim(), digest);
        assert!(output(&mut crane(&["validate", "--remote", &name])).unwrap().starts_with("PASS"));
        let config: Value = serde_json::from_str(&output(&mut crane(&["config", &name])).unwrap()).unwrap();
        assert_eq!(config["config"]["User"], "65532:65532");
        assert_eq!(config["config"]["Entrypoint"], json!(["/usr/local/bin/taintgate"]));
        assert_eq!(pack(&binary(""), &name, &archive).unwrap(), digest);
    }
}
