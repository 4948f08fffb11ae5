//! A fix as commands to paste and YAML to commit. Names and taint keys cannot hold a character that a shell reads.

use std::{collections::BTreeSet, fmt};

use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use taintgate_api::keys;
use taintgate_base::{Key, selector::is_subdomain, taint::TaintId, text::one_line};

use super::{
    policy_file::Line::{self, Command, Prose, Yaml},
    wrapped,
};
use crate::{
    analyse::{Fix, Step},
    workload::{Id, Kind, Manager},
};

impl Step {
    pub fn lines(&self) -> Vec<Line> {
        let command = match self {
            Self::Tolerate { workload, taints, has_list, manager } => {
                return tolerating(workload, taints, *has_list, manager.as_ref());
            }
            Self::EditPolicy { policy, spec, is_in_file: true } => {
                return vec![
                    Prose(format!("In the file, merge this into the policy {policy}:")),
                    Yaml(format!("spec: {spec}")),
                ];
            }
            Self::Annotate { daemon_set, key, value, is_in_file: true } => {
                let place = format!("In the file, merge this into the metadata of DaemonSet {daemon_set}:");
                return vec![Prose(place), Yaml(format!("annotations: {}", json!({*key: value})))];
            }
            Self::EditPolicy { policy, spec, .. } => {
                format!("patch ntp {policy} --type=merge -p {}", quoted(&json!({"spec": spec})))
            }
            Self::Annotate { daemon_set: Key { namespace, name }, key, value, .. } => {
                format!("-n {namespace} annotate daemonset {name} --overwrite {key}={value}")
            }
            Self::SetPoolTaints { pool, list, taints } => {
                let patch = json!({"spec": {"template": {"spec": {*list: taints}}}});
                format!("patch nodepools.karpenter.sh {pool} --type=merge -p {}", quoted(&patch))
            }
            Self::Touch(Key { namespace, name }) => {
                format!("-n {namespace} patch daemonset {name} --type=merge -p '{{}}'")
            }
            Self::Inject(policy) => format!("ntp tolerate {policy} --yes"),
            Self::Untaint { nodes, taint } => {
                format!("taint node {}{taint}-", nodes.iter().map(|node| format!("{node} ")).collect::<String>())
            }
            Self::Unlabel(nodes) => match nodes.as_slice() {
                [node] => format!("label node {node} {}-", keys::BYPASS),
                _ => format!("label nodes -l {0} {0}-", keys::BYPASS),
            },
            Self::Object(verb, Key { namespace, name }) if namespace.is_empty() => format!("{verb} {name}"),
            Self::Object(verb, Key { namespace, name }) => format!("-n {namespace} {verb} {name}"),
            Self::Logs { pod, container } => {
                format!("-n {} logs {} -c {container} --previous", pod.namespace, pod.name)
            }
            // The namespace comes from an annotation, which may hold anything.
            Self::JobPods(verb, Key { namespace, name }) => {
                let namespace = if is_subdomain(namespace) { namespace } else { "NAMESPACE" };
                format!("-n {namespace} {verb} -l {}={name}", keys::NODE_JOB)
            }
            Self::Kubectl(words) => (*words).to_owned(),
        };
        vec![Command(format!("kubectl {command}"))]
    }
}

/// For a shell. The user's own text in it may be anything.
fn quoted(patch: &Value) -> String {
    format!("'{}'", patch.to_string().replace('\'', "\\u0027"))
}

/// Where a patch would not last, the YAML comes first.
fn tolerating(workload: &Id, taints: &BTreeSet<TaintId>, has_list: bool, manager: Option<&Manager>) -> Vec<Line> {
    const PATH: &str = "/spec/template/spec/tolerations";
    let yaml = |place: String| {
        let entries = taints
            .iter()
            .map(|TaintId { key, effect }| format!("- {{key: \"{key}\", operator: Exists, effect: {effect}}}"));
        [Prose(place)].into_iter().chain(["tolerations:".to_owned()].into_iter().chain(entries).map(Yaml)).collect()
    };
    let mut lines = match manager {
        Some(Manager::File) => return yaml(format!("In the file, add this to the pod template of {workload}:")),
        _ if workload.kind == Kind::Pod => return yaml(format!("Add this to whatever creates {workload}:")),
        Some(Manager::AddOns) | None => Vec::new(),
        Some(manager) => {
            let place =
                format!("{workload} is managed by {manager}, which may undo a patch. Commit this to its settings:");
            [yaml(place), vec![Prose("Until that is applied:".to_owned())]].concat()
        }
    };
    // A merge patch would replace the tolerations that it has, and so would a new list, if it has got one since.
    let tolerations = taints.iter().map(TaintId::toleration);
    let patch: Value = match has_list {
        true => tolerations.map(|value| json!({"op": "add", "path": format!("{PATH}/-"), "value": value})).collect(),
        false => {
            json!([{"op": "test", "path": PATH, "value": null}, {"op": "add", "path": PATH, "value": Value::from_iter(tolerations)}])
        }
    };
    let (kind, Key { namespace, name }) = (format!("{:?}", workload.kind).to_lowercase(), &workload.key);
    lines.push(Command(format!("kubectl -n {namespace} patch {kind} {name} --type=json -p {}", quoted(&patch))));
    lines
}

impl fmt::Display for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File => f.write_str("your file"),
            Self::AddOns => f.write_str("the add-on manager"),
            Self::Controller(kind) => write!(f, "its {kind}"),
            Self::Tool(name) => f.write_str(name),
        }
    }
}

/// The advice is the first line.
impl fmt::Display for Fix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", one_line(&self.advice, usize::MAX), if self.steps.is_empty() { "" } else { ":" })?;
        for line in self.steps.iter().flat_map(Step::lines) {
            match line {
                // It is wrapped to fit beside the widest margin of a page.
                Prose(text) => wrapped(&one_line(&text, usize::MAX), "      # ")
                    .lines()
                    .try_for_each(|line| write!(f, "\n{}", line.trim_start()))?,
                Command(text) | Yaml(text) => write!(f, "\n{text}")?,
            }
        }
        Ok(())
    }
}

impl Serialize for Fix {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
