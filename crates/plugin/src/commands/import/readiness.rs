//! node-readiness-controller's NodeReadinessRules. Each policy keeps its rule's taint, so it takes over the held nodes.

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;
use serde_json::Value;
use taintgate_api::{
    NodeTaintPolicy, NodeTaintPolicySpec,
    policy::{ConditionPolicy, ConditionRef, ConditionStatus, Effect, IfAbsent, Mode, Retaint, TaintSpec},
    selector::LabelSelector,
};
use taintgate_core::rules::policy::Policy;

use crate::{
    output,
    read::manifest::strict,
    render::policy_file::{Line, PolicyFile},
};

const KIND: &str = "NodeReadinessRule";
const VERSION: &str = "readiness.node.x-k8s.io/v1alpha1";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    conditions: Vec<Condition>,
    enforcement_mode: Enforcement,
    taint: TaintSpec,
    node_selector: LabelSelector,
    #[serde(default)]
    condition_policy: Combination,
    #[serde(default)]
    dry_run: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Condition {
    #[serde(rename = "type")]
    kind: String,
    required_status: ConditionStatus,
    /// What a node without the condition is taken to have.
    #[serde(default)]
    default_status: ConditionStatus,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Enforcement {
    BootstrapOnly,
    Continuous,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Combination {
    #[default]
    AllOf,
    AnyOf,
}

pub(super) fn convert(documents: Vec<Value>) -> Result<PolicyFile> {
    let mut file = PolicyFile::default();
    for mut rule in documents.into_iter().flat_map(rules) {
        strict::drop_nulls(&mut rule);
        let (comments, policy) = policy(&rule).with_context(|| strict::title(&rule))?;
        let is_repeated = file.policies.iter().any(|(_, earlier)| earlier.metadata.name == policy.metadata.name);
        ensure!(!is_repeated, "{} is given twice; rename or remove one", strict::title(&rule));
        file.policies.push((comments, policy));
    }
    ensure!(!file.policies.is_empty(), "it holds no {KIND}, and no Nidhogg config or ConfigMap of one");
    file.head = swap(file.policies.iter().filter_map(|(_, policy)| policy.metadata.name.as_deref()).collect());
    Ok(file)
}

/// The document if it is a rule, or the rules in it if it is a list.
fn rules(mut document: Value) -> Vec<Value> {
    let kind = document["kind"].as_str().unwrap_or_default().to_owned();
    match document.get_mut("items").map(Value::take) {
        Some(Value::Array(items)) if kind.strip_suffix("List") == Some(KIND) => items,
        Some(Value::Array(items)) => items.into_iter().flat_map(rules).collect(),
        _ => Vec::from_iter((kind == KIND).then_some(document)),
    }
}

fn policy(rule: &Value) -> Result<(Vec<Line>, NodeTaintPolicy)> {
    let name = strict::envelope(rule)?;
    if let Some(other) = rule.get("apiVersion").filter(|version| *version != VERSION) {
        bail!("its apiVersion is {other}, and only {VERSION} is known");
    }
    let mut unknown = Vec::new();
    let mut note = |path: serde_ignored::Path<'_>| unknown.push(format!("spec.{path}").replace(".?", ""));
    let given = rule.get("spec").ok_or_else(|| anyhow!("it has no spec"))?;
    let rule: Spec = strict::decode("spec.", serde_ignored::Deserializer::new(given, &mut note))?;
    ensure!(
        !rule.taint.key.is_empty() && !rule.conditions.is_empty(),
        "it needs spec.taint.key, and one entry of spec.conditions at least"
    );
    // Dropped, a misspelt part of a selector would widen it to every node.
    if let Some(path) = unknown.iter().find(|path| path.starts_with("spec.nodeSelector")) {
        bail!("unknown field {path}; write matchLabels or matchExpressions");
    }
    let mut comments: Vec<String> =
        unknown.iter().map(|path| format!("{path} has no equivalent, and is left out.")).collect();
    comments.iter().for_each(|comment| output::warning(&format!("{name}: {comment}")));
    comments.extend(differences(&rule).into_iter().map(str::to_owned));
    let spec = spec(rule);
    strict::refuse(Policy::read(&name, &spec).1).map_err(|problem| problem.at("it has no equivalent"))?;
    Ok((comments.into_iter().map(Line::Prose).collect(), NodeTaintPolicy::new(&name, spec)))
}

fn spec(rule: Spec) -> NodeTaintPolicySpec {
    let condition = |condition: Condition| ConditionRef {
        kind: condition.kind,
        status: Some(condition.required_status),
        if_absent: if condition.default_status == condition.required_status { IfAbsent::Pass } else { IfAbsent::Hold },
        ..ConditionRef::default()
    };
    let (evicts, is_once) =
        (rule.taint.effect == Effect::NoExecute, rule.enforcement_mode == Enforcement::BootstrapOnly);
    NodeTaintPolicySpec {
        taint: rule.taint,
        node_selector: rule.node_selector,
        conditions: rule.conditions.into_iter().map(condition).collect(),
        condition_policy: match rule.condition_policy {
            Combination::AllOf => ConditionPolicy::AllOf,
            Combination::AnyOf => ConditionPolicy::AnyOf,
        },
        mode: if is_once { Mode::Startup } else { Mode::Continuous },
        // A rule taints at once, and any number of nodes.
        retaint: Retaint {
            after: (evicts || !is_once).then(|| "0s".to_owned()),
            max: (evicts || !is_once).then(|| IntOrString::String("100%".to_owned())),
            key: String::new(),
        },
        dry_run: rule.dry_run,
        ..NodeTaintPolicySpec::default()
    }
}

fn differences(rule: &Spec) -> Vec<&'static str> {
    match (rule.enforcement_mode, rule.taint.effect == Effect::NoExecute) {
        (Enforcement::BootstrapOnly, true) => {
            vec!["Like the rule, this holds only a node that joins, and so evicts no running pod."]
        }
        (Enforcement::BootstrapOnly, false) => {
            vec!["bootstrap-only has no exact equivalent. Startup holds a node again when it reboots."]
        }
        (Enforcement::Continuous, evicts) => {
            let mode = "Like the rule, this taints at once and any number of nodes. Consider retaint.after and a lower retaint.max.";
            [mode]
                .into_iter()
                .chain(evicts.then_some("NoExecute evicts running pods, with no delay and no limit."))
                .collect()
        }
    }
}

/// Deleting a rule while its controller runs takes its taint off every node.
fn swap(names: Vec<&str>) -> Vec<Line> {
    let (prose, names) = (|text: &str| Line::Prose(text.to_owned()), names.join(" "));
    let unguard = r#"--type=merge -p '{"metadata":{"finalizers":null}}'"#;
    vec![
        prose(
            "No gate opens if you go in this order. Plan and apply this file, and see each policy Ready in `kubectl get ntp`.",
        ),
        prose(
            "Then stop node-readiness-controller, which takes a rule's taint off every node when the rule is deleted:",
        ),
        Line::Command("kubectl -n nrr-system scale deployment nrr-controller-manager --replicas=0".to_owned()),
        prose(
            "Once its pod is gone, remove its webhook configuration if it has one, and the rules. Keep the reporters.",
        ),
        Line::Command(format!(
            "kubectl patch nodereadinessrules {names} {unguard} && kubectl delete nodereadinessrules {names}"
        )),
        prose(
            "No equivalent: a rule's status, Events and metrics, and gating Fargate or virtual-kubelet nodes, which are released.",
        ),
    ]
}
