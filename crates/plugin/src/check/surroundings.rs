//! What stands around the gates: the workloads, the autoscalers and the webhook's configuration.

use taintgate_base::{Key, Text, store::Event};
use taintgate_cluster::{Client, watch::Slim};
use taintgate_core::engine::Engine;

use super::{
    admission::Webhooks,
    autoscaler::{self, Autoscaler},
    node_pool::{self, NodePool},
};
use crate::{
    partial::Gaps,
    rehearsal::{Pool, pools},
    snapshot::list_failure,
    workload::{self, Kind, Profile, Workloads},
};

pub struct Surroundings {
    pub workloads: Workloads,
    /// For one that cannot be decoded, its name.
    pub node_pools: Vec<Result<NodePool, Text>>,
    pub autoscalers: Vec<Autoscaler>,
    pub webhooks: Result<Webhooks, String>,
    /// What could not be read, of all but the webhooks.
    pub unread: Vec<String>,
}

impl Surroundings {
    /// The given workloads and NodePools take the place of the cluster's.
    pub async fn read(client: &Client, gaps: &Gaps, given: Vec<Profile>, given_pools: Vec<NodePool>) -> Self {
        let (daemon_sets, deployments, node_pools, is_managed, webhooks) = tokio::join!(
            profiles::<workload::DaemonSet>(client, gaps, Kind::DaemonSet),
            profiles::<workload::Deployment>(client, gaps, Kind::Deployment),
            node_pool::list(client),
            autoscaler::leaves_a_status(client),
            Webhooks::read(client),
        );
        let workloads = Workloads::new(daemon_sets.0.into_iter().chain(deployments.0).chain(given));
        let mut around = Self { webhooks: webhooks.map_err(|error| error.to_string()), ..Self::of(workloads) };
        around.unread.extend(daemon_sets.1.into_iter().chain(deployments.1));
        match node_pools {
            Ok(pools) => around.node_pools = pools,
            Err(error) => around.unread.push(format!("Karpenter NodePools: {error}")),
        }
        around
            .node_pools
            .retain(|pool| !given_pools.iter().any(|given| pool.as_ref().is_ok_and(|pool| pool.name == given.name)));
        around.node_pools.extend(given_pools.into_iter().map(Ok));
        match is_managed {
            _ if !around.autoscalers.is_empty() => {}
            Ok(is_managed) => around.autoscalers.extend(is_managed.then(Autoscaler::managed)),
            Err(error) => around.unread.push(format!("cluster-autoscaler: {error}")),
        }
        around
    }

    /// With no cluster to ask.
    pub fn of(workloads: Workloads) -> Self {
        let deployed =
            |deployment: &Profile| Some(Autoscaler::deployed(&deployment.id, deployment.autoscaler.as_ref()?));
        let autoscalers = workloads.of_kind(Kind::Deployment).filter_map(deployed).collect();
        let webhooks = Err("there is no cluster".to_owned());
        Self { workloads, node_pools: Vec::new(), autoscalers, webhooks, unread: Vec::new() }
    }

    pub fn readable_pools(&self) -> impl Iterator<Item = &NodePool> {
        self.node_pools.iter().flatten()
    }

    /// What the user must do first, if the webhook is known not to be called for one of these DaemonSets.
    pub fn to_inject<'k>(&self, daemon_sets: impl IntoIterator<Item = &'k Key>) -> Option<String> {
        let webhooks = self.webhooks.as_ref().ok()?;
        daemon_sets.into_iter().find_map(|key| webhooks.to_inject(&key.namespace))
    }

    /// The same, but before taintgate is installed the chart's defaults are assumed.
    pub fn to_keep_injecting<'k>(&self, daemon_sets: impl IntoIterator<Item = &'k Key>) -> Option<String> {
        self.to_inject(daemon_sets).filter(|_| self.webhooks.as_ref().is_ok_and(Webhooks::gate_nodes))
    }

    /// The pools of the present nodes, and Karpenter's empty ones. With neither, one of plain Linux nodes.
    pub fn pools(&self, engine: &Engine) -> Vec<Pool> {
        let mut all = pools::of_nodes(engine);
        let empty =
            self.readable_pools().filter(|node_pool| !all.iter().any(|pool| pool.node_pool() == Some(&node_pool.name)));
        all.extend(empty.map(NodePool::imagined).collect::<Vec<_>>());
        if all.is_empty() { vec![Pool::imagined("a Linux node", [], Vec::new())] } else { all }
    }
}

/// Those that can be read, and what is missing.
async fn profiles<W: Slim<Fact = Profile>>(client: &Client, gaps: &Gaps, kind: Kind) -> (Vec<Profile>, Option<String>) {
    let target = kind.target();
    let (events, missing) = (gaps.list::<W>(client, &target).await)
        .unwrap_or_else(|error| (Vec::new(), Some(list_failure(&target, &error).to_string())));
    (events.into_iter().filter_map(Event::into_object).collect(), missing)
}
