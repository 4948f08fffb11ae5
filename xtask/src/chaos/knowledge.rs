//! What each replica had been told when it wrote, by the books of its proxy.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use serde_json::Value;
use taintgate_testbed::{Proxy, api, history::version, proxy::Call};

/// How long a busy replica may take to act on what has reached it.
const SKEW: Duration = Duration::from_millis(500);

pub struct Knowledge {
    writes: Vec<Call>,
    /// When each version of the pods was passed on.
    passed: Vec<(Instant, u64)>,
    /// When it was stopped, and so read nothing.
    stops: Vec<Range<Instant>>,
}

impl Knowledge {
    pub fn of(proxy: &Proxy, stops: Vec<Range<Instant>>) -> Self {
        Self {
            writes: proxy.calls().into_iter().filter(Call::is_node_write).collect(),
            passed: proxy.pod_versions(),
            stops,
        }
    }

    /// If this replica wrote over that revision of a node: the version of the pods that it must have read by then.
    pub fn behind(&self, node: &Value) -> Option<u64> {
        let replaces = |call: &&Call| {
            let patch: Value = serde_json::from_slice(&call.body).unwrap_or_default();
            call.path.rsplit('/').next() == Some(api::name(node))
                && version(&patch) == version(node)
                && patch["spec"].is_object()
        };
        let sent = self.writes.iter().find(replaces)?.at;
        let read = |at: Instant| {
            self.stops
                .iter()
                .fold(at, |at, stop| if (stop.start..stop.end + SKEW).contains(&(at + SKEW)) { stop.end } else { at })
        };
        Some(
            self.passed
                .iter()
                .filter(|(at, _)| read(*at) + SKEW <= sent)
                .map(|(_, version)| *version)
                .max()
                .unwrap_or(0),
        )
    }
}
