//! `kubectl ntp init`: policies that suit the cluster as it is. It changes nothing.

mod agents;
mod draft;

use anyhow::Result;
use clap::Args;
use taintgate_api::NodeTaintPolicy;
use taintgate_cluster::Client;
use taintgate_gate_client::settings::SettingsFlags;

use self::{agents::Group, draft::Draft};
use crate::{
    Outcome,
    check::{Cluster, Surroundings},
    manifest::Manifest,
    output::{self, Format, count},
    partial::Gaps,
    policy_file::{
        Comment::{self, Blank, Command, Prose},
        PolicyFile,
    },
    snapshot::{self, Extent},
    workload::{Id, Kind},
};

#[derive(Args)]
pub struct Flags {
    /// A taint key that passes by itself, as given to the operator. Repeat it or separate keys with commas
    #[arg(long, value_name = "KEY", value_delimiter = ',', value_parser = taintgate_gate_client::settings::transient_taint)]
    transient_taint: Vec<String>,
}

pub async fn run(client: &Client, flags: Flags, format: Option<Format>) -> Result<Outcome> {
    let settings = snapshot::settings(&SettingsFlags { config_file: None, transient_taint: flags.transient_taint })?;
    let gaps = Gaps::default();
    let (engine, around) = tokio::join!(
        snapshot::take(client, settings, Extent::Readable(&gaps)),
        Surroundings::read(client, &gaps, Vec::new(), Vec::new())
    );
    let (mut engine, groups) = (engine?, agents::groups(&around.workloads));
    let mut probes = Manifest::default();
    probes.policies.extend(groups.iter().flat_map(Group::probes));
    probes.put(&mut engine, |_| false);
    snapshot::complete(&mut engine, client, Extent::Readable(&gaps)).await?;

    let mut unread = gaps.messages();
    unread.extend(around.unread.iter().filter(|why| !gaps.messages().contains(why)).cloned());
    let (file, left_out) = write(&Cluster::new(&engine, &around), &groups, &unread);
    file.print(format)?;
    unread.iter().for_each(|why| output::warning(&format!("not checked: {why}")));
    let holds_a_node =
        file.policies.iter().flat_map(|(_, policy)| &policy.spec.daemon_sets).any(|entry| !entry.optional);
    match file.policies.len() {
        0 if groups.is_empty() => output::warning("no DaemonSet looks like an agent that workloads need"),
        _ if !holds_a_node => {
            output::warning("no agent that runs on a node can be gated as the cluster is; the comments say why")
        }
        policies => eprintln!(
            "Printed {}{}.",
            count(policies, "policy"),
            if left_out { "; the comments at the end say what is left out" } else { "" }
        ),
    }
    Ok(Outcome::clear_if(holds_a_node))
}

/// The file, and whether anything is left out of it.
fn write(cluster: &Cluster<'_>, groups: &[Group<'_>], unread: &[String]) -> (PolicyFile, bool) {
    let (mut file, mut trial, mut left_out) = (PolicyFile::default(), cluster.trial(), Vec::<Vec<Comment>>::new());
    for group in groups {
        let Draft { name, spec, reasons, left_out: more, .. } = Draft::of(group, cluster, &trial);
        left_out.extend(more.into_iter().filter(|paragraph| !left_out.contains(paragraph)).collect::<Vec<_>>());
        if !spec.daemon_sets.is_empty() {
            file.policies.push((reasons, NodeTaintPolicy::new(&name, spec.clone())));
            trial = trial.with_policy(&name, spec);
        }
    }
    file.head = vec![
        Prose("Gates for this cluster, from `kubectl ntp init`. Next:".to_owned()),
        Command("kubectl ntp plan --strict -f FILE && kubectl apply -f FILE".to_owned()),
    ];
    file.head.extend(unread.iter().map(|why| Prose(format!("Not checked: {why}"))));

    let is_any_left = !left_out.is_empty();
    if is_any_left {
        file.foot.extend([
            Blank,
            Prose("Left out. After the commands here, which roll those pods, run `kubectl ntp init` again.".to_owned()),
        ]);
        left_out.into_iter().for_each(|paragraph| append(&mut file.foot, paragraph));
    }
    let is_agent = |id: &Id| groups.iter().flat_map(|group| &group.agents).any(|agent| agent.id == *id);
    let others = cluster.around.workloads.of_kind(Kind::DaemonSet).filter(|workload| !is_agent(&workload.id));
    let others: Vec<String> = others.map(|workload| workload.id.key.to_string()).collect();
    if !others.is_empty() {
        let names = others.join(", ");
        file.foot.extend([
            Blank,
            Prose(format!("Not gated, since nothing shows that a workload needs them to start: {names}.")),
        ]);
    }
    (file, is_any_left)
}

/// A patch that is pasted twice adds its toleration twice, so no command is printed again.
fn append(foot: &mut Vec<Comment>, mut paragraph: Vec<Comment>) {
    let length = paragraph.len();
    paragraph.retain(|line| !matches!(line, Command(_)) || !foot.contains(line));
    paragraph.extend((paragraph.len() < length).then(|| Prose("(Commands from above are not repeated.)".to_owned())));
    foot.extend([Blank].into_iter().chain(paragraph));
}
