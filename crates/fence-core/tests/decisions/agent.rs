//! An order that goes away before the node is reset.

use std::time::Duration;

use taintgate_api::{fence::agent::WatchdogKind, policy::ConditionStatus};
use taintgate_fence_core::agent::{Agent, Device, Duty, Order, Settings};

use crate::bench::node;

/// An agent that has seen an order for its boot come and go.
fn reprieved(device: Option<Device>) -> Agent {
    let mut agent = Agent::new(Settings {
        node: "n0".into(),
        boot_id: "first".into(),
        address: "n0".into(),
        instance: 0,
        permit_seconds: 6,
        software_reboot: false,
    });
    agent.located(&node("n0", ConditionStatus::True), None);
    device.into_iter().for_each(|device| agent.opened(device));
    let order = Order { node: "n0".into(), boot_id: "first".into(), episode: "1".into(), witnesses: Vec::new() };
    agent.read(vec![order], Duration::ZERO);
    assert!(agent.is_fenced() && agent.begin_write().is_none());
    agent.read(Vec::new(), Duration::ZERO);
    agent
}

#[test]
fn an_agent_that_has_opened_no_watchdog_starts_over() {
    let mut agent = reprieved(None);
    assert!(!agent.is_fenced() && !agent.may_open());
    let withdrawal = agent.begin_write().unwrap();
    agent.written(withdrawal);
    assert!(agent.may_open());
}

#[test]
fn an_agent_with_a_watchdog_never_feeds_it_again() {
    let mut agent = reprieved(Some(Device { kind: WatchdogKind::Hardware, timeout_seconds: 2 }));
    assert_eq!(agent.duty(Duration::ZERO), Duty::Starve);
}
