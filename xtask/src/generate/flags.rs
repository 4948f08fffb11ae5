//! The page of flags, from the binaries' own help.

use std::{collections::BTreeSet, path::Path, process::Command};

use anyhow::Result;
use taintgate_testbed::tools::output;

use super::row;

pub fn page(binaries: &Path) -> Result<String> {
    let mut page = "# Flags\n\nA flag that several commands of a program take is listed under the first.\n".to_owned();
    for (program, name) in [("taintgate", "taintgate"), ("kubectl-ntp", "kubectl ntp")] {
        describe(&binaries.join(program), &[name], &mut BTreeSet::new(), &mut page)?;
    }
    Ok(page)
}

/// Each entry of the help's sections: the section, what is written, and what that means.
fn entries(help: &str) -> Vec<(&str, &str, String)> {
    let (mut section, mut entries) = ("", Vec::<(&str, &str, String)>::new());
    for line in help.lines().skip_while(|line| !line.starts_with("Usage:")).filter(|line| !line.is_empty()) {
        match (line.len() - line.trim_start().len(), entries.last_mut()) {
            (0, _) => section = line,
            (1..=6, _) => {
                let (written, meaning) = line.trim().split_once("  ").unwrap_or((line.trim(), ""));
                entries.push((section, written, meaning.to_owned()));
            }
            (_, Some((.., meaning))) => *meaning += line,
            (_, None) => {}
        }
    }
    entries
}

fn describe(program: &Path, words: &[&str], listed: &mut BTreeSet<String>, page: &mut String) -> Result<()> {
    let help = output(Command::new(program).env_clear().args(&words[1..]).arg("-h"))?;
    let (commands, flags): (Vec<_>, Vec<_>) =
        entries(&help).into_iter().partition(|(section, ..)| *section == "Commands:");
    let rows = flags.iter().filter(|(_, written, _)| !written.ends_with("--help") && !written.ends_with("--version"));
    let rows = rows.map(|(_, written, meaning)| row(&[&format!("`{written}`"), &meaning.replace('*', "\\*")]));
    let (new, shared): (Vec<String>, Vec<String>) = rows.partition(|row| listed.insert(row.clone()));
    *page +=
        &format!("\n## {}\n\n{}.\n", words.join(" "), help.lines().next().unwrap_or_default().trim_end_matches('.'));
    if !new.is_empty() {
        *page += &format!("\n| Flag or argument | Meaning |\n|---|---|\n{}", new.concat());
    }
    let shared: Vec<&str> = shared
        .iter()
        .filter_map(|row| row.split([' ', '`', '[']).find(|word| word.starts_with(['<']) || word.starts_with("--")))
        .collect();
    if !shared.is_empty() {
        *page += &format!("\nIt also takes `{}`.\n", shared.join("`, `"));
    }
    for (_, command, _) in commands.iter().filter(|(_, command, _)| *command != "help") {
        describe(program, &[words, &[command]].concat(), listed, page)?;
    }
    Ok(())
}
