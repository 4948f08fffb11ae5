//! `kubectl ntp open`: creates a NodeTaintOverride, and sees its gates open.

mod release;
mod request;
mod sweep;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Result, anyhow, bail, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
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
    output::{self, Format},
    read::{
        self,
        engine::{self, Extent},
    },
    render::{BAD, BOLD, GOOD, Page, Report, WARN, count, nodes, some_of},
};

/// The server's times are whole seconds, so a smaller difference between the clocks cannot be told.
const SKEW: Duration = Duration::from_secs(3);
/// Shorter than an operator's turn, so that an override which is closed at once opens nothing.
const LOOK_EVERY: Duration = Duration::from_millis(400);
const FAILED_LOOKS: u32 = 5;
/// How old the Event of a denial may be.
const RECENT: Duration = Duration::from_secs(15 * 60);

/// The policies that it opens, and that will not close again when it ends.
pub(super) fn frozen(rules: &Rules, subject: &Override) -> Vec<Text> {
    let frozen = rules.gates.iter().filter(|gate| gate.fault.is_some() && !gate.dedicates());
    frozen.map(|gate| &gate.name).filter(|name| subject.names(name)).cloned().collect()
}

pub(super) fn warn_of_frozen(page: &mut Page, policies: &[Text]) {
    if !policies.is_empty() {
        let rest = "A frozen policy adds no taint, so its nodes stay open after the override, until it is fixed.";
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
    /// For each policy at its `retaint.max`, the failing nodes that may be tainted in place of those that it opens.
    next_in_line: BTreeMap<Text, Vec<Text>>,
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
    /// What the API server said when it refused the operator's write.
    denial: Option<String>,
    /// What to do if an operator does not honour overrides.
    #[serde(skip)]
    by_label: String,
}

pub async fn run(client: &Client, flags: Flags, format: Option<Format>) -> Result<Outcome> {
    let settings = engine::settings(&flags.settings)?;
    let by_label = flags.by_label();
    let as_nidhogg = format!(
        "an operator with --config-file reads no NodeTaintOverride. Instead, {by_label}. If it is down, this removes \
         all of its taints: kubectl ntp cleanup --config-file FILE"
    );
    ensure!(settings.nidhogg.is_none(), "{as_nidhogg}");
    let (mut engine, (listed, version)) =
        tokio::try_join!(engine::take(client, settings, Extent::Rules), engine::cached(client, &Feed::Nodes))?;
    listed.into_iter().for_each(|event| engine.handle(Input::Watched(Feed::Nodes, event), now()));
    ensure!(!engine.rules().gates.is_empty(), "there is no NodeTaintPolicy, so no gate to open; {as_nidhogg}");
    let mut spec = flags.spec(&engine, now())?;
    let mut release = Release::new(engine, &spec)?;

    let (user, ahead) = tokio::join!(read::user(client), server_clock(client));
    let ahead = ahead.map_err(|error| refusal(&error))?;
    let preview = Preview {
        taints: release.by_taint(),
        stranded: release.stranded(),
        held_by_others: release.held_by_others(),
        frozen: release.frozen(),
        next_in_line: release.next_in_line(client).await,
    };
    match format {
        None => output::report(None, &preview)?,
        Some(_) => anstream::eprint!("{}", Page::of(&preview)),
    }
    output::confirm(flags.yes, "Workloads may land on nodes that are not ready.")?;

    let until = (Time(now().0 + ahead) + flags.duration + Duration::from_millis(999)).second();
    spec.until.0 = until.into();
    let Meta { name, creation_timestamp, .. } =
        create(client, &spec, &user, "").await.map_err(|error| refusal(&error))?;
    let undo = format!("kubectl ntp close {name}");
    let swept = tokio::select! {
        swept = sweep::run(client, &mut release, version) => swept?,
        why = ended(client, &name, ahead) => bail!("the override {name} {why}, so no more taints are removed"),
    };
    let Preview { stranded, held_by_others, .. } = preview;
    let is_unserved = swept.removed_directly > 0 || !swept.remaining.is_empty();
    let denial = if is_unserved { denial(client, &swept, creation_timestamp).await } else { None };
    let opened = Opened { name, until, swept, stranded, held_by_others, undo, denial, by_label };
    output::report(format, &opened)?;
    Ok(Outcome::clear_if(opened.swept.remaining.is_empty()))
}

/// By how many milliseconds the API server's clock is ahead. The operator goes by the cluster's time, and this
/// machine's may be wrong. It asks with a dry run, which also shows whether the user may create an override.
pub(super) async fn server_clock(client: &Client) -> Result<i64, Error> {
    let (asked, reason) = (now(), "a dry run".to_owned());
    let spec = NodeTaintOverrideSpec {
        policies: Vec::new(),
        nodes: Vec::new(),
        node_selector: None,
        all_nodes: true,
        until: meta::Time(asked.into()),
        reason,
    };
    let served = create(client, &spec, "", "?dryRun=All").await?.creation_timestamp.unwrap_or(asked);
    Ok(if served.since(now()).max(asked.since(served)) > SKEW { served.0 - asked.0 } else { 0 })
}

/// What an operator has reported of one of these nodes. It reports a denial once, so an older Event may be the one.
async fn denial(client: &Client, swept: &Swept, opened: Option<Time>) -> Option<String> {
    let events = read::events(client, "default", "reason=WriteDenied".to_owned()).await.ok()?;
    let is_concerned = |node: &Text| swept.released.contains(node) || swept.remaining.contains(node);
    let latest = events
        .into_iter()
        .filter(|event| is_concerned(&event.involved_object.name))
        .max_by_key(|event| event.last_timestamp)?;
    let is_recent = latest.last_timestamp.zip(opened).is_none_or(|(at, opened)| opened.since(at) < RECENT);
    is_recent.then_some(latest.message)
}

/// Returns once the override is not known to be active. The server's clock is `ahead` by so many milliseconds.
async fn ended(client: &Client, name: &str, ahead: i64) -> String {
    let mut failures = 0;
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        match overrides::target().find::<overrides::Wire>(client, name).await.map(|found| found.map(Slim::shrink)) {
            Ok(Some(stored)) if stored.is_active(Time(now().0 + ahead)) => failures = 0,
            Ok(Some(_)) => return "has ended before its gates were open".to_owned(),
            Ok(None) => return "has been deleted".to_owned(),
            Err(error) if failures == FAILED_LOOKS => return format!("cannot be read ({error})"),
            Err(_) => failures += 1,
        }
    }
}

async fn create(client: &Client, spec: &NodeTaintOverrideSpec, user: &str, query: &str) -> Result<Meta, Error> {
    #[derive(Deserialize)]
    struct Created {
        metadata: Meta,
    }
    let object = json!({
        "apiVersion": "taintgate.dev/v1alpha1", "kind": "NodeTaintOverride", "spec": spec,
        "metadata": {"generateName": "open-", "annotations": {keys::OPENED_BY: user}},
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
        if self.taints.is_empty() && self.held_by_others.is_empty() {
            page.text(0, "These gates hold no node now. The override keeps them from closing.");
        }
        for (taint, (names, awaited)) in &self.taints {
            page.line(0, BOLD, taint, &format!("will go from {}", nodes(names)));
            if !awaited.is_empty() {
                page.text(2, &format!("held for: {awaited}"));
            }
        }
        for (policy, names) in &self.held_by_others {
            page.line(0, WARN, policy, &format!("will go on holding {}", nodes(names)));
        }
        for (policy, names) in &self.next_in_line {
            let rest = format!(
                "Each node that you open makes room to taint another that fails, among {}. Open those too to prevent that.",
                nodes(names)
            );
            page.line(0, WARN, &format!("{policy} is at its retaint.max."), &rest);
        }
        warn_of_frozen(page, &self.frozen);
        if !self.stranded.is_empty() {
            page.line(
                0,
                WARN,
                "A taint that no override lifts",
                &format!("stays on {}. See kubectl ntp why.", nodes(&self.stranded)),
            );
        }
    }
}

impl Report for Opened {
    fn render(&self, page: &mut Page) {
        let Swept { released, removed_directly, remaining, put_back, error } = &self.swept;
        page.blank();
        let lasts = format!("The override {} lasts until {}.", self.name, self.until);
        let held: BTreeSet<&Text> = self.held_by_others.values().flatten().collect();
        let free = released.iter().filter(|node| !held.contains(node)).count();
        page.line(0, GOOD, &format!("Released {}.", count(free, "node")), &lasts);
        if !held.is_empty() {
            let by = format!("{}, by {}.", count(held.len(), "node"), some_of(self.held_by_others.keys()));
            page.line(0, WARN, "Held by other policies:", &format!("{by} To open those too, add them to --policy."));
        }
        if !remaining.is_empty() {
            page.line(0, BAD, &format!("Still held: {}:", count(remaining.len(), "node")), &some_of(remaining));
        }
        if *put_back {
            page.text(2, "The operator put the taints back, so it has not seen the override. Check its log for a missing permission.");
            page.command(2, &format!("Instead, {}", self.by_label));
        } else if let Some(denial) = &self.denial {
            let done = if *removed_directly > 0 { "so this command removed them." } else { "and they stay." };
            page.line(
                0,
                WARN,
                "The operator was not allowed to remove the taints,",
                &format!("{done} It reported: {denial}"),
            );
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
