//! Tells users what the engine did and found: as Events, log lines and counters.

use std::collections::BTreeMap;

use taintgate_api::{
    duration,
    overrides::OverrideState,
    status::{READY, TAINT_CONTESTED},
};
use taintgate_base::{Key, Text, text::one_line};
use taintgate_cluster::{
    events::{Recorder, Severity, Subject},
    now,
};
use taintgate_core::{
    decide::{Cause, Patch, Stranding, TaintChange},
    engine::{EarlyPod, Engine, News, Notice, OverrideWrite, Replacement},
    rules::{Rules, Warning},
};
use tokio::time::{Duration, Instant};

use crate::metrics::Metrics;

/// Events expire after an hour, so a warning that still stands is repeated.
const REPEAT: Duration = Duration::from_secs(45 * 60);
const REVIEW_EVERY: Duration = Duration::from_secs(1);

pub struct Reporter<'a> {
    recorder: &'a Recorder,
    pod_recorder: &'a Recorder,
    metrics: Metrics,
    warned: BTreeMap<Warning, Instant>,
    /// What was last logged of each policy that is not Ready.
    unready: BTreeMap<Text, String>,
    reviewed: Instant,
}

impl<'a> Reporter<'a> {
    pub fn new(recorder: &'a Recorder, pod_recorder: &'a Recorder, metrics: Metrics) -> Self {
        Self {
            recorder,
            pod_recorder,
            metrics,
            warned: BTreeMap::new(),
            unready: BTreeMap::new(),
            reviewed: Instant::now(),
        }
    }

    /// Tells of the problems that last, now and then.
    pub fn review(&mut self, engine: &Engine) {
        if engine.is_leading() && engine.is_synced() && self.reviewed.elapsed() >= REVIEW_EVERY {
            self.reviewed = Instant::now();
            self.annotations(engine.warnings());
            self.policies(engine);
        }
    }

    /// `rival` says who contests a taint.
    pub fn notice(&self, Notice { node, uid, news }: Notice, rival: Option<&str>, engine: &Engine) {
        let rules = engine.rules();
        let (severity, reason, message) = match news {
            News::Written(patch) => {
                self.metrics.written(&patch);
                let Some((severity, message)) = describe(&patch) else { return };
                (severity, "TaintsChanged", message)
            }
            News::Stranded { policy, taint } => {
                let Some(gate) = rules.gate(&policy) else { return };
                let (problem, taint) = (Stranding::of(gate, &taint).explain(gate), taint.id());
                let (cause, fix) = (&problem.cause, problem.advice());
                let message = format!(
                    "the node carries {taint}, but {cause}, so nothing will remove it; {fix}, or stop setting the taint \
                     on this node"
                );
                (Severity::Warning, "TaintStranded", message)
            }
            News::CorruptRecord(why) => (
                Severity::Warning,
                "StateCorrupt",
                format!("the annotation {} is unusable and will be rebuilt: {why}", rules.settings.record_key()),
            ),
            News::Denied(why) => {
                (Severity::Warning, "WriteDenied", format!("a write to the node is denied and will be retried: {why}"))
            }
            News::Contested { taint, wanted } => {
                let act = if wanted { format!("removing {taint}") } else { format!("putting {taint} back") };
                let rival = rival.unwrap_or("another controller");
                let message =
                    format!("{rival} keeps {act}, so the operator tries less often; have it leave the taint alone");
                (Severity::Warning, TAINT_CONTESTED, message)
            }
            News::RequirementMet { policy, requirement, after } => {
                return rules.gate(&policy).into_iter().for_each(|gate| self.metrics.waited(gate, &requirement, after));
            }
            News::Stalled(policy) => {
                let decision = engine.decision(&node, now());
                let Some(verdict) = decision.as_ref().and_then(|decision| decision.verdict(&policy)) else { return };
                let (timeout, wait) = (duration::format(verdict.gate.policy.timeout), verdict.waits_for());
                (Severity::Warning, "Stalled", format!("{policy} has held the node for longer than {timeout}: {wait}"))
            }
            News::Replaced(replacement) => {
                let Replacement { policy, claim, waited_for, .. } = *replacement;
                self.metrics.replaced(&policy);
                (
                    Severity::Warning,
                    "Replaced",
                    format!("{policy} has deleted the NodeClaim {}: {waited_for}", claim.name),
                )
            }
            News::NotReplaced { policy, waited_for, why } => {
                (Severity::Warning, "NotReplaced", format!("{policy} would replace the node, but {why}: {waited_for}"))
            }
            News::EarlyPod(early) => return self.early(&node, *early),
        };
        self.tell(&node, &uid, severity, reason, &message);
    }

    fn early(&self, node: &Text, EarlyPod { pod, uid, policy, span, exemption }: EarlyPod) {
        let fate =
            exemption.map_or("it will be evicted".to_owned(), |why| format!("it is not evicted now, because {why}"));
        // Without the node's name, a queue of these shares its texts.
        let message = format!("it started before the gate {policy} opened on its node, at {}; {fate}", span.end());
        tracing::warn!(%pod, %node, reason = "StartedEarly", "{message}");
        let (subject, mark) =
            (Subject { api_version: "v1", kind: "Pod", key: pod, uid }, format!("{policy}/{}", span.from));
        self.pod_recorder.record_once(subject, Severity::Warning, "StartedEarly", &message, &mark);
    }

    pub fn override_written(&self, OverrideWrite { subject, status }: &OverrideWrite, rules: &Rules) {
        if subject.status.is_some_and(|before| before.state == status.state) {
            return;
        }
        let (severity, reason, message) = match status.state {
            OverrideState::Active => {
                let unknown = subject.policies.iter().filter(|name| rules.gate(name).is_none());
                let unknown: String = unknown.map(|name| format!("; there is no policy {name}")).collect();
                (Severity::Warning, "OverrideActive", format!("it {subject}{unknown}"))
            }
            OverrideState::Expired => (
                Severity::Normal,
                "OverrideExpired",
                format!("it ended at {}, and opens no gate", subject.until.second()),
            ),
        };
        tracing::info!(r#override = %subject.name, reason, "{}", one_line(&message, 1000));
        let (key, uid) = (Key::new("", &subject.name), subject.uid.clone());
        let subject = Subject { api_version: "taintgate.dev/v1alpha1", kind: "NodeTaintOverride", key, uid };
        self.recorder.record(subject, severity, reason, &message);
    }

    fn tell(&self, node: &Text, uid: &Text, severity: Severity, reason: &'static str, message: &str) {
        let message = one_line(message, 2000);
        match severity {
            Severity::Normal => tracing::info!(%node, reason, "{message}"),
            Severity::Warning => tracing::warn!(%node, reason, "{message}"),
        }
        self.recorder.record(Subject::node(node, uid), severity, reason, &message);
    }

    fn annotations(&mut self, warnings: &[Warning]) {
        self.warned.retain(|warning, at| at.elapsed() < REPEAT && warnings.contains(warning));
        for warning in warnings {
            self.warned.entry(warning.clone()).or_insert_with(|| {
                let Warning { daemon_set, uid, problem } = warning;
                let message = &problem.to_string();
                tracing::warn!(%daemon_set, "{}", one_line(message, 1000));
                let subject =
                    Subject { api_version: "apps/v1", kind: "DaemonSet", key: daemon_set.clone(), uid: uid.clone() };
                self.recorder.record(subject, Severity::Warning, "AnnotationIgnored", message);
                Instant::now()
            });
        }
    }

    /// A Nidhogg config has no status to carry these, so they are logged.
    fn policies(&mut self, engine: &Engine) {
        let before = std::mem::take(&mut self.unready);
        for gate in &engine.rules().gates {
            let conditions = engine.conditions(gate, now());
            if let Some(ready) =
                conditions.into_iter().find(|condition| condition.type_ == READY && condition.status == "False")
            {
                if before.get(&gate.name) != Some(&ready.reason) {
                    tracing::warn!(policy = %gate.name, reason = ready.reason, "{}", ready.message);
                }
                self.unready.insert(gate.name.clone(), ready.reason);
            }
        }
    }
}

/// The keys first, so that a long list of causes cannot push them out of the Event.
fn describe(patch: &Patch) -> Option<(Severity, String)> {
    let keys = |verb: &str, added: bool| {
        let taints: Vec<String> = patch
            .changes
            .iter()
            .filter(|change| change.added == added)
            .map(|change| change.taint.to_string())
            .collect();
        (!taints.is_empty()).then(|| format!("{verb} {}", taints.join(", ")))
    };
    let what =
        [keys("added", true), keys("removed", false)].into_iter().flatten().reduce(|a, b| format!("{a}; {b}"))?;
    let cause = |TaintChange { policy, cause, .. }: &TaintChange| {
        if policy.is_empty() { cause.to_string() } else { format!("{policy}: {cause}") }
    };
    let mut causes: Vec<String> = patch.changes.iter().map(cause).collect();
    causes.dedup();
    let forced = patch.changes.iter().any(|change| matches!(change.cause, Cause::TimedOut(_)));
    Some((if forced { Severity::Warning } else { Severity::Normal }, format!("{what} ({})", causes.join("; "))))
}
