//! The process's own surroundings: its clock, its name, its log and its signals.

use taintgate_base::Time;
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::flags::LogFormat;

pub fn now() -> Time {
    jiff::Timestamp::now().into()
}

pub fn hostname() -> String {
    gethostname::gethostname().to_string_lossy().into_owned()
}

/// Sends log lines to stderr. Libraries stay silent: their errors reach our own lines, once and with the fix.
pub fn start_logging(format: LogFormat) {
    let ours = Targets::new().with_target("taintgate", tracing::Level::INFO);
    let logs = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    match format {
        LogFormat::Text => logs.finish().with(ours).init(),
        LogFormat::Json => logs.json().flatten_event(true).finish().with(ours).init(),
    }
}

/// A token that SIGTERM or SIGINT cancels.
#[cfg(unix)]
pub fn stop_signal() -> std::io::Result<tokio_util::sync::CancellationToken> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = tokio_util::sync::CancellationToken::new();
    let signalled = stop.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        signalled.cancel();
    });
    Ok(stop)
}
