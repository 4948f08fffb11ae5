//! Where reports go. A sink makes one attempt; its delivery worker does the waiting and retrying.

mod credentials;
mod cronjob;
mod endpoint;
mod http;
mod job;
mod log;

use std::{fmt::Display, pin::Pin, sync::Arc, time::Duration};

use taintgate_cluster::Client;

use crate::{Flags, report::Report, schedule::Pace};

pub type Delivery<'a> = Pin<Box<dyn Future<Output = Result<(), Failure>> + Send + 'a>>;

/// Its `Display` names it in the log, and holds no secret.
pub trait Sink: Display + Send + Sync {
    /// Its name in metrics and in the state file.
    fn name(&self) -> &'static str;
    fn pace(&self) -> Pace;
    /// Ends within a deadline.
    fn deliver<'a>(&'a self, reports: &'a [Arc<Report>]) -> Delivery<'a>;
}

/// Why a delivery must be tried again.
#[derive(Debug, Default)]
pub struct Failure {
    /// For the log, with the fix if one is known.
    pub cause: String,
    pub may_have_arrived: bool,
    /// The least time to leave the sink alone.
    pub wait: Duration,
    /// Nothing is wrong: the sink is set to wait.
    pub held: bool,
    /// The sink works, and objects to this report alone.
    pub rejected: bool,
}

impl Failure {
    /// The sink is known to have taken nothing.
    pub fn refused(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), ..Self::default() }
    }

    pub fn unconfirmed(cause: impl Into<String>) -> Self {
        Self { may_have_arrived: true, ..Self::refused(cause) }
    }
}

/// The sinks that the flags ask for, found sound before any cluster is needed.
pub struct Sinks {
    log: Option<log::Log>,
    http: Option<http::Http>,
    cronjob: Option<cronjob::Settings>,
}

impl Sinks {
    pub fn check(flags: &Flags) -> Result<Self, String> {
        // As in Go, an empty flag is one that is not given.
        let [endpoint, cronjob] =
            [&flags.endpoint, &flags.cronjob].map(|flag| flag.as_deref().filter(|value| !value.is_empty()));
        if endpoint.is_none() && (flags.endpoint_token_file.is_some() || flags.endpoint_ca_file.is_some()) {
            return Err("--endpoint-token-file and --endpoint-ca-file need an --endpoint".to_owned());
        }
        if endpoint.is_none() && flags.endpoint_cert_file.is_some() {
            return Err("--endpoint-cert-file needs an --endpoint".to_owned());
        }
        if endpoint.is_none() && cronjob.is_none() && !flags.logging {
            return Err("there is nowhere to report to; pass --endpoint or --cronjob, or leave --logging on".to_owned());
        }
        Ok(Self {
            log: flags.logging.then_some(log::Log { report_ready: flags.report_ready }),
            http: endpoint.map(|url| http::Http::new(url, flags)).transpose()?,
            cronjob: cronjob.map(|name| cronjob::Settings::parse(name, flags.cronjob_debounce)).transpose()?,
        })
    }

    pub fn connect(self, client: &Client) -> Vec<Arc<dyn Sink>> {
        let all: [Option<Arc<dyn Sink>>; 3] = [
            self.log.map(|log| Arc::new(log) as _),
            self.http.map(|http| Arc::new(http) as _),
            self.cronjob.map(|settings| Arc::new(settings.connect(client)) as _),
        ];
        all.into_iter().flatten().collect()
    }
}
