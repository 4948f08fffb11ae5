//! Each finding's message and advice.

use serde::{Serialize, Serializer};
use serde_json::json;
use taintgate_api::{Problem, duration, keys, status};
use taintgate_base::text::one_line;

use super::{BAD, GOOD, Page, Report, WARN, count, joined, nodes, some_of};
use crate::analyse::{Cause, Finding, Findings, Fix, Injection, NeverMet, Remedy, kept_out::KeptOut};

impl Cause {
    fn words(&self) -> (String, String) {
        let of = |problem: &Problem| (problem.cause.clone(), problem.advice().to_owned());
        let (message, advice) = match self {
            Self::Flaw { fault, is_frozen } => {
                return of(&fault.problem().at(if *is_frozen {
                    "the policy is not enforced"
                } else {
                    "new nodes are held"
                }));
            }
            Self::Invalid(problem) | Self::AnnotationIgnored(problem) => return of(problem),
            Self::Status { reason, message } => (
                message.clone(),
                match *reason {
                    "WriteDenied" => "allow the operator's ServiceAccount that write, or use another taint key",
                    status::EVICTION_DENIED => "grant that permission, or set earlyPods.action to Report",
                    status::WATCH_FAILING => "read the operator's log, which has the error and any RBAC rule to add",
                    status::JOB_UNAVAILABLE | status::DRA_UNAVAILABLE => {
                        "correct that, and the held nodes go on by themselves"
                    }
                    status::REPLACEMENT_PAUSED => "correct that, and replacing goes on by itself",
                    _ => "see what one of those nodes waits for",
                },
            ),
            Self::GatesNothing(Some(selector)) => (
                format!("it gates nothing, because no node and no node pool has {selector}"),
                "correct its nodeSelector, unless that pool is only empty for now. To see the labels",
            ),
            Self::GatesNothing(None) => (
                "it gates nothing, because none of its DaemonSets exists and runs on a node that it selects".to_owned(),
                "correct their names or its nodeSelector. To see the DaemonSets",
            ),
            Self::NothingSelected { namespace, selector } => {
                let labelled = if selector.0.is_empty() { String::new() } else { format!(" with {selector}") };
                (
                    format!("it selects the DaemonSets in {namespace}{labelled}, and there is none"),
                    "correct the selector, or label them. To see their labels",
                )
            }
            Self::DaemonSetMisspelt { written, meant } => {
                return (
                    format!("its optional DaemonSet {written} does not exist, so that entry gates nothing"),
                    format!("if you meant {meant}, write that"),
                );
            }
            Self::TolerationMissing { lack, needs, remedy } => {
                let how = match remedy {
                    Remedy::Patch => "add the toleration, which rolls its pods",
                    Remedy::Inject => "have the webhook add the toleration, which rolls its pods",
                    Remedy::ApplyAndInject => {
                        "apply the file, and then have the webhook add the toleration, which rolls its pods"
                    }
                };
                let also = if needs.is_empty() {
                    String::new()
                } else {
                    format!(". It seems to need {}, so let that in too", some_of(needs))
                };
                return (
                    format!(
                        "it does not tolerate {}, so {} does not wait for it",
                        joined(&lack.taints),
                        some_of(&lack.policies)
                    ),
                    format!("{how}{also}"),
                );
            }
            Self::NeedKeptOut { lack, can_be_patched } => (
                format!(
                    "it does not tolerate {}, and {} seems to need it. If so, {} never opens once all nodes are new. If not, label it {}=false",
                    joined(&lack.taints),
                    lack.needed_by.clone().unwrap_or_default(),
                    some_of(&lack.policies),
                    keys::NEEDED
                ),
                match can_be_patched {
                    true => "add the toleration, which rolls its pods",
                    false => {
                        "leave one of its pools out of the policy's nodeSelector, since the add-on manager would undo a toleration"
                    }
                },
            ),
            Self::TolerationReverts { daemon_sets, injection } => {
                return (
                    format!(
                        "the add-on manager will take the toleration off {}, and the policy will then stop waiting for it",
                        some_of(daemon_sets)
                    ),
                    injection.fix(),
                );
            }
            Self::DaemonSetKeptOut(kept_out) | Self::PodKeptOut(kept_out) => {
                (format!("it {}", kept_out.message()), KeptOut::ADVICE)
            }
            Self::RolloutTaints { after, agents } => (
                format!(
                    "its retaint.after is {}, so each rollout of {} taints running nodes",
                    duration::format(*after),
                    some_of(agents)
                ),
                "allow the time that it takes to replace a pod",
            ),
            Self::HeldTooLate { requirement, label, pools } => (
                format!(
                    "{requirement} applies only to nodes with the label {label}, which is set after a node has joined. So the next node of {} takes workloads until then, and whenever that label changes",
                    some_of(pools)
                ),
                "set everywhere: true on that DaemonSet, and select its nodes by a label that they join with",
            ),
            Self::RequirementNeverMet(never) => (
                format!(
                    "it waits for {}, so the next node would stay held too. {}",
                    never.requirement,
                    never.message()
                ),
                "fix that first, correct the requirement, or leave those nodes out of the nodeSelector",
            ),
            Self::EveryNodeTainted { tainted, nodes } => (
                format!("it would taint {tainted} of {}, and leave none for workloads", count(*nodes, "node")),
                "fix what the nodes lack first, narrow the nodeSelector, or start with dryRun: true",
            ),
            Self::TooManyTainted { tainted: None, .. } => (
                "the nodes that it would taint cannot be counted".to_owned(),
                "run this with the permissions that are named below",
            ),
            Self::TooManyTainted { tainted: Some(tainted), allowed } => {
                let limit = allowed.map(|allowed| format!(", and --max-tainted allows {allowed}")).unwrap_or_default();
                (
                    format!("it would taint {}{limit}: {}", count(tainted.len(), "running node"), some_of(tainted)),
                    "fix what those nodes lack first, or allow so many with --max-tainted",
                )
            }
            Self::OverrideActive(active) => (format!("it {active}"), "once the cause is fixed, end it"),
            Self::BypassLabel(labelled) => (
                format!("the bypass label opens every gate, with no end, on {}", nodes(labelled)),
                "once the cause is fixed, remove the label",
            ),
            Self::TaintStranded { nodes: stranded, why } => {
                let because = why.as_ref().map(|why| format!(", because {}", why.cause)).unwrap_or_default();
                let advice = why.as_ref().map_or("select these nodes in a policy with this taint", Problem::advice);
                return (
                    format!("no policy will remove it from {}{because}", nodes(stranded)),
                    format!("{advice}, or stop setting the taint and remove it"),
                );
            }
            Self::PoolTaintStranded(taints) => (
                format!("its nodes start with {}, which no policy will remove", some_of(taints)),
                "select the pool's nodes in a policy with this key and effect. Or take the taint out, which drifts the pool's nodes",
            ),
            Self::TaintContested { rival, is_wanted, nodes } => (
                format!(
                    "{rival} keeps {} {}",
                    if *is_wanted { "removing it from" } else { "putting it back on" },
                    some_of(nodes)
                ),
                "have that controller set the taint only when a node is created, or give the policy another key",
            ),
            Self::DedicationUnknown { taint, policy } => (
                format!(
                    "its taints lack {taint}, which {policy} keeps on its nodes. So Karpenter launches node after node for a pod that does not tolerate it"
                ),
                "give the dedicated nodes a pool of their own. If they have one, list the taint, which drifts its nodes",
            ),
            Self::StartupTaintUnknown { taint, pools } => (
                format!(
                    "no webhook tells the autoscaler of {} that {taint} will go, so it adds nodes while one is held",
                    some_of(pools)
                ),
                "set the chart's webhook.enabled, or give the autoscaler that key as a startup taint",
            ),
            Self::HeldAsUnready(held) => (
                format!(
                    "it counts held nodes as unready once they are 15 minutes old. By default it removes such a node after 20 more, and stops scaling when 45% are unready. This concerns {}",
                    nodes(held)
                ),
                "fix what these nodes wait for. To see it",
            ),
            Self::WebhookUnreachable { refusal, missing } => (
                match refusal {
                    Some(refusal) => format!("no node can register: {refusal}"),
                    None if missing.is_empty() => "no replica answered a dry run".to_owned(),
                    None => format!("in a dry run, a new node did not get {}", joined(missing)),
                },
                "check that a replica is ready, that the control plane can reach its webhook port, and that the caBundle signs its certificate. The API server's log has the error. To see the replicas",
            ),
            Self::NoAdmission(missing) => (
                format!(
                    "no webhook or admission policy gives a new node {}, so a workload can land before the operator adds it",
                    joined(missing)
                ),
                "set the chart's webhook.enabled. If every node pool sets the taint itself, pass --pre-tainted",
            ),
            Self::OperatorNotRunning { lease, neglected } => {
                let sign = lease.as_ref().map_or_else(
                    || format!("nothing updates {}", some_of(neglected)),
                    |lease| format!("no replica renews the Lease {lease}"),
                );
                (
                    format!("the operator is not running, since {sign}. Held nodes stay held"),
                    "install or start it. To see its pods",
                )
            }
            Self::OperatorStuck { lease, neglected } => (
                format!("a replica holds the Lease {lease}, and yet nothing updates {}", some_of(neglected)),
                "read its log, which has the error and any RBAC rule to add. To see its pods",
            ),
            Self::RightMissing(rule) => {
                return ("taintgate can change no node under it".to_owned(), format!("add this RBAC rule: {rule}"));
            }
        };
        (message, advice.to_owned())
    }
}

impl Injection {
    pub fn fix(&self) -> String {
        match self {
            Self::OffInThePolicy => "remove injectTolerations: false from the policy".to_owned(),
            Self::OffInTheChart => "set the chart's webhook.daemonSets.enabled".to_owned(),
            Self::NotInNamespace(namespace) => format!("add {namespace} to the chart's webhook.daemonSets.namespaces"),
        }
    }
}

impl NeverMet {
    pub fn message(&self) -> String {
        let (node, reason) = &self.example;
        format!("It is ready on no node of {}. On {node}, {}", some_of(&self.pools), one_line(&reason.to_string(), 300))
    }
}

impl KeptOut {
    pub const ADVICE: &str = "if the held nodes need it, add the toleration";

    /// It completes "it ...".
    pub fn message(&self) -> String {
        let guess = self.needed_by.as_ref().map(|by| format!(". {by} seems to need it")).unwrap_or_default();
        let whom =
            if self.pods.is_empty() { "it".to_owned() } else { format!("its Pending pod {}", some_of(&self.pods)) };
        format!("does not tolerate {}, which keeps {whom} off {}{guess}", joined(&self.taints), nodes(&self.nodes))
    }

    pub fn fix(&self) -> Fix {
        Fix::new(Self::ADVICE, [self.step.clone()])
    }

    pub fn render<'a>(all: impl IntoIterator<Item = &'a Self>, page: &mut Page) {
        for kept_out in all {
            page.blank();
            page.line(0, WARN, &kept_out.workload.to_string(), &kept_out.message());
            page.fix(2, &kept_out.fix());
        }
    }
}

impl Serialize for KeptOut {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { workload, taints, nodes, .. } = self;
        json!({"daemonSet": workload.key.to_string(), "taints": taints, "nodes": nodes, "fix": self.fix()})
            .serialize(serializer)
    }
}

impl Finding {
    pub fn explain(&self) -> (String, Fix) {
        let (message, advice) = self.cause.words();
        (message, Fix { advice, steps: self.steps.clone() })
    }

    pub fn sentence(&self) -> String {
        format!("{}: {}", self.object, self.cause.words().0)
    }

    pub fn render(&self, page: &mut Page) {
        let (message, fix) = self.explain();
        page.blank();
        page.line(0, BAD, self.reason(), &self.object);
        page.text(2, &message);
        page.fix(2, &fix);
        page.blank();
    }
}

pub fn as_sentences<S: Serializer>(findings: &[Finding], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(findings.iter().map(Finding::sentence))
}

impl Serialize for Finding {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (message, fix) = self.explain();
        json!({"reason": self.reason(), "object": self.object, "message": message, "fix": fix}).serialize(serializer)
    }
}

impl Report for Findings {
    fn render(&self, page: &mut Page) {
        self.findings.iter().for_each(|finding| finding.render(page));
        self.skipped.iter().for_each(|skipped| page.line(0, WARN, "Not checked:", skipped));
        match (self.findings.len(), self.skipped.is_empty()) {
            (0, true) => page.line(0, GOOD, "No findings.", ""),
            (0, false) => page.text(0, "No findings in what was checked."),
            (findings, _) => page.text(0, &format!("{}.", count(findings, "finding"))),
        }
    }
}
