//! The words, and a page of 80 columns to put them on.

mod early;
pub mod fencing;
pub mod finding;
pub mod fleet;
mod init;
mod plan;
pub mod policy_file;
mod step;
pub mod waterfall;
pub mod why;

use std::fmt::Display;

use anstyle::{AnsiColor, Style};
use serde::Serialize;
use taintgate_base::text::one_line;

use crate::analyse::Fix;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
const WIDTH: usize = 80;

/// A command's result.
pub trait Report: Serialize {
    fn render(&self, page: &mut Page);
}

/// Lines of text. Whatever goes in is stripped of control characters, so no object's text can steer the terminal.
#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn of(report: &impl Report) -> String {
        let mut page = Self::default();
        report.render(&mut page);
        page.0
    }

    /// Prose that opens with a styled lead.
    pub fn line(&mut self, indent: usize, style: Style, lead: &str, rest: &str) {
        let (lead, rest) = (one_line(lead, usize::MAX), one_line(rest, usize::MAX));
        let gap = if lead.is_empty() || rest.is_empty() { "" } else { " " };
        self.0 += &wrapped(&format!("{style}{lead}{style:#}{gap}{rest}"), &" ".repeat(indent));
    }

    pub fn text(&mut self, indent: usize, text: &str) {
        self.line(indent, PLAIN, "", text);
    }

    /// A line that is never broken, so that it can be pasted.
    pub fn command(&mut self, indent: usize, text: &str) {
        self.cells(&[(PLAIN, &format!("{:indent$}{text}", ""))]);
    }

    /// A command with its purpose, on one line if that fits.
    pub fn offer(&mut self, lead: &str, command: &str) {
        if lead.len() + command.len() < WIDTH {
            return self.command(0, &format!("{lead} {command}"));
        }
        self.text(0, lead);
        self.command(2, command);
    }

    /// A line in several styles.
    pub fn cells(&mut self, cells: &[(Style, &str)]) {
        for (style, text) in cells {
            self.0 += &format!("{style}{}{style:#}", one_line(text, usize::MAX));
        }
        self.0.push('\n');
    }

    /// The advice, with its commands and YAML set off under it.
    pub fn fix(&mut self, indent: usize, fix: &Fix) {
        let text = fix.to_string();
        let mut lines = text.lines();
        self.line(indent, BOLD, "fix:", lines.next().unwrap_or_default());
        lines.for_each(|line| self.command(indent + 2, line));
    }

    /// Ends the paragraph, if there is one.
    pub fn blank(&mut self) {
        if !self.0.is_empty() && !self.0.ends_with("\n\n") {
            self.0.push('\n');
        }
    }
}

/// Whole lines that each open with the margin. Names are never broken.
fn wrapped(text: &str, margin: &str) -> String {
    let options = textwrap::Options::new(WIDTH).word_splitter(textwrap::WordSplitter::NoHyphenation).break_words(false);
    textwrap::fill(text, options.initial_indent(margin).subsequent_indent(margin)) + "\n"
}

/// `1 node`, `2 nodes`.
pub fn count(number: usize, noun: &str) -> String {
    match (number, noun) {
        (1, _) => format!("1 {noun}"),
        (_, "policy") => format!("{number} policies"),
        _ => format!("{number} {noun}s"),
    }
}

/// The first few names, and how many more there are.
pub fn some_of(names: impl IntoIterator<Item = impl Display>) -> String {
    let mut names = names.into_iter();
    match (joined(names.by_ref().take(5)), names.count()) {
        (shown, 0) => shown,
        (shown, more) => format!("{shown} and {more} more"),
    }
}

/// The same with as many as fit on one line, and one at least.
fn fitting(names: &[impl Display]) -> String {
    let first = |shown: usize| match names.len() - shown {
        0 => joined(names),
        more => format!("{} and {more} more", joined(&names[..shown])),
    };
    (2..=names.len().min(5)).rev().map(first).find(|line| line.len() < WIDTH - 5).unwrap_or_else(|| first(1))
}

/// `2 nodes: n1, n2`.
pub fn nodes(names: &[impl Display]) -> String {
    format!("{}: {}", count(names.len(), "node"), some_of(names))
}

pub fn joined(all: impl IntoIterator<Item = impl Display>) -> String {
    all.into_iter().map(|each| each.to_string()).collect::<Vec<_>>().join(", ")
}
