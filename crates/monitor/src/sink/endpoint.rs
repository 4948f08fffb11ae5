//! The endpoint's URL. Its user, path and query may all be secrets, so only its origin is ever shown.

use std::{fmt, net::IpAddr, str::FromStr};

use http::Uri;
use percent_encoding::percent_decode_str;

pub struct Endpoint {
    /// Without the user and password.
    pub uri: Uri,
    /// `USER:PASSWORD`, decoded.
    pub login: Option<Vec<u8>>,
}

impl Endpoint {
    pub fn is_tls(&self) -> bool {
        self.uri.scheme_str() == Some("https")
    }

    pub fn is_loopback(&self) -> bool {
        let host = self.uri.host().unwrap_or_default().trim_matches(['[', ']']);
        host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bad = |why: &str| format!("--endpoint is not a usable URL: {why}; write [http[s]://]HOST[:PORT][/PATH]");
        let text = text.trim();
        let (scheme, rest) =
            text.split_once("://").filter(|(head, _)| !head.contains(['/', '?'])).unwrap_or(("http", text));
        let scheme = scheme.to_ascii_lowercase();
        if !matches!(&*scheme, "http" | "https") {
            return Err(bad("its scheme is neither http nor https"));
        }
        let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (login, address) =
            authority.rsplit_once('@').map_or((None, authority), |(login, rest)| (Some(login), rest));
        let (host, port) = address.rsplit_once(':').filter(|_| !address.ends_with(']')).unwrap_or((address, "80"));
        if !port.parse().is_ok_and(|port: u16| port > 0) {
            return Err(bad("its port is not a number from 1 to 65535"));
        }
        let is_host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
            None => !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)),
        };
        if !is_host {
            return Err(bad("it names no valid host"));
        }
        let uri = format!("{scheme}://{address}{}{path}", if path.starts_with('/') { "" } else { "/" });
        let uri = uri.parse().map_err(|_| bad("its path holds a character that must be percent-encoded"))?;
        let login =
            login.map(|login| percent_decode_str(login).chain((!login.contains(':')).then_some(b':')).collect());
        Ok(Self { uri, login })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = self.uri.authority().map(|authority| authority.as_str());
        write!(f, "{}://{}", self.uri.scheme_str().unwrap_or_default(), address.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn http_is_assumed_and_only_the_origin_is_shown() {
        let cases = [
            ("inventory", "http://inventory/", "http://inventory"),
            ("inventory:8080/x?back=http://y", "http://inventory:8080/x?back=http://y", "http://inventory:8080"),
            ("HTTPS://me:pw@[::1]?key=1", "https://[::1]/?key=1", "https://[::1]"),
        ];
        for (text, uri, shown) in cases {
            let endpoint: Endpoint = text.parse().unwrap();
            assert_eq!((&*endpoint.uri.to_string(), &*endpoint.to_string()), (uri, shown));
        }
    }

    #[test]
    fn a_login_is_decoded() {
        let login = |text: &str| text.parse::<Endpoint>().unwrap().login;
        assert_eq!(login("me:p%40ss@host"), Some(b"me:p@ss".to_vec()));
        assert_eq!(login("me@host"), Some(b"me:".to_vec()));
    }

    #[test]
    fn a_bad_url_is_refused_without_being_repeated() {
        let cases = [
            ("ftp://secret", "scheme"),
            ("http://", "host"),
            ("/secret", "host"),
            ("http://a b/secret", "host"),
            ("http://[::1/secret", "host"),
            ("http:/secret", "port"),
            ("http://me:secret/x@host", "port"),
            ("host:99999/secret", "port"),
            ("host/a secret", "percent-encoded"),
        ];
        for (text, part) in cases {
            let error = text.parse::<Endpoint>().err().unwrap_or_default();
            assert!(error.contains(part) && !error.contains("secret"), "{text}: {error}");
        }
    }
}
