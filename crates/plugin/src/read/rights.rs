//! Whether the ServiceAccounts that Nidhogg runs under would let taintgate take its place.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::json;
use taintgate_base::{Key, selector::is_subdomain};
use taintgate_cluster::{Client, Error, watch::Target};
use taintgate_core::rules::nidhogg::Config;

use crate::workload::{Kind, Profile, Role, wire::Workload};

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
    let mut workloads = Vec::new();
    for kind in [Kind::Deployment, Kind::StatefulSet] {
        let listed = kind
            .target()
            .items::<Workload>(client)
            .await?
            .into_iter()
            .map(|workload| (workload.service_account(), workload.profile(kind)));
        workloads.extend(listed.filter(|(_, profile)| profile.role() == Some(&Role::Nidhogg)));
    }
    ensure!(!workloads.is_empty(), "no Deployment or StatefulSet has nidhogg in its name or image");
    let mut lacks = Vec::new();
    for (account, profile) in workloads {
        let mut rules = BTreeSet::new();
        for (target, verbs) in needs(config, &profile) {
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

/// What taintgate cannot do without, if it is started as this workload is.
fn needs(config: &Config, nidhogg: &Profile) -> Vec<(Target, &'static [&'static str])> {
    const READ: &[&str] = &["list", "watch"];
    let mut needs = vec![
        (Target::all("", "v1", "nodes"), &["get", "list", "watch", "patch"][..]),
        (Target::all("apps", "v1", "daemonsets"), READ),
    ];
    needs.extend(config.daemon_sets.iter().map(|key| (Target::all("", "v1", "pods").within(&key.namespace), READ)));
    let is_elected =
        nidhogg.settings.iter().any(|word| word.starts_with('-') && word.trim_start_matches('-') == "leader-election");
    if is_elected && nidhogg.flag("leader-election").all(|value| *value != "false") {
        let given = nidhogg.flag("leader-namespace").next().filter(|namespace| is_subdomain(namespace));
        let leases =
            Target::all("coordination.k8s.io", "v1", "leases").within(given.unwrap_or(&nidhogg.id.key.namespace));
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
