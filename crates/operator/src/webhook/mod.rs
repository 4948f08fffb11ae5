//! The mutating admission webhook, which taints a Node as it is created.
//!
//! It never denies. What it cannot decide it answers with an HTTP error, and the webhook configuration's
//! `failurePolicy` says what happens then.

mod certificate;
mod review;

use std::{path::Path, sync::Arc, time::Duration};

use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use taintgate_cluster::{
    flags::Listen,
    now,
    serve::{self, Response, plain, respond},
};
use taintgate_core::rules::Rules;
use tokio::{sync::watch, time::timeout};
use tokio_rustls::TlsAcceptor;

use crate::{
    Error,
    metrics::{Failure, Metrics},
};

/// The most that the API server itself takes in a request.
const MAX_BODY: usize = 3 * 1024 * 1024;
/// For the TLS handshake, and again for each body.
const DEADLINE: Duration = Duration::from_secs(5);

type SyncedRules = watch::Receiver<Option<Arc<Rules>>>;

/// Serves the webhook in the background.
pub async fn start(listen: Listen, folder: &Path, rules: SyncedRules, metrics: Metrics) -> Result<(), Error> {
    let tls = TlsAcceptor::from(Arc::new(certificate::reloading(folder).map_err(Error::Input)?));
    let Some(listener) = serve::bind(listen, "--webhook-addr").await? else { return Ok(()) };
    tokio::spawn(serve::accept(listener, move |stream| {
        let (handshake, rules, failures) = (tls.accept(stream), rules.clone(), metrics.failures(Failure::Webhook));
        async move {
            let Ok(Ok(stream)) = timeout(DEADLINE, handshake).await else { return };
            let handle = |request| async {
                answer(request, &rules).await.unwrap_or_else(|(status, why)| {
                    failures.inc();
                    plain(status, why + "\n")
                })
            };
            serve::converse(stream, handle).await;
        }
    }));
    Ok(())
}

async fn answer(request: Request<Incoming>, rules: &SyncedRules) -> Result<Response, (StatusCode, String)> {
    if request.uri().path() != "/mutate-node" || request.method() != Method::POST {
        return Err((StatusCode::NOT_FOUND, "the only endpoint is POST /mutate-node".to_owned()));
    }
    let body = timeout(DEADLINE, Limited::new(request.into_body(), MAX_BODY).collect())
        .await
        .map_err(|_| (StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time".to_owned()))?
        .map_err(|error| {
            (StatusCode::PAYLOAD_TOO_LARGE, format!("cannot read the body, which may have 3 MiB: {error}"))
        })?;
    let rules =
        rules.borrow().clone().ok_or((StatusCode::SERVICE_UNAVAILABLE, "taintgate has not synced yet".to_owned()))?;
    let review = review::answer(&body.to_bytes(), &rules, now())
        .map_err(|error| (StatusCode::BAD_REQUEST, format!("the body is no AdmissionReview: {error}")))?;
    Ok(respond(StatusCode::OK, "application/json", review.to_string()))
}
