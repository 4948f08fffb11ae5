//! The API server's objects, the kubelets, and Kubernetes' own controllers at their fastest.

use std::{collections::BTreeMap, time::Duration};

use taintgate_api::{
    fence::{OUT_OF_SERVICE, agent::NodeFenceAgentSpec, episode::Confirmation, pulse::Pulse},
    policy::{ConditionStatus, Effect},
};
use taintgate_core::{Text, Time, facts};
use taintgate_fence_core::controller::{Fence, Node, taints};

use crate::world::{World, seconds};

const GRACE: Duration = seconds(3);

#[derive(Clone, Copy)]
pub struct Pod {
    pub node: Option<usize>,
    /// Rises each time the StatefulSet creates it again.
    pub generation: u32,
    pub terminating: bool,
}

pub struct Api {
    pub down: bool,
    pub names: Vec<Text>,
    pub nodes: BTreeMap<Text, Node>,
    pub fences: BTreeMap<Text, Fence>,
    /// A registration's `serial` serves as its resourceVersion.
    pub agents: Vec<Option<NodeFenceAgentSpec>>,
    pub leases: Vec<Duration>,
    pub pods: Vec<Pod>,
    /// The boot that each Node reports.
    pub boots: Vec<Option<u32>>,
    /// How many of the first machines are control-plane nodes.
    control_plane: usize,
    ready: Vec<bool>,
    revision: u64,
}

impl Api {
    pub fn new(size: usize, control_plane: usize) -> Self {
        let mut api = Self {
            down: false,
            names: (0..size).map(|at| at.to_string().into()).collect(),
            nodes: BTreeMap::new(),
            fences: BTreeMap::new(),
            agents: vec![None; size],
            leases: vec![Duration::ZERO; size],
            pods: (0..size).map(|at| Pod { node: Some(at), generation: 0, terminating: false }).collect(),
            boots: vec![None; size],
            control_plane,
            ready: vec![false; size],
            revision: 0,
        };
        (0..size).for_each(|at| api.create_node(at));
        api
    }

    pub fn fresh(&mut self) -> String {
        self.revision += 1;
        self.revision.to_string()
    }

    pub fn node(&self, at: usize) -> &Node {
        &self.nodes[&self.names[at]]
    }

    pub fn edit_node(&mut self, at: usize, edit: impl FnOnce(&mut Node)) {
        let version = self.fresh();
        let node = self.nodes.get_mut(&self.names[at]).unwrap();
        edit(node);
        node.facts.version = version;
    }

    pub fn edit_fence(&mut self, at: usize, edit: impl FnOnce(&mut Fence)) {
        let version = self.fresh();
        if let Some(fence) = self.fences.get_mut(&self.names[at]) {
            edit(fence);
            fence.version = version;
        }
    }

    /// Pods survive a Node that is created again at once.
    pub fn create_node(&mut self, at: usize) {
        let role = if at < self.control_plane { "control-plane" } else { "worker" };
        let labels =
            serde_json::from_value(serde_json::json!({format!("node-role.kubernetes.io/{role}"): ""})).unwrap();
        let facts =
            facts::Node { name: self.names[at].clone(), uid: self.fresh().into(), labels, ..Default::default() };
        self.nodes.insert(facts.name.clone(), Node { facts, ..Node::default() });
        self.boots[at] = None;
        self.set_ready(at, false);
    }

    fn set_ready(&mut self, at: usize, ready: bool) {
        let status = if ready { ConditionStatus::True } else { ConditionStatus::Unknown };
        let condition =
            facts::Condition { kind: "Ready".into(), status, since: Time(self.revision as i64), ..Default::default() };
        self.ready[at] = ready;
        self.edit_node(at, |node| node.facts.conditions = vec![condition]);
    }

    pub fn confirm(&mut self, at: usize) {
        let pulse = Pulse { lease_renew_time: self.leases[at].as_millis().to_string(), ..Pulse::default() };
        let node = &self.node(at).facts;
        let (node_uid, boot_id, time) = (node.uid.to_string(), node.boot_id.to_string(), self.fresh());
        self.edit_fence(at, |fence| {
            let episode = fence.status.as_ref().map(|status| status.episode.clone()).unwrap_or_default();
            fence.confirmation = Some(Confirmation { node_uid, boot_id, episode, pulse, at: time, by: String::new() });
        });
    }

    /// Node lifecycle, taint eviction, pod GC, StatefulSets and the scheduler.
    pub fn run_controllers(&mut self, now: Duration) {
        if self.down {
            return;
        }
        for at in 0..self.names.len() {
            if self.ready[at] && now > self.leases[at] + GRACE {
                self.set_ready(at, false);
            }
        }
        let nodes: Vec<&Node> = self.nodes.values().collect();
        for pod in &mut self.pods {
            let Some(at) = pod.node else {
                let node = (0..nodes.len()).find(|at| self.ready[*at] && nodes[*at].facts.taints.is_empty());
                *pod = Pod { node, generation: pod.generation + u32::from(node.is_some()), terminating: false };
                continue;
            };
            pod.terminating |= nodes[at].facts.taints.iter().any(|taint| taint.effect == Effect::NoExecute);
            if pod.terminating && !self.ready[at] && taints::has(nodes[at], OUT_OF_SERVICE) {
                pod.node = None;
            }
        }
    }
}

impl World {
    /// A kubelet that has no API leaves its containers running. One that has reports its boot before it starts any.
    pub fn kubelet(&mut self, at: usize) {
        if !self.reaches_api(at) || self.machines[at].kubelet_dead {
            return;
        }
        let (api, machine) = (&mut self.api, &mut self.machines[at]);
        // After an outage it takes a moment to connect again.
        if self.now > api.leases[at] + GRACE && self.now.as_millis() / 500 % 4 != at as u128 % 4 {
            return;
        }
        if api.boots[at] != Some(machine.boot) {
            api.boots[at] = Some(machine.boot);
            api.edit_node(at, |node| node.facts.boot_id = machine.boot.to_string().into());
        }
        if !api.ready[at] {
            api.set_ready(at, true);
        }
        api.leases[at] = self.now;
        machine.running.clear();
        for (number, pod) in api.pods.iter_mut().enumerate().filter(|(_, pod)| pod.node == Some(at)) {
            match pod.terminating {
                true => pod.node = None,
                false => machine.running.push((number, pod.generation)),
            }
        }
    }
}
