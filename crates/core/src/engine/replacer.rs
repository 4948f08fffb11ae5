//! Replaces the nodes that [`replace`] finds at fault, one at a time for each policy.
//!
//! ```text
//! at fault ─> inspect ─> enter it in the status ─> inspect ─> delete the NodeClaim ─> the Node is gone
//!                                                     └─> no longer at fault: take the entry back
//! ```
//!
//! The entry is stored before anything is deleted, and the last entry whose Node still exists is the replacement under
//! way. So a new leader goes on where the old one stopped, and no deletion escapes the count.

use std::{collections::BTreeMap, time::Duration};

use ahash::{HashMap, HashSet};
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use taintgate_api::status::Replaced;
use taintgate_base::{Text, Time, text::one_line};

use super::{Model, News, Notice, Outcome, Output, Replacement};
use crate::{
    decide::{
        Decision, State, Verdict,
        replace::{self, Blame, Inspection, Replacements, Spared},
    },
    facts::{Node, index::Feed},
    rules::{Gate, need},
};

/// Between two looks at a node that is spared, or on its way out.
const RECHECK: Duration = Duration::from_secs(10);
/// With many such nodes, each adds this to the time.
const PER_NODE: Duration = Duration::from_millis(200);
/// How long Karpenter is given to remove a Node, before the policy says that it waits for that.
const SLOW: Duration = Duration::from_secs(15 * 60);
const RETRY: Duration = Duration::from_secs(1);
/// How long a node's gates stay as they are once its deletion has been sent. A deletion whose answer was lost may land for
/// part of that time, and Karpenter needs the rest to keep pods off the node.
const LOCK: Duration = Duration::from_secs(20);

/// A node that is at fault, or will be if nothing changes.
struct Suspect {
    uid: Text,
    /// The generation of the policy, and since when the node has been to blame under it.
    blamed: (i64, Time),
    /// When it may be replaced. Absent while nothing can be said.
    due: Option<Time>,
    next_look: Time,
    told: Option<Spared>,
}

enum Edit {
    Add(Replaced),
    Withdraw(Text),
}

#[derive(Default)]
struct Progress {
    suspects: BTreeMap<Text, Suspect>,
    /// When a new node last passed.
    passed: Time,
    /// The earliest time at which there can be something to do.
    next_look: Time,
    is_asking: bool,
    /// What the stored status has yet to show.
    edit: Option<Edit>,
    /// A deletion to hand out at once.
    ready: Option<Replacement>,
    /// The requirement that another machine may not meet either.
    met_nowhere: Option<Text>,
    /// The generation of the policy that a node which joined under it was last seen to meet.
    proven: Option<i64>,
    /// The UID of a Node that has outlasted its replacement for long.
    lingering: Option<Text>,
}

/// Why a policy replaces no node.
pub(super) enum Pause<'a> {
    NotPermitted(&'a Text),
    InARow,
    MetNowhere(&'a Text),
    NodeNotGone(&'a Text),
}

#[derive(Default)]
pub(super) struct Replacer {
    policies: BTreeMap<Text, Progress>,
    /// The nodes whose deletion has been sent, and until when they are not written.
    locks: HashMap<Text, Time>,
    /// Why the operator may not delete NodeClaims.
    refusal: Option<Text>,
    next_check: Time,
    /// The policies whose status may have changed.
    pub changed: HashSet<Text>,
}

impl Replacer {
    pub fn configure(&mut self, model: &Model) {
        let replacing = || model.rules().gates.iter().filter(|gate| gate.replaces());
        self.policies.retain(|name, _| replacing().any(|gate| gate.name == *name));
        replacing().for_each(|gate| _ = self.policies.entry(gate.name.clone()).or_default());
    }

    /// Forgets what it was about to do. What it has seen of the nodes stays, so a standby's timeouts run on.
    pub fn change_term(&mut self) {
        for progress in self.policies.values_mut() {
            (progress.edit, progress.ready, progress.next_look) = (None, None, Time::default());
        }
    }

    /// Takes in a node's decision, or its absence.
    pub fn see(&mut self, name: &Text, decision: Option<&Decision<'_>>, model: &Model, now: Time) {
        for (policy, progress) in &mut self.policies {
            let node = model.index().node(name).map(|seen| &seen.node);
            let judged =
                decision.zip(node).and_then(|(decision, node)| Some((decision.verdict(policy)?, decision, node)));
            let old = progress.suspects.remove(name);
            if let Some(passed) = judged.and_then(|(verdict, _, node)| replace::passed(verdict, node))
                && passed > progress.passed
            {
                (progress.passed, progress.next_look) = (passed, now);
                self.changed.insert(policy.clone());
            }
            if let Some((verdict, _, node)) = judged
                && verdict.state == State::Ready
                && has_joined_under(verdict.gate, node)
            {
                progress.proven = model.index().policy(policy).map(|stored| stored.generation);
            }
            let new = judged.and_then(|(verdict, decision, node)| {
                let generation = model.index().policy(policy)?.generation;
                Suspect::after(old.as_ref(), replace::blame(verdict, decision, node), verdict, node, generation, now)
            });
            if node.is_none() || old.map(|old| old.due) != new.as_ref().map(|new| new.due) {
                progress.next_look = progress.next_look.min(now);
            }
            progress.suspects.extend(new.map(|new| (name.clone(), new)));
        }
    }

    /// What the policy's status is to say.
    pub fn replacements(&self, policy: &Text, model: &Model) -> Replacements {
        let Some(stored) = model.index().policy(policy) else { return Replacements::default() };
        let progress = self.policies.get(policy);
        let passed = progress.map(|progress| progress.passed).unwrap_or_default();
        let mut all = Replacements::of(&stored.status, stored.generation, passed);
        match progress.and_then(|progress| progress.edit.as_ref()) {
            Some(Edit::Add(entry)) => all.add(entry),
            Some(Edit::Withdraw(uid)) => all.withdraw(uid),
            None => {}
        }
        all
    }

    pub fn pause<'a>(&'a self, gate: &Gate, model: &'a Model) -> Option<Pause<'a>> {
        let progress = self.policies.get(&gate.name)?;
        let lingering = under_way(&gate.name, model).filter(|node| progress.lingering.as_ref() == Some(&node.uid));
        (self.refusal.as_ref().map(Pause::NotPermitted))
            .or_else(|| self.replacements(&gate.name, model).is_braked().then_some(Pause::InARow))
            .or_else(|| progress.met_nowhere.as_ref().map(Pause::MetNowhere))
            .or_else(|| lingering.map(|node| Pause::NodeNotGone(&node.name)))
    }

    pub fn is_locked(&self, node: &Text) -> bool {
        self.locks.contains_key(node)
    }

    /// The nodes that may be written again.
    pub fn unlock(&mut self, now: Time) -> Vec<Text> {
        self.locks.extract_if(|_, until| *until <= now).map(|(node, _)| node).collect()
    }

    pub fn deadline(&self, now: Time) -> Option<Time> {
        let looks = self.policies.values().flat_map(|progress| [progress.next_look, self.next_check]);
        looks.chain(self.locks.values().copied()).filter(|at| *at > now).min()
    }

    /// `is_busy` says whether a write to a node is under way, which may be its release.
    pub fn next_request(&mut self, model: &Model, is_busy: impl Fn(&Text) -> bool, now: Time) -> Option<Output> {
        if self.policies.is_empty() {
            return None;
        }
        let is_informed = model.may_write()
            && model.index().knows_rules()
            && model.index().is_current(&Feed::Nodes)
            && !model.has_lost_overrides();
        for progress in self.policies.values_mut() {
            // What was inspected is true only now.
            let ready = progress.ready.take().filter(|ready| is_informed && !is_busy(&ready.node));
            if let Some(ready) = ready.filter(|ready| progress.is_due(&ready.node, now)) {
                progress.is_asking = true;
                self.locks.insert(ready.node.clone(), now + LOCK);
                return Some(Output::Replace(ready));
            }
        }
        if !is_informed {
            return None;
        }
        if self.next_check <= now {
            self.next_check = now + Duration::from_secs(60);
            return Some(Output::CheckReplacePermission);
        }
        let mut gates = model.rules().gates.iter().filter(|gate| gate.replaces() && model.sees(gate));
        gates.find_map(|gate| {
            Some(Output::Inspect { node: self.next_to_inspect(gate, model, now)?, policy: gate.name.clone() })
        })
    }

    fn next_to_inspect(&mut self, gate: &Gate, model: &Model, now: Time) -> Option<Text> {
        let stored = &model.index().policy(&gate.name)?.status.replaced;
        let is_stored = |uid: &str| stored.last().is_some_and(|last| last.uid == uid);
        let progress = self.policies.get_mut(&gate.name)?;
        progress.edit.take_if(|edit| match edit {
            Edit::Add(entry) => stored.iter().any(|other| other.uid == entry.uid),
            Edit::Withdraw(uid) => !is_stored(uid),
        });
        if progress.is_asking || progress.edit.is_some() || now < progress.next_look {
            return None;
        }
        let is_stopped = matches!(self.pause(gate, model), Some(Pause::NotPermitted(_) | Pause::InARow));
        let progress = self.policies.get_mut(&gate.name)?;
        let looks =
            progress.suspects.iter().filter_map(|(name, suspect)| Some((suspect.due?.max(suspect.next_look), name)));
        let (at, name) = match under_way(&gate.name, model) {
            Some(node) => (self.locks.get(&node.name).copied().unwrap_or(now), &node.name),
            None => looks.min().filter(|_| !is_stopped || gate.policy.dry_run).unwrap_or((now + RETRY, &gate.name)),
        };
        if progress.suspects.values().all(|suspect| suspect.due.is_none()) && progress.met_nowhere.take().is_some() {
            self.changed.insert(gate.name.clone());
        }
        (progress.next_look, progress.is_asking) = (at, at <= now);
        progress.is_asking.then(|| name.clone())
    }

    /// Takes what was read of a node, or the word that it could not be. Returns what to tell of it.
    pub fn inspected(
        &mut self,
        policy: &Text,
        name: &Text,
        read: Option<Inspection>,
        model: &Model,
        now: Time,
    ) -> Option<Notice> {
        let decision = model.decision(name, now);
        self.see(name, decision.as_ref(), model, now);
        let progress = self.policies.get_mut(policy)?;
        (progress.is_asking, progress.next_look) = (false, now + RETRY);
        let (decision, node) = (decision?, &model.index().node(name)?.node);
        let Some(read) = read.filter(|read| read.version == node.version && model.may_write()) else {
            // The others must not wait for one that cannot be read.
            progress.suspects.get_mut(name)?.next_look = now + RETRY;
            return None;
        };
        let verdict = decision.verdict(policy).filter(|_| progress.is_due(name, now));
        let claim = match verdict {
            Some(verdict) if !verdict.is_live() => Err(Spared::DryRun),
            _ => read.verdict(model.index().jobs_namespace.as_ref()),
        };
        let waited_for = verdict.map(|verdict| one_line(&verdict.waits_for().to_string(), 400));
        self.changed.insert(policy.clone());
        if let Some(leaving) = under_way(policy, model) {
            match (claim, waited_for) {
                _ if leaving.name != *name => {}
                (Ok(claim), Some(waited_for)) => {
                    let (policy, node, uid) = (policy.clone(), name.clone(), node.uid.clone());
                    progress.ready = Some(Replacement { policy, node, uid, claim: claim.clone(), waited_for });
                }
                _ if read.is_leaving || read.claim.is_none() => {
                    let entered = model.index().policy(policy)?.status.replaced.last()?.at.0;
                    progress.lingering = (now >= Time::from(entered) + SLOW).then(|| node.uid.clone());
                    progress.next_look = now + RECHECK;
                }
                _ => progress.edit = Some(Edit::Withdraw(node.uid.clone())),
            }
            return None;
        }
        let (verdict, waited_for) = verdict.zip(waited_for)?;
        let again = now + RECHECK.max(PER_NODE * progress.suspects.len() as u32);
        progress.next_look = now;
        if claim.is_ok() {
            let is_proven = progress.proven == model.index().policy(policy).map(|stored| stored.generation);
            progress.met_nowhere = met_nowhere(verdict, is_proven, model, now);
        }
        let suspect = progress.suspects.get_mut(name)?;
        suspect.next_look = again;
        match claim {
            Ok(_) if progress.met_nowhere.is_some() => progress.next_look = again,
            Ok(claim) => {
                progress.edit = Some(Edit::Add(Replaced {
                    node: name.to_string(),
                    uid: node.uid.to_string(),
                    node_claim: claim.name.to_string(),
                    at: meta::Time(now.second().into()),
                    generation: suspect.blamed.0,
                    waited_for,
                }))
            }
            Err(why) if suspect.told.replace(why.clone()).as_ref() != Some(&why) && why != Spared::Leaving => {
                return Some(Notice::about(node, News::NotReplaced { policy: policy.clone(), waited_for, why }));
            }
            Err(_) => {}
        }
        None
    }

    pub fn replaced(&mut self, replacement: Replacement, outcome: Outcome, now: Time) -> Option<Notice> {
        if let Some(progress) = self.policies.get_mut(&replacement.policy) {
            (progress.is_asking, progress.next_look) = (false, now + RETRY);
        }
        let (node, uid) = (replacement.node.clone(), replacement.uid.clone());
        if let Outcome::Refused(_) = outcome {
            self.locks.insert(node.clone(), now);
            self.checked(outcome, now);
            return None;
        }
        (outcome == Outcome::Done).then(|| Notice { node, uid, news: News::Replaced(replacement.into()) })
    }

    pub fn checked(&mut self, outcome: Outcome, now: Time) {
        self.next_check = now + outcome.recheck();
        outcome.update(&mut self.refusal);
        self.changed.extend(self.policies.keys().cloned());
    }
}

impl Suspect {
    /// The timeout counts only the time for which this process has seen the node to blame under this spec. So a node
    /// that waited out a mistake in the policy gets the whole of it once that is corrected.
    fn after(
        old: Option<&Self>,
        blame: Blame,
        verdict: &Verdict<'_>,
        node: &Node,
        generation: i64,
        now: Time,
    ) -> Option<Self> {
        let old = old.filter(|old| old.uid == node.uid && old.blamed.0 == generation);
        let since = old.map_or(now, |old| old.blamed.1).max(verdict.held_since()?);
        let due = match blame {
            Blame::None => return None,
            Blame::Unknown => None,
            Blame::Proven => Some(since),
            Blame::Lasting => Some(since + verdict.gate.policy.timeout),
        };
        let (next_look, told) = old.map(|old| (old.next_look, old.told.clone())).unwrap_or_default();
        Some(Self { uid: node.uid.clone(), blamed: (generation, since), due, next_look, told })
    }
}

impl Progress {
    fn is_due(&self, node: &Text, now: Time) -> bool {
        self.suspects.get(node).and_then(|suspect| suspect.due).is_some_and(|due| due <= now)
    }
}

/// The Node of the policy's last entry, while it exists.
fn under_way<'m>(policy: &Text, model: &'m Model) -> Option<&'m Node> {
    let last = model.index().policy(policy)?.status.replaced.last()?;
    model.index().node(&last.node.as_str().into()).map(|seen| &seen.node).filter(|node| *node.uid == last.uid)
}

fn has_joined_under(gate: &Gate, node: &Node) -> bool {
    gate.created.is_none_or(|created| node.created >= created)
}

/// One of the verdict's unmet requirements that may fail for a mistake in the policy, or for an agent that is broken
/// everywhere. Either nodes in service fail it too and no node meets it, or no new node is known ever to have met it.
fn met_nowhere(verdict: &Verdict<'_>, is_proven: bool, model: &Model, now: Time) -> Option<Text> {
    struct Doubt<'a> {
        label: &'a Text,
        is_unproven: bool,
        is_met: bool,
        fails_in_service: bool,
    }
    let unmet = verdict.unmet().filter(|(requirement, _)| requirement.need.job().is_none());
    let mut doubts = Vec::from_iter(unmet.map(|(requirement, reason)| Doubt {
        label: &requirement.label,
        is_unproven: !is_proven && replace::may_be_a_mistake(reason),
        is_met: false,
        fails_in_service: false,
    }));
    for node in model.index().nodes().map(|seen| &seen.node).filter(|node| verdict.gate.selects(node)) {
        if doubts.iter().all(|doubt| doubt.is_met && !doubt.is_unproven) {
            break;
        }
        let Some(decision) = model.decision(&node.name, now) else { continue };
        let Some(other) = decision.verdict(&verdict.gate.name) else { continue };
        let is_in_service =
            node.first_released().is_some() || other.state.phase().is_some_and(|phase| phase.was_released());
        for doubt in &mut doubts {
            let outcome =
                other.checks.iter().find(|check| check.requirement.label == *doubt.label).map(|check| &check.outcome);
            let is_met = outcome.is_some_and(need::Outcome::is_met);
            doubt.is_met |= is_met;
            doubt.is_unproven &= !(is_met && has_joined_under(verdict.gate, node));
            doubt.fails_in_service |= is_in_service && matches!(outcome, Some(need::Outcome::Failing(_)));
        }
    }
    let stands = |doubt: &&Doubt<'_>| doubt.is_unproven || (doubt.fails_in_service && !doubt.is_met);
    doubts.iter().find(stands).map(|doubt| doubt.label.clone())
}
