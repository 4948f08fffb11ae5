//! Why a node is held, and why a taint comes or goes.

use std::fmt;

use taintgate_api::keys;
use taintgate_base::{Text, Time};

use super::{Opening, State, Verdict};
use crate::rules::{Fault, need::Reason};

/// Why a held node is held.
#[derive(Clone, Debug, PartialEq)]
pub enum WaitsFor {
    Policy(Fault),
    /// One for each awaited requirement that is not met. There is at least one.
    Requirements(Vec<Reason>),
    /// With its end.
    ReleaseDelay(Option<Time>),
}

impl WaitsFor {
    /// As the status spells it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Policy(fault) => fault.reason(),
            Self::Requirements(reasons) => reasons[0].name(),
            Self::ReleaseDelay(_) => "ReleaseDelay",
        }
    }
}

impl fmt::Display for WaitsFor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Policy(fault) => fault.fmt(f),
            Self::Requirements(reasons) => {
                let mut messages: Vec<String> = reasons.iter().map(ToString::to_string).collect();
                messages.dedup();
                f.write_str(&messages.join("; "))
            }
            Self::ReleaseDelay(end) => {
                f.write_str("every requirement is met; releaseDelay ends")?;
                end.iter().try_for_each(|end| write!(f, " at {}", end.second()))
            }
        }
    }
}

/// Why a taint comes or goes.
#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    Waiting(WaitsFor),
    Rebooted(WaitsFor),
    Dedicated,
    /// The gate stays closed with another taint.
    Replaced,
    Ready,
    NothingAwaited,
    NotSelected,
    /// Its policy is gone, or has become a dry run.
    Unenforced,
    /// By this override, or else by the label.
    Bypassed(Option<Text>),
    TimedOut(WaitsFor),
    /// A requirement fails, but the mode or the limits on re-tainting spare the node.
    Spared,
}

impl Cause {
    /// Why the gate is as it is.
    pub(super) fn of(verdict: &Verdict<'_>, just_rebooted: bool) -> Self {
        match verdict.state {
            State::Outside => Self::NotSelected,
            State::Dedicated => Self::Dedicated,
            State::Held(..) if just_rebooted => Self::Rebooted(verdict.waits_for()),
            State::Held(..) | State::Frozen(..) => Self::Waiting(verdict.waits_for()),
            State::Ready => Self::Ready,
            State::Open(_, Opening::NothingAwaited) => Self::NothingAwaited,
            State::Open(_, Opening::Bypassed) => Self::bypassed(verdict),
            State::Open(_, Opening::TimedOut) => Self::TimedOut(verdict.waits_for()),
            State::Open(_, Opening::Startup | Opening::Doubt | Opening::Brief | Opening::Capped) => Self::Spared,
        }
    }

    pub(super) fn bypassed(verdict: &Verdict<'_>) -> Self {
        Self::Bypassed(verdict.bypass.overrides.first().cloned())
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Waiting(awaited) => awaited.fmt(f),
            Self::Rebooted(awaited) => write!(f, "the node rebooted; {awaited}"),
            Self::Dedicated => f.write_str("the node is dedicated"),
            Self::Replaced => f.write_str("the policy now uses another taint"),
            Self::Ready => f.write_str("every requirement is met"),
            Self::NothingAwaited => f.write_str("nothing is awaited on this node"),
            Self::NotSelected => f.write_str("the node is not selected"),
            Self::Unenforced => f.write_str("no policy enforces it any more"),
            Self::Bypassed(Some(name)) => write!(f, "the NodeTaintOverride {name} opens the gate"),
            Self::Bypassed(None) => write!(f, "the node is labelled {}=true", keys::BYPASS),
            Self::TimedOut(awaited) => write!(f, "the timeout has passed, although {awaited}"),
            Self::Spared => f.write_str("the node is running"),
        }
    }
}
