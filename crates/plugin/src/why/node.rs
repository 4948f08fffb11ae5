//! `kubectl ntp why NODE`.

use anyhow::{Context, Result};
use serde::Serialize;
use taintgate_api::keys;
use taintgate_base::{
    Text,
    taint::{Taint, TaintId},
};
use taintgate_cluster::{Client, now};
use taintgate_core::{decide::Decision, engine::Engine, facts::Node, rules::Settings};

use super::{
    gate::{self, Gate},
    is_unknown_gate,
    owners::Owners,
};
use crate::{
    Outcome,
    bypasses::Bypasses,
    early::{self, EarlyPod},
    fence::{self, Fencing},
    kept_out::{self, KeptOut},
    open,
    output::{self, BAD, Format, GOOD, Page, Report, WARN},
    snapshot::{self, Extent},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Why {
    node: Text,
    held: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    fencing: Option<Fencing>,
    gates: Vec<Gate>,
    kept_out: Vec<KeptOut>,
    early_pods: Vec<EarlyPod>,
    /// Changes to the node's taints that the operator has yet to make.
    pending: Vec<String>,
    /// The taints of gates that no policy describes.
    unknown_gates: Vec<String>,
    /// Taints under `taintgate.dev/` that no policy has.
    orphans: Vec<TaintId>,
    other_taints: Vec<String>,
    #[serde(flatten)]
    bypasses: Bypasses,
    /// The commands that would release the node, the one for a time first. Fencing ignores them.
    #[serde(skip)]
    escapes: Vec<String>,
}

pub async fn run(client: &Client, name: &str, settings: Settings, format: Option<Format>) -> Result<Outcome> {
    let mut engine = snapshot::take(client, settings.clone(), Extent::Node(name)).await?;
    let name = Text::from(name);
    if turns_on_the_cap(&engine, &name) {
        engine = snapshot::take(client, settings, Extent::Cluster).await?;
    }
    let (fencing, owners) = tokio::try_join!(fence::explain(client, &name), Owners::read(client, &name))?;
    let decided = engine.index().node(&name).map(|seen| &seen.node).zip(engine.decision(&name, now()));
    let decisions = [decided.context("the node cannot be read")?];
    let why = Why {
        early_pods: early::of_node(client, &engine, &decisions).await,
        ..explain(&engine, &decisions, fencing, &owners)
    };
    output::report(format, &why)?;
    Ok(Outcome::clear_if(!why.held))
}

/// Whether the node would take a new place under some `retaint.max`. Only the other nodes can tell if there is one.
fn turns_on_the_cap(engine: &Engine, name: &Text) -> bool {
    let record = engine.index().node(name).and_then(|seen| seen.node.record.valid());
    let placed = |policy| record.and_then(|record| record.entry(policy)).is_some_and(|entry| entry.phase.uses_budget());
    let verdicts = engine.decision(name, now()).into_iter().flat_map(|decision| decision.verdicts);
    verdicts.into_iter().any(|verdict| {
        verdict.state.is_capped()
            || (verdict.state.phase().is_some_and(|phase| phase.uses_budget()) && !placed(&verdict.gate.name))
    })
}

fn explain(engine: &Engine, decisions: &[(&Node, Decision<'_>); 1], fencing: Option<Fencing>, owners: &Owners) -> Why {
    let [(node, decision)] = decisions;
    let name = &node.name;
    let live_gates =
        || decision.verdicts.iter().filter(|verdict| !verdict.gate.policy.dry_run && !verdict.gate.dedicates());
    let ours = |id| decision.verdicts.iter().flat_map(|verdict| verdict.gate.taints()).any(|taint| taint.is(&id));
    let changes = decision.patch.iter().flat_map(|patch| &patch.changes);
    let unknown = |taint: &&Taint| is_unknown_gate(taint, node, engine.rules());
    let unknown_gates: Vec<String> = node.taints.iter().filter(unknown).map(ToString::to_string).collect();
    let orphans = decision.orphans(engine.rules(), node);
    let is_stray = |taint: &Taint| {
        orphans.contains(&taint) || decision.verdicts.iter().any(|verdict| verdict.strays.contains(taint))
    };
    let explained = |taint: &&Taint| {
        ours(taint.id())
            || taint.is_marker()
            || is_stray(taint)
            || unknown(taint)
            || (fencing.is_some() && owners.is_fencing(taint))
    };
    let other_taints = node.taints.iter().filter(|taint| !explained(taint)).map(ToString::to_string).collect();
    let gates: Vec<Gate> = decision.verdicts.iter().map(|verdict| gate::explain(engine, node, verdict)).collect();
    let fenced = fencing.is_some() || node.taints.iter().any(|taint| owners.is_fencing(taint));
    let mut escapes =
        vec![open::command(engine.rules(), Some(name)), format!("kubectl label node {name} {}=true", keys::BYPASS)];
    escapes.dedup();
    escapes.retain(|_| !fenced && gates.iter().any(Gate::holds));
    Why {
        node: node.name.clone(),
        held: fenced
            || !unknown_gates.is_empty()
            || live_gates().any(|verdict| verdict.held_since().is_some() || verdict.tainted)
            || node.taints.iter().any(is_stray),
        fencing,
        bypasses: Bypasses::of_node(engine, node),
        escapes,
        gates,
        kept_out: kept_out::find(engine, decisions),
        early_pods: Vec::new(),
        pending: changes
            .map(|change| format!("{} {}", if change.added { "add" } else { "remove" }, change.taint))
            .collect(),
        unknown_gates,
        orphans: orphans.iter().filter(|taint| !unknown(taint)).map(|taint| taint.id()).collect(),
        other_taints,
    }
}

impl Report for Why {
    fn render(&self, page: &mut Page) {
        match (self.held, self.gates.is_empty()) {
            (true, _) => page.line(0, BAD, &format!("{} is held.", self.node), ""),
            (false, false) => page.line(0, GOOD, &format!("{} is not held.", self.node), ""),
            (false, true) => page.line(0, GOOD, &format!("{} is not held:", self.node), "no policy selects it."),
        }
        self.fencing.iter().for_each(|fencing| fencing.render(page));
        self.gates.iter().for_each(|gate| gate.render(page));
        if !self.unknown_gates.is_empty() {
            page.blank();
            page.line(0, WARN, "No policy explains", &self.unknown_gates.join(", "));
            page.fix(
                2,
                &format!(
                    "if the operator runs as Nidhogg, pass its config:\nkubectl ntp why {} --config-file FILE",
                    self.node
                ),
            );
        }
        for taint in &self.orphans {
            page.blank();
            page.line(0, WARN, "No policy has the taint", &format!("{taint}, so nothing removes it"));
            page.fix(2, &format!("create its policy, or run:\nkubectl taint node {} {taint}-", self.node));
        }
        kept_out::render(&self.kept_out, page);
        early::render(&self.early_pods, page);
        if !self.pending.is_empty() {
            page.blank();
            page.text(
                0,
                &format!("The operator has yet to {}. If that lasts, run: kubectl ntp check", self.pending.join(", ")),
            );
        }
        if !self.other_taints.is_empty() {
            page.blank();
            page.text(0, &format!("Other taints: {}", self.other_taints.join(", ")));
        }
        self.bypasses.render(page);
        if let Some((first, more)) = self.escapes.split_first() {
            page.blank();
            page.text(0, &format!("To release it regardless: {first}"));
            more.iter().for_each(|command| page.text(0, &format!("Or with no end: {command}")));
        }
    }
}
