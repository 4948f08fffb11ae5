//! Nidhogg's config file, read into policies.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::Value;
use taintgate_api::{
    NodeTaintPolicySpec,
    policy::{DaemonSetRef, Retaint, TaintSpec},
    selector::LabelSelector,
};
use taintgate_base::{
    Key, Text,
    selector::{Selector, is_subdomain},
    taint::{Effect, Taint},
    text::{nearest, one_line},
    yaml::{self, Booleans},
};

use crate::rules::annotation::policy_name;

pub(crate) const DEFAULT_PREFIX: &str = "nidhogg.uswitch.com";
const FIELDS: [&str; 5] =
    ["daemonsets", "nodeSelector", "taintNamePrefix", "taintEffect", "taintRemovalDelayInSeconds"];

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// The prefix of its taint keys and Node annotations, without the slash.
    pub prefix: Text,
    pub daemon_sets: Vec<Key>,
    pub selector: Selector,
    pub effect: Effect,
    pub delay_seconds: u64,
}

impl Config {
    /// Parses YAML or JSON, with a warning for each unknown key. Nidhogg passes over those, so they are an error only
    /// where they leave nothing to wait for. The error names the key and the fix.
    pub fn read(text: &str) -> Result<(Self, Vec<String>), String> {
        let mut unknown = Vec::new();
        match Self::decode(text, &mut unknown) {
            Ok(config) if unknown.is_empty() || !config.daemon_sets.is_empty() => Ok((config, unknown)),
            other => Err(unknown.into_iter().chain(other.err()).collect::<Vec<_>>().join("; ")),
        }
    }

    fn decode(text: &str, unknown: &mut Vec<String>) -> Result<Self, String> {
        let documents = yaml::documents(text, Booleans::TrueAndFalse)?;
        let document = documents.first().unwrap_or(&Value::Null);
        if documents.len() > 1 {
            unknown.push("it holds several documents, and only the first is read; keep one".to_owned());
        }
        let top = fields(document, &FIELDS, "the config", unknown)?;
        let entries = match top.get("daemonsets") {
            Some(Value::Array(entries)) => entries.as_slice(),
            // The default of the fork's chart names none.
            None if !top.is_empty() => &[],
            _ => return Err("daemonsets must be a list of {name, namespace}; write [] for none".to_owned()),
        };
        let mut config = Self {
            prefix: optional_text(&top, "taintNamePrefix")?.as_deref().unwrap_or(DEFAULT_PREFIX).into(),
            daemon_sets: Vec::new(),
            selector: selector(top.get("nodeSelector").copied()).map_err(|error| format!("nodeSelector: {error}"))?,
            effect: (optional_text(&top, "taintEffect")?.map_or(Ok(Effect::NoSchedule), |effect| effect.parse()))
                .map_err(|error| format!("taintEffect: {error}"))?,
            delay_seconds: (optional_text(&top, "taintRemovalDelayInSeconds")?.map_or(Ok(0), |delay| delay.parse()))
                .map_err(|_| "taintRemovalDelayInSeconds must be a whole number of seconds, such as 10")?,
        };
        Taint::ownable(&format!("{}/name", config.prefix), "", config.effect)
            .map_err(|error| format!("taintNamePrefix: {error}"))?;
        for (at, entry) in entries.iter().enumerate() {
            let place = format!("daemonsets[{at}]");
            let key = daemon_set(entry, &place, unknown)?;
            Taint::ownable(&config.taint_key(&key), "", config.effect).map_err(|error| format!("{place}: {error}"))?;
            if !config.daemon_sets.contains(&key) {
                config.daemon_sets.push(key);
            }
        }
        Ok(config)
    }

    /// One named policy for each DaemonSet. The selector is left to the caller, since it may use `>` and `<`.
    pub(crate) fn specs(&self) -> impl Iterator<Item = (Text, NodeTaintPolicySpec)> {
        self.daemon_sets.iter().map(|key| {
            let spec = NodeTaintPolicySpec {
                taint: TaintSpec { key: self.taint_key(key), value: String::new(), effect: self.effect },
                daemon_sets: vec![DaemonSetRef {
                    namespace: key.namespace.to_string(),
                    name: key.name.to_string(),
                    ..DaemonSetRef::default()
                }],
                release_delay: (self.delay_seconds > 0).then(|| format!("{}s", self.delay_seconds)),
                retaint: Retaint {
                    after: Some("0s".to_owned()),
                    max: Some(IntOrString::String("100%".to_owned())),
                    key: String::new(),
                },
                ..NodeTaintPolicySpec::default()
            };
            (policy_name(key), spec)
        })
    }

    /// The same gates as NodeTaintPolicies.
    pub fn policies(&self) -> Result<Vec<taintgate_api::NodeTaintPolicy>, String> {
        let node_selector =
            LabelSelector::try_from(&self.selector).map_err(|error| format!("nodeSelector: {error}"))?;
        let policy = |(name, spec): (Text, _)| {
            taintgate_api::NodeTaintPolicy::new(
                &name,
                NodeTaintPolicySpec { node_selector: node_selector.clone(), ..spec },
            )
        };
        Ok(self.specs().map(policy).collect())
    }

    /// The Node annotations with the first time of readiness, and the latest.
    pub(crate) fn stamps(&self) -> [String; 2] {
        ["first-time-ready", "ready-since"].map(|name| format!("{}/{name}", self.prefix))
    }

    fn taint_key(&self, daemon_set: &Key) -> String {
        format!("{}/{}.{}", self.prefix, daemon_set.namespace, daemon_set.name)
    }
}

type Fields<'a> = BTreeMap<&'static str, &'a Value>;

/// The fields of a mapping that are not null. Keys match in any case, as they do for Go's JSON decoder.
fn fields<'a>(
    value: &'a Value,
    known: &[&'static str],
    place: &str,
    unknown: &mut Vec<String>,
) -> Result<Fields<'a>, String> {
    let mapping = value.as_object().ok_or_else(|| format!("{place} must be a mapping of {}", known.join(", ")))?;
    let mut found = Fields::new();
    for (key, value) in mapping {
        let key = one_line(key.trim(), 100);
        let Some(name) = known.iter().find(|name| name.eq_ignore_ascii_case(&key)) else {
            let fix = nearest(&key, known)
                .map_or_else(|| format!("use {}", known.join(", ")), |name| format!("write {name}"));
            unknown.push(format!("{place} has the unknown key {key:?}; {fix}"));
            continue;
        };
        if !value.is_null() && found.insert(name, value).is_some() {
            return Err(format!("{place} has {name} twice; keep one"));
        }
    }
    Ok(found)
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().to_owned()),
        Value::Number(number) => Some(number.to_string()),
        Value::Bool(flag) => Some(flag.to_string()),
        _ => None,
    }
}

fn optional_text(fields: &Fields<'_>, name: &str) -> Result<Option<String>, String> {
    let text = fields.get(name).map(|value| scalar(value).ok_or_else(|| format!("{name} must be a single value")));
    Ok(text.transpose()?.filter(|text| !text.is_empty()))
}

fn daemon_set(entry: &Value, place: &str, unknown: &mut Vec<String>) -> Result<Key, String> {
    let entry = fields(entry, &["name", "namespace"], place, unknown)?;
    let part = |name: &str| match optional_text(&entry, name)? {
        Some(text) if is_subdomain(&text) => Ok(text),
        Some(text) => Err(format!("{place}.{name}: {text:?} cannot name a Kubernetes object; check its spelling")),
        None => Err(format!("{place} has no {name}; add it")),
    };
    Ok(Key::new(&part("namespace")?, &part("name")?))
}

fn selector(value: Option<&Value>) -> Result<Selector, String> {
    let terms: Option<Vec<String>> = match value {
        None => Some(Vec::new()),
        Some(Value::Array(items)) => items.iter().map(scalar).collect(),
        Some(Value::Object(labels)) => (labels.iter())
            .map(|(key, value)| {
                let value = match value {
                    Value::Null => String::new(),
                    // 1.30 would read as 1.3.
                    Value::Number(number) if number.is_f64() => return None,
                    value => scalar(value)?,
                };
                Some(format!("{}={value}", key.trim()))
            })
            .collect(),
        Some(other) => scalar(other).map(|text| vec![text]),
    };
    let terms = terms
        .ok_or("write a list of selector strings; put quotes around one that starts with '!', and around a number")?;
    let parsed: Vec<Selector> = terms.iter().map(|term| term.parse()).collect::<Result<_, _>>()?;
    Ok(Selector(parsed.into_iter().flat_map(|selector| selector.0).collect()))
}
