//! The HTTP sink: one POST a report. Only a 2xx is a delivery, and nothing of an answer's body is logged.

use std::{
    fmt,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, SystemTime},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use reqwest::{Body, Client, redirect};
use rustls::{ClientConfig, RootCertStore};
use taintgate_base::text::one_line;

use super::{Delivery, Failure, Sink, credentials, endpoint::Endpoint};
use crate::{Flags, payload::Payload, report::Report, schedule::Pace};

const PARALLEL: usize = 8;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(600);
/// An answer's body is read only so that its connection can serve again, and only up to this size and time.
const DRAIN: (usize, Duration) = (64 * 1024, Duration::from_secs(1));

type Files = [Option<Vec<u8>>; 3];

fn files(flags: &Flags) -> Files {
    [&flags.endpoint_ca_file, &flags.endpoint_cert_file, &flags.endpoint_key_file]
        .map(|path| std::fs::read(path.as_ref()?).ok())
}

pub struct Http {
    endpoint: Endpoint,
    flags: Flags,
    /// With the contents of the files that it was made from.
    client: Mutex<(Client, Files)>,
}

impl Http {
    pub fn new(url: &str, flags: &Flags) -> Result<Self, String> {
        let endpoint: Endpoint = url.parse()?;
        for (flag, file) in
            [("--endpoint-ca-file", &flags.endpoint_ca_file), ("--endpoint-cert-file", &flags.endpoint_cert_file)]
        {
            if file.is_some() && !endpoint.is_tls() {
                return Err(format!("{flag} needs an --endpoint that starts with https://"));
            }
        }
        if flags.endpoint_token_file.is_some() && endpoint.login.is_some() {
            return Err("--endpoint holds a login, and --endpoint-token-file is given too; keep one of them".into());
        }
        let read = files(flags);
        let http = Self { client: (client(&endpoint, flags)?, read).into(), endpoint, flags: flags.clone() };
        if http.authorization()?.is_some() && !http.endpoint.is_tls() && !http.endpoint.is_loopback() {
            tracing::warn!("the credentials for {http} travel unencrypted; use https://");
        }
        Ok(http)
    }

    fn authorization(&self) -> Result<Option<HeaderValue>, String> {
        let basic = |login| credentials::authorization("Basic", &BASE64_STANDARD.encode(login));
        let bearer = self.flags.endpoint_token_file.as_deref().map(credentials::bearer).transpose()?;
        Ok(bearer.or_else(|| self.endpoint.login.as_ref().and_then(basic)))
    }

    /// It is made anew once its files have changed, unless they are unusable, as halfway through a rotation.
    fn client(&self) -> Client {
        let (read, mut known) = (files(&self.flags), self.client.lock().unwrap_or_else(PoisonError::into_inner));
        if read != known.1
            && let Ok(fresh) = client(&self.endpoint, &self.flags)
        {
            *known = (fresh, read);
        }
        known.0.clone()
    }

    async fn post(&self, report: &Report) -> Result<(), Failure> {
        let mut request =
            self.client().post(self.endpoint.uri.to_string()).header(header::CONTENT_TYPE, "application/json");
        if let Some(authorization) = self.authorization().map_err(Failure::refused)? {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        let answer = request.body(Payload::of(report).with_gates(self.flags.report_ready).json()).send().await;
        let (head, body) = http::Response::<Body>::from(answer.map_err(|error| self.broken(error))?).into_parts();
        _ = tokio::time::timeout(DRAIN.1, Limited::new(body, DRAIN.0).collect()).await;
        judge(head.status, &head.headers, SystemTime::now())
    }

    fn broken(&self, error: reqwest::Error) -> Failure {
        let error = error.without_url();
        if error.is_timeout() {
            return Failure::unconfirmed(format!(
                "no answer within {:?} (--endpoint-timeout)",
                self.flags.endpoint_timeout
            ));
        }
        let root = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source()).last();
        let cause = one_line(&root.map(ToString::to_string).unwrap_or_default(), 300);
        let fix = if cause.contains("received fatal alert") {
            "; if the endpoint asks for a client certificate, check --endpoint-cert-file"
        } else if cause.contains("certificate") {
            "; check the endpoint's name and --endpoint-ca-file"
        } else if cause.contains("InvalidContentType") {
            "; the port does not speak TLS, so write http:// in --endpoint, or give the HTTPS port"
        } else {
            ""
        };
        Failure { may_have_arrived: !error.is_connect(), ..Failure::refused(cause + fix) }
    }
}

#[allow(deprecated, reason = "this picks ring, the one provider in the build, which has no post-quantum key exchange")]
fn client(endpoint: &Endpoint, flags: &Flags) -> Result<Client, String> {
    let roots = match &flags.endpoint_ca_file {
        Some(path) => credentials::authorities(path)?,
        None if endpoint.is_tls() => credentials::system_authorities()?,
        None => RootCertStore::empty(),
    };
    let tls = ClientConfig::builder().with_root_certificates(roots);
    let tls = match flags.endpoint_cert_file.as_deref().zip(flags.endpoint_key_file.as_deref()) {
        Some((chain, key)) => {
            let (chain, key) = credentials::identity(chain, key)?;
            let unfit = |error| {
                format!(
                    "--endpoint-cert-file and --endpoint-key-file are no pair ({error}); give a certificate and its own key"
                )
            };
            tls.with_client_auth_cert(chain, key).map_err(unfit)?
        }
        None => tls.with_no_client_auth(),
    };
    let builder = (Client::builder().tls_backend_preconfigured(tls).redirect(redirect::Policy::none()))
        .user_agent(concat!("taintgate/", env!("CARGO_PKG_VERSION")))
        .timeout(flags.endpoint_timeout)
        .pool_idle_timeout(Duration::from_secs(30));
    // A proxy could read the credentials of plain HTTP, and its loopback is not this pod's.
    let builder = if endpoint.is_loopback() || !endpoint.is_tls() { builder.no_proxy() } else { builder };
    builder.build().map_err(|error| format!("cannot set up the client for --endpoint: {error}"))
}

fn judge(status: StatusCode, headers: &HeaderMap, now: SystemTime) -> Result<(), Failure> {
    let fix = match status.as_u16() {
        200..=299 => return Ok(()),
        300..=399 => "; redirects are not followed, so give the final URL",
        401 | 403 => "; check --endpoint-token-file",
        404 | 405 => "; check the URL's path",
        413 => "; leave large annotations out with --exclude-keys",
        _ => "",
    };
    let asked = headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()).and_then(|text| {
        let date = || httpdate::parse_http_date(text).ok()?.duration_since(now).ok();
        text.parse().ok().map(Duration::from_secs).or_else(date)
    });
    Err(Failure {
        cause: format!("it answered {status}{fix}"),
        // A receiver may fail, or redirect, after it has applied the report, and a gateway may give up on it.
        may_have_arrived: !status.is_client_error() || status == StatusCode::REQUEST_TIMEOUT,
        wait: asked.unwrap_or_default().min(LONGEST_RETRY_AFTER),
        held: false,
        rejected: matches!(status.as_u16(), 400 | 409 | 413 | 422),
    })
}

impl fmt::Display for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.endpoint.fmt(f)
    }
}

impl Sink for Http {
    fn name(&self) -> &'static str {
        "http"
    }

    fn pace(&self) -> Pace {
        Pace::Each { parallel: PARALLEL }
    }

    fn deliver<'a>(&'a self, reports: &'a [Arc<Report>]) -> Delivery<'a> {
        Box::pin(async move {
            for report in reports {
                self.post(report).await?;
            }
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_2xx_is_a_delivery() {
        for code in 100..600 {
            let verdict = judge(StatusCode::from_u16(code).unwrap(), &HeaderMap::new(), SystemTime::UNIX_EPOCH);
            assert_eq!(verdict.is_ok(), code / 100 == 2, "{code}");
        }
    }

    #[test]
    fn only_an_answer_about_the_payload_is_a_rejection() {
        let failure = |code| judge(StatusCode::from_u16(code).unwrap(), &HeaderMap::new(), SystemTime::UNIX_EPOCH);
        let rejections: Vec<u16> = (300..600).filter(|code| failure(*code).unwrap_err().rejected).collect();
        assert_eq!(rejections, [400, 409, 413, 422]);
    }

    #[test]
    fn retry_after_is_seconds_or_a_date_and_is_capped() {
        let cases = [("7", 7), ("Thu, 01 Jan 1970 00:01:00 GMT", 60), ("99999999999", 600), ("-1", 0), ("soon", 0)];
        for (text, seconds) in cases {
            let headers = HeaderMap::from_iter([(header::RETRY_AFTER, HeaderValue::from_static(text))]);
            let failure = judge(StatusCode::TOO_MANY_REQUESTS, &headers, SystemTime::UNIX_EPOCH).unwrap_err();
            assert_eq!(failure.wait.as_secs(), seconds, "{text}");
        }
    }
}
