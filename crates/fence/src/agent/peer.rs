//! Talk between agents: over TCP, one sealed line each way.
//!
//! A question names its witness and carries a nonce, and the answer's tag covers the question. So an answer cannot be
//! forged, replayed, or passed off as another witness's.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use ring::rand::SystemRandom;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use taintgate_api::fence::agent::Witness;
use taintgate_cluster::serve;
use taintgate_fence_core::agent::{Answer, Greeting, Reply};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    time::timeout,
};

use super::{Shared, now, permits};

const LONGEST_LINE: u64 = 2048;
/// How long a caller may take to send its question.
const OPENING: Duration = Duration::from_secs(2);

/// Is there an order to end this boot of this node?
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Question {
    node: String,
    boot: String,
    witness: Witness,
    /// How long the witness may try the API server. A greeting causes no read.
    patience_ms: u32,
    nonce: [u8; 16],
    greeting: Option<Greeting>,
}

async fn line(stream: &mut TcpStream) -> io::Result<String> {
    let mut line = String::new();
    BufReader::new(stream.take(LONGEST_LINE)).read_line(&mut line).await?;
    Ok(line)
}

pub async fn ask(shared: &Shared, witness: &Witness) -> io::Result<Answer> {
    call(shared, witness, shared.settings.round(), None).await
}

/// Greets a witness, and takes in its reply.
pub async fn greet(shared: &Shared, witness: &Witness) -> io::Result<Reply> {
    let greeting = shared.agent().greeting(witness, now(), taintgate_cluster::now());
    let reply = call(shared, witness, Duration::ZERO, Some(greeting)).await?;
    shared.agent().replied(witness, greeting, reply);
    Ok(reply)
}

async fn call<T: DeserializeOwned>(
    shared: &Shared,
    witness: &Witness,
    patience: Duration,
    greeting: Option<Greeting>,
) -> io::Result<T> {
    let exchange = async {
        let question = Question {
            node: shared.settings.node.clone(),
            boot: shared.settings.boot_id.clone(),
            witness: witness.clone(),
            patience_ms: patience.as_millis().try_into().unwrap_or(u32::MAX),
            nonce: ring::rand::generate(&SystemRandom::new()).map_err(|_| io::Error::other("no randomness"))?.expose(),
            greeting,
        };
        // No name is resolved: DNS is among the things that fail with a control plane.
        let address = witness.address.parse::<SocketAddr>().map_err(io::Error::other)?;
        for secret in shared.key.secrets(now()) {
            let (question, mut stream) = (secret.seal("", &question)?, TcpStream::connect(address).await?);
            stream.write_all(question.as_bytes()).await?;
            if let Some(said) = secret.unseal(&question, &line(&mut stream).await?) {
                return Ok(said);
            }
        }
        Err(io::Error::other("no authentic answer; do all agents have the same key?"))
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
    let asked = timeout(OPENING, line(&mut stream)).await??;
    let opened = shared.key.secrets(now()).into_iter().find_map(|secret| Some((secret.unseal("", &asked)?, secret)));
    let Some((Question { node, boot, witness, patience_ms, greeting, .. }, secret)) = opened else { return Ok(()) };
    if witness.node != shared.settings.node || shared.agent().node_uid() != Some(&witness.node_uid) {
        return Ok(());
    }
    let lacks_api = shared.agent().lacks_api(now());
    let said = if let Some(greeting) = greeting {
        secret.seal(&asked, &shared.agent().greeted(&node, &boot, greeting, now()))?
    } else {
        let patience = Duration::from_millis(patience_ms.into());
        let orders = if lacks_api { None } else { permits::orders(&shared.client, patience).await.ok() };
        secret.seal(&asked, &shared.agent().answer(&node, &boot, orders.as_deref()))?
    };
    timeout(OPENING, stream.write_all(said.as_bytes())).await?
}
