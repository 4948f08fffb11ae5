//! The agent's registration: what it says, and which of its armings may stand.

use taintgate_api::fence::agent::{Arming, Heard, NodeFenceAgentSpec, Witness};

use super::{Agent, Place, witnesses::Peer};
use crate::controller::Node;

impl Agent {
    /// Takes in the agent's Node, and the registration as it is stored.
    pub fn located(&mut self, node: &Node, stored: Option<&NodeFenceAgentSpec>) {
        self.node = Some(Place {
            uid: node.uid.to_string(),
            zone: node.labels.get("topology.kubernetes.io/zone").map(ToString::to_string).unwrap_or_default(),
            control_plane: crate::is_control_plane(&node.labels),
            shows_this_boot: *node.boot_id == self.settings.boot_id,
        });
        self.is_deleted = false;
        if stored.map(|stored| NodeFenceAgentSpec { serial: 0, ..stored.clone() }) != self.registered {
            self.registered = None;
        }
    }

    /// Takes the word of a consistent read that the Node is gone. A proof is tied to its UID, which never returns.
    pub fn node_deleted(&mut self) {
        if !self.fenced {
            (self.node, self.registered, self.is_deleted) = (None, None, true);
            self.armings.clear();
        }
    }

    pub fn node_uid(&self) -> Option<&str> {
        self.node.as_ref().map(|place| &*place.uid)
    }

    /// The witnesses that the next arming names.
    pub fn chosen(&self) -> &[Witness] {
        self.chosen.witnesses()
    }

    /// Whom to greet: those, and the witnesses of every arming that may stand.
    pub fn to_greet(&self) -> Vec<Witness> {
        let earlier = self.witnesses().into_iter().filter(|witness| !self.chosen().contains(witness));
        self.chosen().iter().cloned().chain(earlier).collect()
    }

    /// Which of the registered agents to call, to see whether they can be witnesses.
    pub fn candidates(&self, peers: Vec<Peer>) -> Vec<Peer> {
        self.chosen.shortlist(&self.settings.node, peers)
    }

    /// Takes in the candidates, each with whether it answered.
    pub fn called(&mut self, candidates: &[(Peer, bool)]) {
        // While a change of witnesses is in doubt, a further one would only add a majority to be won.
        if self.armings.len() < 2 {
            self.chosen.revise(candidates);
        }
        let named = self.witnesses();
        let is_needed =
            |uid: &String| named.iter().chain(self.chosen.witnesses()).any(|witness| witness.node_uid == *uid);
        self.renewals.retain(|uid, _| is_needed(uid));
    }

    /// The registration to write, if one is due. From here on it counts as possibly standing.
    pub fn begin_write(&mut self) -> Option<NodeFenceAgentSpec> {
        let (settings, place, orders) = (&self.settings, self.node.as_ref()?, self.orders.as_ref()?);
        let may_arm = !self.stopping && self.standby.is_none() && place.shows_this_boot && !self.quirks.is_unfit;
        let arm = self.device.filter(|_| may_arm && !self.chosen().is_empty());
        // An order is acknowledged only with a renewal, which is what lets a release hold across a restart.
        let witnessed = orders.iter().filter(|order| order.witnesses.contains(&settings.node));
        let heard: Vec<Heard> = witnessed.filter_map(|order| self.wards.heard(order)).collect();
        // The agent never acknowledges its own order, so as a witness it always votes for staying up.
        let itself =
            || Witness { node: settings.node.clone(), node_uid: place.uid.clone(), address: settings.address.clone() };
        let tie_breaker = self.chosen().len().is_multiple_of(2).then(itself);
        // Whoever waits for it to stand by is waiting for the watchdog to be stopped.
        let is_stopped = self.device.is_none() || self.quirks.nowayout;
        let wanted = NodeFenceAgentSpec {
            node_uid: place.uid.clone(),
            boot_id: settings.boot_id.clone(),
            address: if self.stopping { String::new() } else { settings.address.clone() },
            zone: place.zone.clone(),
            control_plane: place.control_plane,
            software_reboot: settings.software_reboot && !self.stopping,
            armed: arm.map(|device| Arming {
                id: format!("{:016x}.{}.{}", settings.instance, self.withdrawals, self.chosen.revision()),
                watchdog: device.kind,
                timeout_seconds: device.timeout_seconds,
                reset_seconds: Some(self.reset_seconds(device)),
                permit_seconds: settings.permit_seconds,
                witnesses: self.chosen().iter().cloned().chain(tie_breaker).collect(),
            }),
            standby: self.standby.filter(|_| is_stopped),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            acknowledged: heard.iter().map(|heard| heard.episode.clone()).collect(),
            heard,
            serial: 0,
        };
        // A fenced agent leaves its arming as it is, since the controller's timer runs on it.
        if self.fenced || self.registered.as_ref() == Some(&wanted) {
            return None;
        }
        self.registered = None;
        self.withdrawals += u64::from(wanted.armed.is_none());
        if let Some(arming) = wanted.armed.as_ref().filter(|arming| !self.armings.contains(arming)) {
            self.armings.push(arming.clone());
        }
        Some(wanted)
    }

    /// The write has landed, and by its precondition no earlier one still can.
    pub fn written(&mut self, registration: NodeFenceAgentSpec) {
        self.armings = registration.armed.iter().cloned().collect();
        (self.registered, self.has_written) = (Some(registration), true);
    }

    pub fn registered(&self) -> Option<&NodeFenceAgentSpec> {
        self.registered.as_ref()
    }
}
