//! Finds the programs that the bed runs, and installs them if need be.
//!
//! In order: the folder in `TAINTGATE_TOOLS`; the cache; conda-forge through micromamba, mamba or conda, or for
//! what it lacks a Debian package, unpacked into the cache; the projects' own release downloads, checked against their
//! published checksums.

pub(crate) mod debian;
mod download;
pub mod host;
pub mod redfish;
pub mod release;

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};

use self::download::Download;

const KUBERNETES: &str = "1.34.3";
/// For the download. conda-forge's own etcd is taken as it is.
const ETCD: &str = "3.5.21";
const HELM: &str = "3.19.0";
const PROMETHEUS: &str = "3.5.0";
const CRANE: &str = "0.21.6";
const COSIGN: &str = "2.6.0";
const SYFT: &str = "1.44.0";
const MDBOOK: &str = "0.5.2";
const LYCHEE: &str = "0.23.0";
const CARGO_DENY: &str = "0.19.0";
const APT: &str = "apt-get";

/// Programs that are installed together.
pub struct Kit {
    name: String,
    programs: &'static [&'static str],
    conda: Vec<String>,
    /// Packages that hold the programs. A release of Debian need not have them all.
    debian: &'static [&'static str],
    downloads: Vec<Download>,
}

/// The Kubernetes version under test: `TAINTGATE_KUBERNETES`, or the default.
pub fn kubernetes_version() -> String {
    env::var("TAINTGATE_KUBERNETES").unwrap_or_else(|_| KUBERNETES.to_owned())
}

/// The minor version under test, such as 34.
pub fn kubernetes_minor() -> u32 {
    kubernetes_version().split('.').nth(1).and_then(|minor| minor.parse().ok()).expect("a version such as 1.34.3")
}

fn platform() -> (&'static str, &'static str) {
    let os = if env::consts::OS == "macos" { "darwin" } else { env::consts::OS };
    (os, if env::consts::ARCH == "aarch64" { "arm64" } else { "amd64" })
}

impl Kit {
    pub fn kubernetes() -> Self {
        let (version, (os, arch)) = (kubernetes_version(), platform());
        let programs = &["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"];
        let binary =
            |name: &&'static str| Download::bare(format!("dl.k8s.io/release/v{version}/bin/{os}/{arch}/{name}"), name);
        let etcd = Download::archive(
            &format!("github.com/etcd-io/etcd/releases/download/v{ETCD}"),
            &format!("etcd-v{ETCD}-{os}-{arch}"),
            "SHA256SUMS",
            "etcd",
        );
        Self {
            name: format!("kubernetes-{version}"),
            programs,
            conda: vec![
                format!("kubernetes-server={version}"),
                format!("kubernetes-client={version}"),
                "etcd".to_owned(),
            ],
            debian: &[],
            downloads: programs[1..].iter().map(binary).chain([etcd]).collect(),
        }
    }

    pub fn helm() -> Self {
        let (os, arch) = platform();
        let stem = format!("helm-v{HELM}-{os}-{arch}");
        let download = Download::archive("get.helm.sh", &stem, &format!("{stem}.tar.gz.sha256sum"), "helm");
        Self {
            name: format!("helm-{HELM}"),
            programs: &["helm"],
            conda: vec![format!("kubernetes-helm={HELM}")],
            debian: &[],
            downloads: vec![download],
        }
    }

    pub fn prometheus() -> Self {
        let ((os, arch), programs) = (platform(), &["prometheus", "promtool"]);
        let release = format!("github.com/prometheus/prometheus/releases/download/v{PROMETHEUS}");
        let stem = format!("prometheus-{PROMETHEUS}.{os}-{arch}");
        Self {
            name: "prometheus".to_owned(),
            programs,
            // conda-forge's prometheus comes without promtool.
            conda: Vec::new(),
            debian: programs,
            downloads: programs.map(|program| Download::archive(&release, &stem, "sha256sums.txt", program)).into(),
        }
    }

    pub fn signing() -> Self {
        Self::from_conda_forge(&["cosign", "syft"], &[COSIGN, SYFT])
    }

    pub fn site() -> Self {
        Self::from_conda_forge(&["mdbook", "lychee"], &[MDBOOK, LYCHEE])
    }

    pub fn cargo_deny() -> Self {
        Self::from_conda_forge(&["cargo-deny"], &[CARGO_DENY])
    }

    /// Programs whose packages have their names, in these versions.
    fn from_conda_forge(programs: &'static [&'static str], versions: &[&str]) -> Self {
        let conda: Vec<String> =
            programs.iter().zip(versions).map(|(name, version)| format!("{name}={version}")).collect();
        Self { name: conda.join("-").replace('=', "-"), programs, conda, debian: &[], downloads: Vec::new() }
    }

    /// For a guest. It never runs on this machine.
    pub(crate) fn kubelet() -> Self {
        let version = kubernetes_version();
        Self {
            name: format!("kubelet-{version}"),
            programs: &["kubelet"],
            conda: vec![format!("kubernetes-node={version}")],
            debian: &[],
            downloads: vec![Download::bare(format!("dl.k8s.io/release/v{version}/bin/linux/amd64/kubelet"), "kubelet")],
        }
    }

    pub fn crane() -> Self {
        let release = format!("github.com/google/go-containerregistry/releases/download/v{CRANE}");
        let arch = if env::consts::ARCH == "aarch64" { "arm64" } else { env::consts::ARCH };
        Self {
            name: format!("crane-{CRANE}"),
            programs: &["crane"],
            conda: vec![format!("crane={CRANE}")],
            debian: &[],
            downloads: vec![Download::archive(
                &release,
                &format!("go-containerregistry_Linux_{arch}"),
                "checksums.txt",
                "crane",
            )],
        }
    }

    /// The path of one of the kit's programs. Panics if it cannot be had.
    pub fn program(&self, name: &str) -> PathBuf {
        self.locate(&Sources::from_environment()).unwrap_or_else(|error| panic!("{error:#}")).join(name)
    }

    /// The folder that holds all of the kit's programs.
    pub fn locate(&self, sources: &Sources) -> Result<PathBuf> {
        if let Some(folder) = sources.folder.as_ref().filter(|folder| self.is_in(folder)) {
            return Ok(folder.clone());
        }
        let is_whole = |prefix: &Path| self.is_in(&prefix.join("bin"));
        Ok(sources.cached(&self.name, is_whole, |prefix| self.install(sources, prefix))?.join("bin"))
    }

    fn is_in(&self, folder: &Path) -> bool {
        self.programs.iter().all(|program| folder.join(program).is_file())
    }

    fn install(&self, sources: &Sources, prefix: &Path) -> Result<()> {
        let mut failures = Vec::new();
        let has_package =
            |manager: &&String| if *manager == APT { !self.debian.is_empty() } else { !self.conda.is_empty() };
        for manager in sources.managers.iter().filter(has_package).map(Some).chain([None]) {
            _ = fs::remove_dir_all(prefix);
            let result = match manager {
                Some(manager) if manager == APT => debian::unpack(self.debian, self.programs, prefix),
                Some(manager) => self.install_from_conda_forge(manager, prefix),
                None if self.downloads.is_empty() => Err(anyhow::anyhow!("there is none; install micromamba")),
                None => {
                    self.downloads.iter().try_for_each(|download| download.fetch(&sources.mirror, &prefix.join("bin")))
                }
            };
            match result {
                Ok(()) => return Ok(()),
                Err(error) => failures.push(format!("  {}: {error:#}", manager.map_or("download", String::as_str))),
            }
        }
        _ = fs::remove_dir_all(prefix);
        let programs = self.programs.join(", ");
        bail!(
            "cannot install {}:\n{}\nPut {programs} in a folder and name it in TAINTGATE_TOOLS.",
            self.name,
            failures.join("\n")
        )
    }

    fn install_from_conda_forge(&self, manager: &str, prefix: &Path) -> Result<()> {
        conda_create(manager, prefix, &self.conda)?;
        ensure!(self.is_in(&prefix.join("bin")), "the packages lack one of {}", self.programs.join(", "));
        Ok(())
    }
}

fn conda_create(manager: &str, prefix: &Path, packages: &[impl AsRef<std::ffi::OsStr>]) -> Result<()> {
    let create = ["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"];
    run(Command::new(manager).args(create).arg(prefix).args(packages))
}

/// Where programs may come from.
pub struct Sources {
    pub folder: Option<PathBuf>,
    pub cache: PathBuf,
    pub managers: Vec<String>,
    /// What goes before `HOST/PATH` in a download's address.
    pub mirror: String,
}

impl Sources {
    pub fn from_environment() -> Self {
        let home = || env::home_dir().unwrap_or_else(env::temp_dir).join(".cache");
        Self {
            folder: env::var_os("TAINTGATE_TOOLS").map(PathBuf::from),
            cache: env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("taintgate"),
            managers: ["micromamba", "mamba", "conda", APT].map(str::to_owned).into(),
            mirror: env::var("TAINTGATE_MIRROR")
                .map_or("https://".to_owned(), |url| format!("{}/", url.trim_end_matches('/'))),
        }
    }

    /// The cache's folder of this name. Unless that is whole, `fill` makes it anew, in one process at a time.
    pub fn cached(
        &self,
        name: &str,
        is_whole: impl Fn(&Path) -> bool,
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        fs::create_dir_all(&self.cache).with_context(|| format!("cannot create {}", self.cache.display()))?;
        let lock = File::create(self.cache.join(format!("{name}.lock")))?;
        lock.lock()?;
        let folder = self.cache.join(name);
        let complete = folder.join("complete");
        if !(complete.exists() && is_whole(&folder)) {
            eprintln!("Installing {name} into {}", folder.display());
            _ = fs::remove_dir_all(&folder);
            fs::create_dir(&folder)?;
            fill(&folder)?;
            fs::write(complete, "")?;
        }
        Ok(folder)
    }
}

/// Runs a command to its end, and gives its standard output. A failure's message is its standard error.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The same, for a command whose output is of no use.
pub fn run(command: &mut Command) -> Result<()> {
    output(command).map(drop)
}
