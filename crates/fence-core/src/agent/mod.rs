//! Decides whether the watchdog is fed, what the agent registers, and what it tells other agents.
//!
//! The invariant: while an arming of ours may stand in the API server, the watchdog is fed only under a permit, and
//! no permit answers a question asked after half of that arming's witnesses acknowledged an order to reset us.

mod device;
mod greetings;
mod registration;
pub mod witnesses;

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use taintgate_api::fence::{
    agent::{Arming, NodeFenceAgentSpec, Standby, Witness},
    episode::NodeFenceStatus,
};

pub use self::{
    device::{Device, Quirks},
    greetings::{Greeting, Reply},
};
use crate::Moment;

/// What does not change while the process runs.
#[derive(Clone, Debug)]
pub struct Settings {
    pub node: String,
    pub boot_id: String,
    pub address: String,
    /// Tells this process's armings from those of any other.
    pub instance: u64,
    pub permit_seconds: u32,
    pub software_reboot: bool,
}

impl Settings {
    pub fn permit(&self) -> Duration {
        Duration::from_secs(self.permit_seconds.into())
    }

    pub fn round(&self) -> Duration {
        round(self.permit())
    }
}

/// The least time between two reads, and the most that one may take. A failed read and a question to the witnesses then
/// fit into what is left of a permit.
pub(crate) fn round(permit: Duration) -> Duration {
    permit / 6
}

/// The time between two greetings.
pub(crate) fn beat(permit: Duration) -> Duration {
    (round(permit) / 2).min(Duration::from_secs(4))
}

/// What the agent's Node says about it.
#[derive(Clone, Debug)]
struct Place {
    uid: String,
    zone: String,
    control_plane: bool,
    /// Whether it gives this boot's ID. Until it does, nothing says that it is this machine's.
    shows_this_boot: bool,
}

/// An order to reset a node, as a NodeFence shows it.
#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    pub node: String,
    pub boot_id: String,
    pub episode: String,
    pub witnesses: Vec<String>,
}

impl Order {
    pub fn of(node: &str, status: &NodeFenceStatus) -> Option<Self> {
        let reset = status.reset.clone()?;
        Some(Self {
            node: node.into(),
            boot_id: reset.boot_id,
            episode: status.episode.clone(),
            witnesses: reset.witnesses,
        })
    }

    fn concerns(&self, node: &str) -> bool {
        self.node == node || self.witnesses.iter().any(|witness| witness == node)
    }
}

fn ends(orders: &[Order], node: &str, boot_id: &str) -> bool {
    orders.iter().any(|order| order.node == node && order.boot_id == boot_id)
}

/// What a witness says about the asker's boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    /// A read made after the question shows no order.
    Clear,
    Fenced,
    /// The witness has no API either, and knew of no order when it last had.
    NoApi,
    /// It has not read since it started, so it may have forgotten an order that it acknowledged.
    Unknown,
}

/// What to do about the watchdog now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    Feed,
    Starve,
    /// Starve, and reboot by software: there is no watchdog, or it should have fired by now.
    Reboot,
}

pub struct Agent {
    settings: Settings,
    device: Option<Device>,
    quirks: Quirks,
    /// How often the watchdog has been opened.
    openings: u64,
    standby: Option<Standby>,
    /// The orders of the last read.
    orders: Option<Vec<Order>>,
    /// When a read failed, if none has succeeded since.
    failed: Option<Moment>,
    /// The latest moment after which some read is known to have been made, its own or a witness's.
    informed: Moment,
    wards: greetings::Wards,
    /// By the UID of the witness's Node.
    renewals: BTreeMap<String, greetings::Renewal>,
    /// Whether its Node has been deleted, which ends every arming.
    is_deleted: bool,
    permit_ends: Moment,
    fenced: bool,
    starving_since: Option<Moment>,
    stopping: bool,
    node: Option<Place>,
    chosen: witnesses::Choice,
    /// Every arming that may stand in the API server. A write whose answer was lost leaves more than one.
    armings: Vec<Arming>,
    /// Part of each arming's ID, so that none is taken for the one before a withdrawal.
    withdrawals: u64,
    /// Whether a write of its own has landed, which ended any predecessor's arming.
    has_written: bool,
    /// What is known to stand there.
    registered: Option<NodeFenceAgentSpec>,
}

impl Agent {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            device: None,
            quirks: Quirks::default(),
            openings: 0,
            standby: None,
            orders: None,
            failed: None,
            informed: Moment::ZERO,
            wards: Default::default(),
            renewals: BTreeMap::new(),
            is_deleted: false,
            permit_ends: Moment::ZERO,
            fenced: false,
            starving_since: None,
            stopping: false,
            node: None,
            chosen: Default::default(),
            armings: Vec::new(),
            withdrawals: 0,
            has_written: false,
            registered: None,
        }
    }

    /// Takes in a consistent read that began at `asked`. Reads must not overlap, or an order could be forgotten.
    pub fn read(&mut self, orders: Vec<Order>, asked: Moment) {
        // With no watchdog and no arming this process has promised nothing and can end no boot by waiting. Once the
        // order is gone it is as free as one that starts now.
        let bound = self.device.is_some() || !self.armings.is_empty();
        self.fenced = (self.fenced && bound) || ends(&orders, &self.settings.node, &self.settings.boot_id);
        self.wards.clear(&orders, asked);
        (self.orders, self.failed) = (Some(orders), None);
        self.inform(asked);
    }

    pub fn read_failed(&mut self, now: Moment) {
        self.failed = Some(now);
    }

    /// Whether a read has just failed. A witness then answers without another, or an outage would multiply the requests.
    pub fn lacks_api(&self, now: Moment) -> bool {
        self.failed.is_some_and(|failed| now < failed + self.settings.round() * 2)
    }

    fn inform(&mut self, asked: Moment) {
        self.informed = self.informed.max(asked);
        self.renew(asked);
    }

    /// Whom to ask when a read has failed.
    pub fn witnesses(&self) -> Vec<Witness> {
        let mut all = Vec::new();
        for witness in self.armings.iter().flat_map(|arming| &arming.witnesses) {
            if witness.node != self.settings.node && !all.contains(witness) {
                all.push(witness.clone());
            }
        }
        all
    }

    /// Takes in the answers so far to a question that was sent at `asked`.
    pub fn heard(&mut self, answers: &[(Witness, Answer)], asked: Moment) {
        let anyone_says = |word| answers.iter().any(|(_, answer)| *answer == word);
        let lacks_api =
            |witness: &Witness| answers.iter().any(|(who, answer)| who == witness && *answer == Answer::NoApi);
        self.fenced |= anyone_says(Answer::Fenced);
        if anyone_says(Answer::Clear) || self.has_majority(lacks_api) {
            self.renew(asked);
        }
    }

    /// Whether, in every arming, too few witnesses are left to start the timer without the agent itself, those that have
    /// released it, and those of which this is true.
    fn has_majority(&self, agrees: impl Fn(&Witness) -> bool) -> bool {
        let counts =
            |witness: &&Witness| witness.node == self.settings.node || self.is_released_by(witness) || agrees(witness);
        let is_won = |arming: &Arming| arming.witnesses.iter().filter(counts).count() * 2 > arming.witnesses.len();
        !self.armings.is_empty() && self.armings.iter().all(is_won)
    }

    fn renew(&mut self, asked: Moment) {
        self.permit_ends = self.permit_ends.max(asked + self.settings.permit());
    }

    /// Answers as a witness. `read` is the outcome of a consistent read that began after the question arrived.
    pub fn answer(&self, node: &str, boot_id: &str, read: Option<&[Order]>) -> Answer {
        match read.or(self.orders.as_deref()) {
            None => Answer::Unknown,
            Some(orders) if ends(orders, node, boot_id) => Answer::Fenced,
            Some(_) if read.is_some() => Answer::Clear,
            Some(_) => Answer::NoApi,
        }
    }

    pub fn duty(&mut self, now: Moment) -> Duty {
        if !self.fenced && (self.armings.is_empty() || now < self.permit_ends) {
            self.starving_since = None;
            return Duty::Feed;
        }
        let patience = Duration::from_secs(self.device.map_or(0, |device| 2 * u64::from(self.reset_seconds(device))));
        let overdue = now >= *self.starving_since.get_or_insert(now) + patience;
        if overdue && self.settings.software_reboot { Duty::Reboot } else { Duty::Starve }
    }

    fn reset_seconds(&self, device: Device) -> u32 {
        device.timeout_seconds.saturating_mul(1 + u32::from(self.quirks.second_expiry))
    }

    /// Whether this boot has been ordered to end. It stays so once the watchdog is open.
    pub fn is_fenced(&self) -> bool {
        self.fenced
    }

    pub fn permit_left(&self, now: Moment) -> Duration {
        if self.fenced { Duration::ZERO } else { self.permit_ends.saturating_sub(now) }
    }
}
