//! A real node: a kubelet, containerd and the bridge CNI plugin in a QEMU guest.
//!
//! Its kubelet writes as its node, under NodeRestriction. It can pull nothing, so it starts with its images. Its disk
//! outlasts a reboot, and [`SHARED`] does not.

pub mod files;
pub mod network;

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UnixStream},
};

use self::network::{API_PORT, HOST, Link, Network};
use crate::{
    Cluster, cluster::Options, fixtures::Fixture, process::Process, repository, tools::host::QEMU, wait::found,
};

/// A folder in the guest's memory, for its pods and the test to leave each other files in.
pub const SHARED: &str = "/run/shared";
/// What a guest prints on its console as it starts.
pub const BOOTED: &str = "node: starting";
const SHELL_PORT: u16 = 2222;
/// All but the first two save an emulator time. With random addresses it would translate a program anew at each start.
const KERNEL_FLAGS: &str =
    "console=ttyS0 quiet norandmaps nokaslr mitigations=off init_on_alloc=0 cryptomgr.notests no_timer_check";

impl Options {
    /// A control plane that has never seen taintgate, with all that real pods need and Kubernetes' own grace period.
    pub fn for_guests() -> Self {
        let mut options = Self { install: false, real_pods: true, ..Self::default() };
        options.controllers.extend([
            "deployment-controller",
            "replicaset-controller",
            "job-controller",
            "endpoints-controller",
            "endpointslice-controller",
            "serviceaccount-controller",
            "root-ca-certificate-publisher-controller",
        ]);
        // However slowly a guest reboots, its Node stays Ready, which is the harder case.
        options.controller_manager_flags.push("--node-monitor-grace-period=10m".to_owned());
        options
    }

    /// The same, where a silent node is soon NotReady and a StatefulSet's pod can move.
    pub fn for_fencing() -> Self {
        let mut options = Self::for_guests();
        options.controllers.extend(["statefulset-controller", "pod-garbage-collector-controller"]);
        options.controller_manager_flags.push("--node-monitor-grace-period=40s".to_owned());
        options
    }
}

/// A guest's /dev/watchdog, with its timeout in seconds.
#[derive(Clone, Copy)]
pub enum Watchdog {
    Hardware(u32),
    Softdog(u32),
}

/// A machine to power on.
#[derive(Clone, Default)]
pub struct Machine {
    pub name: &'static str,
    /// As in the kubelet's `--node-labels`.
    pub labels: String,
    /// How many seconds its clock is ahead, or behind if negative.
    pub clock: i64,
    /// Whether it starts with no CNI config. See [`Guest::install_cni`].
    pub lacks_cni: bool,
    /// OCI archives that it has besides busybox.
    pub images: Vec<PathBuf>,
    /// Programs that it has in `/opt`, each under this name.
    pub programs: Vec<(&'static str, PathBuf)>,
    pub watchdog: Option<Watchdog>,
}

/// A machine that runs. Dropping it cuts its power.
pub struct Guest {
    pub name: &'static str,
    address: String,
    tap: String,
    monitor: PathBuf,
    qemu: Process,
}

/// Nested machines may offer a `/dev/kvm` that their processor cannot back, and a guest then hangs.
pub fn has_kvm() -> bool {
    let processor = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    processor.split_whitespace().any(|flag| matches!(flag, "vmx" | "svm"))
        && File::options().read(true).write(true).open("/dev/kvm").is_ok()
}

impl Guest {
    /// Starts the machine, and does not wait for it.
    pub fn power_on(cluster: &Cluster, network: &Network, machine: &Machine) -> Self {
        let files = files::locate().unwrap_or_else(|error| panic!("{error:#}"));
        let (link, folder) = (network.attach(), cluster.scratch(machine.name));
        fs::create_dir(&folder).expect("create the guest's folder");
        write_seed(cluster, machine, &link, &files, &folder.join("seed")).expect("write the guest's files");
        let clock = Timestamp::now() + SignedDuration::from_secs(machine.clock);
        let disk = files.join("disk").to_string_lossy().replace(',', ",,");

        let mut qemu: Command = QEMU.command();
        // What the guest writes to its disk goes to a temporary file.
        qemu.current_dir(&folder).env("TMPDIR", &folder);
        qemu.args(if has_kvm() { ["-accel", "kvm", "-cpu", "host"] } else { ["-accel", "tcg", "-cpu", "qemu64"] });
        qemu.args(["-nodefaults", "-no-user-config", "-display", "none", "-smp", "1", "-m", "1536"]);
        qemu.args(["-serial", "stdio", "-monitor", "unix:monitor,server=on,wait=off", "-kernel"]);
        qemu.arg(files.join("kernel")).arg("-initrd").arg(files.join("initrd"));
        qemu.args(["-append", KERNEL_FLAGS]);
        qemu.args(["-rtc", &format!("base={}", clock.strftime("%Y-%m-%dT%H:%M:%S"))]);
        qemu.args(["-drive", &format!("file={disk},format=raw,if=virtio,snapshot=on")]);
        qemu.args(["-drive", "file=seed,format=raw,if=virtio,readonly=on"]);
        qemu.args(["-netdev", &format!("tap,id=net,ifname={},script=no,downscript=no", link.tap)]);
        qemu.args(["-device", &format!("virtio-net-pci,netdev=net,romfile=,mac={}", link.mac)]);
        if let Some(Watchdog::Hardware(_)) = machine.watchdog {
            qemu.args(["-device", "i6300esb"]);
        }
        let qemu = Process::spawn(&mut qemu, &folder.join("console.log"));
        Self { name: machine.name, address: link.address, tap: link.tap, monitor: folder.join("monitor"), qemu }
    }

    /// Runs a shell script in the guest as soon as that is up, and returns what it printed. Panics if it fails.
    pub async fn run(&self, script: &str) -> String {
        let connect = async || {
            assert!(self.qemu.status().is_none(), "QEMU exited:\n{}", self.qemu.tail(20));
            TcpStream::connect((self.address.as_str(), SHELL_PORT)).await.ok()
        };
        let mut shell = found(&format!("the shell of {}", self.name), connect).await;
        let wrapped = format!("(set -e; {script}\n) 2>&1 < /dev/null; echo \"exit $?\"; exit\n");
        shell.write_all(wrapped.as_bytes()).await.expect("send a script");
        let mut output = Vec::new();
        shell.read_to_end(&mut output).await.expect("read a script's output");
        let output = String::from_utf8_lossy(&output);
        output.strip_suffix("exit 0\n").unwrap_or_else(|| panic!("`{script}` failed: {output}")).to_owned()
    }

    /// A line for bash that runs the command in the guest, from inside the test's network.
    pub fn remote(&self, command: &str) -> String {
        format!("(exec 3<>/dev/tcp/{}/{SHELL_PORT}; echo '{command}; exit' >&3; cat <&3)", self.address)
    }

    /// How many seconds its clock is ahead of this machine's.
    pub async fn clock_offset(&self) -> i64 {
        self.run("date +%s").await.trim().parse::<i64>().expect("a time") - Timestamp::now().as_second()
    }

    /// Presses the reset button. The disk is flushed first, since containerd does not survive every torn write.
    pub async fn reset(&self) {
        self.run("sync").await;
        self.tell_qemu("system_reset").await;
    }

    /// Makes its hardware watchdog do nothing when it expires.
    pub async fn disable_watchdog(&self) {
        self.tell_qemu("watchdog_action none").await;
    }

    async fn tell_qemu(&self, command: &str) {
        let mut monitor = UnixStream::connect(&self.monitor).await.expect("reach QEMU's monitor");
        monitor.write_all(format!("{command}\n").as_bytes()).await.expect("send a command");
        monitor.shutdown().await.expect("end the command");
        monitor.read_to_end(&mut Vec::new()).await.expect("read the monitor's answer");
    }

    /// Has it end its services and containers, and reboot.
    pub async fn reboot(&self) {
        self.run("kill -TERM 1").await;
    }

    /// Restarts the kubelet, and waits for the new one's process.
    pub async fn restart_kubelet(&self) {
        self.run("old=$(pidof kubelet); kill $old; until pidof kubelet | grep -qvw $old; do sleep 0.2; done").await;
    }

    /// Kills the kubelet, and keeps it from starting again, in this boot and in later ones.
    pub async fn kill_kubelet(&self) {
        self.run("touch /etc/node/no-kubelet; sync; killall -KILL kubelet").await;
    }

    pub async fn revive_kubelet(&self) {
        self.run("rm /etc/node/no-kubelet; sync").await;
    }

    /// Plugs its network cable in, or pulls it.
    pub fn set_link(&self, is_up: bool) {
        network::ip(&format!("link set {} {}", self.tap, if is_up { "up" } else { "down" }));
    }

    /// All that the machine has printed on its console.
    pub fn printed(&self) -> String {
        self.qemu.log()
    }

    pub async fn install_cni(&self) {
        self.run("mkdir -p /etc/cni/net.d; cp /etc/node/cni.json /etc/cni/net.d/10-pods.conflist").await;
    }

    /// The end of what the machine has printed on its console.
    pub fn console(&self) -> String {
        self.qemu.tail(15)
    }
}

/// Writes the files that are the guest's own, as a tar archive that serves as its second disk.
fn write_seed(cluster: &Cluster, machine: &Machine, link: &Link, files: &Path, seed: &Path) -> anyhow::Result<()> {
    let mut tar = tar::Builder::new(File::create(seed)?);
    tar.sparse(false);
    for name in ["init.sh", "containerd.toml", "kubelet.yaml"] {
        tar.append_path_with_name(repository(files::SCRIPTS).join(name), format!("etc/node/{name}"))?;
    }
    for name in ["tls.crt", "tls.key"] {
        tar.append_path_with_name(cluster.credentials().join(name), format!("etc/node/{name}"))?;
    }
    for (number, image) in machine.images.iter().chain([&files.join("busybox.tar")]).enumerate() {
        tar.append_path_with_name(image, format!("images/{number}.tar"))?;
    }
    for (name, program) in &machine.programs {
        tar.append_path_with_name(program, format!("opt/{name}"))?;
    }

    let Machine { name, labels, .. } = machine;
    let mut kubeconfig: Value = serde_json::from_slice(&fs::read(&cluster.kubeconfig)?)?;
    kubeconfig["clusters"][0]["cluster"] =
        json!({"server": format!("https://{HOST}:{API_PORT}"), "certificate-authority": "tls.crt"});
    let user = kubeconfig["users"][0]["user"].take();
    kubeconfig["users"][0]["user"] =
        user.merged(json!({"as": format!("system:node:{name}"), "as-groups": ["system:nodes"]}));
    let addresses = json!({"type": "host-local", "subnet": link.pods});
    let bridge = json!({"type": "bridge", "bridge": "pods", "isDefaultGateway": true, "ipam": addresses});
    let cni = json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}).to_string();
    let driver = machine.watchdog.map_or(String::new(), |watchdog| match watchdog {
        Watchdog::Hardware(seconds) => format!("i6300esb.ko heartbeat={seconds}"),
        Watchdog::Softdog(seconds) => format!("softdog.ko soft_margin={seconds}"),
    });
    let settings = format!("NAME={name} LABELS={labels} ADDRESS={} GATEWAY={HOST} DRIVER='{driver}'\n", link.address);
    let texts = [
        ("etc/node/settings", settings),
        ("etc/node/kubeconfig", kubeconfig.to_string()),
        ("etc/machine-id", format!("{:032x}\n", fastrand::u128(..))),
        (if machine.lacks_cni { "etc/node/cni.json" } else { "etc/cni/net.d/10-pods.conflist" }, cni),
    ];
    for (name, text) in texts {
        crate::image::append(&mut tar, name, text.as_bytes())?;
    }
    Ok(tar.finish()?)
}
