//! `kubectl ntp open`: creates a NodeTaintOverride, and sees its gates open.

pub mod close;
mod release;
mod request;
mod sweep;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;
use taintgate_api::{keys, overrides::NodeTaintOverrideSpec};
use taintgate_base::{Text, Time};
use taintgate_cluster::{Client, Error, meta::Meta, now, retry::missing_rule, watch::Slim};
use taintgate_core::{
    engine::Input,
    facts::{index::Feed, overrides::Override},
    rules::Rules,
};
use taintgate_gate_client::overrides;

pub use self::request::Flags;
use self::{release::Release, sweep::Swept};
use crate::{
    Outcome,
    output::{self, BAD, BOLD, Format, GOOD, Page, Report, WARN, count, some_of},
    snapshot::{self, Extent},
};

/// The server's times are whole seconds, so a smaller difference between the clocks cannot be told.
const SKEW: Duration = Duration::from_secs(3);
/// Shorter than an operator's turn, so that an override which is closed at once opens nothing.
const LOOK_EVERY: Duration = Duration::from_millis(400);
const FAILED_LOOKS: u32 = 5;

/// The command that opens the gates of one node, or of all.
pub fn command(rules: &Rules, node: Option<&Text>) -> String {
    match (&rules.settings.nidhogg, node) {
        (None, Some(node)) => format!("kubectl ntp open --node {node} --for 1h --reason TEXT"),
        (None, None) => "kubectl ntp open --all --for 1h --reason TEXT".to_owned(),
        (Some(_), node) => format!("kubectl label node {} {}=true", node.map_or("--all", |node| node), keys::BYPASS),
    }
}

/// The policies that it opens, and that will not close again when it ends.
fn frozen(rules: &Rules, subject: &Override) -> Vec<Text> {
    let frozen = rules.gates.iter().filter(|gate| gate.fault.is_some() && !gate.dedicates());
    frozen.map(|gate| &gate.name).filter(|name| subject.names(name)).cloned().collect()
}

fn warn_of_frozen(page: &mut Page, policies: &[Text]) {
    if !policies.is_empty() {
        let rest = "A frozen policy adds no taint, so its nodes stay open after the override, until it is mended.";
        page.line(0, WARN, &format!("Frozen: {}.", some_of(policies)), rest);
    }
}

/// What is shown before anything changes.
#[derive(Serialize)]
struct Preview {
    /// For each taint, the nodes that lose it and what its policy waits for.
    taints: BTreeMap<String, (Vec<Text>, String)>,
    /// The nodes that keep a taint which no override lifts.
    stranded: Vec<Text>,
    held_by_others: BTreeMap<Text, Vec<Text>>,
    frozen: Vec<Text>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Opened {
    #[serde(rename = "override")]
    name: Text,
    until: Time,
    #[serde(flatten)]
    swept: Swept,
    stranded: Vec<Text>,
    held_by_others: BTreeMap<Text, Vec<Text>>,
    undo: String,
    /// What to do if an operator does not honour overrides.
    #[serde(skip)]
    by_label: String,
}

pub async fn run(client: &Client, flags: Flags, format: Option<Format>) -> Result<Outcome> {
    let settings = snapshot::settings(&flags.settings)?;
    let by_label = flags.by_label();
    let as_nidhogg = format!(
        "an operator with --config-file reads no NodeTaintOverride. Instead, {by_label}. If it is down, this removes \
         all of its taints: kubectl ntp cleanup --config-file FILE"
    );
    ensure!(settings.nidhogg.is_none(), "{as_nidhogg}");
    let (mut engine, (nodes, version)) =
        tokio::try_join!(snapshot::take(client, settings, Extent::Rules), snapshot::cached(client, &Feed::Nodes))?;
    nodes.into_iter().for_each(|event| engine.handle(Input::Watched(Feed::Nodes, event), now()));
    ensure!(!engine.rules().gates.is_empty(), "there is no NodeTaintPolicy, so no gate to open; {as_nidhogg}");
    let mut spec = flags.spec(&engine, now())?;
    let mut release = Release::new(engine, &spec)?;

    // The operator goes by its own clock, and this machine's may be wrong.
    let asked = now();
    let served = create(client, &spec, "?dryRun=All").await.map_err(|error| refusal(&error))?;
    let served = served.creation_timestamp.unwrap_or(asked);
    let ahead = if served.since(now()).max(asked.since(served)) > SKEW { served.0 - asked.0 } else { 0 };
    let preview = Preview {
        taints: release.by_taint(),
        stranded: release.stranded(),
        held_by_others: release.held_by_others(),
        frozen: release.frozen(),
    };
    match format {
        None => output::report(None, &preview)?,
        Some(_) => output::aside(&preview),
    }
    ensure!(
        flags.yes || output::confirmed("Workloads may land on nodes that are not ready. Go on?")?,
        "nothing was changed"
    );

    let until = (Time(now().0 + ahead) + flags.duration + Duration::from_millis(999)).second();
    spec.until.0 = until.into();
    let name = create(client, &spec, "").await.map_err(|error| refusal(&error))?.name;
    let undo = format!("kubectl ntp close {name}");
    let swept = tokio::select! {
        swept = sweep::run(client, &mut release, version) => swept?,
        why = ended(client, &name, ahead) => bail!("the override {name} {why}, so no more taints are removed"),
    };
    let Preview { stranded, held_by_others, .. } = preview;
    let opened = Opened { name, until, swept, stranded, held_by_others, undo, by_label };
    output::report(format, &opened)?;
    Ok(Outcome::clear_if(opened.swept.remaining.is_empty()))
}

/// Returns once the override is not known to be active. The server's clock is `ahead` by so many milliseconds.
async fn ended(client: &Client, name: &str, ahead: i64) -> String {
    let mut failures = 0;
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        match overrides::target().find::<overrides::Wire>(client, name).await.map(|found| found.map(Slim::shrink)) {
            Ok(Some(stored)) if stored.is_active(Time(now().0 + ahead)) => failures = 0,
            Ok(Some(_)) => return "has expired before its gates were open".to_owned(),
            Ok(None) => return "has been deleted".to_owned(),
            Err(error) if failures == FAILED_LOOKS => return format!("cannot be read ({error})"),
            Err(_) => failures += 1,
        }
    }
}

async fn create(client: &Client, spec: &NodeTaintOverrideSpec, query: &str) -> Result<Meta, Error> {
    #[derive(Deserialize)]
    struct Created {
        metadata: Meta,
    }
    let object = json!({
        "apiVersion": "taintgate.dev/v1alpha1", "kind": "NodeTaintOverride", "metadata": {"generateName": "open-"}, "spec": spec,
    });
    client
        .create(&format!("{}{query}", overrides::target().path()), &object)
        .await
        .map(|created: Created| created.metadata)
}

fn refusal(error: &Error) -> anyhow::Error {
    let fix = match error.code() {
        Some(404) => format!("; {}", overrides::target().fix(error)),
        Some(403) => {
            let rule = missing_rule(error, "taintgate.dev", "nodetaintoverrides", &["create"]);
            format!("; get the ClusterRole taintgate-on-call, or {rule}")
        }
        _ => String::new(),
    };
    anyhow!("cannot create the NodeTaintOverride: {error}{fix}")
}

impl Report for Preview {
    fn render(&self, page: &mut Page) {
        page.wrap();
        if self.taints.is_empty() && self.held_by_others.is_empty() {
            page.text(0, "These gates hold no node now. The override keeps them from closing.");
        }
        for (taint, (nodes, awaited)) in &self.taints {
            page.line(0, BOLD, taint, &format!("will go from {}: {}", count(nodes.len(), "node"), some_of(nodes)));
            if !awaited.is_empty() {
                page.text(2, &format!("held for: {awaited}"));
            }
        }
        for (policy, nodes) in &self.held_by_others {
            page.line(
                0,
                WARN,
                policy,
                &format!("will go on holding {}: {}", count(nodes.len(), "node"), some_of(nodes)),
            );
        }
        warn_of_frozen(page, &self.frozen);
        if !self.stranded.is_empty() {
            let on = format!("{}: {}", count(self.stranded.len(), "node"), some_of(&self.stranded));
            page.line(0, WARN, "A taint that no override lifts", &format!("stays on {on}. See kubectl ntp why."));
        }
    }
}

impl Report for Opened {
    fn render(&self, page: &mut Page) {
        let Swept { released, removed_directly, remaining, put_back, error } = &self.swept;
        page.wrap();
        page.blank();
        let lasts = format!("The override {} lasts until {}.", self.name, self.until);
        let held: BTreeSet<&Text> = self.held_by_others.values().flatten().collect();
        let free = released.iter().filter(|node| !held.contains(node)).count();
        page.line(0, GOOD, &format!("Released {}.", count(free, "node")), &lasts);
        if !held.is_empty() {
            let by = format!("{}: {}.", count(held.len(), "node"), some_of(self.held_by_others.keys()));
            page.line(0, WARN, "Other gates still hold", &format!("{by} Add them to --policy to open those too."));
        }
        if !remaining.is_empty() {
            page.line(0, BAD, &format!("Still held: {}:", count(remaining.len(), "node")), &some_of(remaining));
        }
        if *put_back {
            page.text(2, "The operator put the taints back, so it has not seen the override. Check its log for a missing permission.");
            page.command(2, &format!("Instead, {}", self.by_label));
        } else if *removed_directly > 0 {
            let note = "so the taints were removed directly. Until one runs, no gate closes, and nodes that join with a taint keep it.";
            page.line(0, WARN, "No operator acted,", note);
        }
        if let Some(error) = error.as_ref().filter(|_| !remaining.is_empty()) {
            page.text(2, &format!("No operator removes the taints, and this command cannot: {error}"));
        }
        page.command(0, &format!("To undo it: {}", self.undo));
    }
}
