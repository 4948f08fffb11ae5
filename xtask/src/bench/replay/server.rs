//! As much of the API server's protocol as the operator uses: paged lists, watches and conditional patches.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use futures::{StreamExt, stream};
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    body::{Bytes, Frame, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    sync::watch,
    time::{Instant, timeout_at},
};

use super::store::{Kind, Store};

/// The most events in one piece of a watch.
const BATCH: usize = 64;

type Body = UnsyncBoxBody<Bytes, Infallible>;

pub struct Server {
    store: Mutex<Store>,
    /// Rung at each change. Watches end as expired when its number rises.
    pub changed: watch::Sender<u32>,
}

impl Server {
    pub fn new(store: Store) -> Arc<Self> {
        Arc::new(Self { store: store.into(), changed: watch::Sender::new(0) })
    }

    pub fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock().expect("lock")
    }

    pub fn edit<T>(&self, change: impl FnOnce(&mut Store) -> T) -> T {
        let outcome = change(&mut self.store());
        self.changed.send_modify(|_| ());
        outcome
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        while let Ok((stream, _)) = listener.accept().await {
            stream.set_nodelay(true).expect("a socket");
            let server = Arc::clone(&self);
            let service = service_fn(move |request| Arc::clone(&server).answer(request));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>, hyper::Error> {
        let (head, body) = request.into_parts();
        let body: Value = serde_json::from_slice(&body.collect().await?.to_bytes()).unwrap_or_default();
        let query = head.uri.query().unwrap_or_default();
        let number = |name: &str| {
            query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')?.parse::<u64>().ok())
        };
        let kinds = [
            ("nodes", Kind::Nodes),
            ("pods", Kind::Pods),
            ("nodetaintpolicies", Kind::Policies),
            ("daemonsets", Kind::DaemonSets),
        ];
        let found = kinds.iter().find_map(|(resource, kind)| Some((*kind, head.uri.path().split_once(resource)?.1)));
        let (kind, name) = found.unwrap_or((Kind::Other, ""));
        // Every name holds its object's number, in bytes.
        let bytes = name.split(['-', '.', '/']).filter_map(|part| part.parse::<usize>().ok());
        let at = bytes.skip(usize::from(kind == Kind::Nodes)).take(3).fold(0, |at, byte| at << 8 | byte);

        let (mut status, mut text) = (200, String::new());
        match (head.method, kind) {
            (Method::GET, _) if head.uri.path().starts_with("/openapi/") => status = 404,
            (Method::GET, _) if query.contains("watch=true") => {
                let end = Instant::now() + Duration::from_secs(number("timeoutSeconds").unwrap_or_default());
                return Ok(Response::new(self.watch(kind, number("resourceVersion").unwrap_or_default(), end)));
            }
            (Method::GET, _) if name.is_empty() => text = self.list(kind, number("continue"), number("limit")),
            (Method::GET, _) => self.store().write(kind, at, &mut text),
            (Method::PATCH, Kind::Nodes) => self.edit(|store| match store.patch_node(at, &body) {
                true => store.write(kind, at, &mut text),
                false => status = 409,
            }),
            (Method::PATCH, Kind::Policies) => self.edit(|store| {
                store.set_status(at, body[1]["value"].clone());
                store.write(kind, at, &mut text);
            }),
            _ => text = "{}".to_owned(),
        }
        Ok(Response::builder().status(status).body(Full::from(text).boxed_unsync()).expect("a response"))
    }

    /// A token is the list's version, and below it the place from which to go on.
    fn list(&self, kind: Kind, token: Option<u64>, limit: Option<u64>) -> String {
        let store = self.store();
        let (version, start) = token.map_or((store.version, 0), |token| (token >> 32, token & 0xffff_ffff));
        let end = (store.count(kind) as u64).min(start.saturating_add(limit.unwrap_or(u64::MAX)));
        let next = if end < store.count(kind) as u64 { (version << 32 | end).to_string() } else { String::new() };
        let mut text =
            format!(r#"{{"metadata":{},"items":["#, json!({"resourceVersion": version.to_string(), "continue": next}));
        for at in start..end {
            text.push_str(if at == start { "" } else { "," });
            store.write(kind, at as usize, &mut text);
        }
        text + "]}"
    }

    fn watch(self: Arc<Self>, kind: Kind, version: u64, end: Instant) -> Body {
        let (changed, epoch) = (self.changed.subscribe(), *self.changed.borrow());
        let place = self.store().changes[kind as usize].partition_point(|(at, _)| *at <= version);
        let pieces = stream::unfold((self, changed, place), move |(server, mut changed, mut place)| async move {
            let mut text = String::new();
            while text.is_empty() {
                if *changed.borrow_and_update() != epoch {
                    text = format!("{}\n", json!({"type": "ERROR", "object": {"code": 410, "message": "too old"}}));
                    break;
                }
                place += server.events(kind, place, &mut text);
                if text.is_empty() {
                    timeout_at(end, changed.changed()).await.ok()?.ok()?;
                }
            }
            (Instant::now() < end).then_some((text, (server, changed, place)))
        });
        StreamBody::new(pieces.map(|text| Ok(Frame::data(Bytes::from(text))))).boxed_unsync()
    }

    /// Appends the changes from this place on, each with its object as it is now, and returns how many.
    fn events(&self, kind: Kind, place: usize, text: &mut String) -> usize {
        let store = self.store();
        let changes = store.changes[kind as usize][place..].iter().take(BATCH);
        for (_, at) in changes.clone() {
            text.push_str(r#"{"type":"MODIFIED","object":"#);
            store.write(kind, *at, text);
            text.push_str("}\n");
        }
        changes.count()
    }
}
