//! How long each node has been failing, or healthy, as far as this process has seen for itself.

use std::collections::BTreeMap;

use taintgate_api::policy::ConditionStatus;
use taintgate_core::{Text, Time, facts::Node};

use super::Rules;
use crate::Moment;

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
    healthy: Option<(Time, Moment)>,
}

#[derive(Default)]
pub struct Streaks(BTreeMap<Text, Streak>);

impl Streaks {
    pub fn retain(&mut self, keep: impl Fn(&Text) -> bool) {
        self.0.retain(|name, _| keep(name));
    }

    pub fn observe(&mut self, node: &Node, rules: &Rules, now: Moment) -> Health {
        let streak = self.0.entry(node.name.clone()).or_default();
        if streak.uid != node.uid {
            *streak = Streak { uid: node.uid.clone(), ..Streak::default() };
        }
        let shown = rules.symptoms.iter().filter(|it| node.condition(&it.kind).is_some_and(|c| c.status == it.status));
        let (before, mut due) = (std::mem::take(&mut streak.failing), false);
        for symptom in shown {
            let since = before.iter().find(|(kind, _)| *kind == symptom.kind).map_or(now, |(_, since)| *since);
            streak.failing.push((symptom.kind.clone(), since));
            due |= now.saturating_sub(since) >= symptom.after;
        }
        let ready =
            node.condition("Ready").filter(|it| it.status == ConditionStatus::True && streak.failing.is_empty());
        streak.healthy =
            ready.map(|it| streak.healthy.filter(|(turned, _)| *turned == it.since).unwrap_or((it.since, now)));
        match streak.healthy {
            Some((_, since)) => Health::Healthy { held: now.saturating_sub(since) >= rules.release_after },
            None => Health::Failing { due },
        }
    }
}
