//! `kubectl ntp init`: policies that suit the cluster as it is. It changes nothing.

use anyhow::Result;
use clap::Args;
use taintgate_cluster::{Client, now};
use taintgate_gate_client::settings::SettingsFlags;

use crate::{
    Outcome,
    analyse::{Manifest, Snapshot, init::Init},
    output::{self, Format},
    read::{
        engine::{self, Extent},
        partial::Gaps,
        surroundings,
    },
    render::count,
};

#[derive(Args)]
pub struct Flags {
    /// A taint key that passes by itself, as given to the operator. Repeat it or separate keys with commas
    #[arg(long, value_name = "KEY", value_delimiter = ',', value_parser = taintgate_gate_client::settings::transient_taint)]
    transient_taint: Vec<String>,
}

pub async fn run(client: &Client, flags: Flags, format: Option<Format>) -> Result<Outcome> {
    let settings = engine::settings(&SettingsFlags { config_file: None, transient_taint: flags.transient_taint })?;
    let gaps = Gaps::default();
    let (engine, (agents, mut around)) = tokio::join!(engine::take(client, settings, Extent::Readable(&gaps)), async {
        let mut around = surroundings::all(client, &gaps, &mut Manifest::default()).await;
        (surroundings::agents(client, &mut around).await, around)
    });
    let engine = engine?;
    around.note(&gaps);
    around.read_label_writers(client, &engine).await;

    let init = Init::of(&Snapshot::new(&engine, &around, now()), &agents);
    init.file().print(format)?;
    let more = if init.steps.is_empty() { "" } else { " The end of the file says how to gate more." };
    eprintln!("Printed {}.{more}", count(init.policies.len(), "policy"));
    init.warnings().iter().for_each(|warning| output::warning(warning));
    Ok(Outcome::clear_if(init.is_complete()))
}
