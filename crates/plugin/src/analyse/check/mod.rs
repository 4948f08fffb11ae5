//! What would leave a node held, let a workload land early or mislead an autoscaler.

pub mod admission;
pub mod autoscalers;
pub mod operator;
pub mod policies;
pub mod taints;
pub mod tolerations;

use super::{Cause, Finding, Snapshot, kept_out::KeptOut};

/// All that does not concern how taintgate itself is installed.
pub fn of_gates(snapshot: &Snapshot<'_>, kept_out: &[KeptOut]) -> Vec<Finding> {
    let gates = || snapshot.rules.gates.iter();
    let mut findings: Vec<Finding> = gates().filter_map(|gate| policies::flaw(snapshot, gate)).collect();
    findings.extend(gates().flat_map(|gate| policies::idle(snapshot, gate)));
    findings
        .extend(gates().flat_map(|gate| policies::reported(snapshot, gate).chain(policies::limits(snapshot, gate))));
    findings.extend(gates().filter_map(|gate| policies::unrunnable(snapshot, gate)));
    findings.extend(tolerations::missing(snapshot));
    findings.extend(tolerations::fragile(snapshot));
    findings.extend(policies::annotations(snapshot));
    findings.extend(kept_out.iter().filter(|kept_out| kept_out.is_a_finding()).map(|kept_out| {
        let cause = if kept_out.workload.is_daemon_set() { Cause::DaemonSetKeptOut } else { Cause::PodKeptOut };
        Finding::new(&kept_out.workload, cause(kept_out.clone()), [kept_out.step.clone()])
    }));
    findings.extend(super::why::Bypasses::among(snapshot).findings());
    findings.extend(taints::stranded(snapshot));
    findings.extend(autoscalers::node_pools(snapshot));
    findings.extend(autoscalers::unready(snapshot));
    findings
}
