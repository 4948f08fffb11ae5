//! Where a node stands with one gate. Each variant carries what is true of it, and nothing else.

use taintgate_base::Time;

use crate::facts::record::Phase;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// The policy does not select the node.
    Outside,
    /// Tainted by mode `Always`.
    Dedicated,
    Held(Hold, HoldTimes),
    /// The requirements are met, and the gate is open.
    Ready,
    /// The gate is open all the same.
    Open(Past, Opening),
    /// The policy is frozen, so the node keeps its phase and its taint.
    Frozen(Option<Phase>, Option<HoldTimes>),
}

/// The kinds of hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// The gate has not opened in this boot.
    First,
    /// The same with a `NoExecute` taint, on a node that may have workloads.
    Evicting,
    /// The gate had opened, or the node was running before it came.
    Again,
    /// The effect was edited to `NoExecute`. The node keeps its milder taint until the limits allow that one.
    Milder { capped: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HoldTimes {
    pub since: Time,
    /// When `releaseDelay` ends, if the node waits for nothing else.
    pub release_at: Option<Time>,
    /// Whether the timeout has passed.
    pub stalled: bool,
}

/// What an open gate remembers of this boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Past {
    Unrecorded,
    Pending,
    Released,
    TimedOut,
}

/// Why a gate is open although its requirements are not known to have held for long enough.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Opening {
    NothingAwaited,
    Bypassed,
    TimedOut,
    /// Mode `Startup` holds a node once in each boot.
    Startup,
    /// Nothing is known to fail.
    Doubt,
    /// The failure has not lasted for `retaint.after`.
    Brief,
    /// `retaint.max` is reached.
    Capped,
}

impl State {
    /// What the record says of it.
    pub fn phase(self) -> Option<Phase> {
        match self {
            Self::Outside | Self::Open(Past::Unrecorded, _) => None,
            Self::Dedicated => Some(Phase::Dedicated),
            Self::Held(Hold::First | Hold::Milder { .. }, _) => Some(Phase::Held),
            Self::Held(Hold::Evicting, _) => Some(Phase::Evicting),
            Self::Held(Hold::Again, _) => Some(Phase::Retainted),
            Self::Ready | Self::Open(Past::Released, _) => Some(Phase::Released),
            Self::Open(Past::Pending, _) => Some(Phase::Pending),
            Self::Open(Past::TimedOut, _) => Some(Phase::TimedOut),
            Self::Frozen(phase, _) => phase,
        }
    }

    /// The wait, if the gate is closed.
    pub fn hold_times(self) -> Option<HoldTimes> {
        match self {
            Self::Held(_, times) => Some(times),
            Self::Frozen(_, times) => times,
            Self::Outside | Self::Dedicated | Self::Ready | Self::Open(..) => None,
        }
    }

    /// Whether the mode or the limits on re-tainting keep the taint away.
    pub fn is_spared(self) -> bool {
        matches!(self, Self::Open(_, Opening::Startup | Opening::Doubt | Opening::Brief | Opening::Capped))
    }

    /// Whether only `retaint.max` keeps the taint away.
    pub fn is_capped(self) -> bool {
        matches!(self, Self::Open(_, Opening::Capped) | Self::Held(Hold::Milder { capped: true }, _))
    }
}
