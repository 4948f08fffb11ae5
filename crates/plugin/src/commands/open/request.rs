//! What `open` is asked for, as an override's spec.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::{ArgGroup, Args};
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use taintgate_api::{
    duration, keys,
    overrides::{MAX_NODES, MAX_REASON, NodeTaintOverrideSpec},
    selector::LabelSelector,
};
use taintgate_base::{Time, selector::Selector, text::nearest};
use taintgate_core::{engine::Engine, facts::overrides::Override};
use taintgate_gate_client::settings::SettingsFlags;

use crate::read::{node_name, object_name};

#[derive(Args)]
#[command(group = ArgGroup::new("gates").required(true).multiple(true))]
pub struct Flags {
    /// Open every gate on every node
    #[arg(long, group = "gates", conflicts_with_all = ["policy", "node", "selector"])]
    all: bool,

    /// Open only the gates of these policies
    #[arg(long, group = "gates", value_name = "NAME", num_args = 1.., value_delimiter = ',', value_parser = object_name)]
    policy: Vec<String>,

    /// Open gates only on these nodes
    #[arg(long, group = "gates", value_name = "NAME", num_args = 1.., value_delimiter = ',', value_parser = node)]
    node: Vec<String>,

    /// Open gates only on the nodes with these labels, those that join meanwhile included
    #[arg(long, short = 'l', group = "gates", value_parser = selector)]
    selector: Option<Selector>,

    /// How long the gates stay open, such as 30m or 2h
    #[arg(long = "for", value_name = "DURATION", allow_hyphen_values = true, value_parser = future)]
    pub duration: Duration,

    /// Why, for whoever finds the override
    #[arg(long, value_name = "TEXT", value_parser = reason)]
    reason: String,

    /// Do not ask first. It is required where there is no terminal
    #[arg(long, short)]
    pub yes: bool,

    #[command(flatten)]
    pub settings: SettingsFlags,
}

fn node(text: &str) -> Result<String> {
    node_name(text).map(|name| name.to_string())
}

fn selector(text: &str) -> Result<Selector, String> {
    let selector: Selector = text.parse()?;
    LabelSelector::try_from(&selector)?;
    Some(selector).filter(|selector| !selector.0.is_empty()).ok_or("it is empty; for every node, pass --all".to_owned())
}

fn future(text: &str) -> Result<Duration, String> {
    let length = duration::parse(text.strip_prefix('-').unwrap_or(text));
    match length.map_err(|_| "write a number and the unit s, m or h, such as 30m or 24h")? {
        duration if duration.is_zero() || text.starts_with('-') => {
            Err("that ends in the past, and would open nothing; give a time from now, such as 30m".to_owned())
        }
        duration => Ok(duration),
    }
}

fn reason(text: &str) -> Result<String, String> {
    match text.trim().chars().count() {
        1..=MAX_REASON => Ok(text.trim().to_owned()),
        _ => Err(format!("say why the gates are open, in 1 to {MAX_REASON} characters")),
    }
}

impl Flags {
    /// Fails unless all that it names exists.
    pub fn spec(&self, engine: &Engine, now: Time) -> Result<NodeTaintOverrideSpec> {
        for name in &self.policy {
            let Some(gate) = engine.rules().gate(&name.as_str().into()) else {
                let known: Vec<&str> = engine.rules().gates.iter().map(|gate| &*gate.name).collect();
                let guess = nearest(name, &known).map(|guess| format!("did you mean {guess}? "));
                bail!("there is no policy {name:?}; {}see `kubectl get ntp`", guess.unwrap_or_default());
            };
            ensure!(
                !gate.dedicates(),
                "the policy {name} has the mode Always, which no override lifts; edit or delete it"
            );
        }
        ensure!(self.node.len() <= MAX_NODES, "an override can name {MAX_NODES} nodes; choose them with -l instead");
        if let Some(name) = self.node.iter().find(|name| engine.index().node(&name.as_str().into()).is_none()) {
            bail!("there is no node {name:?}; see `kubectl get nodes`");
        }
        let spec = NodeTaintOverrideSpec {
            policies: self.policy.clone(),
            nodes: self.node.clone(),
            node_selector: self
                .selector
                .as_ref()
                .map(LabelSelector::try_from)
                .transpose()
                .map_err(anyhow::Error::msg)?,
            all_nodes: self.node.is_empty() && self.selector.is_none(),
            until: meta::Time((now + self.duration).into()),
            reason: self.reason.clone(),
        };
        if let Some(selector) = &self.selector {
            let read = Override::read("", &spec).map_err(anyhow::Error::msg)?;
            let among = if self.node.is_empty() { "node" } else { "node of --node" };
            ensure!(
                engine.index().nodes().any(|seen| read.reaches(&seen.node)),
                "the selector {selector} matches no {among}; see `kubectl get nodes --show-labels`"
            );
        }
        Ok(spec)
    }

    /// How to do nearly the same with the bypass label. A selector holds no quote, and a name nothing that a shell reads.
    pub fn by_label(&self) -> String {
        let nodes = match &self.selector {
            _ if !self.node.is_empty() => self.node.join(" "),
            Some(selector) => format!("-l '{selector}'"),
            None => "--all".to_owned(),
        };
        let label = keys::BYPASS;
        format!(
            "open all gates of the present nodes with `kubectl label nodes {nodes} {label}=true`, and close them with \
             `kubectl label nodes {nodes} {label}-`"
        )
    }
}
