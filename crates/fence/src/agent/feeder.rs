//! The only code that feeds the watchdog or reboots. It acts first and logs afterwards.

use std::{fs::File, io::Write, path::PathBuf, sync::Arc, time::Duration};

use taintgate_fence_core::agent::Duty;

use super::{Shared, now};

/// A quarter of the shortest timeout that a watchdog can have.
const SPACING: Duration = Duration::from_millis(250);

pub async fn run(shared: Arc<Shared>, sysrq_trigger: Option<PathBuf>) {
    let (mut last, mut failing) = (Duty::Feed, false);
    loop {
        let duty = shared.agent().duty(now());
        let done = match (duty, &sysrq_trigger) {
            (Duty::Feed, _) => shared.watchdog().as_mut().map_or(Ok(()), |watchdog| watchdog.feed()),
            (Duty::Reboot, Some(trigger)) if last != Duty::Reboot || failing => {
                File::options().write(true).open(trigger).and_then(|mut file| file.write_all(b"b"))
            }
            _ => Ok(()),
        };
        if let Err(error) = &done {
            shared.watchdog_failures.inc();
            if !failing {
                tracing::error!("cannot {}: {error}", if duty == Duty::Feed { "feed the watchdog" } else { "reboot" });
            }
        }
        let fenced = shared.agent().is_fenced();
        match duty {
            _ if duty == last => {}
            Duty::Feed => tracing::info!("the permit is renewed; feeding the watchdog again"),
            Duty::Starve if fenced => tracing::error!("this node is fenced; no longer feeding the watchdog"),
            Duty::Starve => tracing::error!("the permit has run out; no longer feeding the watchdog"),
            Duty::Reboot => tracing::error!("rebooting by software"),
        }
        (last, failing) = (duty, done.is_err());
        tokio::time::sleep(SPACING).await;
    }
}
