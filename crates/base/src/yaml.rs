//! Reads the YAML and JSON that users write, within limits that no real file reaches.

use std::borrow::Cow;

use serde::de::DeserializeOwned;
use serde_json::Value;

/// What a stream may expand to.
#[derive(Clone, Copy)]
pub struct Limits {
    pub values: usize,
    pub mebibytes: usize,
}

impl Limits {
    /// For a config, or a file of policies.
    pub const SMALL: Self = Self { values: 250_000, mebibytes: 16 };
    /// For all of a cluster's manifests.
    pub const LARGE: Self = Self { values: 16_000_000, mebibytes: 64 };
}

/// Which bare words are booleans.
#[derive(Clone, Copy, PartialEq)]
pub enum Booleans {
    /// As in kubectl: `yes`, `no`, `on` and `off` too.
    Yaml11,
    TrueAndFalse,
}

/// The documents of a stream, without the empty ones.
pub fn documents(text: &str, booleans: Booleans) -> Result<Vec<Value>, String> {
    documents_within(text, booleans, Limits::SMALL)
}

/// The same as any type, which may keep less than it is shown.
pub fn documents_within<T: DeserializeOwned>(text: &str, booleans: Booleans, limits: Limits) -> Result<Vec<T>, String> {
    let Limits { values, mebibytes } = limits;
    // Files that were joined have a byte order mark each.
    let text: Cow<'_, str> = if text.contains('\u{feff}') { text.replace('\u{feff}', "").into() } else { text.into() };
    // JSON objects may follow each other with nothing between them, which YAML does not allow. Each value comes after
    // one of these marks, and only the YAML reader has a limit.
    if text.matches(['[', '{', ',', ':']).count() < values
        && let Ok(objects) = serde_json::Deserializer::from_str(&text).into_iter().collect()
    {
        return Ok(objects);
    }
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: 100,
            max_nodes: values,
            max_events: 4 * values,
            max_documents: values * 2 / 5,
            max_total_scalar_bytes: mebibytes << 20,
            max_recorded_anchor_events: Limits::SMALL.values,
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
    let documents = match serde_saphyr::from_multiple_with_options(&text, options.clone()) {
        Err(serde_saphyr::Error::NonFiniteFloat { .. }) => {
            serde_saphyr::from_multiple_with_options(&overflows_as_strings(&text), options)
        }
        other => other,
    };
    documents.map_err(|error| match error.to_string() {
        cause if cause.contains("budget") || cause.contains("recursion limit") || cause.contains("replay limit") => {
            format!(
                "it nests over 100 deep, or expands to over {values} values or {mebibytes} MiB; simplify it ({cause})"
            )
        }
        cause if cause.contains(" tag") => format!("{cause}; put quotes around a value that starts with '!'"),
        cause if matches!(error, serde_saphyr::Error::Message { .. } | serde_saphyr::Error::AliasError { .. }) => cause,
        cause => format!("not YAML or JSON: {cause}"),
    })
}

/// To kubectl a number that no float can hold is a string, as the commit `1234e567` is.
fn overflows_as_strings(text: &str) -> String {
    const ENDS: [char; 7] = [' ', '\r', '\n', ',', '[', ']', '}'];
    let overflows =
        |word: &str| word.ends_with(|c: char| c.is_ascii_digit()) && word.parse().is_ok_and(f64::is_infinite);
    let tagged = |piece| [if overflows(str::trim_end_matches(piece, ENDS)) { "!!str " } else { "" }, piece];
    text.split_inclusive(ENDS).flat_map(tagged).collect()
}
