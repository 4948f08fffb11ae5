//! The greeting that an agent sends its witnesses every few seconds. It does two things, at no cost to the API server.
//!
//! It renews the arming: a witness remembers when each ward last held its watchdog, and says so when it acknowledges an
//! order. And it is a standing question: a read that the witness begins after it, and that shows no order for the ward,
//! is a permit from the moment of greeting. No clock but the ward's own enters into either.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use taintgate_base::Time;

use super::{Agent, Order};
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
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reply {
    /// The latest greeting after which a read showed no order that concerns its sender.
    cleared: Option<Token>,
    pub control_plane: bool,
}

struct Ward {
    boot_id: String,
    token: Token,
    received: Moment,
    cleared: Option<Token>,
    held: Option<Time>,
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

    /// When the boot that is to end last held its watchdog, unless another has greeted since.
    pub fn held(&self, order: &Order) -> Option<Time> {
        self.0.get(&order.node).filter(|ward| ward.boot_id == order.boot_id)?.held
    }
}

impl Agent {
    /// The time between two greetings.
    pub fn beat(&self) -> Duration {
        (self.settings.round() / 2).min(Duration::from_secs(4))
    }

    pub fn greeting(&self, now: Moment, wall_clock: Time) -> Greeting {
        let token = Token { instance: self.settings.instance, sent: now };
        Greeting { token, holding: self.device.map(|_| wall_clock) }
    }

    /// Takes in a greeting as a witness.
    pub fn greeted(&mut self, node: &str, boot_id: &str, greeting: Greeting, now: Moment) -> Reply {
        let (wards, Greeting { token, holding }) = (&mut self.wards.0, greeting);
        if wards.len() >= WARDS && !wards.contains_key(node) {
            let oldest = wards.iter().min_by_key(|(_, ward)| ward.received).map(|(name, _)| name.clone());
            oldest.and_then(|name| wards.remove(&name));
        }
        let new = || Ward { boot_id: boot_id.to_owned(), token, received: now, cleared: None, held: holding };
        let ward = wards.entry(node.to_owned()).or_insert_with(new);
        if ward.boot_id != boot_id {
            *ward = new();
        } else if ward.token.instance != token.instance || ward.token.sent < token.sent {
            (ward.token, ward.received, ward.held) = (token, now, holding.or(ward.held));
        }
        Reply { cleared: ward.cleared, control_plane: self.node.as_ref().is_some_and(|node| node.control_plane) }
    }

    /// Takes in a witness's reply to a greeting.
    pub fn replied(&mut self, reply: Reply) {
        if let Some(Token { sent, .. }) = reply.cleared.filter(|token| token.instance == self.settings.instance) {
            self.inform(sent);
        }
    }

    /// Whether the agent must read for itself. `spread`, from 0 to 1, keeps agents from all coming to that at once.
    pub fn must_read(&self, now: Moment, spread: f64) -> bool {
        let is_concerned = |orders: &Vec<Order>| orders.iter().any(|order| order.concerns(&self.settings.node));
        self.orders.as_ref().is_none_or(is_concerned)
            || self.failed.is_some()
            || now >= self.informed + self.settings.round().mul_f64(1.75 + 0.75 * spread)
    }
}
