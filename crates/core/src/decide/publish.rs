//! The Node conditions that `publishCondition` keeps. One is False while its node waits, tainted or not.

use ahash::HashMap;
use taintgate_api::{keys, policy::ConditionStatus};
use taintgate_base::{Text, Time};

use super::{Opening, Past, State, Verdict};
use crate::{
    facts::{Condition, Node},
    rules::policy::condition_type,
};

#[derive(Clone, Debug, PartialEq)]
pub enum ConditionChange {
    Set(Condition),
    Remove(Text),
}

/// The reasons of published conditions. They tell these from anyone else's under the same prefix.
const REASONS: [&str; 5] = ["GateOpen", "GateClosed", "Stalled", "RetaintLimited", "TimedOut"];

/// The changes to the conditions that policies publish.
pub(super) fn conditions(verdicts: &[Verdict<'_>], node: &Node, now: Time) -> Vec<ConditionChange> {
    let mut changes = Vec::new();
    // Those that no policy has claimed so far.
    let mut unclaimed: HashMap<&Text, &Condition> =
        node.conditions.iter().filter(|own| own.kind.starts_with(keys::PREFIX)).map(|own| (&own.kind, own)).collect();
    for verdict in verdicts.iter().filter(|verdict| verdict.is_live()) {
        let frozen = verdict.gate.fault.is_some();
        let kind = match &verdict.gate.policy.published_condition {
            _ if frozen => condition_type(&verdict.gate.name),
            Some(kind) if verdict.matched() => kind.clone(),
            _ => continue,
        };
        let old = unclaimed.remove(&kind);
        let unknown = verdict.checks.iter().any(|check| check.outcome.is_in_doubt());
        if matches!(verdict.state, State::Frozen(..)) || unknown || (frozen && old.is_none()) {
            continue;
        }
        let [open, closed, stalled, limited, timed_out] = REASONS;
        let reason = match verdict.state {
            State::Held(_, times) if times.stalled => stalled,
            State::Held(..) => closed,
            State::Open(Past::TimedOut, _) => timed_out,
            State::Open(_, Opening::Capped) => limited,
            // A restart forgets how long the failure has lasted, and that must not open the condition.
            State::Open(_, Opening::Brief | Opening::Doubt) if old.is_some_and(|old| old.reason == limited) => limited,
            _ => open,
        };
        let status = if reason == open { ConditionStatus::True } else { ConditionStatus::False };
        let awaited: Vec<&str> = verdict.unmet().map(|(requirement, _)| &*requirement.label).collect();
        let message = match (status, awaited.is_empty()) {
            (ConditionStatus::True, _) => "the gate is open".to_owned(),
            (_, true) => "waiting for the release delay".to_owned(),
            (_, false) => format!("waiting for {}", awaited.join(", ")),
        };
        let since = old.filter(|old| old.status == status).map_or(now.second(), |old| old.since);
        // A heartbeat alone is no reason to write.
        let reported = old.map_or(since, |old| old.reported);
        let new = Condition { kind, status, reason: reason.into(), message: message.into(), since, reported };
        changes.extend((old != Some(&new)).then_some(ConditionChange::Set(new)));
    }
    let leftovers = node.conditions.iter().filter(|own| is_published(own) && unclaimed.contains_key(&own.kind));
    changes.extend(leftovers.map(|condition| ConditionChange::Remove(condition.kind.clone())));
    changes
}

/// Whether the condition is one that a policy published.
pub fn is_published(condition: &Condition) -> bool {
    condition.kind.starts_with(keys::PREFIX) && REASONS.contains(&&*condition.reason)
}
