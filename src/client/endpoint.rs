//! From an address to a tonic endpoint.

use std::{fmt, iter, time::Duration};

use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use crate::Error;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Pings let a quiet watch notice a driver that has vanished.
const PING_INTERVAL: Duration = Duration::from_secs(30);

/// TLS settings: the authorities to trust and, for mutual TLS, the client's certificate.
#[derive(Clone)]
pub struct Tls(ClientTlsConfig);

impl Tls {
    /// Trusts a driver whose certificate was signed by one of these, in PEM.
    pub fn new(ca: impl AsRef<[u8]>) -> Self {
        let config = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca));
        Self(config.timeout(CONNECT_TIMEOUT))
    }

    /// Presents this certificate chain and its key, both in PEM.
    #[must_use]
    pub fn with_identity(self, certificate: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        Self(self.0.identity(Identity::from_pem(certificate, key)))
    }

    /// Expects this name in the driver's certificate, in place of the address's host.
    #[must_use]
    pub fn with_server_name(self, name: impl Into<String>) -> Self {
        Self(self.0.domain_name(name))
    }
}

// A derived `Debug` would print the private key.
impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").finish_non_exhaustive()
    }
}

pub(super) fn parse(address: &str, tls: Option<Tls>) -> Result<Endpoint, Error> {
    let wrong = |problem: &str| Error::invalid("address", format_args!("{address:?} {problem}"));
    let malformed = || wrong("is not host:port, http(s)://host:port or unix:///path");

    let (scheme, rest) = address.split_once("://").unwrap_or(("", address));
    let url = match (scheme, tls.is_some()) {
        ("unix", false) if !rest.is_empty() => address.to_owned(),
        ("" | "http", false) => format!("http://{rest}"),
        ("" | "https", true) => format!("https://{rest}"),
        ("https", false) => return Err(wrong("needs a CA certificate")),
        ("unix" | "http", true) => return Err(wrong("cannot be used with TLS")),
        _ => return Err(malformed()),
    };
    let mut endpoint = Endpoint::from_shared(url).map_err(|_| malformed())?;
    if scheme != "unix" {
        let uri = endpoint.uri();
        let host = uri.host().unwrap_or_default();
        let given = rest.strip_suffix('/').unwrap_or(rest);
        // Anything more, such as a path or a port out of range, would be dropped in silence.
        let exact = match uri.port_u16() {
            Some(port) => given == format!("{host}:{port}"),
            None => given == host && !scheme.is_empty(),
        };
        if host.is_empty() || !exact {
            return Err(malformed());
        }
    }
    if let Some(Tls(config)) = tls {
        endpoint = endpoint.tls_config(config).map_err(|error| {
            let causes = iter::successors(Some(&error as &dyn std::error::Error), |&e| e.source());
            Error::invalid("tls", causes.last().unwrap_or(&error))
        })?;
    }
    Ok(endpoint.connect_timeout(CONNECT_TIMEOUT).http2_keep_alive_interval(PING_INTERVAL))
}
