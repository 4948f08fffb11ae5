//! Whether the ServiceAccounts that Nidhogg runs under would let taintgate take its place.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::json;
use taintgate_base::{Key, selector::is_subdomain};
use taintgate_cluster::{Client, Error, watch::Target};
use taintgate_core::rules::nidhogg::Config;

use crate::workload::{PodSpec, Workload};

#[derive(Deserialize)]
struct Review {
    status: Access,
}

#[derive(Deserialize)]
struct Access {
    allowed: bool,
}

/// An RBAC rule that a ServiceAccount lacks.
pub struct Lack {
    pub account: Key,
    pub rule: String,
}

/// Nidhogg is known by its name or its image's, of which the swap changes only one. It fails if there is none.
pub async fn missing(client: &Client, config: &Config) -> Result<Vec<Lack>> {
    let [deployments, sets] = ["deployments", "statefulsets"].map(|resource| Target::all("apps", "v1", resource));
    let (deployments, sets) = tokio::try_join!(deployments.items::<Workload>(client), sets.items(client))?;
    let is_nidhogg = |workload: &Workload| {
        workload.metadata.name.contains("nidhogg")
            || workload.pods().containers.iter().any(|container| container.image.contains("nidhogg"))
    };
    let workloads: Vec<Workload> = deployments.into_iter().chain(sets).filter(is_nidhogg).collect();
    ensure!(!workloads.is_empty(), "no Deployment or StatefulSet has nidhogg in its name or image");
    let mut lacks = Vec::new();
    for workload in workloads {
        let (metadata, PodSpec { service_account_name, containers, .. }) = (&workload.metadata, workload.pods());
        let account = Key::new(&metadata.namespace, service_account_name.as_deref().unwrap_or("default"));
        let words: Vec<&String> =
            containers.iter().flat_map(|container| container.command.iter().chain(&container.args)).collect();
        let mut rules = BTreeSet::new();
        for (target, verbs) in needs(config, &words, &account.namespace) {
            for verb in verbs {
                if !is_allowed(client, &account, &target, verb).await? {
                    let Target { group, resource, .. } = target;
                    rules.insert(format!("{{apiGroups: [{group:?}], resources: [{resource:?}], verbs: {verbs:?}}}"));
                }
            }
        }
        lacks.extend(rules.into_iter().map(|rule| Lack { account: account.clone(), rule }));
    }
    Ok(lacks)
}

/// What taintgate cannot do without, if it is started with these words in this namespace.
fn needs(config: &Config, words: &[&String], namespace: &str) -> Vec<(Target, &'static [&'static str])> {
    const READ: &[&str] = &["list", "watch"];
    let flags = || words.iter().map(|word| word.trim_start_matches('-'));
    let mut needs = vec![
        (Target::all("", "v1", "nodes"), &["get", "list", "watch", "patch"][..]),
        (Target::all("apps", "v1", "daemonsets"), READ),
    ];
    needs.extend(config.daemon_sets.iter().map(|key| (Target::all("", "v1", "pods").within(&key.namespace), READ)));
    if flags().any(|flag| matches!(flag, "leader-election" | "leader-election=true")) {
        let parts = flags().flat_map(|flag| flag.splitn(2, '='));
        let given =
            parts.skip_while(|part| *part != "leader-namespace").nth(1).filter(|namespace| is_subdomain(namespace));
        let leases = Target::all("coordination.k8s.io", "v1", "leases").within(given.unwrap_or(namespace));
        needs.push((leases, &["get", "create", "update"]));
    }
    needs
}

async fn is_allowed(client: &Client, account: &Key, target: &Target, verb: &str) -> Result<bool, Error> {
    let Key { namespace, name } = account;
    let spec = json!({
        "user": format!("system:serviceaccount:{namespace}:{name}"),
        "groups": ["system:authenticated", "system:serviceaccounts", format!("system:serviceaccounts:{namespace}")],
        "resourceAttributes": {"verb": verb, "group": target.group, "resource": target.resource, "namespace": target.namespace},
    });
    let reviews = Target::all("authorization.k8s.io", "v1", "subjectaccessreviews").path();
    client.create(&reviews, &json!({"spec": spec})).await.map(|review: Review| review.status.allowed)
}
