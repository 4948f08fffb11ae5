//! The command line. It takes all of k8s-node-label-monitor's.

use std::{path::PathBuf, time::Duration};

use clap::Args;
use taintgate_api::duration;
use taintgate_base::{
    Text,
    selector::{Selector, is_subdomain},
};
use taintgate_cluster::{
    flags::{GoBool, RuntimeFlags},
    process::hostname,
};

use crate::filter::Pattern;

#[derive(Args, Clone)]
#[command(next_help_heading = "What to report")]
pub struct Flags {
    /// Watch only this node: the one named by $NODE_NAME, or else by the hostname
    #[arg(long, go_bool = false)]
    pub(crate) local: bool,

    /// Watch only the nodes that match, as in kubectl's --selector
    #[arg(long, value_name = "SELECTOR")]
    pub(crate) node_selector: Option<Selector>,

    /// Report only these keys of labels, annotations and taints. Repeat it or use commas; * matches any text
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    pub(crate) include_keys: Vec<Pattern>,

    /// Never report these keys. taintgate.dev/state is also left out, unless --include-keys names it in full
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    pub(crate) exclude_keys: Vec<Pattern>,

    /// Do not report the nodes found at start-up, only what changes afterwards
    #[arg(long, go_bool = false)]
    pub(crate) skip_replay: bool,

    /// Report when all of a node's gates have opened, with gatesOpened: true, whatever keys are left out
    #[arg(long, go_bool = false)]
    pub(crate) report_ready: bool,

    /// Keep each sink's progress in this file, so that a restart reports what was missed and nothing else
    #[arg(long, value_name = "FILE")]
    pub(crate) state_file: Option<PathBuf>,

    /// Report to the log
    #[arg(long, go_bool = true, help_heading = "Sinks")]
    pub(crate) logging: bool,

    // A plain string, because clap repeats a value that it refuses, and this one may hold a password.
    /// POST each report to this URL, as JSON; http:// is assumed
    #[arg(long, value_name = "URL", help_heading = "Sinks")]
    pub(crate) endpoint: Option<String>,

    /// A file with the endpoint's bearer token, which is read for each request
    #[arg(long, value_name = "FILE", help_heading = "Sinks")]
    pub(crate) endpoint_token_file: Option<PathBuf>,

    /// A PEM file with the CAs to trust for the endpoint, instead of the system's
    #[arg(long, value_name = "FILE", help_heading = "Sinks")]
    pub(crate) endpoint_ca_file: Option<PathBuf>,

    /// A PEM file with a client certificate for the endpoint, and its chain
    #[arg(long, value_name = "FILE", requires = "endpoint_key_file", help_heading = "Sinks")]
    pub(crate) endpoint_cert_file: Option<PathBuf>,

    /// A PEM file with that certificate's key
    #[arg(long, value_name = "FILE", requires = "endpoint_cert_file", help_heading = "Sinks")]
    pub(crate) endpoint_key_file: Option<PathBuf>,

    /// How long the endpoint has to answer
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = timeout, help_heading = "Sinks")]
    pub(crate) endpoint_timeout: Duration,

    /// Start a Job from this CronJob after each burst of changes [default namespace: the pod's, or the context's]
    #[arg(long, value_name = "[NAMESPACE/]NAME", help_heading = "Sinks")]
    pub(crate) cronjob: Option<String>,

    /// A burst ends once nothing has changed for this long, or after ten times as long
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = wait, help_heading = "Sinks")]
    pub(crate) cronjob_debounce: Duration,

    #[command(flatten)]
    pub runtime: RuntimeFlags,
}

fn wait(text: &str) -> Result<Duration, String> {
    let wait = duration::parse(text)?;
    if wait > Duration::from_secs(24 * 3600) { Err("write at most 24h".to_owned()) } else { Ok(wait) }
}

fn timeout(text: &str) -> Result<Duration, String> {
    let timeout = wait(text)?;
    if timeout.is_zero() { Err("write a time above zero, such as 10s".to_owned()) } else { Ok(timeout) }
}

impl Flags {
    /// The one node to watch, under `--local`.
    pub(crate) fn local_node(&self) -> Result<Option<Text>, String> {
        if !self.local {
            return Ok(None);
        }
        if self.runtime.leader.leader_election {
            return Err("with --local each monitor reports a node of its own; drop --leader-election".to_owned());
        }
        let given = std::env::var("NODE_NAME").ok().filter(|name| !name.is_empty());
        // The kubelet lowers the hostname too.
        let name = given.unwrap_or_else(|| hostname().to_lowercase());
        if !is_subdomain(&name) {
            return Err(format!("--local: {name:?} cannot name a node; set NODE_NAME from the pod's spec.nodeName"));
        }
        Ok(Some(name.into()))
    }
}
