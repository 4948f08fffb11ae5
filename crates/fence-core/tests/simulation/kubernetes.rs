//! The API server's objects, the kubelets, and Kubernetes' own controllers at their fastest.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};
use taintgate_api::{
    fence::{OUT_OF_SERVICE, agent::NodeFenceAgentSpec, episode::Confirmation, pulse::Pulse},
    policy::{ConditionStatus, Effect},
};
use taintgate_base::{Text, Time};
use taintgate_fence_core::{
    agent::witnesses::circle,
    controller::{Condition, Fence, Node, Policy, taints},
};

use crate::{
    controller::MAX_CONCURRENT,
    power::Secret,
    world::{World, seconds},
};

const GRACE: Duration = seconds(3);
const DEADLOCK: &str = "KernelDeadlock";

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
    pub policies: Vec<Policy>,
    pub nodes: BTreeMap<Text, Node>,
    pub fences: BTreeMap<Text, Fence>,
    /// A registration's `serial` serves as its resourceVersion.
    pub agents: Vec<Option<NodeFenceAgentSpec>>,
    /// When each was renewed, and that time as its kubelet wrote it.
    pub leases: Vec<(Duration, Time)>,
    pub circles: Vec<String>,
    pub pods: Vec<Pod>,
    pub secrets: Vec<Option<Secret>>,
    /// The policy's proofs.
    proofs: Value,
    /// The boot that each Node reports.
    pub boots: Vec<Option<u32>>,
    /// How many of the first machines are control-plane nodes.
    pub control_plane: usize,
    revision: u64,
}

impl Api {
    pub fn new(size: usize, control_plane: usize) -> Self {
        let mut api = Self {
            down: false,
            names: (0..size).map(|at| at.to_string().into()).collect(),
            policies: Vec::new(),
            nodes: BTreeMap::new(),
            fences: BTreeMap::new(),
            agents: vec![None; size],
            leases: vec![Default::default(); size],
            circles: (0..size).map(|at| circle(&at.to_string())).collect(),
            pods: (0..size).map(|at| Pod { node: Some(at), generation: 0, terminating: false }).collect(),
            secrets: (0..size).map(|machine| Some(Secret { machine, version: 1 })).collect(),
            proofs: json!({"margin": "2s"}),
            boots: vec![None; size],
            control_plane,
            revision: 0,
        };
        (0..size).for_each(|at| api.create_node(at));
        api.set_policy(json!({}));
        api
    }

    /// The shortest margin that is allowed, no `minHealthy` to hide behind, and these fields.
    pub fn set_policy(&mut self, fields: Value) {
        let symptom = |(kind, status)| json!({"type": kind, "status": status, "after": "3s"});
        let mut spec = json!({
            "unhealthy": ([("Ready", "Unknown"), ("Ready", "False"), (DEADLOCK, "True")].map(symptom)),
            "minHealthy": 0, "maxConcurrent": MAX_CONCURRENT, "proofs": self.proofs, "releaseAfter": "3s",
            "controlPlane": true, "returnTimeout": "20s",
        });
        fields.as_object().unwrap().iter().for_each(|(name, value)| spec[name] = value.clone());
        self.policies = vec![Policy::new("all".into(), Ok(serde_json::from_value(spec).unwrap()))];
    }

    /// Adds power fencing to the policy, beside the watchdog or in its place.
    pub fn use_power(&mut self, watchdog: bool) {
        self.proofs = json!({"margin": "2s", "watchdog": watchdog, "power": {"podTemplate": "bmc", "timeout": "40s"}});
        self.set_policy(json!({}));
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
        node.version = version;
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
        let node = Node { name: self.names[at].clone(), uid: self.fresh().into(), labels, ..Default::default() };
        self.nodes.insert(node.name.clone(), node);
        self.boots[at] = None;
        self.report(at, "Ready", ConditionStatus::Unknown);
    }

    pub fn is_ready(&self, at: usize) -> bool {
        self.node(at).ready() == Some(ConditionStatus::True)
    }

    /// Sets a condition, unless it has this status.
    fn report(&mut self, at: usize, kind: &str, status: ConditionStatus) {
        if self.node(at).condition(kind).is_none_or(|condition| condition.status != status) {
            let since = Time(self.revision as i64);
            self.edit_node(at, |node| {
                node.conditions.retain(|condition| condition.kind != kind);
                node.conditions.push(Condition { kind: kind.into(), status, since: Some(since), ..Default::default() });
            });
        }
    }

    pub fn confirm(&mut self, at: usize) {
        let pulse = Pulse { lease_renew_time: self.leases[at].1.to_string(), ..Pulse::default() };
        let node = self.node(at);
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
            if now > self.leases[at].0 + GRACE {
                self.report(at, "Ready", ConditionStatus::Unknown);
            }
        }
        let nodes: Vec<&Node> = self.names.iter().map(|name| &self.nodes[name]).collect();
        let is_ready = |at: usize| nodes[at].ready() == Some(ConditionStatus::True);
        for pod in &mut self.pods {
            let Some(at) = pod.node else {
                let node = (0..nodes.len())
                    .find(|at| is_ready(*at) && nodes[*at].taints.is_empty() && !nodes[*at].is_cordoned);
                *pod = Pod { node, generation: pod.generation + u32::from(node.is_some()), terminating: false };
                continue;
            };
            pod.terminating |= nodes[at].taints.iter().any(|taint| taint.effect == Effect::NoExecute);
            if pod.terminating && !is_ready(at) && taints::has(nodes[at], OUT_OF_SERVICE) {
                pod.node = None;
            }
        }
    }
}

impl World {
    /// A kubelet that has no API leaves its containers running. One that has starts them whatever it can report.
    pub fn kubelet(&mut self, at: usize) {
        if !self.reaches_api(at) || self.machines[at].kubelet_dead || self.now < self.machines[at].kubelet_starts {
            return;
        }
        let (api, machine) = (&mut self.api, &mut self.machines[at]);
        // After an outage it takes a moment to connect again.
        if self.now > api.leases[at].0 + GRACE && self.now.as_millis() / 500 % 4 != at as u128 % 4 {
            return;
        }
        let has_runtime = machine.runtime_fails_from.is_none_or(|boot| machine.boot < boot);
        if !machine.node_writes_fail {
            if api.boots[at].replace(machine.boot) != Some(machine.boot) {
                api.edit_node(at, |node| node.boot_id = machine.boot.to_string().into());
            }
            api.report(at, "Ready", [ConditionStatus::False, ConditionStatus::True][usize::from(has_runtime)]);
        }
        api.leases[at] = (self.now, machine.wall_clock(self.now));
        if !has_runtime {
            return;
        }
        // An agent may take longer to start than the workloads do.
        if !std::mem::replace(&mut machine.has_pods, true) && machine.boot > 0 {
            machine.agent_starts = machine.agent_starts.max(self.now + seconds(self.rng.u64(..4)));
        }
        let is_deadlocked = machine.deadlocked_in == Some(machine.boot);
        let has_reporter = api.node(at).taints.iter().all(|taint| taint.effect != Effect::NoExecute);
        if has_reporter && (is_deadlocked || api.node(at).condition(DEADLOCK).is_some()) {
            api.report(at, DEADLOCK, [ConditionStatus::False, ConditionStatus::True][usize::from(is_deadlocked)]);
        }
        machine.running.clear();
        for (number, pod) in api.pods.iter_mut().enumerate().filter(|(_, pod)| pod.node == Some(at)) {
            match pod.terminating {
                true => pod.node = None,
                false => machine.running.push((number, pod.generation)),
            }
        }
    }
}
