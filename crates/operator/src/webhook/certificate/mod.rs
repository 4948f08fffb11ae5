//! The certificate that the webhook serves, which can change while it runs.

mod bundle;
mod files;
mod own;
mod rotation;

use std::{
    path::PathBuf,
    sync::{Arc, PoisonError, RwLock},
    time::Duration,
};

use clap::Args;
use prometheus_client::metrics::counter::Counter;
use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use taintgate_base::selector::is_subdomain;
use taintgate_cluster::Client;

/// The flags with which the operator makes and renews the certificate itself.
#[derive(Args, Clone, Debug)]
#[group(skip)]
pub struct OwnCertificate {
    /// Make and renew the webhook's certificate, and keep it in this Secret of the operator's namespace
    #[arg(long, value_name = "NAME", requires = "webhook_addr", group = "webhook_cert", value_parser = name)]
    pub webhook_cert_secret: Option<String>,

    /// With --webhook-cert-secret: the MutatingWebhookConfiguration that gives the hosts, and gets the caBundle
    #[arg(long, value_name = "NAME", default_value = "taintgate", value_parser = name)]
    pub webhook_configuration: String,

    /// With --webhook-cert-secret: how long each certificate is valid
    #[arg(long, value_name = "DURATION", default_value = "8760h", value_parser = lifetime)]
    pub webhook_cert_lifetime: Duration,
}

fn name(text: &str) -> Result<String, &'static str> {
    is_subdomain(text).then(|| text.to_owned()).ok_or("write an object's name, in lower case")
}

fn lifetime(text: &str) -> Result<Duration, String> {
    let length = taintgate_api::duration::parse(text)?;
    (10..=87_600 * 3600).contains(&length.as_secs()).then_some(length).ok_or("write from 10s to 87600h".to_owned())
}

#[derive(Debug, Default)]
enum State {
    #[default]
    Awaited,
    /// Nothing is configured to call the webhook.
    Needless,
    Serving(Arc<CertifiedKey>),
}

#[derive(Debug, Default)]
pub struct Certificate(RwLock<State>);

impl Certificate {
    /// Starts to follow the folder, if there is one.
    pub fn new(folder: Option<PathBuf>) -> Result<Arc<Self>, String> {
        let certificate = Arc::new(Self::default());
        folder.map(|folder| files::follow(folder, Arc::clone(&certificate))).transpose()?;
        Ok(certificate)
    }

    /// Starts to keep a certificate of its own, if the flags name a Secret. `failures` counts the failed tries.
    pub fn keep(self: Arc<Self>, own: OwnCertificate, client: &Client, failures: Counter) {
        if own.webhook_cert_secret.is_some() {
            tokio::spawn(own::keep(client.clone(), own, self, failures));
        }
    }

    pub fn server(self: Arc<Self>) -> Result<ServerConfig, String> {
        let builder = ServerConfig::builder_with_provider(provider().into()).with_safe_default_protocol_versions();
        Ok(builder.map_err(|error| error.to_string())?.with_no_client_auth().with_cert_resolver(self))
    }

    /// Whether a call would fail for want of it.
    pub fn is_awaited(&self) -> bool {
        matches!(*self.0.read().unwrap_or_else(PoisonError::into_inner), State::Awaited)
    }

    fn set(&self, state: State) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = state;
    }

    /// Takes PEM. If that is no matching pair, the last good one stays in use.
    fn serve(&self, chain: &[u8], key: &[u8]) -> Result<(), Box<dyn std::error::Error>> {
        self.set(State::Serving(parse(chain, key)?.into()));
        Ok(())
    }
}

/// Fails unless the PEM is a matching pair.
fn parse(chain: &[u8], key: &[u8]) -> Result<CertifiedKey, Box<dyn std::error::Error>> {
    let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>()?;
    Ok(CertifiedKey::from_der(chain, PrivateKeyDer::from_pem_slice(key)?, &provider())?)
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        match &*self.0.read().unwrap_or_else(PoisonError::into_inner) {
            State::Serving(pair) => Some(Arc::clone(pair)),
            State::Awaited | State::Needless => None,
        }
    }
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but kube uses it and two providers would clash")]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}
