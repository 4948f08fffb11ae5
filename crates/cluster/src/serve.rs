//! A small HTTP/1.1 server, and the /metrics, /healthz and /readyz that every component serves with it.

use std::{convert::Infallible, io, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, StatusCode, header};
use http_body_util::Full;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus_client::{encoding::prometheus_text, registry::Registry};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
};

use crate::flags::Listen;

const MAX_CONNECTIONS: usize = 512;
/// Longer than Go's clients keep an idle connection, so that they never reuse one as it closes.
const IDLE: Duration = Duration::from_secs(100);

pub type Response = http::Response<Full<Bytes>>;

pub fn respond(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(content_type));
    response
}

pub fn plain(status: StatusCode, text: impl Into<Bytes>) -> Response {
    respond(status, "text/plain; charset=utf-8", text)
}

/// Binds the address that `flag` gave, and logs it. [`Listen::Off`] gives nothing.
pub async fn bind(listen: Listen, flag: &str) -> io::Result<Option<TcpListener>> {
    if listen == Listen::Off {
        return Ok(None);
    }
    let listener = TcpListener::bind(&*listen.candidates()).await.map_err(|error| {
        io::Error::new(error.kind(), format!("cannot listen on {listen}: {error}; choose another {flag}"))
    })?;
    tracing::info!(address = %listener.local_addr()?, "listening for {flag}");
    Ok(Some(listener))
}

/// Runs `session` in a task of its own for each connection, a bounded number at a time.
pub async fn accept<F: Future<Output = ()> + Send + 'static>(listener: TcpListener, session: impl Fn(TcpStream) -> F) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = Arc::clone(&places).acquire_owned().await {
        match listener.accept().await {
            Ok((stream, _)) => {
                _ = stream.set_nodelay(true);
                let session = session(stream);
                tokio::spawn(async move {
                    session.await;
                    drop(place);
                });
            }
            // Out of file descriptors, most likely.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

/// Answers the requests of one connection until it closes or idles.
pub async fn converse<F: Future<Output = Response>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl Fn(Request<Incoming>) -> F,
) {
    let service = service_fn(|request| {
        let response = answer(request);
        async { Ok::<_, Infallible>(response.await) }
    });
    let mut server = http1::Builder::new();
    _ = server.timer(TokioTimer::new()).header_read_timeout(IDLE).serve_connection(TokioIo::new(stream), service).await;
}

/// Serves /metrics, /healthz and /readyz in the background. `ready` gives the reason why the process is not.
pub async fn observability(
    listen: Listen,
    registry: Registry,
    ready: impl Fn() -> Result<(), String> + Send + Sync + 'static,
) -> io::Result<()> {
    let Some(listener) = bind(listen, "--metrics-addr").await? else { return Ok(()) };
    let answer = Arc::new(move |path: &str| match path {
        "/healthz" => plain(StatusCode::OK, "ok\n"),
        "/readyz" => ready()
            .map_or_else(|why| plain(StatusCode::SERVICE_UNAVAILABLE, why + "\n"), |()| plain(StatusCode::OK, "ok\n")),
        "/metrics" => {
            let mut text = String::new();
            match prometheus_text::encode(&mut text, &registry) {
                Ok(()) => respond(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", text),
                Err(_) => plain(StatusCode::INTERNAL_SERVER_ERROR, "cannot encode the metrics\n"),
            }
        }
        _ => plain(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n"),
    });
    tokio::spawn(accept(listener, move |stream| {
        let answer = Arc::clone(&answer);
        // A scrape has a series for each node, and no other task is to wait while they are encoded.
        converse(stream, move |request: Request<Incoming>| {
            let answer = Arc::clone(&answer);
            let answering = tokio::task::spawn_blocking(move || answer(request.uri().path()));
            async { answering.await.unwrap_or_else(|_| plain(StatusCode::SERVICE_UNAVAILABLE, "stopping\n")) }
        })
    }));
    Ok(())
}
