//! The transitions of an episode. Each step is one conditional write, so a controller can die between any two.

use std::time::Duration;

use taintgate_api::{
    duration,
    fence::{
        OUT_OF_SERVICE,
        episode::{Blocker, NodeFenceStatus, Phase, Proof, Reason, Stopped},
        power::{Power, PowerStep},
    },
    policy::{ConditionStatus, Effect},
};

use super::{
    Census, Fence, Node, Rules, View,
    health::Health,
    proof::{ProofState, Timers},
    taints::{self, Change},
};
use crate::job::Job;

/// A write, conditional on the version of the object that was read.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Add our finalizer.
    Guard,
    Status(Box<NodeFenceStatus>),
    Taints(Change),
    /// Record on the Node that this version of its Secret names another machine.
    DistrustSecret(String),
    /// Delete the NodeFence, for this reason.
    Delete(&'static str),
    /// Remove our finalizer.
    Finish,
    /// Create this Job, which may take so long.
    RunJob(Job, Duration),
    StopJob(Job),
}

/// Every episode ends here, released or deleted midway. Removing a taint cannot give a volume a second writer.
pub fn end(fence: &Fence, node: Option<&Node>) -> Option<Action> {
    let change = node.and_then(|node| taints::lift(node, true, "its NodeFence has ended"));
    change.map(Action::Taints).or_else(|| fence.is_guarded().then_some(Action::Finish))
}

/// One NodeFence and all that is known about it.
pub struct Case<'a> {
    pub census: &'a Census<'a>,
    pub fence: &'a Fence,
    pub node: &'a Node,
    pub health: Health,
    pub view: &'a View<'a>,
}

impl Case<'_> {
    pub fn rules(&self) -> &Rules {
        self.census.rules(self.node)
    }

    pub fn next(&self, timers: &mut Timers) -> Option<Action> {
        if self.fence.status.as_ref().is_some_and(|status| status.node_uid != *self.node.uid) {
            return Some(Action::Delete("the Node was created again under its name"));
        }
        if !self.fence.is_guarded() {
            return Some(Action::Guard);
        }
        let Some(stored) = &self.fence.status else { return Some(Action::Status(self.episode(1).into())) };
        if let Some(change) = taints::hold(self.node, Effect::NoSchedule, "the node is suspected to have failed") {
            return Some(Action::Taints(change));
        }
        let mut status = NodeFenceStatus { policy: self.policy_name(), blocker: None, ..stored.clone() };
        if stored.phase.uses_budget() {
            self.watch_for_life(&mut status);
        }
        let other_write = match stored.phase {
            Phase::Suspect | Phase::Admitted | Phase::Fencing => self.before_proof(&mut status, timers),
            Phase::OutOfService => self.drain(&mut status),
            Phase::Drained | Phase::Recovering => self.recover(&mut status, timers),
        };
        other_write.or_else(|| (status != *stored).then(|| Action::Status(status.into())))
    }

    fn policy_name(&self) -> String {
        self.census.policy(self.node).map(|policy| policy.name.to_string()).unwrap_or_default()
    }

    fn episode(&self, number: u64) -> NodeFenceStatus {
        NodeFenceStatus {
            episode: format!("{}.{number}", self.fence.uid),
            node_uid: self.node.uid.to_string(),
            policy: self.policy_name(),
            ..NodeFenceStatus::default()
        }
    }

    fn before_proof(&self, status: &mut NodeFenceStatus, timers: &mut Timers) -> Option<Action> {
        let confirmed = self.is_confirmed(status);
        if let Some(proof) = taints::proof(self.node) {
            (status.phase, status.proof) = (Phase::OutOfService, proof.to_owned());
        } else if let Some(stop) = self.spare(status).filter(|_| self.health.is_healthy()) {
            return Some(stop);
        } else if self.health.is_healthy() {
            (status.phase, status.reset) = (Phase::Recovering, None);
        } else if let Some(why) = self.maintenance(status).filter(|_| !confirmed) {
            return self.spare(status).or(Some(Action::Delete(why)));
        } else if self.census.policy(self.node).is_none() && !self.fence.by_hand && !confirmed {
            return Some(Action::Delete("no NodeFencePolicy selects the node"));
        } else if status.budget_waived && !confirmed {
            if let Some(change) = taints::end_quarantine(self.node, "the confirmation that admitted it does not count")
            {
                return Some(Action::Taints(change));
            }
            (status.phase, status.budget_waived) = (Phase::Suspect, false);
        } else if let Some(halt) = self.halt() {
            (status.blocker, timers.power) = (Some(halt), None);
            return self.spare(status);
        } else if status.phase == Phase::Suspect {
            // The budget limits what the controller does on its own. A machine that is off can lose nothing more.
            match self.objection() {
                Some(objection) if !confirmed => status.blocker = Some(objection),
                objection => (status.phase, status.budget_waived) = (Phase::Admitted, objection.is_some()),
            }
        } else {
            return self.prove(status, timers);
        }
        None
    }

    /// Why an episode that no person opened is to end. Once something may have been done to the node, only the label ends it.
    fn maintenance(&self, status: &NodeFenceStatus) -> Option<&'static str> {
        let has_failed = |power: &Power| power.step == PowerStep::Failed && !power.switched_off;
        let is_untouched =
            status.phase == Phase::Admitted && status.reset.is_none() && status.power.iter().all(has_failed);
        let is_ours = !self.fence.by_hand || self.fence.for_request;
        let why = self.node.maintenance(&self.view.evidence.pods);
        why.filter(|_| is_ours && (is_untouched || crate::is_excluded(&self.node.labels)))
    }

    /// Why the policy lets no node be taken out of service, whatever the proof.
    pub fn halt(&self) -> Option<Blocker> {
        match self.census.policy_despite_exclusion(self.node).map(|policy| &policy.rules)? {
            Err(error) => Some(Reason::PolicyInvalid.because(error)),
            Ok(rules) => rules.paused.then(|| Reason::Paused.because("its policy has spec.paused set")),
        }
    }

    /// Why only a confirmation can admit the node.
    fn objection(&self) -> Option<Blocker> {
        if self.fence.for_confirmation && !self.census.is_due(self.node, self.health) {
            let name = &self.fence.name;
            let message = format!(
                "confirm-off opened this episode, and no confirmation counts; power the machine off and run it again, \
                 or end the episode with: kubectl delete nodefence {name}"
            );
            return Some(Reason::NotConfirmed.because(message));
        }
        self.census.objection(self.node)
    }

    fn prove(&self, status: &mut NodeFenceStatus, timers: &mut Timers) -> Option<Action> {
        let (mut proven, mut pending, mut missing, mut is_in_reach) = (None, None, Vec::new(), false);
        for state in self.proof_states(status, timers) {
            is_in_reach |= matches!(state, ProofState::Proven(_) | ProofState::Pending(_));
            match state {
                ProofState::Refuted(claim) => {
                    status.voided.push(claim);
                    return None;
                }
                ProofState::Proven(proof) => proven = proven.or(Some(proof)),
                ProofState::Tried(wait) | ProofState::Pending(wait) => pending = pending.or(Some(wait)),
                ProofState::Absent(why) => missing.extend(Some(why).filter(|why| !why.is_empty())),
            }
        }
        let would_order = status.reset.is_none() && self.able_agent().is_some();
        let would_act = is_in_reach || pending.is_some() || would_order;
        if let Some(objection) = self.objection_to_going_on(status).filter(|_| would_act) {
            status.blocker = Some(objection);
            return None;
        }
        // Evicting without proof in reach would free nothing, and set Kubernetes' forced detach on its way.
        if is_in_reach {
            if let Some(quarantine) = self.quarantine() {
                return Some(quarantine);
            }
            status.phase = Phase::Fencing;
        }
        if let Some(job) = if proven.is_none() { self.switch_off(status, timers) } else { self.spare(status) } {
            return Some(job);
        }
        // A reset harms only a machine that runs, and that one would not have been admitted.
        if !status.budget_waived && !self.is_powering(status) {
            self.order_reset(status);
        }
        self.seal(status);
        let Some(proof) = proven else {
            let name = &self.fence.name;
            status.blocker = pending.or_else(|| self.wrong_machine(status)).or_else(|| {
                let fix = format!("power the machine off, then run: kubectl ntp confirm-off {name}");
                Some(Reason::NoProof.because(format!("{}; {fix}", missing.join("; "))))
            });
            return None;
        };
        self.take_out_of_service(status, proof)
    }

    /// Whether the node has given up its place under `maxConcurrent`.
    pub fn is_parked(&self) -> bool {
        self.fence.status.as_ref().is_some_and(|stored| !stored.holds_a_place())
    }

    /// Whether the stored status says that no proof is in reach.
    pub fn lacked_proof(&self) -> bool {
        self.fence.status.as_ref().and_then(NodeFenceStatus::waits_for) == Some(&Reason::NoProof)
    }

    /// A parked node needs a place again. One that has its place must still not cost the control plane its quorum.
    fn objection_to_going_on(&self, status: &NodeFenceStatus) -> Option<Blocker> {
        let is_under_way = status.reset.is_some() || self.is_powering(status);
        match self.is_parked() && !self.census.has_counted(self.node) {
            _ if self.has_confirmation(status) => None,
            true => self.census.objection(self.node),
            false => self.census.risk_to_quorum(self.node).filter(|_| !is_under_way),
        }
    }

    fn take_out_of_service(&self, status: &mut NodeFenceStatus, proof: Proof) -> Option<Action> {
        if self.node.ready() == Some(ConditionStatus::True) {
            status.blocker =
                Some(Reason::NodeReady.because("the node reports Ready, so it is not taken out of service"));
        } else if let Some(eviction) = self.eviction_pending() {
            status.blocker = Some(eviction);
        } else if status.stopped.as_ref().is_none_or(|stopped| *stopped != self.as_stopped() && proof != Proof::NewBoot)
        {
            // Written first, so that no sign of life after the taint can be mistaken for one before the proof.
            status.stopped = Some(self.as_stopped());
            let greeted = self.last_greeting(status).map(|at| at.to_string()).unwrap_or_default();
            if let Some(order) = &mut status.reset {
                order.greeted = greeted;
            }
        } else if taints::has(self.node, OUT_OF_SERVICE) {
            (status.phase, status.proof) = (Phase::OutOfService, proof.to_string());
        } else {
            let why = format!("proof by {proof} that it has stopped");
            return Some(Action::Taints(taints::take_out_of_service(self.node, proof, self.view.stamp, &why)));
        }
        None
    }

    /// The node's present boot and pulse.
    pub fn as_stopped(&self) -> Stopped {
        Stopped { boot_id: self.node.boot_id.to_string(), pulse: self.pulse() }
    }

    pub fn quarantine(&self) -> Option<Action> {
        taints::hold(self.node, Effect::NoExecute, "no old pod may start after a reboot").map(Action::Taints)
    }

    pub fn eviction_pending(&self) -> Option<Blocker> {
        let unevicted = self.view.evidence.pods.iter().filter(|pod| pod.evicted_by_quarantine && !pod.terminating);
        let pods = names(unevicted.map(|pod| &pod.key))?;
        let message = format!("{pods} would start again after a reboot; is the taint-eviction controller running?");
        Some(Reason::EvictionPending.because(message))
    }

    fn needs_a_request(&self) -> bool {
        self.fence.for_request || (self.rules().requests_only && !self.fence.by_hand)
    }

    fn recover(&self, status: &mut NodeFenceStatus, timers: &mut Timers) -> Option<Action> {
        let hold = duration::format(self.rules().release_after);
        if status.phase == Phase::Drained {
            self.void_if_never_off(status);
        }
        let drained = *timers.drained.get_or_insert(self.view.ended);
        status.awaits_return &= !self.health.is_healthy() && self.view.ended < drained + self.rules().return_timeout;
        match self.health {
            Health::Healthy { held: true } if status.phase == Phase::Recovering => {
                return Some(Action::Delete("the node is healthy again"));
            }
            Health::Healthy { .. } => {
                status.phase = Phase::Recovering;
                status.blocker = Some(Reason::Holding.because(format!("the node must stay healthy for {hold}")));
            }
            Health::Failing { due: true } if status.phase == Phase::Recovering && self.needs_a_request() => {
                return Some(Action::Delete("the node has failed again, and that is for a health check to report"));
            }
            // The node has run since, so no proof or confirmation of the last failure may count for this one.
            Health::Failing { due: true } if status.phase == Phase::Recovering => {
                let last = status.episode.rsplit('.').next().and_then(|number| number.parse::<u64>().ok());
                *status = self.episode(last.unwrap_or_default().wrapping_add(1));
            }
            Health::Failing { .. } => {
                status.blocker =
                    Some(Reason::NodeUnhealthy.because("waiting for the node to return, or to be deleted"));
                if status.phase == Phase::Drained {
                    return self.switch_on(status, timers);
                }
            }
        }
        None
    }
}

/// The first few items, if there are any.
pub fn names(mut items: impl Iterator<Item = impl ToString>) -> Option<String> {
    let first: Vec<String> = items.by_ref().take(3).map(|item| item.to_string()).collect();
    match items.count() {
        _ if first.is_empty() => None,
        0 => Some(first.join(", ")),
        more => Some(format!("{} and {more} more", first.join(", "))),
    }
}
