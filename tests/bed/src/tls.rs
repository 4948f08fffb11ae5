//! Self-signed certificates for loopback.

use std::path::Path;

/// Writes a new `tls.crt` and `tls.key` for 127.0.0.1 into the folder, and returns the certificate.
pub fn write_certificate(folder: &Path) -> String {
    write_certificate_with(folder, &[])
}

/// The same, for more addresses.
pub fn write_certificate_with(folder: &Path, more: &[&str]) -> String {
    let names: Vec<String> = ["127.0.0.1"].iter().chain(more).map(ToString::to_string).collect();
    let made = rcgen::generate_simple_self_signed(names).expect("make a certificate");
    std::fs::create_dir_all(folder).expect("create the certificate's folder");
    std::fs::write(folder.join("tls.key"), made.signing_key.serialize_pem()).expect("write tls.key");
    std::fs::write(folder.join("tls.crt"), made.cert.pem()).expect("write tls.crt");
    made.cert.pem()
}
