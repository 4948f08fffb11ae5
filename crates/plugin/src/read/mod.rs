//! All that the commands read: the cluster, and the user's files.

pub mod early;
pub mod engine;
pub mod evidence;
pub mod installation;
pub mod lease;
pub mod manifest;
pub mod partial;
pub mod rights;
pub mod surroundings;

use anyhow::{Result, anyhow, bail, ensure};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use serde::Deserialize;
use serde_json::json;
use taintgate_base::{Text, selector::is_subdomain, text::one_line};
use taintgate_cluster::{Client, Error, watch::Target};

pub fn object_name(text: &str) -> Result<String, &'static str> {
    is_subdomain(text).then(|| text.to_owned()).ok_or("write an object's name, in lower case")
}

/// An object as kubectl names it, in `KIND/NAME`.
#[derive(Clone)]
pub enum Subject {
    Node(Text),
    Policy(Text),
    Pod(Text),
}

impl Subject {
    /// A bare name is a node's.
    pub fn parse(written: &str) -> Result<Self> {
        let (kind, name) = written.split_once('/').unwrap_or(("node", written));
        let (make, noun, list): (fn(Text) -> Self, _, _) = match kind.trim_end_matches(".taintgate.dev") {
            "no" | "node" | "nodes" => (Self::Node, "node", "nodes"),
            "ntp" | "policy" | "nodetaintpolicy" | "nodetaintpolicies" => (Self::Policy, "policy", "ntp"),
            "po" | "pod" | "pods" => (Self::Pod, "pod", "pods"),
            _ => bail!("{written:?} cannot be a node's name; write node/NAME, policy/NAME or pod/NAME"),
        };
        ensure!(is_subdomain(name), "{name:?} cannot be a {noun}'s name; see `kubectl get {list}`");
        Ok(make(name.into()))
    }
}

/// A node's name as the user wrote it, with or without its kind.
pub fn node_name(written: &str) -> Result<Text> {
    let Subject::Node(name) = Subject::parse(written)? else {
        bail!("{written:?} is no node; see `kubectl get nodes`")
    };
    Ok(name)
}

pub fn list_failure(target: &Target, error: &Error) -> anyhow::Error {
    let fix = target.fix(error);
    anyhow!("cannot list {target}: {error}{}{fix}", if fix.is_empty() { "" } else { "; " })
}

/// Who the API server takes the user for. Empty if it does not say.
pub async fn user(client: &Client) -> String {
    let reviews = Target::all("authentication.k8s.io", "v1", "selfsubjectreviews");
    let review = client.create::<SelfSubjectReview>(&reviews.path(), &json!(SelfSubjectReview::default())).await;
    review
        .ok()
        .and_then(|review| review.status?.user_info?.username)
        .map(|name| one_line(&name, 250))
        .unwrap_or_default()
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Event {
    pub involved_object: taintgate_cluster::meta::Meta,
    pub reason: String,
    pub message: String,
    pub last_timestamp: Option<taintgate_base::Time>,
}

/// Those of nodes are in the namespace `default`.
pub async fn events(client: &Client, namespace: &str, field_selector: String) -> Result<Vec<Event>, Error> {
    Target { field_selector, ..Target::all("", "v1", "events").within(namespace) }.items(client).await
}
