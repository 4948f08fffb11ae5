//! Talk between agents: over TCP, one line each way, `TAG JSON`.
//!
//! The tag is an HMAC-SHA256 under the shared key. A question names its witness and carries a nonce, and the answer's
//! tag covers the question. So an answer cannot be forged, replayed, or passed off as another witness's.

use std::{
    io,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use ring::{hmac, rand::SystemRandom};
use serde::{Deserialize, Serialize};
use taintgate_api::fence::agent::Witness;
use taintgate_cluster::serve;
use taintgate_fence_core::agent::Answer;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    time::timeout,
};

use super::{Shared, permits};

const SHORTEST_KEY: usize = 16;
const LONGEST_LINE: u64 = 2048;
/// How long a caller may take to send its question.
const GREETING: Duration = Duration::from_secs(2);

pub struct Key {
    file: PathBuf,
    current: Mutex<hmac::Key>,
}

impl Key {
    pub fn load(file: &Path) -> Result<Self, String> {
        Ok(Self { file: file.to_owned(), current: Self::read(file)?.into() })
    }

    fn read(file: &Path) -> Result<hmac::Key, String> {
        let name = file.display();
        let secret = std::fs::read(file).map_err(|error| format!("cannot read --peer-key-file {name}: {error}"))?;
        if secret.trim_ascii().len() < SHORTEST_KEY {
            return Err(format!("{name} holds fewer than {SHORTEST_KEY} bytes; fill it with: openssl rand -hex 32"));
        }
        Ok(hmac::Key::new(hmac::HMAC_SHA256, secret.trim_ascii()))
    }

    /// Keeps the last key if the file is unusable.
    pub fn refresh(&self) {
        if let Ok(key) = Self::read(&self.file) {
            *self.current.lock().unwrap_or_else(PoisonError::into_inner) = key;
        }
    }

    fn key(&self) -> hmac::Key {
        self.current.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// `context` is the line that this one answers, or empty for a question.
    fn seal(&self, context: &str, message: &impl Serialize) -> io::Result<String> {
        let body = serde_json::to_string(message)?;
        let tag = hmac::sign(&self.key(), format!("{context}\0{body}").as_bytes());
        Ok(format!("{} {body}\n", BASE64_STANDARD.encode(tag)))
    }

    fn unseal<T: serde::de::DeserializeOwned>(&self, context: &str, line: &str) -> io::Result<T> {
        let verified = line.trim_end().split_once(' ').filter(|(tag, body)| {
            let tag = BASE64_STANDARD.decode(tag).unwrap_or_default();
            hmac::verify(&self.key(), format!("{context}\0{body}").as_bytes(), &tag).is_ok()
        });
        let (_, body) =
            verified.ok_or_else(|| io::Error::other("no authentic answer; do all agents have the same key?"))?;
        Ok(serde_json::from_str(body)?)
    }
}

/// Is there an order to end this boot of this node?
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Question {
    node: String,
    boot: String,
    witness: Witness,
    /// How long the witness may try the API server. With none it only shows that it can be reached.
    patience_ms: u32,
    nonce: [u8; 16],
}

async fn line(stream: &mut TcpStream) -> io::Result<String> {
    let mut line = String::new();
    BufReader::new(stream.take(LONGEST_LINE)).read_line(&mut line).await?;
    Ok(line)
}

pub async fn ask(shared: &Shared, witness: &Witness, patience: Duration) -> io::Result<Answer> {
    let exchange = async {
        let question = Question {
            node: shared.settings.node.clone(),
            boot: shared.settings.boot_id.clone(),
            witness: witness.clone(),
            patience_ms: patience.as_millis().try_into().unwrap_or(u32::MAX),
            nonce: ring::rand::generate(&SystemRandom::new()).map_err(|_| io::Error::other("no randomness"))?.expose(),
        };
        let question = shared.key.seal("", &question)?;
        // No name is resolved: DNS is among the things that fail with a control plane.
        let mut stream = TcpStream::connect(witness.address.parse::<SocketAddr>().map_err(io::Error::other)?).await?;
        stream.write_all(question.as_bytes()).await?;
        shared.key.unseal(&question, &line(&mut stream).await?)
    };
    let outcome = timeout(patience + shared.settings.round(), exchange).await;
    outcome.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())).inspect_err(|_| _ = shared.peer_failures.inc())
}

pub async fn serve(listener: TcpListener, shared: Arc<Shared>) {
    serve::accept(listener, move |stream| {
        let shared = Arc::clone(&shared);
        async move { _ = answer(stream, &shared).await }
    })
    .await;
}

async fn answer(mut stream: TcpStream, shared: &Shared) -> io::Result<()> {
    let asked = timeout(GREETING, line(&mut stream)).await??;
    let Question { node, boot, witness, patience_ms, .. } = shared.key.unseal("", &asked)?;
    if witness.node != shared.settings.node || shared.agent().node_uid() != Some(&witness.node_uid) {
        return Ok(());
    }
    let answer = match patience_ms {
        0 => Answer::Unknown,
        _ => {
            let read = permits::orders(&shared.client, Duration::from_millis(patience_ms.into())).await;
            shared.agent().answer(&node, &boot, read.ok().as_deref())
        }
    };
    timeout(GREETING, stream.write_all(shared.key.seal(&asked, &answer)?.as_bytes())).await?
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(secret: &str) -> Result<Key, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, secret).unwrap();
        Key::load(file.path())
    }

    #[test]
    fn an_answer_counts_only_unchanged_under_its_key_and_for_its_question() {
        let (ours, other) = (key("0123456789abcdef\n").unwrap(), key("fedcba9876543210").unwrap());
        let line = ours.seal("question 1", &Answer::Fenced).unwrap();
        assert_eq!(ours.unseal::<Answer>("question 1", &line).unwrap(), Answer::Fenced);
        assert!(ours.unseal::<Answer>("question 2", &line).is_err());
        assert!(ours.unseal::<Answer>("question 1", &line.replace("Fenced", "Clear")).is_err());
        assert!(other.unseal::<Answer>("question 1", &line).is_err());
        assert!(ours.unseal::<Answer>("question 1", " \"Clear\"\n").is_err());
    }

    #[test]
    fn a_short_key_is_refused() {
        assert!(key("secret\n").is_err_and(|error| error.contains("openssl rand")));
    }
}
