//! The command-line flags that all components share.

use std::{
    ffi::OsString,
    fmt,
    net::{Ipv6Addr, SocketAddr, ToSocketAddrs},
    path::PathBuf,
    str::FromStr,
};

use clap::{ArgAction, Args, ValueEnum, builder::BoolishValueParser};
use taintgate_base::selector::is_subdomain;

/// Lets long flags take one dash, as Go's do: `-kubeconfig` becomes `--kubeconfig`.
pub fn accept_single_dash(command: &clap::Command, args: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    fn knows(command: &clap::Command, name: &str) -> bool {
        let named = |arg: &clap::Arg| {
            arg.get_long() == Some(name) || arg.get_all_aliases().is_some_and(|all| all.contains(&name))
        };
        matches!(name, "help" | "version")
            || command.get_arguments().any(named)
            || command.get_subcommands().any(|subcommand| knows(subcommand, name))
    }
    let long = |arg: &str| {
        arg.strip_prefix('-').and_then(|rest| rest.split('=').next()).is_some_and(|name| knows(command, name))
    };
    let widen = |arg: OsString| arg.to_str().filter(|arg| long(arg)).map(|arg| format!("-{arg}").into()).unwrap_or(arg);
    args.into_iter().map(widen).collect()
}

/// Makes a flag a Go boolean: `--flag`, `--flag=true` or `--flag=false`.
pub trait GoBool {
    fn go_bool(self, default: bool) -> Self;
}

impl GoBool for clap::Arg {
    fn go_bool(self, default: bool) -> Self {
        self.action(ArgAction::Set)
            .value_parser(BoolishValueParser::new())
            .value_name("BOOL")
            .hide_possible_values(true)
            .num_args(0..=1)
            .require_equals(true)
            .required(false)
            .default_missing_value("true")
            .default_value(if default { "true" } else { "false" })
    }
}

#[derive(Args, Clone, Debug)]
pub struct RuntimeFlags {
    #[command(flatten)]
    pub client: ClientFlags,
    #[command(flatten)]
    pub leader: LeaderFlags,
    #[command(flatten)]
    pub process: ProcessFlags,
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Connection")]
pub struct ClientFlags {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's ServiceAccount]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,

    /// The API server's address, overriding the kubeconfig's or the pod's
    #[arg(long, value_name = "URL")]
    pub master: Option<String>,

    /// The most requests a second to the API server; 0 leaves the pace to the server
    #[arg(long, value_name = "QPS", default_value_t = 0.0, allow_negative_numbers = true)]
    pub kube_api_qps: f64,

    /// How many requests may exceed --kube-api-qps in a burst
    #[arg(long, value_name = "N", default_value_t = 30)]
    pub kube_api_burst: usize,

    /// Do not ask the API server to compress its answers
    #[arg(long, go_bool = true)]
    pub disable_compression: bool,
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Leader election")]
pub struct LeaderFlags {
    /// Write only while holding a Lease, so that several replicas can run
    #[arg(long, go_bool = false)]
    pub leader_election: bool,

    /// The Lease's namespace [default: the pod's, or the context's]
    #[arg(long, value_name = "NAMESPACE", value_parser = namespace)]
    pub leader_namespace: Option<String>,

    /// The Lease's name [default: the component's: taintgate for the operator]
    #[arg(long, visible_alias = "leader-configmap", value_name = "NAME", value_parser = lease_name)]
    pub leader_lease: Option<String>,
}

/// As in Go, an empty flag is one that is not given.
fn lease_name(text: &str) -> Result<String, &'static str> {
    let valid = text.is_empty() || is_subdomain(text);
    valid.then(|| text.to_owned()).ok_or("write a Lease's name, in lower-case letters, digits, '-' and '.'")
}

pub fn namespace(text: &str) -> Result<String, &'static str> {
    let name = lease_name(text).ok().filter(|name| name.len() <= 63 && !name.contains('.'));
    name.ok_or("write a namespace's name, in at most 63 lower-case letters, digits and '-'")
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Observability")]
pub struct ProcessFlags {
    /// Where to serve /metrics, /healthz and /readyz; 0 turns them off
    #[arg(long, value_name = "[HOST]:PORT", default_value = ":8080")]
    pub metrics_addr: Listen,

    /// The form of log lines, which go to stderr
    #[arg(long, value_enum, default_value_t = LogFormat::Text)]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// An address to listen on, in Go's notation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listen {
    Off,
    /// Every interface, IPv4 and IPv6.
    Any(u16),
    At(SocketAddr),
}

impl FromStr for Listen {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let listen = match text.strip_prefix(':') {
            _ if text == "0" => Some(Self::Off),
            Some(port) => port.parse().ok().map(Self::Any),
            None => text.to_socket_addrs().ok().and_then(|mut found| found.next()).map(Self::At),
        };
        listen.ok_or_else(|| "write :PORT or HOST:PORT, or 0 for none".to_owned())
    }
}

impl fmt::Display for Listen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Off => f.write_str("0"),
            Self::Any(port) => write!(f, ":{port}"),
            Self::At(address) => address.fmt(f),
        }
    }
}

impl Listen {
    /// The addresses to try, in order. IPv4 alone is the fallback for hosts without IPv6.
    pub(crate) fn candidates(self) -> Vec<SocketAddr> {
        match self {
            Self::Off => Vec::new(),
            Self::Any(port) => vec![(Ipv6Addr::UNSPECIFIED, port).into(), ([0, 0, 0, 0], port).into()],
            Self::At(address) => vec![address],
        }
    }
}
