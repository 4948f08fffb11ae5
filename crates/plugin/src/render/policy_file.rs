//! NodeTaintPolicies as a file to apply, with comments for whoever reviews it.

use anyhow::Result;
use serde_json::json;
use taintgate_api::NodeTaintPolicy;
use taintgate_base::text::one_line;

use super::wrapped;
use crate::output::{self, Format};

#[derive(Clone)]
pub enum Line {
    Prose(String),
    /// This and the next are never broken, so that they can be pasted.
    Command(String),
    Yaml(String),
}

#[derive(Default)]
pub struct PolicyFile {
    pub head: Vec<Line>,
    pub policies: Vec<(Vec<Line>, NodeTaintPolicy)>,
    pub foot: Vec<Line>,
}

impl PolicyFile {
    pub fn yaml(&self) -> Result<String> {
        let document = |(comments, policy): &(Vec<Line>, _)| {
            Ok(format!("---\n{}{}", commented(comments), taintgate_api::yaml(policy)?))
        };
        let documents = self.policies.iter().map(document).collect::<Result<String>>()?;
        Ok(format!("{}{documents}{}", commented(&self.head), commented(&self.foot)))
    }

    /// JSON has no comments, so with it they go to stderr.
    pub fn print(&self, format: Option<Format>) -> Result<()> {
        if format != Some(Format::Json) {
            return output::print(&self.yaml()?);
        }
        let (comments, policies): (String, Vec<_>) =
            self.policies.iter().map(|(lines, policy)| (commented(lines), policy)).unzip();
        eprint!("{}{comments}{}", commented(&self.head), commented(&self.foot));
        output::data(Format::Json, &json!({"apiVersion": "v1", "kind": "List", "items": policies}))
    }
}

/// No text from a cluster can end a comment's line, and so become part of a policy.
fn commented(lines: &[Line]) -> String {
    let comment = |line: &Line| match line {
        Line::Prose(text) if text.is_empty() => "#\n".to_owned(),
        Line::Prose(text) => wrapped(&one_line(text, usize::MAX), "# "),
        Line::Command(text) => format!("#   {}\n", one_line(text, usize::MAX)),
        Line::Yaml(text) => format!("# {}\n", one_line(text, usize::MAX)),
    };
    lines.iter().map(comment).collect()
}
