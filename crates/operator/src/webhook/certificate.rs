//! The webhook's certificate, read again when its files change. A broken pair leaves the last good one in use.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, PoisonError, RwLock},
    time::Duration,
};

use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

/// Polling sees through the symlink swaps with which the kubelet updates a Secret's volume.
const POLL_EVERY: Duration = Duration::from_secs(1);

#[derive(Debug)]
struct Current(RwLock<Arc<CertifiedKey>>);

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.read().unwrap_or_else(PoisonError::into_inner).clone())
    }
}

/// The contents of `tls.crt` and `tls.key`, or why they cannot be read.
type Files = Result<[Vec<u8>; 2], String>;

pub fn reloading(folder: &Path) -> Result<ServerConfig, String> {
    let files = read(folder);
    let current = Arc::new(Current(RwLock::new(parse(&files, folder)?.into())));
    tokio::spawn(poll(folder.to_owned(), files, Arc::clone(&current)));
    let builder = ServerConfig::builder_with_provider(provider().into()).with_safe_default_protocol_versions();
    Ok(builder.map_err(|error| error.to_string())?.with_no_client_auth().with_cert_resolver(current))
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but kube uses it and two providers would clash")]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

async fn poll(folder: PathBuf, mut known: Files, current: Arc<Current>) {
    loop {
        tokio::time::sleep(POLL_EVERY).await;
        let files = read(&folder);
        if files != known {
            match parse(&files, &folder) {
                Ok(pair) => {
                    *current.0.write().unwrap_or_else(PoisonError::into_inner) = pair.into();
                    tracing::info!("reloaded the webhook's certificate");
                }
                Err(error) => tracing::warn!("{error}; the last good certificate stays in use"),
            }
            known = files;
        }
    }
}

fn read(folder: &Path) -> Files {
    let read = |name| {
        let path = folder.join(name);
        std::fs::read(&path)
            .map_err(|error| format!("cannot read {}: {error}; check --webhook-cert-dir", path.display()))
    };
    Ok([read("tls.crt")?, read("tls.key")?])
}

fn parse(files: &Files, folder: &Path) -> Result<CertifiedKey, String> {
    let [chain, key] = files.as_ref()?;
    let pair = || -> Result<_, Box<dyn std::error::Error>> {
        let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>()?;
        Ok(CertifiedKey::from_der(chain, PrivateKeyDer::from_pem_slice(key)?, &provider())?)
    };
    pair().map_err(|error| format!("tls.crt and tls.key in {} are not a matching PEM pair: {error}", folder.display()))
}
