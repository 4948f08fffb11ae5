//! How long each node has been failing, or healthy, as far as this process has seen for itself.

use std::collections::BTreeMap;

use taintgate_api::{
    keys::FENCING,
    policy::{ConditionStatus, Effect},
};
use taintgate_base::{Text, Time};

use super::{Condition, Node, Rules, policy::Symptom};
use crate::Moment;

/// Longer than the five minutes after which reporters renew a condition.
const SILENCE: Moment = Moment::from_secs(360);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    /// Ready, and free of symptoms. `held` once that has lasted for `releaseAfter`.
    Healthy { held: bool },
    /// `due` once a symptom has lasted for its time.
    Failing { due: bool },
}

impl Health {
    pub fn is_healthy(self) -> bool {
        matches!(self, Self::Healthy { .. })
    }
}

#[derive(Default)]
struct Streak {
    uid: Text,
    /// By condition type, so that Unknown and False are one streak.
    failing: Vec<(Text, Moment)>,
    /// With Ready's transition time, which betrays a flap between two looks.
    healthy: Option<(Option<Time>, Moment)>,
}

/// A symptom as it stood when the quarantine, which may have evicted its reporter, was first seen with it.
struct Report {
    /// The Node's UID, and the condition's two times.
    mark: (Text, Option<Time>, Option<Time>),
    boot_id: Text,
    seen: Moment,
    is_outdated: bool,
}

#[derive(Default)]
pub struct Streaks {
    streaks: BTreeMap<Text, Streak>,
    /// By node and type. They outlast the episode, until the reporter is back.
    reports: BTreeMap<(Text, Text), Report>,
}

impl Streaks {
    pub fn retain(&mut self, keep: impl Fn(&Text) -> bool) {
        self.streaks.retain(|name, _| keep(name));
        self.reports.retain(|(name, _), _| keep(name));
    }

    pub fn restart(&mut self, node: &Text) {
        self.streaks.remove(node);
    }

    pub fn restart_all(&mut self) {
        self.streaks.clear();
    }

    /// Whether the condition says nothing any more: its node is Ready in quarantine, and has rebooted since it was last
    /// reported, or that was long ago.
    fn is_outdated(&mut self, node: &Node, condition: &Condition, now: Moment) -> bool {
        // The kubelet writes these together with the boot ID, so they are never of another boot.
        if matches!(&*condition.kind, "Ready" | "MemoryPressure" | "DiskPressure" | "PIDPressure") {
            return false;
        }
        let key = (node.name.clone(), condition.kind.clone());
        let mark = (node.uid.clone(), condition.since, condition.reported);
        if self.reports.get(&key).is_some_and(|report| report.mark != mark) {
            self.reports.remove(&key);
        }
        if node.taints.iter().any(|taint| taint.key == FENCING && taint.effect == Effect::NoExecute) {
            let new = || Report { mark, boot_id: node.boot_id.clone(), seen: now, is_outdated: false };
            let report = self.reports.entry(key.clone()).or_insert_with(new);
            let is_ready = node.condition("Ready").is_some_and(|ready| ready.status == ConditionStatus::True);
            report.is_outdated |= is_ready && (report.boot_id != node.boot_id || now >= report.seen + SILENCE);
        }
        self.reports.get(&key).is_some_and(|report| report.is_outdated)
    }

    pub fn observe(&mut self, node: &Node, rules: &Rules, now: Moment) -> Health {
        let mut shows = |symptom: &&Symptom| {
            node.condition(&symptom.kind)
                .is_some_and(|own| own.status == symptom.status && !self.is_outdated(node, own, now))
        };
        let shown: Vec<&Symptom> = rules.symptoms.iter().filter(&mut shows).collect();
        let streak = self.streaks.entry(node.name.clone()).or_default();
        if streak.uid != node.uid {
            *streak = Streak { uid: node.uid.clone(), ..Streak::default() };
        }
        let (before, mut due) = (std::mem::take(&mut streak.failing), false);
        for symptom in shown {
            let since = before.iter().find(|(kind, _)| *kind == symptom.kind).map_or(now, |(_, since)| *since);
            streak.failing.push((symptom.kind.clone(), since));
            due |= now.saturating_sub(since) >= symptom.after;
        }
        let ready =
            node.condition("Ready").filter(|ready| ready.status == ConditionStatus::True && streak.failing.is_empty());
        streak.healthy = ready
            .map(|ready| streak.healthy.filter(|(turned, _)| *turned == ready.since).unwrap_or((ready.since, now)));
        match streak.healthy {
            Some((_, since)) => Health::Healthy { held: now.saturating_sub(since) >= rules.release_after },
            None => Health::Failing { due },
        }
    }
}
