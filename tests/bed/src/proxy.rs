//! A loopback proxy in front of the API server, which records requests and injects faults.

use std::{
    io,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Method, Request, Response, header};
use http_body_util::{BodyExt, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    body::{Frame, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::sync::CancellationToken;

use crate::{Api, Cluster, history::Task};

/// A request that reached the proxy.
#[derive(Clone, Debug)]
pub struct Call {
    pub method: Method,
    pub path: String,
    pub query: String,
    pub body: Bytes,
    pub at: Instant,
    /// The status that the client got, once it has got one.
    pub status: Option<u16>,
}

impl Call {
    pub fn is_watch(&self) -> bool {
        self.query.contains("watch=true")
    }

    pub fn is_list_of(&self, resource: &str) -> bool {
        self.is_list() && self.path.ends_with(&format!("/{resource}"))
    }

    /// A read of one item only asks for the server's version, and is no list.
    pub fn is_list(&self) -> bool {
        self.method == Method::GET && !self.is_watch() && !self.query.split('&').any(|part| part == "limit=1")
    }

    pub fn is_write(&self) -> bool {
        self.method != Method::GET
    }

    pub fn is_node_write(&self) -> bool {
        self.is_write() && self.path.starts_with("/api/v1/nodes/")
    }

    pub fn is_lease(&self) -> bool {
        self.path.contains("/leases")
    }
}

#[derive(Clone, Debug)]
pub enum Fault {
    None,
    /// Answers with this status and does not forward. A 429 has `Retry-After: 1`.
    Refuse(u16),
    /// Forwards after this time.
    Delay(Duration),
    /// Never answers.
    Hang,
    /// Closes the connection without forwarding.
    Drop,
    /// Forwards, then closes the connection instead of answering.
    LoseReply,
    /// Answers a watch with the error event for a version that is too old.
    Expire,
    /// Forwards, and replaces text in the answer.
    Replace(&'static str, &'static str),
}

type Rule = Box<dyn FnMut(&Call) -> Fault + Send>;
type Body = UnsyncBoxBody<Bytes, io::Error>;

struct State {
    rule: Rule,
    calls: Vec<Call>,
    pod_versions: Vec<(Instant, u64)>,
    cut: CancellationToken,
    frozen: CancellationToken,
}

/// Speaks plain HTTP to its clients, and passes their credentials on.
pub struct Proxy {
    pub url: String,
    state: Arc<Mutex<State>>,
    _server: Task,
}

impl Proxy {
    pub async fn start(cluster: &Cluster) -> Self {
        Self::before(cluster.anonymous.clone()).await
    }

    /// A proxy in front of the server of this client, which should have no credentials.
    pub async fn before(upstream: Api) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("listen on loopback");
        let url = format!("http://{}", listener.local_addr().expect("an address"));
        let state = State {
            rule: Box::new(|_| Fault::None),
            calls: Vec::new(),
            pod_versions: Vec::new(),
            cut: Default::default(),
            frozen: Default::default(),
        };
        let state = Arc::new(Mutex::new(state));
        Self { url, _server: Task::spawn(serve(listener, upstream, Arc::clone(&state))), state }
    }

    /// Decides the fate of every request from now on.
    pub fn inject(&self, rule: impl FnMut(&Call) -> Fault + Send + 'static) {
        self.state.lock().expect("lock").rule = Box::new(rule);
    }

    pub fn heal(&self) {
        self.inject(|_| Fault::None);
    }

    /// Closes every open connection.
    pub fn cut(&self) {
        std::mem::take(&mut self.state.lock().expect("lock").cut).cancel();
    }

    /// Lets every open connection die silently: it stays open, and nothing passes. New ones work.
    pub fn freeze(&self) {
        std::mem::take(&mut self.state.lock().expect("lock").frozen).cancel();
    }

    /// Ends every watch with a 410, so that the client lists again, and then injects nothing more.
    pub fn expire_watches(&self) {
        let mut expired = std::collections::HashSet::new();
        self.inject(
            move |call| if call.is_watch() && expired.insert(call.path.clone()) { Fault::Expire } else { Fault::None },
        );
        self.cut();
    }

    pub fn calls(&self) -> Vec<Call> {
        self.state.lock().expect("lock").calls.clone()
    }

    /// The newest resourceVersion in each piece of a list or watch of pods that was passed on, and when.
    pub fn pod_versions(&self) -> Vec<(Instant, u64)> {
        self.state.lock().expect("lock").pod_versions.clone()
    }

    pub fn count(&self, chosen: impl Fn(&Call) -> bool) -> usize {
        self.state.lock().expect("lock").calls.iter().filter(|call| chosen(call)).count()
    }

    /// How many writes to nodes were tried.
    pub fn node_writes(&self) -> usize {
        self.count(Call::is_node_write)
    }
}

async fn serve(listener: TcpListener, upstream: Api, state: Arc<Mutex<State>>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        _ = stream.set_nodelay(true);
        let (upstream, state) = (upstream.clone(), Arc::clone(&state));
        let (cut, frozen) = state.lock().map(|state| (state.cut.clone(), state.frozen.clone())).expect("lock");
        while connections.try_join_next().is_some() {}
        connections.spawn(async move {
            let service = service_fn(|request| forward(request, &upstream, &state));
            let mut connection = std::pin::pin!(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            tokio::select! {
                biased;
                () = cut.cancelled() => {}
                // Long enough that the client must notice by itself.
                () = frozen.cancelled() => tokio::time::sleep(Duration::from_secs(180)).await,
                _ = &mut connection => {}
            }
        });
    }
}

async fn forward(request: Request<Incoming>, upstream: &Api, state: &Arc<Mutex<State>>) -> io::Result<Response<Body>> {
    let (mut head, body) = request.into_parts();
    let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
    let (path, query) = (head.uri.path().to_owned(), head.uri.query().unwrap_or_default().to_owned());
    let call = Call { method: head.method.clone(), path, query, body: body.clone(), at: Instant::now(), status: None };
    // A list of one node's pods tells nothing of the others.
    let brings_pods =
        call.path.ends_with("/pods") && (call.is_list() || call.is_watch()) && !call.query.contains("spec.nodeName");
    let (fault, number) = {
        let mut state = state.lock().expect("lock");
        let fault = (state.rule)(&call);
        state.calls.push(call);
        (fault, state.calls.len() - 1)
    };
    head.headers.remove(header::HOST);
    let send = async || {
        upstream.send(Request::from_parts(head, body.into())).await.map_err(|refusal| io::Error::other(refusal.message))
    };
    let pass =
        |response: Response<kube::client::Body>| response.map(|body| body.map_err(io::Error::other).boxed_unsync());
    let status =
        |code: u16| json!({"kind": "Status", "status": "Failure", "code": code, "message": "injected by the proxy"});
    let response = match fault {
        Fault::None => pass(send().await?),
        Fault::Refuse(code) => canned(code, status(code).to_string()),
        Fault::Expire => canned(200, format!("{}\n", json!({"type": "ERROR", "object": status(410)}))),
        Fault::Hang => std::future::pending().await,
        Fault::Drop => return Err(io::Error::other("dropped")),
        Fault::LoseReply => return send().await.and(Err(io::Error::other("lost"))),
        Fault::Delay(time) => {
            tokio::time::sleep(time).await;
            pass(send().await?)
        }
        Fault::Replace(from, to) => replacing(pass(send().await?), from, to),
    };
    state.lock().expect("lock").calls[number].status = Some(response.status().as_u16());
    Ok(if brings_pods { noting_versions(response, Arc::clone(state)) } else { response })
}

fn noting_versions(response: Response<Body>, state: Arc<Mutex<State>>) -> Response<Body> {
    let note = move |frame: Frame<Bytes>| {
        let text = String::from_utf8_lossy(frame.data_ref().map_or(&[], |data| data));
        let versions =
            text.split(r#""resourceVersion":""#).skip(1).filter_map(|rest| rest.split_once('"')?.0.parse().ok());
        state.lock().expect("lock").pod_versions.extend(versions.max().map(|version| (Instant::now(), version)));
        frame
    };
    response.map(|body| body.map_frame(note).boxed_unsync())
}

fn canned(code: u16, body: String) -> Response<Body> {
    let builder = Response::builder().status(code).header(header::CONTENT_TYPE, "application/json");
    let builder = if code == 429 { builder.header(header::RETRY_AFTER, "1") } else { builder };
    builder.body(StreamBody::new(stream::iter([Ok(Frame::data(body.into()))])).boxed_unsync()).expect("a response")
}

/// Works line by line, since the API server ends every object with a newline.
fn replacing(mut response: Response<Body>, from: &'static str, to: &'static str) -> Response<Body> {
    response.headers_mut().remove(header::CONTENT_LENGTH);
    response.map(|body| {
        let mut pending = Vec::new();
        let frames = body.into_data_stream().map(move |data| {
            pending.extend_from_slice(&data?);
            let whole = pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
            let lines: Vec<u8> = pending.drain(..whole).collect();
            Ok(Frame::data(String::from_utf8_lossy(&lines).replace(from, to).into()))
        });
        StreamBody::new(frames).boxed_unsync()
    })
}
