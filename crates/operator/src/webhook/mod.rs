//! The mutating admission webhook. It taints Nodes and NodeClaims, adds tolerations to DaemonSets, steers the
//! operator's own pods, and warns of policies and overrides that will not do what they say.
//!
//! It never denies. What it cannot decide it answers with an HTTP error, and the webhook configuration's
//! `failurePolicy` says what happens then.

mod certificate;
mod daemon_set;
mod node;
mod node_claim;
mod replica;
mod review;
mod warn;

use std::{sync::Arc, time::Duration};

use http::{HeaderValue, Method, Request, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use taintgate_cluster::{
    flags::Listen,
    runtime::Error,
    serve::{self, Response, plain, respond},
};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

pub use self::certificate::{Certificate, OwnCertificate};
use self::review::Endpoint;
use crate::{
    Shared,
    metrics::{Failure, Metrics},
};

/// The most that the API server itself takes in a request.
const MAX_BODY: usize = 3 * 1024 * 1024;
/// For the TLS handshake, and again for each body.
const DEADLINE: Duration = Duration::from_secs(5);
/// How long a stopping replica goes on answering. An API server keeps using its open connections after the replica has
/// left the Service, and skips a call that the exit cuts off. So each answer in this time closes its connection.
pub const LINGER: Duration = Duration::from_secs(1);

/// Each path, and how it answers.
const ENDPOINTS: [(&str, Endpoint); 5] = [
    ("/mutate-node", node::review),
    ("/mutate-nodeclaim", node_claim::review),
    ("/mutate-daemonset", daemon_set::review),
    ("/mutate-replica", replica::review),
    ("/warn", warn::review),
];

/// Serves the webhook in the background.
pub async fn start(
    listen: Listen,
    certificate: Arc<Certificate>,
    engine: Shared,
    metrics: Metrics,
    stop: CancellationToken,
) -> Result<(), Error> {
    let tls = TlsAcceptor::from(Arc::new(certificate.server().map_err(Error::Input)?));
    let Some(listener) = serve::bind(listen, "--webhook-addr").await? else { return Ok(()) };
    tokio::spawn(serve::accept(listener, move |stream| {
        let (handshake, failures) = (tls.accept(stream), metrics.failures(Failure::Webhook));
        let (engine, stop) = (engine.clone(), stop.clone());
        async move {
            let Ok(Ok(stream)) = timeout(DEADLINE, handshake).await else { return };
            let handle = |request| async {
                let mut response = answer(request, &engine).await.unwrap_or_else(|(status, why)| {
                    failures.inc();
                    plain(status, why + "\n")
                });
                if stop.is_cancelled() {
                    response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
                }
                response
            };
            serve::converse(stream, handle).await;
        }
    }));
    Ok(())
}

async fn answer(request: Request<Incoming>, engine: &Shared) -> Result<Response, (StatusCode, String)> {
    let found = ENDPOINTS.iter().find(|(path, _)| request.method() == Method::POST && request.uri().path() == *path);
    let Some((_, endpoint)) = found else {
        let paths = ENDPOINTS.map(|(path, _)| path).join(", ");
        return Err((StatusCode::NOT_FOUND, format!("the endpoints are POST {paths}")));
    };
    let body = timeout(DEADLINE, Limited::new(request.into_body(), MAX_BODY).collect())
        .await
        .map_err(|_| (StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time".to_owned()))?
        .map_err(|error| {
            (StatusCode::PAYLOAD_TOO_LARGE, format!("cannot read the body, which may have 3 MiB: {error}"))
        })?;
    let engine = engine.lock();
    if !engine.is_synced() {
        return Err((StatusCode::SERVICE_UNAVAILABLE, "taintgate has not synced yet".to_owned()));
    }
    let review = review::answer(&body.to_bytes(), *endpoint, &engine)
        .map_err(|error| (StatusCode::BAD_REQUEST, format!("the body is no AdmissionReview: {error}")))?;
    Ok(respond(StatusCode::OK, "application/json", review.to_string()))
}
