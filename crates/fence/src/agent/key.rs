//! The key that the agents share, and lines that are sealed under it: `TAG JSON`, where the tag is an HMAC-SHA256.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Mutex,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use ring::hmac;
use serde::{Serialize, de::DeserializeOwned};
use taintgate_fence_core::Moment;

use super::lock;

const SHORTEST: usize = 16;
/// How long a key counts after it was replaced. Kubelets bring a new one to their pods within about two minutes.
const OVERLAP: Duration = Duration::from_secs(600);

#[derive(Clone, PartialEq)]
pub struct Secret(Vec<u8>);

impl Secret {
    fn read(file: &Path) -> Result<Self, String> {
        let name = file.display();
        let secret = std::fs::read(file).map_err(|error| format!("cannot read --peer-key-file {name}: {error}"))?;
        if secret.trim_ascii().len() < SHORTEST {
            return Err(format!("{name} holds fewer than {SHORTEST} bytes; fill it with: openssl rand -hex 32"));
        }
        Ok(Self(secret.trim_ascii().to_owned()))
    }

    fn key(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, &self.0)
    }

    /// `context` is the line that this one answers, or empty for a question.
    pub fn seal(&self, context: &str, message: &impl Serialize) -> io::Result<String> {
        let body = serde_json::to_string(message)?;
        let tag = hmac::sign(&self.key(), format!("{context}\0{body}").as_bytes());
        Ok(format!("{} {body}\n", BASE64_STANDARD.encode(tag)))
    }

    /// Nothing, unless the line is authentic and of this type.
    pub fn unseal<T: DeserializeOwned>(&self, context: &str, line: &str) -> Option<T> {
        let (tag, body) = line.trim_end().split_once(' ')?;
        hmac::verify(&self.key(), format!("{context}\0{body}").as_bytes(), &BASE64_STANDARD.decode(tag).ok()?).ok()?;
        serde_json::from_str(body).ok()
    }
}

pub struct Key {
    file: PathBuf,
    /// The present secret, and the one before it with the end of its time.
    secrets: Mutex<(Secret, Option<(Secret, Moment)>)>,
}

impl Key {
    pub fn load(file: &Path) -> Result<Self, String> {
        Ok(Self { file: file.to_owned(), secrets: (Secret::read(file)?, None).into() })
    }

    /// Keeps the last key if the file is unusable.
    pub fn refresh(&self, now: Moment) {
        let Ok(new) = Secret::read(&self.file) else { return };
        let (present, last) = &mut *lock(&self.secrets);
        if new != *present {
            *last = Some((std::mem::replace(present, new), now + OVERLAP));
        }
    }

    /// The secrets that count, the present one first.
    pub fn secrets(&self, now: Moment) -> Vec<Secret> {
        let (present, last) = lock(&self.secrets).clone();
        [present].into_iter().chain(last.filter(|(_, end)| now < *end).map(|(secret, _)| secret)).collect()
    }
}

#[cfg(test)]
mod tests {
    use taintgate_fence_core::agent::Answer;

    use super::*;

    #[test]
    fn an_answer_counts_only_unchanged_under_its_key_and_for_its_question() {
        let (ours, other) = (Secret(b"0123456789abcdef".into()), Secret(b"fedcba9876543210".into()));
        let line = ours.seal("question 1", &Answer::Fenced).unwrap();
        assert_eq!(ours.unseal("question 1", &line), Some(Answer::Fenced));
        assert_eq!(ours.unseal::<Answer>("question 2", &line), None);
        assert_eq!(ours.unseal::<Answer>("question 1", &line.replace("Fenced", "Clear")), None);
        assert_eq!(other.unseal::<Answer>("question 1", &line), None);
        assert_eq!(ours.unseal::<Answer>("question 1", " \"Clear\"\n"), None);
    }

    #[test]
    fn a_short_key_is_refused_and_a_replaced_one_counts_for_a_time() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "secret\n").unwrap();
        assert!(Key::load(file.path()).is_err_and(|error| error.contains("openssl rand")));

        std::fs::write(&file, "0123456789abcdef\r\n").unwrap();
        let key = Key::load(file.path()).unwrap();
        for text in ["fedcba9876543210", "fedcba9876543210\n", ""] {
            std::fs::write(&file, text).unwrap();
            key.refresh(Moment::ZERO);
        }
        let at = |now| key.secrets(now).into_iter().map(|secret| secret.0).collect::<Vec<_>>();
        assert_eq!(at(OVERLAP / 2), [b"fedcba9876543210", b"0123456789abcdef"]);
        assert_eq!(at(OVERLAP), [b"fedcba9876543210"]);
    }
}
