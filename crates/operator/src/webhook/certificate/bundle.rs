//! The `caBundle` that goes with the operator's own certificates.

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};

use super::rotation::Pair;

/// The subject of every certificate that the operator makes.
pub(super) const COMMON_NAME: &str = "taintgate-webhook";

/// The pairs' certificates, and after them the authorities of another source that `inherited` trusts. Both bundles are
/// in base64.
pub(super) fn of(pairs: &[Pair], inherited: Option<&str>) -> String {
    let inherited = inherited.and_then(|bundle| String::from_utf8(BASE64_STANDARD.decode(bundle).ok()?).ok());
    let blocks = inherited.iter().flat_map(|pem| pem.split_inclusive("-----END CERTIFICATE-----"));
    let foreign = blocks.filter(|block| is_foreign(block)).map(|block| format!("{}\n", block.trim()));
    BASE64_STANDARD.encode(pairs.iter().map(|pair| pair.certificate.clone()).chain(foreign).collect::<String>())
}

/// An own certificate that has left the Secret is trusted no longer, so that a key can be replaced at once.
fn is_foreign(pem: &str) -> bool {
    let mut store = RootCertStore::empty();
    CertificateDer::from_pem_slice(pem.as_bytes()).is_ok_and(|der| store.add(der).is_ok())
        && store.roots.iter().all(|root| !root.subject.ends_with(COMMON_NAME.as_bytes()))
}
