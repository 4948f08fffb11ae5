//! Self-signed certificates for loopback.

use std::path::Path;

/// Writes a new `tls.crt` and `tls.key` for 127.0.0.1 into the folder, and returns the certificate.
pub fn write_certificate(folder: &Path) -> String {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).expect("make a certificate");
    std::fs::create_dir_all(folder).expect("create the certificate's folder");
    std::fs::write(folder.join("tls.key"), made.signing_key.serialize_pem()).expect("write tls.key");
    std::fs::write(folder.join("tls.crt"), made.cert.pem()).expect("write tls.crt");
    made.cert.pem()
}
