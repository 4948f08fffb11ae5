//! The greeting that an agent sends its witnesses every few seconds. It does three things, at no cost to the API server.
//!
//! It renews the arming: a witness remembers when each ward last held its watchdog, and says so when it acknowledges an
//! order. And it is a standing question: a read that the witness begins after it, and that shows no order for the ward,
//! is a permit from the moment of greeting. No clock but the ward's own enters into either.
//!
//! It also ends a renewal when either agent stops. A witness acknowledges no order for a ward whose renewal it has dropped,
//! so a ward that a majority has **released** cannot be proven off, and needs neither a permit nor its watchdog.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use taintgate_api::fence::agent::{Heard, Witness};
use taintgate_base::Time;

use super::{Agent, Order, ends};
use crate::Moment;

/// The wards of which most is remembered. Those that have been silent longest go first.
const WARDS: usize = 1000;

/// A moment on the clock of one process.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Token {
    instance: u64,
    sent: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Greeting {
    token: Token,
    /// The time on the node's wall clock, if the agent holds the watchdog.
    holding: Option<Time>,
    /// The same time, whether it does or not.
    #[serde(default)]
    at: Option<Time>,
    /// Whether the agent is stopping, and asks to be released.
    #[serde(default)]
    leaving: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reply {
    /// The latest greeting after which a read showed no order that concerns its sender.
    cleared: Option<Token>,
    pub control_plane: bool,
    /// The witness knows of no order for this boot, and has dropped its renewal.
    #[serde(default)]
    released: bool,
}

/// What a ward has told one witness.
#[derive(Default)]
pub(super) struct Renewal {
    /// When it last claimed to hold the watchdog.
    claimed: Moment,
    is_released: bool,
}

struct Ward {
    boot_id: String,
    token: Token,
    received: Moment,
    cleared: Option<Token>,
    held: Option<Time>,
    greeted: Option<Time>,
}

#[derive(Default)]
pub(super) struct Wards(BTreeMap<String, Ward>);

impl Wards {
    /// A ward that an order names as a witness is not cleared either, so that it reads the order itself.
    pub fn clear(&mut self, orders: &[Order], asked: Moment) {
        for (name, ward) in self.0.iter_mut().filter(|(_, ward)| ward.received < asked) {
            if !orders.iter().any(|order| order.concerns(name)) {
                ward.cleared = Some(ward.token);
            }
        }
    }

    /// When the boot that is to end last held its watchdog, unless it was released or another has greeted since.
    pub fn heard(&self, order: &Order) -> Option<Heard> {
        let ward = self.0.get(&order.node).filter(|ward| ward.boot_id == order.boot_id)?;
        let greeted = ward.greeted.as_ref().map(Time::to_string).unwrap_or_default();
        Some(Heard { episode: order.episode.clone(), at: ward.held?.to_string(), greeted })
    }
}

impl Agent {
    pub fn beat(&self) -> Duration {
        super::beat(self.settings.permit())
    }

    /// It claims the watchdog to no witness that it counts as having released it.
    pub fn greeting(&mut self, witness: &Witness, now: Moment, wall_clock: Time) -> Greeting {
        let holds = self.device.is_some() && !self.stopping && !self.is_released_by(witness);
        if holds {
            self.renewals.entry(witness.node_uid.clone()).or_default().claimed = now;
        }
        let token = Token { instance: self.settings.instance, sent: now };
        Greeting { token, holding: holds.then_some(wall_clock), at: Some(wall_clock), leaving: self.stopping }
    }

    /// Takes in a greeting as a witness.
    pub fn greeted(&mut self, node: &str, boot_id: &str, greeting: Greeting, now: Moment) -> Reply {
        let (wards, Greeting { token, holding, at, leaving }) = (&mut self.wards.0, greeting);
        if wards.len() >= WARDS && !wards.contains_key(node) {
            let oldest = wards.iter().min_by_key(|(_, ward)| ward.received).map(|(name, _)| name.clone());
            oldest.and_then(|name| wards.remove(&name));
        }
        let new =
            || Ward { boot_id: boot_id.to_owned(), token, received: now, cleared: None, held: holding, greeted: at };
        let ward = wards.entry(node.to_owned()).or_insert_with(new);
        if ward.boot_id != boot_id {
            *ward = new();
        } else if ward.token.instance != token.instance || ward.token.sent < token.sent {
            (ward.token, ward.received, ward.held, ward.greeted) = (token, now, holding.or(ward.held), at);
        }
        // One that has not read yet may have forgotten an order that it acknowledged.
        let knows_no_order = self.orders.as_ref().is_some_and(|orders| !ends(orders, node, boot_id));
        let released = (leaving || self.stopping) && knows_no_order;
        ward.held = ward.held.filter(|_| !released);
        let control_plane = self.node.as_ref().is_some_and(|node| node.control_plane);
        Reply { cleared: ward.cleared, control_plane, released }
    }

    /// Takes in a witness's reply to this greeting.
    pub fn replied(&mut self, witness: &Witness, greeting: Greeting, reply: Reply) {
        if let Some(Token { sent, .. }) = reply.cleared.filter(|token| token.instance == self.settings.instance) {
            self.inform(sent);
        }
        // A claim that was sent later may have reached the witness's successor.
        let renewal = self.renewals.entry(witness.node_uid.clone()).or_default();
        renewal.is_released = reply.released && renewal.claimed <= greeting.token.sent;
    }

    pub(super) fn is_released_by(&self, witness: &Witness) -> bool {
        self.renewals.get(&witness.node_uid).is_some_and(|renewal| renewal.is_released)
    }

    /// Whether the agent must read for itself. `spread`, from 0 to 1, keeps agents from all coming to that at once.
    pub fn must_read(&self, now: Moment, spread: f64) -> bool {
        let is_concerned = |orders: &Vec<Order>| orders.iter().any(|order| order.concerns(&self.settings.node));
        self.orders.as_ref().is_none_or(is_concerned)
            || self.failed.is_some()
            || now >= self.informed + self.settings.round().mul_f64(1.75 + 0.75 * spread)
    }
}
