//! The rules as they would be after a write, and what to tell whoever makes it.

use taintgate_api::Problem;
use taintgate_base::{
    Key, Text, Time,
    selector::{Expression, Operator},
    taint::Taint,
    text::nearest,
};

use super::{Compiled, Fault, Gate, MirrorChange, Rules, requirement::in_cycles};
use crate::facts::{
    DaemonSet, StoredPolicy,
    index::{Event, Feed, Index, Object},
    overrides::Override,
};

/// What a write of a DaemonSet leads to.
pub struct DaemonSetPreview {
    /// The taints that would keep the gates that inject tolerations from awaiting it, each with whether the gate is a
    /// dry run. They are the gates' own, and those of other gates that would close a cycle.
    pub to_tolerate: Vec<(Taint, bool)>,
    pub problems: Vec<Problem>,
}

/// What rules are compiled from, with the object written.
fn trial(index: &Index, feed: Feed, key: Key, object: Object, now: Time) -> Index {
    let mut trial = index.rule_sources();
    trial.apply(&feed, Event::Put(key, object), now);
    trial
}

pub fn daemon_set(rules: &Rules, index: &Index, daemon_set: &DaemonSet, now: Time) -> DaemonSetPreview {
    let key = &daemon_set.key;
    let trial = trial(index, Feed::DaemonSets, key.clone(), Object::DaemonSet(daemon_set.clone().into()), now);
    let Compiled { rules, warnings, .. } = rules.compile(&trial, now);
    let own = warnings.into_iter().filter(|warning| warning.daemon_set == *key).map(|warning| warning.problem);
    let mut preview = DaemonSetPreview { to_tolerate: Vec::new(), problems: own.collect() };
    let awaits = |(_, gate): &(usize, &Gate)| {
        let mut providers = gate.requirements.iter().flat_map(|requirement| requirement.need.providers(&trial));
        providers.any(|provider| provider.key == *key)
    };
    for (id, gate) in rules.gates.iter().enumerate().filter(awaits) {
        if gate.annotated {
            preview.problems.extend(gate.fault.as_ref().map(not_enforced));
        }
        let own = gate.taints_in_use().filter(|taint| daemon_set.placement.is_kept_out_by(taint));
        let others = in_cycles(&rules.gates, id, daemon_set, &trial).into_iter().map(|blocker| &blocker.taint);
        for taint in own.chain(others) {
            if gate.policy.injects_tolerations {
                preview.to_tolerate.push((taint.clone(), gate.policy.dry_run));
            } else if !gate.policy.dry_run {
                let cause = format!("it does not tolerate {}, so {} cannot wait for it", taint.id(), gate.name);
                preview.problems.push(Problem::new(cause, "add that toleration to its pod template"));
            }
        }
    }
    preview
}

/// The ways in which the policy will not do what it says.
pub fn policy(rules: &Rules, index: &Index, policy: StoredPolicy, now: Time) -> Vec<Problem> {
    let name = policy.name.clone();
    let trial = trial(index, Feed::Policies, Key::new("", &name), Object::Policy(policy.into()), now);
    let Compiled { rules, mirrors, .. } = rules.compile(&trial, now);
    if mirrors.iter().any(|change| matches!(change, MirrorChange::Update { name: edited, .. } if *edited == name)) {
        let cause = "this policy only reflects a DaemonSet's annotations, so the edit will be undone";
        return vec![Problem::new(cause, "edit those annotations")];
    }
    let Some((id, gate)) = rules.id_of(&name).map(|id| (id, &rules.gates[id])) else { return Vec::new() };
    if let Some(fault) = &gate.fault {
        return vec![not_enforced(fault)];
    }
    let mut problems: Vec<Problem> = gate.missing.iter().map(|key| missing(key, index)).collect();
    let tolerate = || format!("to add the toleration, which rolls its pods, run: kubectl ntp tolerate {name}");
    let mut blocked: Vec<&Key> = gate.blockers().map(|blocker| &blocker.daemon_set).collect();
    blocked.sort();
    blocked.dedup();
    for daemon_set in blocked.into_iter().filter_map(|key| trial.daemon_set(key)) {
        let own = gate.blockers().find(|blocker| blocker.gate == id && blocker.daemon_set == daemon_set.key);
        let Some(blocker) = own.or_else(|| in_cycles(&rules.gates, id, daemon_set, &trial).pop()) else { continue };
        let result = match own {
            Some(_) => "it is not awaited yet".to_owned(),
            None => {
                let other = &rules.gates[blocker.gate].name;
                format!("this policy and {other} keep out each other's agents, and the newer does not wait for its own")
            }
        };
        let cause = format!("DaemonSet {} does not tolerate {}, so {result}", daemon_set.key, blocker.taint.id());
        problems.push(Problem::new(cause, tolerate()));
    }
    if gate.scoped && !gate.requirements.iter().any(|requirement| requirement.need.lists_daemon_sets()) {
        problems.push(Problem::new(
            "none of its optional or selected DaemonSets exists, so it holds no node",
            "check their namespaces, names and labels",
        ));
    }
    if gate.jobs().next().is_some() && rules.settings.jobs_namespace.is_none() {
        problems.push(Problem::new(
            "the operator may not run Jobs, so new nodes stay held",
            "set the chart's jobs.enabled",
        ));
    }
    let tests = gate.policy.claim.iter().flat_map(|claim| &claim.selector.0);
    problems.extend(tests.filter_map(|test| misspelt(test, index)));
    problems
}

/// The same for an override. One that is edited may well be meant to end.
pub fn an_override(rules: &Rules, index: &Index, subject: &Override, is_new: bool, now: Time) -> Vec<Problem> {
    let known: Vec<&str> = rules.gates.iter().map(|gate| &*gate.name).collect();
    let about_policy = |name: &Text| match rules.gate(name) {
        None => Some(Problem::new(
            format!("there is no policy {name}"),
            nearest(name, &known).map_or("see kubectl get ntp".to_owned(), |meant| format!("write {meant}")),
        )),
        Some(gate) if gate.dedicates() => {
            Some(Problem::new(format!("no override lifts {name}, whose mode is Always"), "edit or delete that policy"))
        }
        Some(_) => None,
    };
    let mut problems: Vec<Problem> = subject.policies.iter().filter_map(about_policy).collect();
    let absent: Vec<&Text> = subject.nodes.iter().filter(|name| index.node(name).is_none()).collect();
    if let Some(first) = absent.first() {
        let more =
            if absent.len() > 1 { format!(", nor {} more of those named", absent.len() - 1) } else { String::new() };
        problems.push(Problem::new(format!("there is no node {first}{more}"), "see kubectl get nodes"));
    } else if !subject.reaches_every_node() && !index.nodes().any(|seen| subject.reaches(&seen.node)) {
        problems.push(Problem::new("its nodeSelector matches no node", "see kubectl get nodes --show-labels"));
    }
    if is_new && !subject.is_active(now) {
        let cause = format!("until has passed, since it is {} now, so it opens nothing", now.second());
        problems.push(Problem::new(cause, "give a later time"));
    }
    problems
}

fn not_enforced(fault: &Fault) -> Problem {
    fault.problem().at("the policy is not enforced")
}

fn missing(key: &Key, index: &Index) -> Problem {
    let is_alike = |other: &&DaemonSet| {
        other.key.name == key.name || nearest(&key.to_string(), &[&other.key.to_string()]).is_some()
    };
    let meant = index.daemon_sets().filter(is_alike).map(|other| &other.key).min();
    Problem::new(
        format!("DaemonSet {key} does not exist, so new nodes are held until it does"),
        meant.map_or("create it, correct the name, or set optional: true".to_owned(), |meant| {
            format!("if you meant {meant}, write that")
        }),
    )
}

/// A test of a label that no node has, although some have one that is spelt nearly so. A pool may well be empty, so a
/// selector that merely matches nothing is no mistake.
fn misspelt(test: &Expression, index: &Index) -> Option<Problem> {
    let labels = || index.nodes().map(|seen| &seen.node.labels);
    if test.accepts(None) || labels().any(|labels| test.accepts(labels.get(&test.key))) {
        return None;
    }
    let (written, mut present): (&Text, Vec<&str>) = match labels().any(|labels| labels.get(&test.key).is_some()) {
        true if test.operator == Operator::In => {
            (test.values.first()?, labels().filter_map(|labels| labels.get(&test.key)).map(|value| &**value).collect())
        }
        _ => (&test.key, labels().flat_map(|labels| labels.iter()).map(|(key, _)| &**key).collect()),
    };
    present.sort_unstable();
    present.dedup();
    // Short words are all near each other.
    let meant = nearest(written, &present).filter(|meant| written.len() > 4 && *written != *meant)?;
    Some(Problem::new(format!("no node has {test}, so it selects none"), format!("if you meant {meant}, write that")))
}
