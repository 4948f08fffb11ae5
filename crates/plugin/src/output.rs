//! The terminal: results go to stdout as text, JSON or YAML, and questions, warnings and progress to stderr.

use std::io::{ErrorKind, IsTerminal, Write};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use taintgate_base::text::one_line;

use crate::render::{BAD, Page, Report, WARN};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

pub fn report(format: Option<Format>, report: &impl Report) -> Result<()> {
    format.map_or_else(|| print(&Page::of(report)), |format| data(format, report))
}

pub fn data(format: Format, value: &impl Serialize) -> Result<()> {
    print(&match format {
        Format::Json => serde_json::to_string_pretty(value)? + "\n",
        Format::Yaml => taintgate_api::yaml(value)?,
    })
}

/// Writes to stdout. A reader such as `head` may close it early.
pub fn print(text: &str) -> Result<()> {
    match anstream::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn error(error: &anyhow::Error) {
    anstream::eprintln!("{BAD}error:{BAD:#} {}", one_line(&format!("{error:#}"), 2000));
}

pub fn warning(message: &str) {
    anstream::eprintln!("{WARN}warning:{WARN:#} {}", one_line(message, 2000));
}

/// Fails unless the user agrees, on a terminal or with `--yes`.
pub fn confirm(yes: bool, consequence: &str) -> Result<()> {
    if yes {
        return Ok(());
    }
    ensure!(
        std::io::stdin().is_terminal(),
        "nothing was changed, since there is no terminal to ask on. {consequence} To go on, pass --yes"
    );
    eprint!("{consequence} Go on? [y/N] ");
    let answer = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
    ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was changed");
    Ok(())
}

/// It shows on stderr, if that is a terminal.
pub fn progress_bar() -> Result<ProgressBar> {
    Ok(ProgressBar::new(0).with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {wide_msg}")?))
}
