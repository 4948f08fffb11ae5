//! The agent's flags. Nothing that can reset the machine has a default.

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
};

use clap::Args;
use taintgate_api::duration;
use taintgate_base::selector::is_subdomain;
use taintgate_cluster::{
    file,
    flags::{ClientFlags, GoBool, Listen, ProcessFlags},
};
use taintgate_fence_core::agent::Settings;

#[derive(Args, Clone, Debug)]
pub struct Flags {
    /// The Node that this machine is
    #[arg(long, env = "NODE_NAME", value_name = "NAME", value_parser = node_name)]
    pub node_name: String,

    /// The watchdog that resets this machine, such as /dev/watchdog. Without one the agent is a witness and no proof
    #[arg(long, value_name = "DEVICE")]
    pub watchdog: Option<PathBuf>,

    /// Accept softdog, which freezes with the kernel
    #[arg(long, go_bool = false)]
    pub allow_softdog: bool,

    /// Accept a watchdog that cannot be stopped, so that the machine resets unless an agent always runs
    #[arg(long, go_bool = false)]
    pub allow_nowayout: bool,

    /// The host's /proc/sysrq-trigger, to reboot by software where there is no watchdog or it has not fired
    #[arg(long, value_name = "FILE")]
    pub sysrq_trigger: Option<PathBuf>,

    /// How long one answer lets the watchdog be fed, in whole seconds from 6s to 1h
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = permit)]
    pub permit: u32,

    /// Where to answer other agents
    #[arg(long, value_name = "[HOST]:PORT", default_value = ":9743")]
    pub peer_addr: Listen,

    /// The IP address at which other agents reach this one [default: that of --peer-addr]
    #[arg(long, env = "NODE_IP", value_name = "IP")]
    pub advertise_ip: Option<IpAddr>,

    /// The port at which they do [default: that of --peer-addr]
    #[arg(long, value_name = "PORT")]
    pub advertise_port: Option<u16>,

    /// A file with the secret that all agents share, at least 16 bytes long. It is read again as it changes, and the one before counts for 10 more minutes
    #[arg(long, value_name = "FILE")]
    pub peer_key_file: PathBuf,

    /// The file with this boot's ID, which must be the one that the kubelet reports
    #[arg(long, value_name = "FILE", default_value = "/proc/sys/kernel/random/boot_id")]
    pub boot_id_file: PathBuf,

    #[command(flatten)]
    pub client: ClientFlags,
    #[command(flatten)]
    pub process: ProcessFlags,
}

fn node_name(text: &str) -> Result<String, String> {
    is_subdomain(text)
        .then(|| text.to_owned())
        .ok_or_else(|| "write the name that `kubectl get nodes` shows".to_owned())
}

fn permit(text: &str) -> Result<u32, String> {
    let time = duration::parse(text)?;
    match u32::try_from(time.as_secs()) {
        Ok(seconds @ 6..=3600) if time.subsec_nanos() == 0 => Ok(seconds),
        _ => Err("write whole seconds from 6s to 1h; with less, one slow answer would reset the node".to_owned()),
    }
}

impl Flags {
    /// Checks what can be checked without opening anything that resets the machine.
    pub(super) fn settings(&self, listening: SocketAddr) -> Result<Settings, String> {
        for (flag, path) in [("--watchdog", &self.watchdog), ("--sysrq-trigger", &self.sysrq_trigger)] {
            if let Some((path, Err(error))) = path.as_ref().map(|path| (path.display(), path.metadata())) {
                return Err(format!("cannot use {flag} {path}: {error}; load its driver or mount it from the host"));
            }
        }
        let boot_id = file::read_text(&self.boot_id_file)?.trim().to_owned();
        if boot_id.is_empty() {
            return Err(format!("{} is empty; give --boot-id-file the kernel's boot_id", self.boot_id_file.display()));
        }
        let ip = self.advertise_ip.unwrap_or(listening.ip());
        if ip.is_unspecified() {
            return Err("other agents need an address for this one; pass --advertise-ip with the node's IP".to_owned());
        }
        Ok(Settings {
            node: self.node_name.clone(),
            boot_id,
            address: SocketAddr::new(ip, self.advertise_port.unwrap_or(listening.port())).to_string(),
            instance: fastrand::u64(..),
            permit_seconds: self.permit,
            software_reboot: self.sysrq_trigger.is_some(),
        })
    }
}
