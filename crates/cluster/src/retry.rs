//! Trying again without end, at a decent pace, and with one log line for one problem.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use crate::Error;

/// Delays that double from 100 ms to at most about 5 s, with jitter.
pub fn delays() -> ExponentialBackoff {
    (ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_delay(Duration::from_millis(2500)))
        .with_jitter()
        .with_jitter_seed(fastrand::u64(..))
        .without_max_times()
        .build()
}

/// The failures of one recurring action.
pub struct Retry {
    action: String,
    delays: ExponentialBackoff,
    logged: Option<String>,
}

impl Retry {
    /// `action` completes "cannot ...", as in `watch nodes`.
    pub fn new(action: impl Into<String>) -> Self {
        Self { action: action.into(), delays: delays(), logged: None }
    }

    /// Logs the failure, unless it is the one logged last, and returns how long to wait. `fix` may be empty.
    pub fn failed(&mut self, error: &Error, fix: &str) -> Duration {
        let line = format!("cannot {}: {error}; {fix}{}retrying", self.action, if fix.is_empty() { "" } else { "; " });
        if self.logged.as_ref() != Some(&line) {
            tracing::warn!("{line}");
            self.logged = Some(line);
        }
        self.delays.next().unwrap_or_default().max(error.retry_after().unwrap_or_default())
    }

    pub fn is_failing(&self) -> bool {
        self.logged.is_some()
    }

    pub fn succeeded(&mut self) {
        if self.logged.take().is_some() {
            tracing::info!("can {} again", self.action);
            self.delays = delays();
        }
    }
}

/// For a 403, the RBAC rule that would allow the request. Otherwise nothing.
pub fn missing_rule(error: &Error, group: &str, resource: &str, verbs: &[&str]) -> String {
    match error.code() {
        Some(403) => {
            format!("add this RBAC rule: {{apiGroups: [{group:?}], resources: [{resource:?}], verbs: {verbs:?}}}")
        }
        _ => String::new(),
    }
}
