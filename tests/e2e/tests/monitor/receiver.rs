//! An endpoint on loopback that can fail in many ways, and keeps an inventory from the payloads that it applies.

use std::{
    collections::BTreeMap,
    io,
    path::Path,
    sync::{Arc, Mutex, MutexGuard},
};

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use taintgate_e2e::prelude::*;
use taintgate_testbed::ports::Port;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    task::JoinSet,
};

/// Each node's UID, labels, annotations and taints.
pub type Inventory = BTreeMap<String, Value>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    Accept,
    /// Applies nothing. The body repeats the request's credentials, and a 429 has `Retry-After: 2`.
    Refuse(u16),
    Hang,
    ApplyAndHang,
    ApplyAndClose,
    ApplyAndFail,
}

#[derive(Clone, Debug)]
pub struct Post {
    pub payload: Value,
    pub head: http::request::Parts,
    pub answer: Answer,
    pub at: Instant,
}

struct State {
    rule: Box<dyn FnMut(&Value) -> Answer + Send>,
    posts: Vec<Post>,
}

pub struct Receiver {
    pub address: String,
    /// A folder with the one certificate that clients must show.
    pub trusted: Option<std::path::PathBuf>,
    state: Arc<Mutex<State>>,
    server: JoinSet<()>,
    _port: Port,
}

impl Receiver {
    /// Has an address, on which nothing listens yet.
    pub fn down() -> Self {
        let (port, state) = (Port::reserve(), State { rule: Box::new(|_| Answer::Accept), posts: Vec::new() });
        Self {
            address: port.address(),
            trusted: None,
            state: Arc::new(state.into()),
            server: JoinSet::new(),
            _port: port,
        }
    }

    pub async fn start() -> Self {
        let mut receiver = Self::down();
        receiver.listen(None).await;
        receiver
    }

    /// Listens, over TLS if it is given a folder with `tls.crt` and `tls.key`.
    #[allow(deprecated, reason = "this picks ring, the one provider in the build")]
    pub async fn listen(&mut self, tls: Option<&Path>) {
        let acceptor = tls.map(|folder| {
            let chain = vec![CertificateDer::from_pem_file(folder.join("tls.crt")).unwrap()];
            let key = PrivateKeyDer::from_pem_file(folder.join("tls.key")).unwrap();
            let clients = self.trusted.as_ref().map_or_else(WebPkiClientVerifier::no_client_auth, |folder| {
                let mut roots = rustls::RootCertStore::empty();
                roots.add(CertificateDer::from_pem_file(folder.join("tls.crt")).unwrap()).unwrap();
                WebPkiClientVerifier::builder(roots.into()).build().unwrap()
            });
            let config = rustls::ServerConfig::builder()
                .with_client_cert_verifier(clients)
                .with_single_cert(chain, key)
                .unwrap();
            tokio_rustls::TlsAcceptor::from(Arc::new(config))
        });
        let (listener, state) = (TcpListener::bind(&self.address).await.unwrap(), Arc::clone(&self.state));
        self.server.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (acceptor, state) = (acceptor.clone(), Arc::clone(&state));
                tokio::spawn(async move {
                    match acceptor {
                        Some(acceptor) => serve(acceptor.accept(stream).await.ok()?, state).await,
                        None => serve(stream, state).await,
                    }
                });
            }
        });
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn decide(&self, rule: impl FnMut(&Value) -> Answer + Send + 'static) {
        self.state().rule = Box::new(rule);
    }

    pub fn always(&self, answer: Answer) {
        self.decide(move |_| answer);
    }

    pub fn posts(&self) -> Vec<Post> {
        self.state().posts.clone()
    }

    /// Waits for a post, and returns the first that fits.
    pub async fn gets(&self, what: &str, fits: impl Fn(&Post) -> bool) -> Post {
        found(what, async || self.posts().into_iter().find(&fits)).await
    }

    pub fn applied(&self) -> Vec<Value> {
        let applied = self.posts().into_iter().filter(|post| !matches!(post.answer, Answer::Refuse(_) | Answer::Hang));
        applied.map(|post| post.payload).collect()
    }

    /// `EVENT NODE` for each payload applied after the first `skip`, sorted by node and then in order of arrival.
    pub fn events(&self, skip: usize) -> Vec<String> {
        let mut payloads = self.applied().split_off(skip);
        payloads.sort_by_key(|payload| payload["node"].to_string());
        payloads.iter().map(|payload| format!("{} {}", text(&payload["event"]), text(&payload["node"]))).collect()
    }

    pub fn inventory(&self) -> Inventory {
        let mut inventory = Inventory::new();
        self.applied().iter().for_each(|payload| apply(&mut inventory, payload));
        inventory
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, state: Arc<Mutex<State>>) -> Option<()> {
    let service = service_fn(|request| answer(request, Arc::clone(&state)));
    http1::Builder::new().serve_connection(TokioIo::new(stream), service).await.ok()
}

async fn answer(request: Request<Incoming>, state: Arc<Mutex<State>>) -> io::Result<Response<String>> {
    let (head, body) = request.into_parts();
    let payload: Value = serde_json::from_slice(&body.collect().await.map_err(io::Error::other)?.to_bytes())?;
    let echo = format!("{} {:?}", head.uri, head.headers);
    let answer = {
        let mut state = state.lock().unwrap();
        let answer = (state.rule)(&payload);
        state.posts.push(Post { payload, head, answer, at: Instant::now() });
        answer
    };
    let response = match answer {
        Answer::Accept => Response::builder().status(202),
        Answer::Refuse(429) => Response::builder().status(429).header("retry-after", "2"),
        Answer::Refuse(status) => Response::builder().status(status),
        Answer::ApplyAndFail => Response::builder().status(500),
        Answer::ApplyAndClose => return Err(io::Error::other("closed on purpose")),
        Answer::Hang | Answer::ApplyAndHang => std::future::pending().await,
    };
    Ok(response.body(echo).unwrap())
}

/// Applies a payload as docs/monitor.md tells a receiver to.
fn apply(inventory: &mut Inventory, payload: &Value) {
    let name = text(&payload["node"]);
    if payload["event"] == "sync" {
        inventory.remove(name);
    }
    let node = inventory.entry(name.to_owned()).or_insert_with(|| entry(&json!({"metadata": {"uid": payload["uid"]}})));
    for part in ["labels", "annotations"] {
        let values = node[part].as_object_mut().unwrap();
        items(&payload[format!("{part}Deleted")]).iter().for_each(|key| _ = values.remove(text(key)));
        for change in ["Added", "Updated"] {
            values.extend(payload[format!("{part}{change}")].as_object().unwrap().clone());
        }
    }
    let taints = node["taints"].as_object_mut().unwrap();
    items(&payload["taintsRemoved"]).iter().for_each(|taint| _ = taints.remove(&taint_id(taint)));
    taints.extend(items(&payload["taintsAdded"]).iter().map(|taint| (taint_id(taint), taint.clone())));
    // A deletion must empty the node by its seven classic fields, for receivers that know no others.
    if payload["event"] == "deleted" && ["labels", "annotations", "taints"].iter().all(|part| node[part] == json!({})) {
        inventory.remove(name);
    }
}

fn taint_id(taint: &Value) -> String {
    format!("{}:{}", text(&taint["key"]), text(&taint["effect"]))
}

/// What the inventory should hold for a Node.
pub fn entry(node: &Value) -> Value {
    let map = |part: &str| node["metadata"][part].as_object().cloned().unwrap_or_default();
    let taints: BTreeMap<String, &Value> =
        items(&node["spec"]["taints"]).iter().map(|taint| (taint_id(taint), taint)).collect();
    json!({"uid": node["metadata"]["uid"], "labels": map("labels"), "annotations": map("annotations"), "taints": taints})
}
