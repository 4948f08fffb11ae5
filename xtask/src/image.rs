//! `cargo xtask image`, and the one description of the image.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use taintgate_testbed::{
    image::{self, Config},
    repository,
    tools::{Kit, Sources, output, release, run as run_command},
};

use crate::{crates, platform::Platform};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
pub const PROGRAMS: [&str; 2] = ["taintgate", "kubectl-ntp"];
/// The last three are loaded to resolve a name.
const LIBRARIES: [&str; 7] = [
    "libc.so.6",
    "libdl.so.2",
    "libm.so.6",
    "libpthread.so.0",
    "libnss_dns.so.2",
    "libnss_files.so.2",
    "libresolv.so.2",
];

const CONFIG: Config = Config {
    architecture: Platform::NATIVE.architecture,
    entrypoint: "/usr/local/bin/taintgate",
    path: "/usr/local/bin",
    user: "65532:65532",
    labels: &[
        ("org.opencontainers.image.title", "taintgate"),
        ("org.opencontainers.image.description", "Keeps a Kubernetes node tainted until its DaemonSets are ready"),
        ("org.opencontainers.image.licenses", "Apache-2.0"),
        ("org.opencontainers.image.version", VERSION),
    ],
};

/// A folder with [`PROGRAMS`].
pub enum Binaries<'a> {
    Released(&'a Path, Platform),
    /// Of a plain `cargo build`, for tests. They need this machine's libraries.
    Local(&'a Path),
}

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
    let binaries = Platform::NATIVE.build()?;
    let archive = flags.output.unwrap_or_else(|| binaries.join("taintgate.tar"));
    let name = flags.push.clone().unwrap_or_else(|| format!("localhost/taintgate:{VERSION}"));
    let digest = pack(&Binaries::Released(&binaries, Platform::NATIVE), &name, &archive)?;
    println!("Wrote {name} to {}, with the digest {digest}", archive.display());
    if flags.push.is_some() {
        push(&archive, &name)?;
        println!("Pushed {name}@{digest}");
    }
    Ok(())
}

/// The registry must be spelt out, so that a slip does not send the image to a public one.
pub fn reference(written: &str) -> Result<String> {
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
pub fn assemble(binaries: &Binaries<'_>, root: &Path) -> Result<()> {
    let (Binaries::Released(folder, _) | Binaries::Local(folder)) = binaries;
    let (runtime, cpu) = (release::runtime()?, binaries.platform().cpu());
    let sysroot = runtime.join(format!("{cpu}-conda-linux-gnu/sysroot"));
    let libraries = sysroot.join("lib64");
    let loader = if cpu == "x86_64" { "lib64/ld-linux-x86-64.so.2" } else { "lib/ld-linux-aarch64.so.1" };
    let install = |path: &str, mode: u32, contents: &[u8]| {
        let file = root.join(path);
        fs::create_dir_all(file.with_file_name(""))?;
        fs::write(&file, contents)?;
        // Whatever the builder's umask is.
        let mut folders = file.ancestors().skip(1).take_while(|folder| folder.starts_with(root));
        folders.try_for_each(|folder| fs::set_permissions(folder, Permissions::from_mode(0o755)))?;
        fs::set_permissions(&file, Permissions::from_mode(mode))
    };
    let mut copies = vec![
        (runtime.join("ssl/cacert.pem"), "etc/ssl/certs/ca-certificates.crt".to_owned(), 0o644),
        (repository("LICENSE"), "usr/share/licenses/taintgate/LICENSE".to_owned(), 0o644),
    ];
    copies.extend(PROGRAMS.map(|name| (folder.join(name), format!("usr/local/bin/{name}"), 0o755)));
    if let Binaries::Released(..) = binaries {
        copies.push((libraries.join(Path::new(loader).file_name().unwrap_or_default()), loader.to_owned(), 0o755));
        copies.extend(LIBRARIES.map(|name| (libraries.join(name), format!("lib64/{name}"), 0o755)));
        let licences = ["COPYING", "COPYING.LIB", "LICENSES"].map(|name| format!("usr/share/licenses/glibc/{name}"));
        copies.extend(licences.map(|path| (sysroot.join(&path), path, 0o644)));
        install(&format!("usr/share/licenses/taintgate/{}", crates::NOTICES), 0o644, crates::notices()?.as_bytes())?;
        let authorities = b"The certificate authorities are Mozilla's, under https://mozilla.org/MPL/2.0/\n";
        install("usr/share/licenses/ca-certificates/NOTICE", 0o644, authorities)?;
    } else {
        let loaded = output(Command::new("ldd").args(PROGRAMS).current_dir(folder))?;
        let paths = loaded.split_whitespace().filter_map(|word| word.strip_prefix('/'));
        copies.extend(paths.map(|path| (Path::new("/").join(path), path.to_owned(), 0o755)));
    }
    for (from, to, mode) in copies {
        install(&to, mode, &fs::read(&from).with_context(|| format!("cannot read {}", from.display()))?)?;
    }
    install("etc/passwd", 0o644, b"nonroot:x:65532:65532::/nonexistent:/sbin/nologin\n")?;
    install("etc/group", 0o644, b"nonroot:x:65532:\n")?;
    install("etc/nsswitch.conf", 0o644, b"hosts: files dns\n")?;
    // Nidhogg's manifests start this path.
    Ok(symlink("usr/local/bin/taintgate", root.join("manager"))?)
}

impl Binaries<'_> {
    fn platform(&self) -> Platform {
        if let Self::Released(_, platform) = self { *platform } else { Platform::NATIVE }
    }
}

/// Writes the image of these binaries, and returns its digest.
pub fn pack(binaries: &Binaries<'_>, name: &str, archive: &Path) -> Result<String> {
    let work = tempfile::tempdir()?;
    let root = work.path().join("root");
    assemble(binaries, &root)?;
    if let Some(folder) = archive.parent() {
        fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    }
    image::write(&root, Config { architecture: binaries.platform().architecture, ..CONFIG }, name, archive)
}

pub fn push(archive: &Path, name: &str) -> Result<()> {
    let crane = Kit::crane().locate(&Sources::from_environment())?.join("crane");
    let layout = tempfile::tempdir()?;
    tar::Archive::new(File::open(archive)?).unpack(&layout)?;
    run_command(Command::new(&crane).arg("push").arg(layout.path()).arg(name)).with_context(|| {
        let registry = name.split('/').next().unwrap_or_default();
        format!("cannot push {name}; if it needs credentials, run: {} auth login {registry}", crane.display())
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use taintgate_testbed::{eventually, operator::binary, ports::Port, process::Process};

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

        let digest = pack(&Binaries::Local(&binary("")), &name, &archive).unwrap();
        push(&archive, &name).unwrap();

        assert_eq!(output(&mut crane(&["digest", &name])).unwrap().trim(), digest);
        assert!(output(&mut crane(&["validate", "--remote", &name])).unwrap().starts_with("PASS"));
        let config: Value = serde_json::from_str(&output(&mut crane(&["config", &name])).unwrap()).unwrap();
        assert_eq!(config["config"]["User"], "65532:65532");
        assert_eq!(config["config"]["Entrypoint"], json!(["/usr/local/bin/taintgate"]));
        assert_eq!(pack(&Binaries::Local(&binary("")), &name, &archive).unwrap(), digest);
    }
}
