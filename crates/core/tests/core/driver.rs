//! The engine's outputs, one kind at a time, as the operator's event loop takes them.

use taintgate_api::status::NodeTaintPolicyStatus;
use taintgate_base::Time;
use taintgate_core::{
    engine::{Capacity, Engine, Input, News, Output, PolicyWrites, Write},
    facts::index::Boot,
};

use super::model::START;

pub trait Driver {
    fn next_write(&mut self, now: Time) -> Option<Write>;
    fn policy_writes(&mut self, now: Time) -> PolicyWrites;
    fn undated_boots(&mut self) -> Vec<Boot>;
    fn next_pod_request(&mut self, now: Time) -> Option<Output>;
    /// All since the last call.
    fn news(&mut self) -> Vec<News>;
    /// What the policy's status is about to be.
    fn status(&mut self, policy: &str, now: Time) -> NodeTaintPolicyStatus;
}

impl Driver for Engine {
    fn next_write(&mut self, now: Time) -> Option<Write> {
        let output = self.next_output(Capacity { records: true, ..Capacity::default() }, now)?;
        let Output::WriteNode(write) = output else { panic!("{output:?}") };
        Some(write)
    }

    fn policy_writes(&mut self, now: Time) -> PolicyWrites {
        match self.next_output(Capacity { policies: true, ..Capacity::default() }, now) {
            Some(Output::WritePolicies(writes)) => writes,
            None => PolicyWrites::default(),
            Some(other) => panic!("{other:?}"),
        }
    }

    fn undated_boots(&mut self) -> Vec<Boot> {
        match self.next_output(Capacity { boots: true, ..Capacity::default() }, START) {
            Some(Output::DateBoots(boots)) => boots,
            None => Vec::new(),
            Some(other) => panic!("{other:?}"),
        }
    }

    fn next_pod_request(&mut self, now: Time) -> Option<Output> {
        self.next_output(Capacity { pods: true, ..Capacity::default() }, now)
    }

    fn news(&mut self) -> Vec<News> {
        let outputs = std::iter::from_fn(|| self.next_output(Capacity { notices: true, ..Capacity::default() }, START));
        outputs
            .map(|output| if let Output::Notify(notice) = output { notice.news } else { panic!("{output:?}") })
            .collect()
    }

    fn status(&mut self, policy: &str, now: Time) -> NodeTaintPolicyStatus {
        while !self.catch_up(now) {}
        self.handle(Input::StatusFailed(policy.into()), now);
        let written = self.policy_writes(now).statuses.into_iter().find(|write| write.policy == policy);
        written.expect("a status that differs from the stored one").status
    }
}
