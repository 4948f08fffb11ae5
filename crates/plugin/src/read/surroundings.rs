//! What stands around the gates: the workloads, the autoscalers and the webhook's configuration.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;
use taintgate_base::{Key, Text, store::Event};
use taintgate_cluster::{
    Client,
    jobs::Jobs,
    now,
    watch::{self, Slim, Target},
};
use taintgate_core::{
    decide::{NodeJob, Verdict},
    engine::Engine,
    facts::index::Feed,
    rules::Gate,
};
use taintgate_gate_client::{feeds, slim};

use super::{installation, list_failure, partial::Gaps};
use crate::{
    analyse::{
        self, Manifest, PendingPod, Surroundings, Workloads, init::Agents, node_pool, rehearsal::pools::is_providers,
        selectors,
    },
    workload::{Id, Kind, Profile, Role, wire},
};

/// The most nodes that are read whole, to learn who has set their labels.
const SAMPLES: usize = 16;

/// The file's workloads, Services and NodePools take the place of the cluster's.
pub async fn all(client: &Client, gaps: &Gaps, given: &mut Manifest) -> Surroundings {
    let (pools, maps) =
        (Target::all("karpenter.sh", "v1", "nodepools"), Target::all("", "v1", "configmaps").within("kube-system"));
    let given_pools = std::mem::take(&mut given.node_pools);
    let (mut around, listed, status, webhooks) = tokio::join!(
        workloads(client, gaps, given),
        watch::list::<node_pool::Wire>(client, &pools),
        maps.find::<IgnoredAny>(client, "cluster-autoscaler-status"),
        installation::webhooks(client),
    );
    let listed = listed.or_else(|error| if error.code() == Some(404) { Ok(Vec::new()) } else { Err(error) });
    for event in around.or_unread("Karpenter NodePools", listed).unwrap_or_default() {
        match event {
            Event::Put(_, pool) if given_pools.iter().all(|given| given.name != pool.name) => {
                around.node_pools.push(pool)
            }
            Event::Unreadable(key) => around.unread.push(format!("NodePool {}: it cannot be decoded", key.name)),
            _ => {}
        }
    }
    around.node_pools.extend(given_pools);
    around.has_managed_autoscaler = around.or_unread("cluster-autoscaler", status).flatten().is_some();
    around.webhooks = webhooks.ok();
    around
}

/// Those that the user may read.
pub async fn workloads(client: &Client, gaps: &Gaps, given: &mut Manifest) -> Surroundings {
    async fn list<W: Slim>(client: &Client, gaps: &Gaps, target: Target) -> (Vec<W::Fact>, Option<String>) {
        let listed = gaps.list::<W>(client, &target).await;
        let (events, missing) =
            listed.unwrap_or_else(|error| (Vec::new(), Some(list_failure(&target, &error).to_string())));
        (events.into_iter().filter_map(Event::into_object).collect(), missing)
    }
    let (daemon_sets, deployments, stateful_sets, services) = tokio::join!(
        list::<wire::DaemonSet>(client, gaps, Kind::DaemonSet.target()),
        list::<wire::Deployment>(client, gaps, Kind::Deployment.target()),
        list::<wire::StatefulSet>(client, gaps, Kind::StatefulSet.target()),
        list::<wire::Service>(client, gaps, Target::all("", "v1", "services")),
    );
    let profiles =
        [daemon_sets.0, deployments.0, stateful_sets.0].into_iter().flatten().chain(given.workloads.drain(..));
    Surroundings {
        workloads: Workloads::new(profiles, services.0.into_iter().chain(given.services.drain(..))),
        unread: [daemon_sets.1, deployments.1, stateful_sets.1, services.1].into_iter().flatten().collect(),
        ..Surroundings::default()
    }
}

impl Surroundings {
    pub fn or_unread<T>(&mut self, what: &str, read: Result<T, impl std::fmt::Display>) -> Option<T> {
        read.inspect_err(|error| self.unread.push(format!("{what}: {error}"))).ok()
    }

    pub fn note(&mut self, gaps: &Gaps) {
        self.unread_feeds = gaps.feeds().into_iter().collect();
        self.unread.extend(gaps.messages().into_iter().filter(|why| !self.unread.contains(why)).collect::<Vec<_>>());
    }

    /// The Pending pods matter only while a node is held.
    pub async fn read_pending(&mut self, client: &Client, engine: &Engine) {
        if !any_verdict(engine, |verdict| verdict.holds_node()) {
            return;
        }
        let target = Target { field_selector: "spec.nodeName=,status.phase=Pending".to_owned(), ..Kind::Pod.target() };
        let listed = self.or_unread("Pending pods", watch::list_cached::<Pending>(client, &target).await);
        let mut first_pods = BTreeMap::new();
        for (owner, mut pod) in
            listed.into_iter().flat_map(|(events, _)| events).filter_map(Event::into_object).flatten()
        {
            if self.workloads.get(&pod.workload).is_none() {
                let first = first_pods.entry((pod.key.namespace.clone(), owner)).or_insert_with(|| pod.key.clone());
                pod.workload = Id { kind: Kind::Pod, key: first.clone() };
            }
            self.pending.push(pod);
        }
    }

    /// Looks for the policies' PodTemplates where the operator's Deployment says that they are.
    pub async fn read_pod_templates(&mut self, client: &Client, engine: &Engine) {
        let templates: BTreeSet<&Text> =
            engine.rules().gates.iter().flat_map(Gate::jobs).map(|need| &need.template).collect();
        let is_operator = |workload: &&Profile| {
            let has = |key, value| workload.pod_labels.has(&format!("app.kubernetes.io/{key}"), value);
            has("name", "taintgate") && has("component", "operator")
        };
        let operator = self.workloads.all().find(is_operator);
        let Some(namespace) = operator.map(|operator| operator.flag("jobs-namespace").next().cloned()) else { return };
        for template in templates {
            let Some(namespace) = &namespace else {
                self.template_flaws
                    .insert(template.clone(), "the operator may not run Jobs; set the chart's jobs.enabled".to_owned());
                continue;
            };
            let job = NodeJob { template: template.clone(), ..NodeJob::default() };
            let stored = self.or_unread("PodTemplates", Jobs { client, namespace }.template(template).await);
            let flaw = stored.and_then(|stored| stored.and_then(|stored| job.manifest(&stored)).err());
            self.template_flaws.extend(flaw.map(|flaw| (template.clone(), flaw)));
        }
    }

    /// Learns from a few nodes' managedFields which of the labels that are selected by come with the node.
    pub async fn read_label_writers(&mut self, client: &Client, engine: &Engine) {
        let claims = engine.rules().gates.iter().filter_map(|gate| Some(&gate.policy.claim.as_ref()?.selector));
        let tests = self.workloads.daemon_sets().flat_map(selectors).chain(claims).flat_map(|selector| &selector.0);
        let nodes = || engine.index().nodes().map(|seen| &seen.node);
        let bearer = |key: &Text| {
            nodes().filter(|node| node.labels.get(key).is_some()).max_by_key(|node| (node.created, &node.name))
        };
        let names: BTreeSet<&Text> =
            tests.filter(|test| !is_providers(&test.key)).filter_map(|test| Some(&bearer(&test.key)?.name)).collect();
        let target = feeds::target(&Feed::Nodes);
        let sampled =
            futures::future::join_all(names.into_iter().take(SAMPLES).map(|name| target.get::<Value>(client, name)))
                .await;
        self.joins_with = sampled.iter().flatten().flat_map(analyse::rehearsal::pools::label_writers).collect();
    }
}

pub fn any_verdict(engine: &Engine, test: impl Fn(&Verdict<'_>) -> bool) -> bool {
    let mut decisions = engine.index().nodes().filter_map(|seen| engine.decision(&seen.node.name, now()));
    decisions.any(|decision| decision.verdicts.iter().any(&test))
}

/// What `init` needs to know of the agents that no policy awaits yet.
pub async fn agents(client: &Client, around: &mut Surroundings) -> Agents {
    let pods = analyse::init::namespaces(&around.workloads);
    let has_devices = around.workloads.daemon_sets().any(|agent| agent.role() == Some(&Role::Devices));
    let slices = has_devices.then_some(Feed::Slices(None));
    let wanted: BTreeSet<Feed> = pods.iter().map(Feed::daemon_set_pods).chain([Feed::CsiNodes]).chain(slices).collect();
    let (mut agents, drivers) = (Agents::default(), Target::all("storage.k8s.io", "v1", "csidrivers"));
    agents.index.follow(wanted.clone());
    let lists = futures::future::join_all(wanted.iter().map(|feed| super::engine::cached(client, feed)));
    let (lists, listed) = tokio::join!(lists, watch::list::<wire::Service>(client, &drivers));
    for (feed, list) in wanted.iter().zip(lists) {
        match list {
            Ok((events, _)) => events.into_iter().for_each(|event| drop(agents.index.apply(feed, event, now()))),
            Err(error) => around.unread.push(error.to_string()),
        }
    }
    let listed = listed.inspect_err(|error| around.unread.push(list_failure(&drivers, error).to_string()));
    agents.drivers.extend(listed.into_iter().flatten().filter_map(Event::into_object).map(|driver| driver.key.name));
    agents
}

#[derive(Deserialize)]
struct Pending(slim::Pod);

impl Slim for Pending {
    /// With its controller's name. A DaemonSet's is left out.
    type Fact = Option<(Text, PendingPod)>;

    fn identity(&self) -> (Key, &str) {
        self.0.identity()
    }

    fn shrink(self) -> Self::Fact {
        let (key, slim::Pod { metadata, spec, .. }) = (self.0.identity().0, self.0);
        let controller = metadata.owner_references.iter().find(|owner| owner.controller);
        let (kind, owner) = controller.map_or(("", &key.name), |owner| (&owner.kind, &owner.name));
        let (kind, name) = match kind {
            "DaemonSet" => return None,
            "StatefulSet" => (Kind::StatefulSet, &**owner),
            // Its name is its Deployment's and a hash.
            "ReplicaSet" => (Kind::Deployment, owner.rsplit_once('-').map_or(&**owner, |(name, _)| name)),
            _ => (Kind::Pod, &*key.name),
        };
        let is_critical = spec.priority_class_name.as_ref().is_some_and(|class| class.starts_with("system-"));
        let workload = Id { kind, key: Key::new(&key.namespace, name) };
        Some((owner.clone(), PendingPod { key, workload, is_critical, placement: spec.into() }))
    }
}
