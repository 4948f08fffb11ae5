//! The agent's registration, and the order of things around it: withdraw, open, arm, withdraw, disarm.

use taintgate_api::fence::agent::{Arming, NodeFenceAgentSpec, Witness};
use taintgate_core::facts::Node;

use super::{Agent, Device, Place, witnesses::Peer};

impl Agent {
    /// Takes in the agent's Node, and the registration as it is stored.
    pub fn located(&mut self, node: &Node, stored: Option<&NodeFenceAgentSpec>) {
        self.node = Some(Place {
            uid: node.uid.to_string(),
            zone: node.labels.get("topology.kubernetes.io/zone").map(ToString::to_string).unwrap_or_default(),
            control_plane: crate::is_control_plane(&node.labels),
        });
        if stored.map(|stored| NodeFenceAgentSpec { serial: 0, ..stored.clone() }) != self.registered {
            self.registered = None;
        }
    }

    pub fn node_uid(&self) -> Option<&str> {
        self.node.as_ref().map(|place| &*place.uid)
    }

    /// The witnesses that the next arming names.
    pub fn chosen(&self) -> &[Witness] {
        self.chosen.witnesses()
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
    }

    /// The registration to write, if one is due. From here on it counts as possibly standing.
    pub fn begin_write(&mut self) -> Option<NodeFenceAgentSpec> {
        let (settings, place, orders) = (&self.settings, self.node.as_ref()?, self.orders.as_ref()?);
        let arm = self.device.filter(|_| !self.stopping && !self.chosen().is_empty());
        let witnessed = orders.iter().filter(|order| order.witnesses.contains(&settings.node));
        let wanted = NodeFenceAgentSpec {
            node_uid: place.uid.clone(),
            boot_id: settings.boot_id.clone(),
            address: if self.stopping { String::new() } else { settings.address.clone() },
            zone: place.zone.clone(),
            control_plane: place.control_plane,
            software_reboot: settings.software_reboot && !self.stopping,
            armed: arm.map(|device| Arming {
                id: format!("{:016x}.{}", settings.instance, self.chosen.revision()),
                watchdog: device.kind,
                timeout_seconds: device.timeout_seconds,
                permit_seconds: settings.permit_seconds,
                witnesses: self.chosen().to_vec(),
            }),
            acknowledged: witnessed.map(|order| order.episode.clone()).collect(),
            serial: 0,
        };
        // A fenced agent leaves its arming as it is, since the controller's timer runs on it.
        if self.fenced || self.registered.as_ref() == Some(&wanted) {
            return None;
        }
        self.registered = None;
        if let Some(arming) = wanted.armed.as_ref().filter(|arming| !self.armings.contains(arming)) {
            self.armings.push(arming.clone());
        }
        Some(wanted)
    }

    /// The write has landed, and by its precondition no earlier one still can.
    pub fn written(&mut self, registration: NodeFenceAgentSpec) {
        self.armings = registration.armed.iter().cloned().collect();
        self.registered = Some(registration);
    }

    pub fn registered(&self) -> Option<&NodeFenceAgentSpec> {
        self.registered.as_ref()
    }

    fn is_withdrawn(&self) -> bool {
        !self.fenced && self.registered.as_ref().is_some_and(|registration| registration.armed.is_none())
    }

    /// Opening a watchdog feeds it. An agent that opened it while its predecessor's arming stood could keep an
    /// isolated node alive by crashing again and again.
    pub fn may_open(&self) -> bool {
        self.device.is_none() && !self.stopping && self.is_withdrawn()
    }

    pub fn opened(&mut self, device: Device) {
        self.device = Some(device);
    }

    /// Begins an orderly stop.
    pub fn stop(&mut self) {
        self.stopping = true;
    }

    /// Whether the watchdog may be stopped and the process end.
    pub fn may_disarm(&self) -> bool {
        self.stopping && self.is_withdrawn()
    }
}
