//! Whether a policy can fence the nodes that it governs.

use std::collections::{BTreeMap, BTreeSet};

use taintgate_api::fence::policy::FenceCounts;
use taintgate_base::{Text, text::one_line};

use super::{Node, Policy, Rules, step::names};
use crate::job::secret;

/// A policy's Ready condition.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub sound: bool,
    pub reason: &'static str,
    pub message: String,
}

/// What power fencing needs in the controller's namespace, as it was last read.
#[derive(Default)]
pub struct Supplies {
    /// By PodTemplate: why no Job can be made from it.
    pub flaws: BTreeMap<String, String>,
    /// The version of each Secret.
    pub secrets: BTreeMap<String, String>,
}

/// What a policy's nodes offer it to act on.
#[derive(Clone, Default)]
pub(super) struct Reach {
    has_workers: bool,
    /// The types in `unhealthy` that some node reports, with any status.
    reported: BTreeSet<Text>,
    /// The nodes that it would switch off, each with the version of its Secret that is known to be wrong.
    powered: Vec<(Text, Option<String>)>,
}

impl Reach {
    pub fn add(&mut self, node: &Node, rules: &Rules) {
        self.has_workers |= !node.is_control_plane();
        if rules.power.is_some() && (rules.control_plane || !node.is_control_plane()) {
            self.powered.push((node.name.clone(), node.wrong_secret.clone()));
        }
        for symptom in &rules.symptoms {
            if !self.reported.contains(&symptom.kind) && node.condition(&symptom.kind).is_some() {
                self.reported.insert(symptom.kind.clone());
            }
        }
    }

    pub fn judge(&self, policy: &Policy, counts: FenceCounts, supplies: &Supplies) -> Verdict {
        let verdict = |sound, reason, message: &str| Verdict { sound, reason, message: one_line(message, 1000) };
        let rules = match &policy.rules {
            Err(error) => return verdict(false, "Invalid", error),
            Ok(rules) => rules,
        };
        if rules.paused {
            verdict(true, "Paused", "spec.paused is set")
        } else if counts.governed == 0 {
            verdict(true, "NoNodes", "it selects no node that an older policy does not")
        } else if let Some(why) = self.obstacle(rules, counts.governed) {
            verdict(false, "CannotFence", &why)
        } else if let Some(why) = self.lack(rules, supplies) {
            verdict(false, "PowerUnavailable", &why)
        } else if let Some(shortage) = rules.shortage(counts) {
            verdict(true, "TooFewHealthy", &shortage)
        } else if let Some(unreported) = self.unreported(rules) {
            verdict(true, "Ready", &format!("failed nodes are fenced, but {unreported}"))
        } else {
            verdict(true, "Ready", "failed nodes are fenced")
        }
    }

    /// Why not even a single failure among healthy nodes would be admitted.
    fn obstacle(&self, rules: &Rules, governed: u32) -> Option<String> {
        let (needed, left) = (rules.min_healthy.of(governed), governed - 1);
        if rules.max_concurrent.of(governed) == 0 {
            Some("spec.maxConcurrent admits no node; raise it".to_owned())
        } else if !self.has_workers && !rules.control_plane {
            Some("it governs only control-plane nodes; set spec.controlPlane".to_owned())
        } else if needed > left {
            Some(format!("spec.minHealthy asks for {needed} healthy nodes, and one failure leaves {left}; lower it"))
        } else {
            self.unreported(rules).filter(|_| self.reported.is_empty())
        }
    }

    /// Why power fencing would fail for some node.
    fn lack(&self, rules: &Rules, supplies: &Supplies) -> Option<String> {
        let template = &rules.power.as_ref()?.pod_template;
        let (mut missing, mut wrong) = (BTreeSet::new(), BTreeSet::new());
        for (node, wrong_version) in &self.powered {
            let name = secret(template, node);
            match supplies.secrets.get(&name) {
                None => missing.insert(name),
                version => version == wrong_version.as_ref() && wrong.insert(name),
            };
        }
        let missing = names(missing.iter()).map(|names| format!("a Secret is missing; create {names}"));
        let wrong =
            names(wrong.iter()).map(|names| format!("a Secret has switched off another machine; correct {names}"));
        supplies.flaws.get(template).cloned().or(missing).or(wrong)
    }

    fn unreported(&self, rules: &Rules) -> Option<String> {
        let kinds = rules.symptoms.iter().map(|symptom| &symptom.kind).filter(|kind| !self.reported.contains(*kind));
        let kinds = Vec::from_iter(kinds.map(|kind| &**kind).collect::<BTreeSet<&str>>()).join(" or ");
        (!kinds.is_empty())
            .then(|| format!("no node has a condition {kinds}; check the spelling and the case in spec.unhealthy"))
    }
}
