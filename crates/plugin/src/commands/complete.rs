//! Answers kubectl's requests to complete a line that starts with `kubectl ntp`.

use std::time::Duration;

use anyhow::Result;
use clap::{Arg, Command, CommandFactory, FromArgMatches};
use taintgate_cluster::{meta::Meta, watch::Target};
use taintgate_core::facts::index::Feed;
use taintgate_gate_client::{feeds, overrides};

use crate::{Cli, connection::Connection, output};

/// How long a key press may wait for the cluster.
const PATIENCE: Duration = Duration::from_secs(5);

enum Choices {
    Words(Vec<String>),
    /// The names of these objects.
    Names(Target),
    Files,
}

/// `words` ends with the word under the cursor.
pub async fn run(words: &[String]) -> Result<()> {
    let (partial, before) = words.split_last().map_or(("", words), |(last, before)| (last, before));
    // The last line is kubectl's: 0 lets the shell offer file names, and 4 does not.
    let candidates = match choices(before, partial) {
        Choices::Files => return output::print(":0\n"),
        Choices::Words(words) => words,
        Choices::Names(target) => {
            tokio::time::timeout(PATIENCE, names(before, &target)).await.ok().and_then(Result::ok).unwrap_or_default()
        }
    };
    let lines = candidates.iter().filter(|word| word.starts_with(partial)).map(|word| format!("{word}\n"));
    output::print(&format!("{}:4\n", lines.collect::<String>()))
}

fn choices(before: &[String], partial: &str) -> Choices {
    let mut root = Cli::command();
    root.build();
    let (mut command, mut flag) = (&root, None);
    for word in before {
        if flag.take().is_none() {
            flag = command.get_arguments().find(|arg| arg.get_action().takes_values() && spellings(arg).contains(word));
            command = command.find_subcommand(word).unwrap_or(command);
        }
    }
    match flag.or(command.get_positionals().next()) {
        _ if flag.is_none() && partial.starts_with('-') => {
            Choices::Words(command.get_arguments().flat_map(spellings).filter(|flag| flag.starts_with("--")).collect())
        }
        Some(arg) => values(arg),
        None => {
            let shown = command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set());
            Choices::Words(shown.map(Command::get_name).map(str::to_owned).collect())
        }
    }
}

fn spellings(arg: &Arg) -> Vec<String> {
    let long = arg.get_long().map(|long| format!("--{long}"));
    long.into_iter().chain(arg.get_short().map(|short| format!("-{short}"))).collect()
}

fn values(arg: &Arg) -> Choices {
    match arg.get_id().as_str() {
        "node" | "target" => Choices::Names(feeds::target(&Feed::Nodes)),
        "policy" => Choices::Names(feeds::target(&Feed::Policies)),
        "override" => Choices::Names(overrides::target()),
        _ if arg.get_value_hint() == clap::ValueHint::AnyPath => Choices::Files,
        _ => Choices::Words(arg.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect()),
    }
}

/// In the cluster that the line so far names.
async fn names(before: &[String], target: &Target) -> Result<Vec<String>> {
    let line = ["kubectl-ntp"].into_iter().chain(before.iter().map(String::as_str));
    let connection = Connection::from_arg_matches(&Cli::command().ignore_errors(true).try_get_matches_from(line)?)?;
    #[derive(serde::Deserialize)]
    struct Named {
        metadata: Meta,
    }
    let objects = target.items::<Named>(&connection.open().await?).await?;
    Ok(objects.into_iter().map(|object| object.metadata.name.to_string()).collect())
}
