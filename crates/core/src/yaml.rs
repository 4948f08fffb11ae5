//! Reads the YAML and JSON that users write, within limits that no real file reaches.

use serde_json::Value;

const MAX_VALUES: usize = 250_000;

/// Which bare words are booleans.
#[derive(Clone, Copy, PartialEq)]
pub enum Booleans {
    /// As in kubectl: `yes`, `no`, `on` and `off` too.
    Yaml11,
    TrueAndFalse,
}

/// The documents of a stream, without the empty ones.
pub fn documents(text: &str, booleans: Booleans) -> Result<Vec<Value>, String> {
    // Files that were joined have a byte order mark each.
    let text = text.replace('\u{feff}', "");
    // JSON objects may follow each other with nothing between them, which YAML does not allow. Each value comes after
    // one of these marks, and only the YAML reader has a limit.
    if text.matches(['[', '{', ',', ':']).count() < MAX_VALUES
        && let Ok(objects) = serde_json::Deserializer::from_str(&text).into_iter().collect()
    {
        return Ok(objects);
    }
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: 100,
            max_nodes: MAX_VALUES,
            max_documents: 100_000,
            max_total_scalar_bytes: 16 << 20,
            max_recorded_anchor_events: MAX_VALUES,
            enforce_alias_anchor_ratio: false,
        },
        // As in kubectl and Nidhogg.
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        strict_booleans: booleans == Booleans::TrueAndFalse,
        leading_zero_numbers_as_strings: true,
        underscored_numbers_as_strings: true,
        reject_unsupported_tags: true,
        with_snippet: false,
    };
    serde_saphyr::from_multiple_with_options(&text, options).map_err(|error| match error.to_string() {
        cause if cause.contains("budget") || cause.contains("recursion limit") => {
            format!("it nests over 100 deep, or expands to over 250,000 values or 16 MiB; simplify it ({cause})")
        }
        cause if cause.contains(" tag") => format!("{cause}; put quotes around a value that starts with '!'"),
        cause => format!("not YAML or JSON: {cause}"),
    })
}
