//! The gauges that describe the cluster, which only the leader serves.

use std::{collections::BTreeMap, fmt};

use prometheus_client::encoding::DescriptorEncoder;
use taintgate_api::status::EarlyPodCounts;
use taintgate_cluster::{
    metrics::{gauge, gauges},
    now,
};
use taintgate_core::{engine::Engine, facts::index::Census};

use super::requirement;

pub fn encode(encoder: &mut DescriptorEncoder<'_>, engine: &Engine) -> fmt::Result {
    [policies, waiting, early_pods, overrides].into_iter().try_for_each(|part| part(encoder, engine))
}

fn policies(encoder: &mut DescriptorEncoder<'_>, engine: &Engine) -> fmt::Result {
    let gates = &engine.rules().gates;
    let nodes = gates.iter().flat_map(|gate| {
        let counts = engine.node_counts(&gate.name);
        [
            ("matched", counts.matched),
            ("ready", counts.ready),
            ("tainted", counts.tainted),
            ("stranded", counts.stranded),
            ("bypassed", counts.bypassed),
        ]
        .into_iter()
        .filter(|(state, _)| *state != "ready" || engine.sees(gate))
        .map(|(state, count)| ([("policy", &*gate.name), ("state", state)], i64::from(count)))
    });
    gauges(encoder, "taintgate_policy_nodes", "Nodes by state, as in the policy's status.", nodes)?;
    let conditions = gates.iter().flat_map(|gate| {
        let series = |kind, status| ([("policy", gate.name.to_string()), ("type", kind)], i64::from(status == "True"));
        engine.conditions(gate, now()).into_iter().map(move |condition| series(condition.type_, condition.status))
    });
    gauges(encoder, "taintgate_policy_condition", "Whether the policy's condition is True.", conditions)
}

fn waiting(encoder: &mut DescriptorEncoder<'_>, engine: &Engine) -> fmt::Result {
    let mut series: BTreeMap<[(&str, String); 3], i64> = BTreeMap::new();
    for gate in &engine.rules().gates {
        for (hold, nodes) in engine.hold_reasons(&gate.name) {
            let named = hold.requirement.as_ref().map(|label| requirement::value(gate, label));
            let labels = [
                ("policy", gate.name.to_string()),
                ("requirement", named.unwrap_or(requirement::POLICY.to_owned())),
                ("reason", hold.reason.to_string()),
            ];
            *series.entry(labels).or_default() += i64::from(nodes);
        }
    }
    gauges(encoder, "taintgate_policy_waiting_nodes", "Held nodes, by what they wait for.", series)
}

fn early_pods(encoder: &mut DescriptorEncoder<'_>, engine: &Engine) -> fmt::Result {
    let gates = engine.rules().gates.iter();
    let counts: Vec<_> =
        gates.filter_map(|gate| Some(([("policy", &*gate.name)], engine.early_pod_counts(gate)?))).collect();
    let series =
        |count: fn(&EarlyPodCounts) -> u32| counts.iter().map(move |(labels, pods)| (*labels, i64::from(count(pods))));
    gauges(
        encoder,
        "taintgate_early_pods",
        "Running pods that started before the requirements held.",
        series(|pods| pods.pods),
    )?;
    gauges(
        encoder,
        "taintgate_early_pods_blocked",
        "Early pods that a disruption budget keeps from eviction.",
        series(|pods| pods.blocked),
    )
}

fn overrides(encoder: &mut DescriptorEncoder<'_>, engine: &Engine) -> fmt::Result {
    let now = now();
    let active = || engine.overrides().active(now).map(|active| ([("override", &*active.name)], active));
    let spared = active().map(|(labels, active)| (labels, i64::from(engine.override_status(active, now).nodes)));
    gauges(encoder, "taintgate_override_nodes", "Nodes that would be held without the active override.", spared)?;
    let ends = active().map(|(labels, active)| (labels, active.until.0 / 1000));
    gauges(encoder, "taintgate_override_expiry_timestamp_seconds", "When the active override ends, in Unix time.", ends)
}

pub fn nodes(encoder: &mut DescriptorEncoder<'_>, census: &Census) -> fmt::Result {
    let help = "Nodes with the bypass label, failing or not.";
    gauge(encoder, "taintgate_bypass_labelled_nodes", help, census.bypass_labelled as i64)?;
    let first_ready = census.first_ready.iter().map(|(node, time)| ([("node", &**node)], time.0 / 1000));
    let help = "When all of the node's gates were first open, in Unix time.";
    gauges(encoder, "taintgate_node_first_ready_timestamp_seconds", help, first_ready)
}
