//! Printing: text for people, with colour only on a terminal, or JSON or YAML for programs.

use std::io::{ErrorKind, IsTerminal, Write};

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use taintgate_base::text::one_line;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
/// The columns of a page that wraps.
pub const WIDTH: usize = 80;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

/// Lines of text. Whatever goes in is stripped of control characters, so no object's text can steer the terminal.
#[derive(Default)]
pub struct Page {
    text: String,
    wraps: bool,
}

impl Page {
    /// Has the prose that follows keep to [`WIDTH`].
    pub fn wrap(&mut self) {
        self.wraps = true;
    }

    /// A line that opens with a styled lead.
    pub fn line(&mut self, indent: usize, style: Style, lead: &str, rest: &str) {
        let (lead, rest) = (one_line(lead, usize::MAX), one_line(rest, usize::MAX));
        let gap = if lead.is_empty() || rest.is_empty() { "" } else { " " };
        let (line, margin) = (format!("{style}{lead}{style:#}{gap}{rest}"), " ".repeat(indent));
        let options = textwrap::Options::new(if self.wraps { WIDTH } else { usize::MAX })
            .initial_indent(&margin)
            .subsequent_indent(&margin)
            .word_splitter(textwrap::WordSplitter::NoHyphenation)
            .break_words(false);
        self.text += &(textwrap::fill(&line, options) + "\n");
    }

    pub fn text(&mut self, indent: usize, text: &str) {
        self.line(indent, PLAIN, "", text);
    }

    /// A line that is never broken, so that it can be pasted.
    pub fn command(&mut self, indent: usize, text: &str) {
        self.cells(&[(PLAIN, &format!("{:indent$}{text}", ""))]);
    }

    /// The same in several styles.
    pub fn cells(&mut self, cells: &[(Style, &str)]) {
        cells.iter().for_each(|(style, text)| self.text += &format!("{style}{}{style:#}", one_line(text, usize::MAX)));
        self.blank();
    }

    /// A fix. Its later lines, such as a command or YAML, are set off under the first.
    pub fn fix(&mut self, indent: usize, fix: &str) {
        let mut lines = fix.lines();
        lines.next().into_iter().for_each(|first| self.line(indent, BOLD, "fix:", first));
        lines.for_each(|line| self.command(indent + 5, line));
    }

    pub fn blank(&mut self) {
        self.text.push('\n');
    }

    fn of(report: &impl Report) -> String {
        let mut page = Self::default();
        report.render(&mut page);
        page.text
    }
}

/// A command's result.
pub trait Report: Serialize {
    fn render(&self, page: &mut Page);
}

pub fn report(format: Option<Format>, report: &impl Report) -> Result<()> {
    format.map_or_else(|| print(&Page::of(report)), |format| data(format, report))
}

/// Prints it to stderr, for the person who runs a command whose result goes to a program.
pub fn aside(report: &impl Report) {
    anstream::eprint!("{}", Page::of(report));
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

/// Asks, if there is a terminal to answer.
pub fn confirmed(question: &str) -> Result<bool> {
    if !std::io::stdin().is_terminal() {
        return Ok(true);
    }
    eprint!("{question} [y/N] ");
    std::io::stderr().flush()?;
    let answer = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// It shows on stderr, if that is a terminal.
pub fn progress_bar() -> Result<ProgressBar> {
    Ok(ProgressBar::new(0).with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {wide_msg}")?))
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
pub fn some_of<T: std::fmt::Display>(names: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 5;
    let names: Vec<String> = names.into_iter().map(|name| name.to_string()).collect();
    match names.split_at_checked(SHOWN) {
        Some((shown, more)) if !more.is_empty() => format!("{} and {} more", shown.join(", "), more.len()),
        _ => names.join(", "),
    }
}
