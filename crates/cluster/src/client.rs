//! Requests to the API server, each with a deadline and no hidden retry.
//!
//! kube supplies the kubeconfig, TLS and credentials. Its own retries are off, because a write or a lease renewal
//! that lands minutes late is worse than one that fails.

use std::{
    ops::Range,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use bytes::Bytes;
use http::{Method, Request, Response, header};
use http_body_util::BodyExt;
use hyper::body::Frame;
use kube::{
    client::{Body, ClientBuilder, ConfigExt, middleware::AuthLayer},
    core::Status,
};
use leaky_bucket::RateLimiter;
use serde::de::DeserializeOwned;
use serde_json::Value;
use taintgate_base::text::one_line;

use crate::{
    config::{self, Overlay},
    flags::ClientFlags,
    lease::Leadership,
};

const DEADLINE: Duration = Duration::from_secs(10);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Config(String),
    #[error("cannot reach the API server at {server}: {cause}")]
    Transport { server: String, cause: String },
    #[error("the API server at {server} did not answer in time")]
    Timeout { server: String },
    #[error("{} (HTTP {})", status.message, status.code)]
    Status { status: Box<Status>, retry_after: Option<Duration> },
    #[error("the API server's answer cannot be read: {0}")]
    Decode(#[from] serde_json::Error),
    #[error("this replica does not hold the lease")]
    NotLeader,
}

impl Error {
    /// The HTTP status, if the server answered.
    pub fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    /// The server's refusal, with its reason and causes.
    pub fn status(&self) -> Option<&Status> {
        if let Self::Status { status, .. } = self { Some(status) } else { None }
    }

    /// Whether RBAC refused it. A quota or an admission rule gives the same code and reason, so only the words tell.
    pub fn lacks_permission(&self) -> bool {
        self.status().is_some_and(|status| status.code == 403 && status.message.contains(" in API group "))
    }

    pub fn retry_after(&self) -> Option<Duration> {
        if let Self::Status { retry_after, .. } = self { *retry_after } else { None }
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        Self::Status { status: status.boxed(), retry_after: None }
    }
}

/// The kinds of patch.
#[derive(Clone, Copy, Debug)]
pub enum Patch {
    Merge,
    Strategic,
    Json,
}

/// How a client's requests meet `--kube-api-qps`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lane {
    Normal,
    /// Takes only what normal requests leave over.
    Background,
    /// Is never held up. For leases.
    Unlimited,
}

struct Shared {
    route: Route,
    /// The user's limit on each request, in place of ours.
    timeout: Option<Duration>,
    /// Pools of connections.
    pools: Mutex<Vec<kube::Client>>,
    limiter: Option<RateLimiter>,
}

/// A handle on the API server. Clones share connections and the rate limit.
#[derive(Clone)]
pub struct Client {
    shared: Arc<Shared>,
    pool: usize,
    lane: Lane,
    deadline: Duration,
    accept: &'static str,
    leadership: Option<Leadership>,
}

impl Client {
    /// Reads the configuration. It sends nothing, so an unreachable server is no error here.
    pub async fn new(flags: &ClientFlags) -> Result<Self, Error> {
        Self::with(flags, Overlay::default(), None).await
    }

    /// The same with kubectl's other flags.
    pub async fn with(flags: &ClientFlags, overlay: Overlay, timeout: Option<Duration>) -> Result<Self, Error> {
        let mut config = config::load(flags, overlay).await.map_err(Error::Config)?;
        let agent = header::HeaderValue::from_static(concat!("taintgate/", env!("CARGO_PKG_VERSION")));
        config.headers.push((header::USER_AGENT, agent));
        let route = Route::new(config)?;
        let shared = Shared { pools: vec![route.new_pool()?].into(), route, timeout, limiter: limiter(flags) };
        Ok(Self {
            shared: shared.into(),
            pool: 0,
            lane: Lane::Normal,
            deadline: timeout.unwrap_or(DEADLINE),
            accept: "application/json",
            leadership: None,
        })
    }

    /// A client for large answers. A connection's buffer grows with them and stays so, which is costly if they go
    /// round all the connections that a burst of writes has opened.
    pub fn with_own_connections(&self) -> Result<Self, Error> {
        let pool = self.shared.route.new_pool()?;
        let mut pools = self.pools();
        pools.push(pool);
        Ok(Self { pool: pools.len() - 1, ..self.clone() })
    }

    fn pools(&self) -> MutexGuard<'_, Vec<kube::Client>> {
        self.shared.pools.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The namespace of the pod, or of the kubeconfig's context.
    pub fn namespace(&self) -> &str {
        &self.shared.route.config.default_namespace
    }

    pub fn in_lane(&self, lane: Lane) -> Self {
        Self { lane, ..self.clone() }
    }

    pub fn with_deadline(&self, deadline: Duration) -> Self {
        Self { deadline: self.shared.timeout.unwrap_or(deadline), ..self.clone() }
    }

    /// A client whose lists hold only each object's metadata.
    pub fn listing_metadata(&self) -> Self {
        Self { accept: "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1", ..self.clone() }
    }

    /// A client whose writes start only while the lease is held, and are abandoned before it ends.
    pub fn guarded_by(&self, leadership: Leadership) -> Self {
        Self { leadership: Some(leadership), ..self.clone() }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        Ok(serde_json::from_slice(&self.get_bytes(path).await?)?)
    }

    pub async fn get_bytes(&self, path: &str) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        self.get_in_pieces(path, gather(&mut bytes)).await?;
        Ok(bytes)
    }

    /// Hands on the body as it arrives.
    pub(crate) async fn get_in_pieces(&self, path: &str, reader: impl Reader) -> Result<(), Error> {
        self.exchange(Method::GET, path, "application/json", Vec::new(), reader).await
    }

    pub async fn create<T: DeserializeOwned>(&self, path: &str, object: &Value) -> Result<T, Error> {
        self.write(Method::POST, path, "application/json", object).await
    }

    pub async fn replace<T: DeserializeOwned>(&self, path: &str, object: &Value) -> Result<T, Error> {
        self.write(Method::PUT, path, "application/json", object).await
    }

    pub async fn patch<T: DeserializeOwned>(&self, path: &str, kind: Patch, patch: &Value) -> Result<T, Error> {
        let content_type = match kind {
            Patch::Merge => "application/merge-patch+json",
            Patch::Strategic => "application/strategic-merge-patch+json",
            Patch::Json => "application/json-patch+json",
        };
        self.write(Method::PATCH, path, content_type, patch).await
    }

    /// Deletes an object. `options` is a DeleteOptions, and may hold preconditions.
    pub async fn delete(&self, path: &str, options: &Value) -> Result<(), Error> {
        self.write::<serde::de::IgnoredAny>(Method::DELETE, path, "application/json", options).await.map(drop)
    }

    /// Opens a response whose body the caller reads, under a deadline of its own.
    pub(crate) async fn stream(&self, path: &str) -> Result<Body, Error> {
        self.throttle().await;
        let opening = self.send(Method::GET, path, "application/json", Vec::new());
        Ok(self.within(self.deadline, opening).await?.into_body())
    }

    /// Gives up on a request after a time. The other connections of its pool may have died as silently, so they go too.
    async fn within<T>(&self, time: Duration, request: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        tokio::time::timeout(time, request).await.unwrap_or_else(|_| Err(self.timed_out(self.pool..self.pool + 1)))
    }

    /// The next piece of a watch. A busy server still ends a watch on time, so silence means that the route has
    /// died, and every pool goes. Otherwise the next write would spend its whole deadline to find that out.
    pub(crate) async fn next_frame(&self, body: &mut Body, patience: Duration) -> Result<Option<Frame<Bytes>>, Error> {
        let Ok(frame) = tokio::time::timeout(patience, body.frame()).await else {
            let count = self.pools().len();
            return Err(self.timed_out(0..count));
        };
        frame.transpose().map_err(|error| self.transport(&error))
    }

    /// Replaces these pools.
    fn timed_out(&self, pools: Range<usize>) -> Error {
        for pool in pools {
            if let Ok(fresh) = self.shared.route.new_pool() {
                self.pools()[pool] = fresh;
            }
        }
        Error::Timeout { server: self.server() }
    }

    pub(crate) fn transport(&self, error: &dyn std::error::Error) -> Error {
        Error::Transport { server: self.server(), cause: root_cause(error) }
    }

    fn server(&self) -> String {
        self.shared.route.config.cluster_url.to_string().trim_end_matches('/').to_owned()
    }

    async fn write<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        kind: &str,
        body: &Value,
    ) -> Result<T, Error> {
        let mut answer = Vec::new();
        self.exchange(method, path, kind, body.to_string().into_bytes(), gather(&mut answer)).await?;
        Ok(serde_json::from_slice(&answer)?)
    }

    async fn exchange(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Vec<u8>,
        reader: impl Reader,
    ) -> Result<(), Error> {
        self.throttle().await;
        let deadline = match self.leadership.as_ref().filter(|_| method != Method::GET) {
            Some(leadership) => leadership.write_window().ok_or(Error::NotLeader)?.min(self.deadline),
            None => self.deadline,
        };
        // The server is told too, so that it does not finish a write that has been given up.
        let path = format!("{path}{}timeout={}ms", if path.contains('?') { '&' } else { '?' }, deadline.as_millis());
        self.within(deadline, async {
            self.read(self.send(method, &path, content_type, body).await?.into_body(), reader).await
        })
        .await
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Vec<u8>,
    ) -> Result<Response<Body>, Error> {
        let request = (Request::builder().method(method).uri(path))
            .header(header::ACCEPT, self.accept)
            .header(header::CONTENT_TYPE, content_type)
            .body(body.into())
            .map_err(|error| Error::Config(format!("cannot request {path:?}: {error}")))?;
        let connections = self.pools()[self.pool].clone();
        let response = connections.send(request).await.map_err(|error| self.transport(&error))?;
        let code = response.status();
        if code.is_success() {
            return Ok(response);
        }
        let seconds = response.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let retry_after = seconds.map(|seconds| Duration::from_secs(seconds).min(LONGEST_RETRY_AFTER));
        let mut body = Vec::new();
        self.read(response.into_body(), gather(&mut body)).await?;
        Err(Error::Status { status: status(&body).with_code(code.as_u16()).boxed(), retry_after })
    }

    async fn read(&self, mut body: Body, mut reader: impl Reader) -> Result<(), Error> {
        while let Some(frame) = body.frame().await {
            reader(&frame.map_err(|error| self.transport(&error))?.into_data().unwrap_or_default())?;
        }
        Ok(())
    }

    async fn throttle(&self) {
        match (&self.shared.limiter, self.lane) {
            (Some(limiter), Lane::Normal) => limiter.acquire_one().await,
            (Some(limiter), Lane::Background) => {
                while !limiter.try_acquire(1) {
                    tokio::time::sleep(limiter.interval()).await;
                }
            }
            _ => {}
        }
    }
}

/// Takes a body piece by piece.
pub(crate) trait Reader: FnMut(&[u8]) -> Result<(), Error> {}

impl<F: FnMut(&[u8]) -> Result<(), Error>> Reader for F {}

fn gather(bytes: &mut Vec<u8>) -> impl Reader {
    |piece: &[u8]| {
        bytes.extend_from_slice(piece);
        Ok(())
    }
}

/// What each pool of connections is made from.
struct Route {
    config: kube::Config,
    /// Adds the token of an exec plugin. It is made once, since kube would run the plugin three times for each pool.
    token: Option<AuthLayer>,
}

impl Route {
    fn new(mut config: kube::Config) -> Result<Self, Error> {
        let token = if config.auth_info.exec.is_some() { config.auth_layer().map_err(unusable)? } else { None };
        if token.is_some() {
            let user = &mut config.auth_info;
            (user.token, user.token_file, user.username, user.exec, user.auth_provider) = Default::default();
        }
        Ok(Self { config, token })
    }

    fn new_pool(&self) -> Result<kube::Client, Error> {
        let builder = ClientBuilder::try_from(self.config.clone()).map_err(unusable)?;
        Ok(match &self.token {
            Some(token) => builder.with_layer(&tower::buffer::BufferLayer::new(1024)).with_layer(token).build(),
            None => builder.build(),
        })
    }
}

fn unusable(error: kube::Error) -> Error {
    Error::Config(format!("cannot set up the API client: {}", chain(&error)))
}

fn limiter(flags: &ClientFlags) -> Option<RateLimiter> {
    // The timer's resolution is a millisecond, so fast rates refill several tokens at a time.
    let refill = (flags.kube_api_qps / 100.0).ceil();
    let interval =
        Duration::try_from_secs_f64(refill / flags.kube_api_qps).ok().filter(|_| flags.kube_api_qps > 0.0)?;
    let burst = flags.kube_api_burst.max(refill as usize);
    Some(RateLimiter::builder().initial(burst).max(burst).refill(refill as usize).interval(interval).build())
}

/// Reads a Status. What a proxy sends in its place becomes the message.
fn status(body: &[u8]) -> Status {
    let status = serde_json::from_slice(body).ok().filter(|status: &Status| !status.message.is_empty());
    let status = status.unwrap_or_else(|| Status::failure(&String::from_utf8_lossy(body), ""));
    Status { message: one_line(status.message.trim(), 600), ..status }
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// An error's message, with its root cause unless the message has it already.
pub(crate) fn chain(error: &dyn std::error::Error) -> String {
    let (message, cause) = (error.to_string(), root_cause(error));
    one_line(&if message.contains(&cause) { message } else { format!("{message}: {cause}") }, 400)
}
