//! NodeTaintPolicies as a file to apply, with comments for whoever reviews it.

use anyhow::Result;
use serde_json::json;
use taintgate_api::NodeTaintPolicy;
use taintgate_base::text::one_line;

use crate::output::{self, Format};

const WIDTH: usize = 100;

#[derive(PartialEq)]
pub enum Comment {
    Prose(String),
    /// It is never broken, so that it can be pasted.
    Command(String),
    Blank,
}

#[derive(Default)]
pub struct PolicyFile {
    pub head: Vec<Comment>,
    pub policies: Vec<(Vec<Comment>, NodeTaintPolicy)>,
    pub foot: Vec<Comment>,
}

impl PolicyFile {
    /// JSON has no comments, so with it they go to stderr.
    pub fn print(&self, format: Option<Format>) -> Result<()> {
        let (head, foot) = (commented(&self.head), commented(&self.foot));
        if format == Some(Format::Json) {
            let (comments, policies): (String, Vec<_>) =
                self.policies.iter().map(|(comment, policy)| (commented(comment), policy)).unzip();
            eprint!("{head}{comments}{foot}");
            return output::data(Format::Json, &json!({"apiVersion": "v1", "kind": "List", "items": policies}));
        }
        let document = |(comments, policy): &(Vec<Comment>, _)| {
            Ok(format!("---\n{}{}", commented(comments), taintgate_api::yaml(policy)?))
        };
        output::print(&format!("{head}{}{foot}", self.policies.iter().map(document).collect::<Result<String>>()?))
    }
}

/// No text from a cluster can end a comment's line, and so become part of a policy.
fn commented(comments: &[Comment]) -> String {
    let options = textwrap::Options::new(WIDTH).word_splitter(textwrap::WordSplitter::NoHyphenation).break_words(false);
    let options = options.initial_indent("# ").subsequent_indent("# ");
    let lines = |comment: &Comment| match comment {
        Comment::Prose(text) => textwrap::fill(&one_line(text, usize::MAX), &options) + "\n",
        Comment::Command(text) => format!("#   {}\n", one_line(text, usize::MAX)),
        Comment::Blank => "#\n".to_owned(),
    };
    comments.iter().map(lines).collect()
}
