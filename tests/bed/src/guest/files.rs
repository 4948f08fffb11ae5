//! What every guest boots from, made once from Debian's packages and kept in the cache.

use std::{
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use crate::{
    image, repository,
    tools::{Kit, Sources, debian::Apt, host::MKFS, kubernetes_version, output, run},
};

/// The one image for sandboxes, agents and workloads. It has all of busybox, and by default does nothing.
pub const BUSYBOX: &str = "example.invalid/busybox:1";
pub(super) const SCRIPTS: &str = "tests/bed/guest";

const KERNEL: &str = "linux-image-amd64";
const PACKAGES: [&str; 7] =
    ["busybox-static", "containerd", "containernetworking-plugins", "libc6", "libgcc-s1", "libseccomp2", "runc"];
const FILES: [&str; 4] = ["kernel", "initrd", "disk", "busybox.tar"];

/// The folder with `kernel`, `initrd`, `disk` and the image `busybox.tar`.
pub fn locate() -> Result<PathBuf> {
    ensure!(env::consts::ARCH == "x86_64", "guests need an x86-64 machine");
    let mut recipe = Sha256::new_with_prefix(PACKAGES.concat());
    for script in ["prepare.sh", "initrd.sh", "sandbox.sh"] {
        recipe.update(fs::read(repository(SCRIPTS).join(script))?);
    }
    let name = format!("guest-{}-{:.8x}", kubernetes_version(), recipe.finalize());
    let sources = Sources::from_environment();
    let is_whole = |folder: &Path| FILES.iter().all(|file| folder.join(file).is_file());
    sources.cached(&name, is_whole, |folder| make(&sources, folder))
}

fn make(sources: &Sources, folder: &Path) -> Result<()> {
    let work = tempfile::tempdir_in(folder)?;
    let root = work.path().join("root");
    unpack(folder, &root).context("cannot get a guest's packages, which need apt-get with Debian's sources")?;
    fs::copy(Kit::kubelet().locate(sources)?.join("kubelet"), root.join("usr/bin/kubelet"))?;
    run(Command::new(repository(SCRIPTS).join("prepare.sh")).arg(&root).arg(MKFS.path()).current_dir(folder))?;

    let bin = work.path().join("image/bin");
    fs::create_dir_all(&bin)?;
    fs::rename(folder.join("busybox"), bin.join("busybox"))?;
    fs::copy(repository(SCRIPTS).join("sandbox.sh"), bin.join("idle"))?;
    for applet in output(Command::new(bin.join("busybox")).arg("--list"))?.lines().filter(|applet| *applet != "busybox")
    {
        symlink("busybox", bin.join(applet))?;
    }
    let config = image::Config { architecture: "amd64", entrypoint: "/bin/idle", path: "/bin", user: "0", labels: &[] };
    image::write(&work.path().join("image"), config, BUSYBOX, &folder.join("busybox.tar")).map(drop)
}

fn unpack(folder: &Path, root: &Path) -> Result<()> {
    let apt = Apt::update(folder)?;
    let kernel = apt.behind(KERNEL)?;
    PACKAGES.into_iter().chain([&*kernel]).try_for_each(|package| apt.extract(package, root))
}
