//! The watchdog's life: when it is opened, and when it may be stopped again.

use taintgate_api::fence::agent::{Standby, WatchdogKind};

use super::Agent;

/// An open watchdog.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Device {
    pub kind: WatchdogKind,
    pub timeout_seconds: u32,
}

/// How a watchdog differs from the usual one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Quirks {
    /// It may reset only when its timeout has run out twice.
    pub second_expiry: bool,
    /// It cannot be stopped.
    pub nowayout: bool,
    /// It is fed, and never armed.
    pub is_unfit: bool,
}

impl Agent {
    /// Says why no policy can fence the node now, or that one can.
    pub fn stand_by(&mut self, why: Option<Standby>) {
        self.standby = why;
    }

    fn is_withdrawn(&self) -> bool {
        !self.fenced && ((self.has_written && self.armings.is_empty()) || self.is_deleted)
    }

    /// Opening a watchdog feeds it. An agent that opened it while its predecessor's arming stood could keep an
    /// isolated node alive by crashing again and again.
    ///
    /// One that stands by still opens it once: a predecessor may have left it running.
    pub fn may_open(&self) -> bool {
        let is_wanted = self.openings == 0 || (self.standby.is_none() && !self.is_deleted);
        self.device.is_none() && !self.stopping && self.is_withdrawn() && is_wanted
    }

    pub fn opened(&mut self, device: Device) {
        (self.device, self.openings) = (Some(device), self.openings + 1);
    }

    /// Call with [`Self::opened`].
    pub fn has_quirks(&mut self, quirks: Quirks) {
        self.quirks = quirks;
    }

    /// Whether the watchdog is to be stopped while the process goes on.
    pub fn may_close(&self) -> bool {
        let is_needless = self.standby.is_some() || self.is_deleted;
        self.device.is_some() && !self.quirks.nowayout && is_needless && self.is_withdrawn()
    }

    pub fn closed(&mut self) {
        self.device = None;
    }

    /// Begins an orderly stop.
    pub fn stop(&mut self) {
        self.stopping = true;
    }

    /// Whether the watchdog may be stopped and the process end: the registration is withdrawn, or else a majority of the
    /// witnesses has released the agent.
    pub fn may_disarm(&self) -> bool {
        self.stopping && (self.is_withdrawn() || (!self.fenced && self.has_majority(|_| false)))
    }

    /// Whether a watchdog has been opened, and which quirks it had.
    pub fn quirks(&self) -> Option<Quirks> {
        (self.openings > 0).then_some(self.quirks)
    }
}
