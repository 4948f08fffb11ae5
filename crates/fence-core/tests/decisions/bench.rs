//! One failed node, its NodeFence, and a controller whose writes all land.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};
use taintgate_api::{
    fence::{
        FINALIZER, OUT_OF_SERVICE,
        agent::NodeFenceAgentSpec,
        episode::{Confirmation, NodeFenceStatus, Phase, Reason},
        pulse::Pulse,
    },
    policy::ConditionStatus,
};
use taintgate_base::Time;
use taintgate_fence_core::controller::{Action, Condition, Controller, Evidence, Fence, Node, Policy, View, taints};

pub fn node(name: &str, ready: ConditionStatus) -> Node {
    let conditions = vec![Condition { kind: "Ready".into(), status: ready, ..Default::default() }];
    Node { name: name.into(), uid: name.into(), boot_id: "first".into(), conditions, ..Node::default() }
}

pub fn policy(spec: Value) -> [Policy; 1] {
    [Policy::new("all".into(), Ok(serde_json::from_value(spec).unwrap()))]
}

pub struct Bench {
    pub spec: Value,
    pub node: Node,
    pub fence: Fence,
    pub evidence: Evidence,
    pub controller: Controller,
    now: Duration,
}

impl Bench {
    /// The node has a Lease, a volume, and an agent that would carry out a reset.
    pub fn new() -> Self {
        let agent = NodeFenceAgentSpec {
            node_uid: "n0".into(),
            boot_id: "first".into(),
            software_reboot: true,
            ..Default::default()
        };
        Self {
            spec: json!({"minHealthy": 0, "proofs": {"margin": "2s"}}),
            node: node("n0", ConditionStatus::Unknown),
            fence: Fence { name: "n0".into(), finalizers: vec![FINALIZER.into()], ..Fence::default() },
            evidence: Evidence {
                lease: "1".into(),
                agent: Some(agent),
                attachments: vec!["disk".into()],
                ..Evidence::default()
            },
            controller: Controller::default(),
            now: Duration::ZERO,
        }
    }

    pub fn with(mut self, field: &str, value: Value) -> Self {
        self.spec[field] = value;
        self
    }

    pub fn run(&mut self, seconds: u32) {
        let policies = policy(self.spec.clone());
        for _ in 0..seconds * 10 {
            self.now += Duration::from_millis(100);
            let fences = BTreeMap::from([("n0".into(), self.fence.clone())]);
            let (census, _) = self.controller.survey(&policies, [&self.node].into_iter(), &fences, self.now);
            let evidence = if self.fence.needs_evidence() { self.evidence.clone() } else { Evidence::default() };
            let stamp = Time(self.now.as_millis() as i64);
            let view = View { node: Some(&self.node), evidence: &evidence, began: self.now, ended: self.now, stamp };
            match self.controller.step(&census, &self.fence, &view) {
                Some(Action::Status(status)) => self.fence.status = Some(*status),
                Some(Action::Taints(change)) => (self.node.taints, self.node.record) = (change.taints, change.record),
                other => assert_eq!(other, None),
            }
        }
    }

    /// Opens the episode, and confirms it.
    pub fn confirm(&mut self) {
        self.run(1);
        self.fence.confirmation = Some(Confirmation {
            node_uid: "n0".into(),
            boot_id: self.node.boot_id.to_string(),
            episode: self.status().episode.clone(),
            pulse: Pulse {
                lease_renew_time: self.evidence.lease.clone(),
                ready_heartbeat_time: self.node.heartbeat.clone(),
            },
            at: format!("{:?}", self.now),
            by: String::new(),
        });
    }

    pub fn set_ready(&mut self, status: ConditionStatus) {
        self.node.conditions[0].status = status;
    }

    pub fn status(&self) -> &NodeFenceStatus {
        self.fence.status.as_ref().unwrap()
    }

    pub fn phase_and_reason(&self) -> (Phase, Reason) {
        (self.status().phase, self.status().waits_for().expect("a blocker").clone())
    }

    pub fn is_out_of_service(&self) -> bool {
        taints::has(&self.node, OUT_OF_SERVICE)
    }
}

/// What a kubelet can do in the same boot to show that it runs.
pub const SIGNS_OF_LIFE: [fn(&mut Bench); 2] =
    [|bench| bench.evidence.lease.push('0'), |bench| bench.node.heartbeat.push('0')];
