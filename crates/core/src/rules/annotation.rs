//! What a DaemonSet's annotations ask for, and what is wrong with them.

use sha2::{Digest, Sha256};
use taintgate_api::{
    NodeTaintPolicySpec, Problem, duration, keys,
    policy::{DaemonSetRef, Mode, TaintSpec},
};
use taintgate_base::{
    Key, Text,
    selector::is_subdomain,
    taint::{Effect, Taint},
    text::nearest,
};

use crate::facts::DaemonSet;

const KNOWN: [&str; 5] = [keys::TAINT, keys::MODE, keys::RELEASE_DELAY, keys::RETAINT_AFTER, keys::POLICY];
const MAX_NAME: usize = 63;

/// Whether an annotation's key is under taintgate's prefix, or under a slip of it.
pub fn looks_ours(key: &str) -> bool {
    key.split_once('/').is_some_and(|(prefix, _)| {
        prefix.to_lowercase().starts_with("taintgate") || nearest(prefix, &["taintgate.dev"]).is_some()
    })
}

/// The name of the policy that stands for a DaemonSet: `<namespace>.<name>`, ending in a hash if that is too long.
pub fn policy_name(daemon_set: &Key) -> Text {
    let mut name = format!("{}.{}", daemon_set.namespace, daemon_set.name);
    if name.len() > MAX_NAME {
        let hash: String = Sha256::digest(&name)[..4].iter().map(|byte| format!("{byte:02x}")).collect();
        let kept: String = name.chars().take(MAX_NAME - hash.len() - 1).collect();
        name = format!("{}-{hash}", kept.trim_end_matches(['.', '-']));
    }
    name.into()
}

/// The policy that a DaemonSet asks to have of its own.
#[derive(Debug, Default, PartialEq)]
pub enum Own {
    #[default]
    None,
    /// It asks for one, in words that cannot be used.
    Invalid,
    Spec(Box<NodeTaintPolicySpec>),
}

#[derive(Debug, Default, PartialEq)]
pub struct Request {
    pub own: Own,
    /// The policies that should also wait for it.
    pub joins: Vec<Text>,
    /// Each names an annotation that has no effect, and the fix.
    pub warnings: Vec<Problem>,
}

/// Reads the annotations of a DaemonSet. `allowed` says whether its namespace has opted in.
pub fn read(daemon_set: &DaemonSet, allowed: bool) -> Request {
    let mut request = Request { warnings: misplaced(daemon_set), ..Request::default() };
    let get = |key: &str| daemon_set.annotations.get(key).map(|value| value.trim());
    if !KNOWN.iter().any(|key| get(key).is_some()) {
        return request;
    }
    if !allowed {
        let namespace = &daemon_set.key.namespace;
        request.warnings.push(Problem::new(
            "taintgate annotations do not count in this namespace",
            format!("run: kubectl label namespace {namespace} {}={}", keys::ANNOTATIONS, keys::ANNOTATIONS_ALLOWED),
        ));
        return request;
    }
    if get(keys::TAINT).is_some() {
        request.own = own_spec(&daemon_set.key, get).map(|spec| Own::Spec(spec.into())).unwrap_or_else(|warning| {
            request.warnings.push(warning);
            Own::Invalid
        });
    } else {
        let lone = [keys::MODE, keys::RELEASE_DELAY, keys::RETAINT_AFTER].into_iter().filter(|key| get(key).is_some());
        request.warnings.extend(
            lone.map(|key| {
                Problem::new(format!("{key} does nothing alone"), format!("add {} or remove it", keys::TAINT))
            }),
        );
    }
    for name in get(keys::POLICY).into_iter().flat_map(|names| names.split(',')).map(str::trim) {
        match is_subdomain(name) {
            true => request.joins.push(name.into()),
            false => request
                .warnings
                .push(Problem::new(format!("{name:?} is no policy's name"), "write NAME[,NAME]").at(keys::POLICY)),
        }
    }
    request
}

fn misplaced(daemon_set: &DaemonSet) -> Vec<Problem> {
    let unknown = daemon_set.annotations.keys().filter(|key| !KNOWN.contains(&key.as_str())).map(|key| {
        let suffix = key.split_once('/').map_or("", |(_, suffix)| suffix);
        let fix = match nearest(&format!("{}{suffix}", keys::PREFIX), &KNOWN) {
            Some(meant) => format!("rename it to {meant}"),
            None => format!("use one of {}", KNOWN.join(", ")),
        };
        Problem::new(format!("{key} is not an annotation that taintgate reads"), fix)
    });
    let on_template = (daemon_set.template_annotations.iter()).map(|key| {
        Problem::new(format!("{key} does nothing on the pod template"), "move it to the DaemonSet's own metadata")
    });
    unknown.chain(on_template).collect()
}

fn own_spec<'a>(daemon_set: &Key, get: impl Fn(&str) -> Option<&'a str>) -> Result<NodeTaintPolicySpec, Problem> {
    let taint: Taint = (get(keys::TAINT).unwrap_or_default().parse())
        .map_err(|error: Problem| error.at(format!("{} must be KEY[=VALUE][:EFFECT]", keys::TAINT)))?;
    if ["true", "false"].iter().any(|word| taint.key.eq_ignore_ascii_case(word)) {
        return Err(Problem::new(
            format!("{} takes a taint's key, not {}", keys::TAINT, taint.key),
            "write one such as example.com/agent",
        ));
    }
    let mode = get(keys::MODE).map_or(Ok(Mode::Continuous), str::parse);
    let mode = mode.map_err(|_| format!("{} must be Continuous or Startup", keys::MODE))?;
    if taint.effect == Effect::NoExecute {
        return Err(Problem::new(
            format!("{} cannot ask for NoExecute", keys::TAINT),
            "use NoSchedule, or write a NodeTaintPolicy",
        ));
    }
    if mode == Mode::Always {
        return Err(Problem::new(
            format!("{} cannot ask for Always", keys::MODE),
            "use Continuous or Startup, or write a NodeTaintPolicy",
        ));
    }
    // Written out afresh, because Go's grammar is wider than the CRD's.
    let checked = |key: &str| {
        let parsed = get(key).map(duration::parse).transpose().map_err(|error| error.at(key))?;
        Ok::<_, Problem>(parsed.map(|length| match length.subsec_millis() {
            0 => duration::format(length),
            millis => format!("{}{millis}ms", duration::format(length)),
        }))
    };
    let mut spec = NodeTaintPolicySpec {
        taint: TaintSpec { key: taint.key.to_string(), value: taint.value.to_string(), effect: taint.effect },
        daemon_sets: vec![DaemonSetRef {
            namespace: daemon_set.namespace.to_string(),
            name: daemon_set.name.to_string(),
            ..DaemonSetRef::default()
        }],
        mode,
        release_delay: checked(keys::RELEASE_DELAY)?,
        ..NodeTaintPolicySpec::default()
    };
    spec.retaint.after = checked(keys::RETAINT_AFTER)?;
    Ok(spec)
}
