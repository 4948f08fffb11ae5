//! The phase OutOfService: waits for pods and volumes to leave, while the node may return and the taint be removed.

use taintgate_api::{
    fence::{
        CLOUD_SHUTDOWN, OUT_OF_SERVICE,
        episode::{Blocker, NodeFenceStatus, Phase, Proof, Reason},
    },
    policy::ConditionStatus,
};
use taintgate_base::text::one_line;

use super::{
    step::{Action, Case, names},
    taints,
};

impl Case<'_> {
    pub fn drain(&self, status: &mut NodeFenceStatus) -> Option<Action> {
        let (name, ready) = (&self.fence.name, self.node.ready() == Some(ConditionStatus::True));
        let proof = Proof::named(&status.proof);
        self.void_if_never_off(status);
        self.watch_for_greetings(status);
        // Nothing tells what would end a proof that this version does not know, so its taint goes and no more is done.
        let unknown = proof.is_none().then(|| {
            let message = format!(
                "this controller does not know the proof {:?}; run the version that wrote it, or start over with: \
                 kubectl delete nodefence {name}",
                one_line(&status.proof, 64)
            );
            Reason::UnknownProof.because(message)
        });
        let wrong = self.wrong_machine(status).filter(|_| proof == Some(Proof::PowerOff));
        let unfired = proof.filter(|proof| proof.is_by_timer() && status.is_void(*proof)).map(|_| {
            Reason::NodeReturned.because(format!(
                "its agent has greeted a witness since, so the watchdog did not fire; power the machine off and check its \
                 volumes, then start over with: kubectl delete nodefence {name}"
            ))
        });
        if let Some(stop) = unknown.or(wrong).or(unfired).filter(|_| !ready) {
            status.blocker = Some(stop);
            return taints::lift(self.node, false, "its proof does not count").map(Action::Taints);
        }
        let Some(remains) = self.remains() else {
            if let Some(change) = taints::lift(self.node, false, "no pod or volume is left") {
                return Some(Action::Taints(change));
            }
            status.awaits_return = !matches!(proof, Some(Proof::Confirmation | Proof::CloudShutdown));
            (status.phase, status.reset) = (Phase::Drained, None);
            return None;
        };
        if ready {
            // On a node that runs, the taint detaches volumes that are mounted. The quarantine keeps old pods away.
            if let Some(change) = taints::lift(self.node, false, "the node is back, and its kubelet cleans up") {
                return Some(Action::Taints(change));
            } else if taints::has(self.node, OUT_OF_SERVICE) {
                let message = format!(
                    "the node is Ready under an out-of-service taint that someone else added; remove it with: \
                     kubectl taint node {name} {OUT_OF_SERVICE}-"
                );
                status.blocker = Some(Reason::NodeReturned.because(message));
            } else {
                (status.phase, status.reset) = (Phase::Recovering, None);
            }
        } else if !taints::has(self.node, OUT_OF_SERVICE) {
            return proof.and_then(|proof| self.restore(status, proof));
        } else if self.has_run(status) {
            let message = format!(
                "the node has run since it was proven off, and is not Ready; keep the machine off until it is Drained, \
                 or end the episode with: kubectl delete nodefence {name}; {}",
                remains.message
            );
            status.blocker = Some(Reason::NodeReturned.because(message));
        } else {
            status.blocker = Some(remains);
        }
        None
    }

    /// A node that is Ready in the boot that was proven to have ended shows the proof wrong.
    pub fn void_if_never_off(&self, status: &mut NodeFenceStatus) {
        let same_boot = status.stopped.as_ref().is_some_and(|stopped| stopped.boot_id == *self.node.boot_id);
        let is_refuted = self.node.ready() == Some(ConditionStatus::True) && same_boot;
        if is_refuted && Proof::named(&status.proof) != Some(Proof::NewBoot) && !status.voided.contains(&status.proof) {
            status.voided.push(status.proof.clone());
        }
    }

    fn remains(&self) -> Option<Blocker> {
        let evidence = self.view.evidence;
        if let Some(pods) = names(evidence.pods.iter().filter(|pod| pod.must_leave()).map(|pod| &pod.key)) {
            return Some(Reason::PodsRemain.because(format!("waiting for Kubernetes to delete {pods}")));
        }
        let attachments = names(evidence.attachments.iter())?;
        let message =
            format!("waiting for Kubernetes and the CSI driver to remove the VolumeAttachments {attachments}");
        Some(Reason::VolumesRemain.because(message))
    }

    /// After the proof `NewBoot` it is expected to.
    fn has_run(&self, status: &NodeFenceStatus) -> bool {
        Proof::named(&status.proof) != Some(Proof::NewBoot)
            && status.stopped.as_ref().is_some_and(|stopped| *stopped != self.as_stopped())
    }

    /// Adds the taint again, on the same terms as the first time.
    fn restore(&self, status: &mut NodeFenceStatus, proof: Proof) -> Option<Action> {
        if let Some(why) = self.lapse(status, proof) {
            let name = &self.fence.name;
            let message = format!(
                "the out-of-service taint was removed, and is not added again because {why}; start over with: \
                 kubectl delete nodefence {name}; then, once the machine is off: kubectl ntp confirm-off {name}"
            );
            status.blocker = Some(Reason::TaintRemoved.because(message));
        } else if let Some(halt) = self.halt() {
            let message = format!(
                "the out-of-service taint was removed, and is added again once this is fixed: {}",
                halt.message
            );
            status.blocker = Some(Reason::TaintRemoved.because(message));
        } else if let Some(quarantine) = self.quarantine() {
            return Some(quarantine);
        } else if let Some(eviction) = self.eviction_pending() {
            status.blocker = Some(eviction);
        } else {
            let why = format!("someone removed it, and the proof by {proof} still stands");
            return Some(Action::Taints(taints::take_out_of_service(self.node, proof, self.view.stamp, &why)));
        }
        None
    }

    /// Why the proof no longer stands.
    fn lapse(&self, status: &mut NodeFenceStatus, proof: Proof) -> Option<&'static str> {
        match proof {
            _ if status.stopped.is_none() => Some("this NodeFence has not seen the proof"),
            _ if self.has_run(status) || status.is_void(proof) => Some("the node has run since it was proven off"),
            Proof::Confirmation => (!self.is_confirmed(status)).then_some("the confirmation was withdrawn"),
            Proof::CloudShutdown => {
                (!taints::has(self.node, CLOUD_SHUTDOWN)).then_some("the cloud no longer marks it shut down")
            }
            Proof::PowerOff | Proof::Watchdog | Proof::Softdog | Proof::NewBoot => None,
        }
    }
}
