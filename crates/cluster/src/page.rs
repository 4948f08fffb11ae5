//! Decodes one page of a list as its bytes arrive, so that memory follows the largest object and not the page.

use serde::{Deserialize, de::Error as _};
use serde_json::{Error, value::RawValue};

/// How much is gathered before decoding goes on. An object that is cut off is decoded again from its start.
const BATCH: usize = 64 * 1024;

/// Where the undecoded rest begins, in `{"metadata": {...}, "items": [...]}`.
#[derive(Debug, PartialEq)]
enum Place {
    Start,
    Key,
    Value(String),
    Items,
    End,
}

/// An item that is JSON, but not the type that was asked for.
pub struct Misfit<'a> {
    pub json: &'a str,
    pub error: Error,
}

/// A page with metadata `M`, part of which has arrived.
pub struct Page<M> {
    rest: Vec<u8>,
    /// The length of `rest` at which decoding is tried next.
    due: usize,
    place: Place,
    metadata: Option<M>,
}

impl<M: for<'de> Deserialize<'de>> Page<M> {
    pub fn new() -> Self {
        Self { rest: Vec::new(), due: BATCH, place: Place::Start, metadata: None }
    }

    /// Takes more bytes, and hands on the items that are whole.
    pub fn feed<T>(&mut self, bytes: &[u8], take: impl FnMut(Result<T, Misfit<'_>>)) -> Result<(), Error>
    where
        T: for<'de> Deserialize<'de>,
    {
        self.rest.extend_from_slice(bytes);
        if self.rest.len() >= self.due { self.decode(take) } else { Ok(()) }
    }

    /// Hands on the last items, and returns the metadata. A page that was cut short is an error.
    pub fn finish<T>(mut self, take: impl FnMut(Result<T, Misfit<'_>>)) -> Result<M, Error>
    where
        T: for<'de> Deserialize<'de>,
    {
        self.decode(take)?;
        self.metadata.filter(|_| self.place == Place::End).ok_or_else(|| Error::custom("it is not a whole list"))
    }

    fn decode<T>(&mut self, mut take: impl FnMut(Result<T, Misfit<'_>>)) -> Result<(), Error>
    where
        T: for<'de> Deserialize<'de>,
    {
        let mut rest = self.rest.as_slice();
        while let Some(start) = rest.iter().position(|byte| !b",: \t\r\n".contains(byte)) {
            rest = &rest[start..];
            let after_bracket = match (&self.place, rest[0]) {
                (Place::Start, b'{') | (Place::Items, b']') => Some(Place::Key),
                (Place::Key, b'}') => Some(Place::End),
                (Place::Value(key), b'[') if key == "items" => Some(Place::Items),
                _ => None,
            };
            if let Some(place) = after_bracket {
                (self.place, rest) = (place, &rest[1..]);
                continue;
            }
            match &self.place {
                Place::Start | Place::End => return Err(Error::custom("it is not a list")),
                Place::Key => {
                    let Some(key) = value(&mut rest)? else { break };
                    self.place = Place::Value(key);
                }
                Place::Value(key) => {
                    let Some(json) = value::<&RawValue>(&mut rest)? else { break };
                    if key == "metadata" {
                        self.metadata = Some(serde_json::from_str(json.get())?);
                    }
                    self.place = Place::Key;
                }
                Place::Items => match value(&mut rest) {
                    Ok(Some(item)) => take(Ok(item)),
                    Ok(None) => break,
                    Err(error) => {
                        let Some(json) = value::<&RawValue>(&mut rest)? else { break };
                        take(Err(Misfit { json: json.get(), error }));
                    }
                },
            }
        }
        self.rest.drain(..self.rest.len() - rest.len());
        self.due = BATCH.max(2 * self.rest.len());
        Ok(())
    }
}

/// Takes one value off the front, unless it may go on in bytes that are still to come.
fn value<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<Option<T>, Error> {
    let mut values = serde_json::Deserializer::from_slice(bytes).into_iter();
    match values.next() {
        Some(Ok(value)) if values.byte_offset() < bytes.len() => {
            *bytes = &bytes[values.byte_offset()..];
            Ok(Some(value))
        }
        // A number that is cut off after its sign, point or exponent is called invalid, not unfinished.
        Some(Err(error))
            if !error.is_eof() && !bytes.last().is_some_and(|byte| error.is_syntax() && b"+-.eE".contains(byte)) =>
        {
            Err(error)
        }
        _ => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[derive(Deserialize)]
    struct Item {
        name: String,
    }

    /// Decodes the text, with a try at the cut.
    fn read(text: &str, cut: usize) -> Result<(Value, Vec<String>), Error> {
        let (mut page, mut seen) = (Page { due: 0, ..Page::new() }, Vec::new());
        let mut take = |item: Result<Item, Misfit<'_>>| {
            seen.push(item.map_or_else(|misfit| misfit.json.to_owned(), |item| item.name))
        };
        let (head, tail) = text.as_bytes().split_at(cut);
        page.feed(head, &mut take)?;
        page.feed(tail, &mut take)?;
        Ok((page.finish(&mut take)?, seen))
    }

    const LIST: &str = r#"{"size": -12.5e+3, "items": [{"name": "é\u00e9]\"}", "n": -1.5E-2, "items": [true, null]},
        {"name": 7, "more": "x"}, {"name": "last"}], "kind": "List", "metadata": {"continue": "a,b"}}"#;

    #[test]
    fn a_page_reads_the_same_wherever_it_is_cut() {
        let items = ["éé]\"}", r#"{"name": 7, "more": "x"}"#, "last"].map(str::to_owned).to_vec();
        for cut in 0..=LIST.len() {
            assert_eq!(read(LIST, cut).unwrap(), (json!({"continue": "a,b"}), items.clone()), "cut at {cut}");
        }
        assert_eq!(read(r#"{"metadata":{},"items":null}"#, 0).unwrap(), (json!({}), Vec::new()));
    }

    #[test]
    fn what_is_not_a_whole_list_is_an_error() {
        let shortened = (0..LIST.len()).filter_map(|length| LIST.get(..length));
        for text in shortened.chain(["<html>", "[]", r#"{"items": []}"#, r#"{"metadata": {}, "items": [{]}"#]) {
            assert!(read(text, 0).is_err(), "{text}");
        }
    }

    #[test]
    fn a_long_page_is_never_held_whole() {
        let (mut page, mut count) = (Page::<Value>::new(), 0);
        let item = format!(r#"{{"name": "{}"}},"#, "x".repeat(5000));
        for piece in [r#"{"items": ["#].into_iter().chain([item.as_str(); 500]) {
            page.feed::<Item>(piece.as_bytes(), |_| count += 1).unwrap();
        }
        assert!(page.rest.capacity() <= 2 * BATCH && count > 480);
    }
}
