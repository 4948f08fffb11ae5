//! The mutating admission webhook, which taints a Node as it is created, adds tolerations to DaemonSets, and steers
//! the operator's own pods.
//!
//! It never denies. What it cannot decide it answers with an HTTP error, and the webhook configuration's
//! `failurePolicy` says what happens then.

mod certificate;
mod daemon_set;
mod node;
mod replica;
mod review;

use std::{sync::Arc, time::Duration};

use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use taintgate_cluster::{
    flags::Listen,
    now,
    runtime::Error,
    serve::{self, Response, plain, respond},
};
use taintgate_core::{engine::Engine, facts::overrides::Overrides, rules::Rules};
use tokio::{sync::watch, time::timeout};
use tokio_rustls::TlsAcceptor;

pub use self::certificate::{Certificate, OwnCertificate};
use crate::{
    Shared,
    metrics::{Failure, Metrics},
};

/// The most that the API server itself takes in a request.
const MAX_BODY: usize = 3 * 1024 * 1024;
/// For the TLS handshake, and again for each body.
const DEADLINE: Duration = Duration::from_secs(5);

/// What a new Node is judged by. With a copy, an answer does not wait for the event loop.
#[derive(Clone)]
pub struct Basis {
    rules: Arc<Rules>,
    overrides: Arc<Overrides>,
}

impl Basis {
    pub fn of(engine: &Engine) -> Self {
        Self { rules: Arc::clone(engine.rules()), overrides: Arc::clone(engine.overrides()) }
    }

    pub fn is_of(&self, engine: &Engine) -> bool {
        Arc::ptr_eq(&self.rules, engine.rules()) && Arc::ptr_eq(&self.overrides, engine.overrides())
    }
}

type SyncedRules = watch::Receiver<Option<Basis>>;

/// Serves the webhook in the background.
pub async fn start(
    listen: Listen,
    certificate: Arc<Certificate>,
    rules: SyncedRules,
    engine: Shared,
    metrics: Metrics,
) -> Result<(), Error> {
    let tls = TlsAcceptor::from(Arc::new(certificate.server().map_err(Error::Input)?));
    let Some(listener) = serve::bind(listen, "--webhook-addr").await? else { return Ok(()) };
    tokio::spawn(serve::accept(listener, move |stream| {
        let (handshake, failures) = (tls.accept(stream), metrics.failures(Failure::Webhook));
        let (rules, engine) = (rules.clone(), engine.clone());
        async move {
            let Ok(Ok(stream)) = timeout(DEADLINE, handshake).await else { return };
            let handle = |request| async {
                answer(request, &rules, &engine).await.unwrap_or_else(|(status, why)| {
                    failures.inc();
                    plain(status, why + "\n")
                })
            };
            serve::converse(stream, handle).await;
        }
    }));
    Ok(())
}

enum Endpoint {
    Node,
    DaemonSet,
    Replica,
}

async fn answer(
    request: Request<Incoming>,
    rules: &SyncedRules,
    engine: &Shared,
) -> Result<Response, (StatusCode, String)> {
    let endpoint = match (request.method(), request.uri().path()) {
        (&Method::POST, "/mutate-node") => Endpoint::Node,
        (&Method::POST, "/mutate-daemonset") => Endpoint::DaemonSet,
        (&Method::POST, "/mutate-replica") => Endpoint::Replica,
        _ => {
            let endpoints = "the endpoints are POST /mutate-node, /mutate-daemonset and /mutate-replica";
            return Err((StatusCode::NOT_FOUND, endpoints.to_owned()));
        }
    };
    let body = timeout(DEADLINE, Limited::new(request.into_body(), MAX_BODY).collect())
        .await
        .map_err(|_| (StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time".to_owned()))?
        .map_err(|error| {
            (StatusCode::PAYLOAD_TOO_LARGE, format!("cannot read the body, which may have 3 MiB: {error}"))
        })?;
    let basis =
        rules.borrow().clone().ok_or((StatusCode::SERVICE_UNAVAILABLE, "taintgate has not synced yet".to_owned()))?;
    let body = body.to_bytes();
    let review = match endpoint {
        // A taint added on UPDATE would make the kubelet's own writes forbidden.
        Endpoint::Node => review::answer(&body, ("Node", &["CREATE"]), |new, _| node::patch(new, basis, now())),
        Endpoint::DaemonSet => review::answer(&body, ("DaemonSet", &["CREATE", "UPDATE"]), |new, stored| {
            daemon_set::patch(new, stored, &engine.lock())
        }),
        Endpoint::Replica => review::answer(&body, ("Pod", &["CREATE"]), |new, _| replica::patch(new, &engine.lock())),
    };
    let review =
        review.map_err(|error| (StatusCode::BAD_REQUEST, format!("the body is no AdmissionReview: {error}")))?;
    Ok(respond(StatusCode::OK, "application/json", review.to_string()))
}
