//! Printing: text for people, with colour only on a terminal, or JSON or YAML for programs.

use std::io::{ErrorKind, Write};

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;
use taintgate_core::text::one_line;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

/// Lines of text. Whatever goes in is stripped of control characters, so no object's text can steer the terminal.
#[derive(Default)]
pub struct Page(String);

impl Page {
    /// A line that opens with a styled lead.
    pub fn line(&mut self, indent: usize, style: Style, lead: &str, rest: &str) {
        let (lead, rest) = (one_line(lead, usize::MAX), one_line(rest, usize::MAX));
        let gap = if lead.is_empty() || rest.is_empty() { "" } else { " " };
        self.0 += &format!("{:indent$}{style}{lead}{style:#}{gap}{rest}\n", "");
    }

    pub fn text(&mut self, indent: usize, text: &str) {
        self.line(indent, PLAIN, "", text);
    }

    /// A fix. Its later lines, such as a command or YAML, are set off under the first.
    pub fn fix(&mut self, indent: usize, fix: &str) {
        let mut lines = fix.lines();
        lines.next().into_iter().for_each(|first| self.line(indent, BOLD, "fix:", first));
        lines.for_each(|line| self.text(indent + 5, line));
    }

    pub fn blank(&mut self) {
        self.0.push('\n');
    }
}

/// A command's result.
pub trait Report: Serialize {
    fn render(&self, page: &mut Page);
}

pub fn report(format: Option<Format>, report: &impl Report) -> Result<()> {
    if let Some(format) = format {
        return data(format, report);
    }
    let mut page = Page::default();
    report.render(&mut page);
    print(&page.0)
}

pub fn data(format: Format, value: &impl Serialize) -> Result<()> {
    print(&match format {
        Format::Json => serde_json::to_string_pretty(value)? + "\n",
        Format::Yaml => serde_yaml::to_string(value)?,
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

/// `1 node`, `2 nodes`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few names, and how many more there are.
pub fn some_of<T: std::fmt::Display>(names: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 5;
    let names: Vec<String> = names.into_iter().map(|name| name.to_string()).collect();
    match names.split_at_checked(SHOWN) {
        Some((shown, more)) if !more.is_empty() => format!("{} and {} more", shown.join(", "), more.len()),
        _ => names.join(", "),
    }
}
