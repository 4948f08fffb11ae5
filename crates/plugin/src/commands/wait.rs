//! `kubectl ntp wait`: follows the cluster until the gates in question are open.

use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use serde::Serialize;
use taintgate_api::duration;
use taintgate_base::{Text, text::one_line};
use taintgate_cluster::{Client, now};
use taintgate_core::{
    decide::{Decision, Owner, Verdict},
    engine::{Engine, Input},
    facts::Node,
    rules::Gate,
};
use taintgate_gate_client::{
    settings::SettingsFlags,
    watches::{Numbered, Watches},
};
use tokio::{sync::mpsc, time::Instant};

use crate::{
    Outcome,
    analyse::decisions,
    output::{self, Format},
    read::{
        Subject,
        engine::{self, Extent},
    },
    render::{BAD, GOOD, Page, Report},
};

const REFRESH: Duration = Duration::from_millis(250);
const WAITING_SHOWN: usize = 20;

#[derive(Args)]
pub struct Flags {
    /// node/NAME, which need not exist yet, or policy/NAME. A bare name is a node's, unless only a policy has it
    /// [default: every policy]
    target: Option<String>,

    /// How long to wait; 0 looks once
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = duration::parse)]
    timeout: Duration,

    #[command(flatten)]
    settings: SettingsFlags,
}

enum Target {
    Node(Text),
    Policy(Text),
    All,
}

/// Counts gates for a node, and nodes for policies.
#[derive(Serialize)]
struct Progress {
    target: String,
    released: bool,
    open: usize,
    total: usize,
    waiting: Vec<String>,
}

pub async fn run(client: &Client, flags: Flags, format: Option<Format>) -> Result<Outcome> {
    let started = Instant::now();
    let mut engine = engine::take(client, engine::settings(&flags.settings)?, Extent::Cluster).await?;
    engine.handle(Input::Leading(false), now());
    let target = target(flags.target.as_deref(), &engine)?;
    let (sender, mut events) = mpsc::channel::<Numbered>(256);
    let mut watches = Watches::new(client.clone(), sender, Default::default());
    let (sender, mut overrides) = mpsc::channel(256);
    if engine.rules().settings.nidhogg.is_none() {
        tokio::spawn(taintgate_gate_client::overrides::follow(client.clone(), sender, |event| event, || ()));
    }
    let bar = output::progress_bar()?;
    let mut progress = measure(&target, &engine);
    while !progress.released && started.elapsed() < flags.timeout {
        bar.set_length(progress.total as u64);
        bar.set_position(progress.open as u64);
        bar.set_message(one_line(progress.waiting.first().map_or("", String::as_str), 300));
        watches.follow(&engine.index().feeds().collect::<Vec<_>>());
        let refresh = Instant::now() + REFRESH;
        while Instant::now() < refresh
            && let Ok(Some((watch, event))) = tokio::time::timeout_at(refresh, events.recv()).await
        {
            watches
                .feed(watch)
                .into_iter()
                .for_each(|feed| engine.handle(Input::Watched(feed.clone(), event.clone()), now()));
        }
        while let Ok(event) = overrides.try_recv() {
            engine.handle(Input::Override(event), now());
        }
        while !engine.catch_up(now()) {}
        if engine.index().feeds().all(|feed| engine.index().is_current(feed)) {
            progress = measure(&target, &engine);
        }
    }
    bar.finish_and_clear();
    output::report(format, &progress)?;
    Ok(Outcome::clear_if(progress.released))
}

fn target(written: Option<&str>, engine: &Engine) -> Result<Target> {
    let Some(written) = written else { return Ok(Target::All) };
    let is_policy = |name: &Text| engine.rules().gate(name).is_some();
    Ok(match Subject::parse(written) {
        Ok(Subject::Node(name))
            if !written.contains('/') && is_policy(&name) && engine.index().node(&name).is_none() =>
        {
            Target::Policy(name)
        }
        Ok(Subject::Node(name)) => Target::Node(name),
        Ok(Subject::Policy(name)) if is_policy(&name) => Target::Policy(name),
        Ok(Subject::Policy(name)) => bail!("there is no policy {name:?}; see `kubectl get ntp`"),
        Ok(Subject::Pod(_)) | Err(_) => bail!("cannot wait for {written:?}; write node/NAME or policy/NAME"),
    })
}

fn is_gate(gate: &Gate) -> bool {
    !gate.policy.dry_run && !gate.dedicates()
}

/// Whether the verdict has a say on whether its node is released.
fn counts(verdict: &Verdict<'_>) -> bool {
    is_gate(verdict.gate) || !verdict.strays.is_empty()
}

/// What keeps this gate closed. A node that should be held counts as held before the operator has got to it.
fn obstacle(verdict: &Verdict<'_>) -> Option<String> {
    match (verdict, &verdict.strays[..]) {
        (_, [taint, ..]) => Some(format!("{taint} is stranded there")),
        _ if verdict.held_since().is_some() => Some(verdict.waits_for().to_string()),
        (Verdict { tainted: true, .. }, _) => Some("the operator has yet to remove the taint".to_owned()),
        _ => None,
    }
}

fn orphans(engine: &Engine, node: &Node, decision: &Decision<'_>) -> Vec<String> {
    let unowned =
        decision.owners(engine.rules(), node).filter(|(_, owner)| matches!(owner, Owner::Orphan | Owner::UnknownGate));
    unowned.map(|(taint, _)| format!("no policy has {taint}, so nothing removes it")).collect()
}

fn measure(target: &Target, engine: &Engine) -> Progress {
    let (name, steps): (String, Vec<Option<String>>) = match target {
        Target::Node(node) => {
            let step = |verdict: &Verdict<'_>| obstacle(verdict).map(|why| format!("{}: {why}", verdict.gate.name));
            let steps = engine.index().node(node).zip(engine.decision(node, now())).map(|(seen, decision)| {
                let gates = decision.verdicts.iter().filter(|verdict| counts(verdict)).map(step);
                gates.chain(orphans(engine, &seen.node, &decision).into_iter().map(Some)).collect()
            });
            (format!("node/{node}"), steps.unwrap_or_else(|| vec![Some("the node does not exist yet".to_owned())]))
        }
        Target::Policy(policy) => (format!("policy/{policy}"), node_steps(engine, Some(policy))),
        Target::All => ("every policy".to_owned(), node_steps(engine, None)),
    };
    let total = steps.len();
    let waiting: Vec<String> = steps.into_iter().flatten().collect();
    let open = total - waiting.len();
    Progress {
        target: name,
        released: open == total,
        open,
        total,
        waiting: waiting.into_iter().take(WAITING_SHOWN).collect(),
    }
}

/// One step for each node of a policy or of all, and one for each of them that is frozen, which opens nothing.
fn node_steps(engine: &Engine, policy: Option<&Text>) -> Vec<Option<String>> {
    let is_chosen = |gate: &Gate| policy.is_none_or(|policy| gate.name == *policy);
    let faults = (engine.rules().gates.iter().filter(|gate| is_gate(gate) && is_chosen(gate)))
        .filter_map(|gate| Some(Some(format!("{}: {}", gate.name, gate.flaw()?))));
    let nodes = decisions(engine, now()).into_iter().filter_map(|(node, decision)| {
        let verdicts = decision.verdicts.iter().filter(|verdict| is_chosen(verdict.gate) && counts(verdict));
        let gates =
            verdicts.filter(|verdict| verdict.matched() || verdict.tainted || !verdict.strays.is_empty()).map(obstacle);
        let orphans = orphans(engine, node, &decision).into_iter().filter(|_| policy.is_none()).map(Some);
        Some(gates.chain(orphans).reduce(Option::or)?.map(|why| format!("{}: {why}", node.name)))
    });
    faults.chain(nodes).collect()
}

impl Report for Progress {
    fn render(&self, page: &mut Page) {
        match self.released {
            true => page.line(0, GOOD, &format!("{} is released.", self.target), ""),
            false => page.line(
                0,
                BAD,
                &format!("Timed out waiting for {}:", self.target),
                &format!("{} of {} open.", self.open, self.total),
            ),
        }
        self.waiting.iter().for_each(|line| page.text(2, line));
    }
}
