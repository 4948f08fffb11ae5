//! Parses a file as kubectl does. That reads YAML 1.1, where a bare `yes` or `off` is a boolean.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

const TRUE: [&str; 8] = ["y", "Y", "yes", "Yes", "YES", "on", "On", "ON"];
const FALSE: [&str; 8] = ["n", "N", "no", "No", "NO", "off", "Off", "OFF"];

/// The documents of a JSON or YAML stream.
pub fn documents(text: &str) -> Result<Vec<Value>> {
    if let Ok(objects) = serde_json::Deserializer::from_str(text).into_iter().collect() {
        return Ok(objects);
    }
    let text = with_plain_booleans(text);
    let documents = serde_yaml::Deserializer::from_str(&text).map(|document| {
        let mut document = serde_yaml::Value::deserialize(document).context("not YAML or JSON")?;
        document.apply_merge()?;
        Ok(serde_json::to_value(document)?)
    });
    documents.collect()
}

/// A document whose strings are slices of its text. serde_yaml tells in no other way whether one was quoted.
#[derive(Deserialize)]
#[serde(untagged)]
enum Tree<'a> {
    Word(&'a str),
    List(Vec<Tree<'a>>),
    Map(BTreeMap<String, Tree<'a>>),
    Other(IgnoredAny),
}

/// Writes YAML 1.1's booleans as `true` and `false`.
fn with_plain_booleans(text: &str) -> String {
    let mut trees: Vec<Tree<'_>> =
        serde_yaml::Deserializer::from_str(text).map_while(|document| Tree::deserialize(document).ok()).collect();
    let mut found = BTreeMap::new();
    while let Some(tree) = trees.pop() {
        match tree {
            Tree::List(items) => trees.extend(items),
            Tree::Map(fields) => trees.extend(fields.into_values()),
            Tree::Word(word) if TRUE.contains(&word) || FALSE.contains(&word) => {
                found.insert(word.as_ptr().addr() - text.as_ptr().addr(), word);
            }
            Tree::Word(_) | Tree::Other(_) => {}
        }
    }
    let (mut plain, mut copied) = (String::new(), 0);
    for (at, word) in found {
        if !text[..at].ends_with(['"', '\'']) && !text[..at].trim_end().ends_with("!!str") {
            plain.extend([&text[copied..at], if TRUE.contains(&word) { "true" } else { "false" }]);
            copied = at + word.len();
        }
    }
    plain + &text[copied..]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_bare_word_is_a_boolean() {
        let text = "é: [yes, 'yes', \"no\", !!str on, yes sir, &a Off, *a] # no\nb: |-\n  yes\n---\nc: n\n";
        let first = json!({"é": [true, "yes", "no", "on", "yes sir", false, false], "b": "yes"});
        assert_eq!(documents(text).unwrap(), [first, json!({"c": false})]);
    }
}
