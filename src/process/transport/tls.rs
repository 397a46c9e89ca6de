//! Mutual TLS, from files that may be renewed while the program runs.

use std::{
    fmt, io,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio::sync::Mutex;
use tokio_rustls::TlsAcceptor;

use super::Io;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// PEM files.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    /// The server's certificate, and then its intermediates.
    pub cert: PathBuf,
    pub key: PathBuf,
    /// The authorities whose certificates admit a caller.
    pub client_ca: PathBuf,
}

/// Reads the files for each new connection. That costs less than the handshake, and it sees a
/// renewal however it was made: in place, by a rename, or by Kubernetes swapping a link.
pub struct Acceptor {
    files: TlsFiles,
    state: Mutex<State>,
}

struct State {
    /// What the latest reading found, usable or not, so that each change is reported once.
    seen: Result<Pems, String>,
    /// The configuration from the latest files that were usable.
    config: Arc<ServerConfig>,
}

#[derive(PartialEq)]
struct Pems {
    cert: Vec<u8>,
    key: Vec<u8>,
    client_ca: Vec<u8>,
}

impl Acceptor {
    pub async fn load(files: TlsFiles) -> io::Result<Self> {
        let pems = files.read().await.map_err(io::Error::other)?;
        let config = files.configure(&pems).map_err(io::Error::other)?;
        Ok(Self { files, state: Mutex::new(State { seen: Ok(pems), config }) })
    }

    pub async fn accept(
        &self,
        io: Box<dyn Io>,
        peer: Option<SocketAddr>,
    ) -> io::Result<Box<dyn Io>> {
        let handshake = TlsAcceptor::from(self.current().await).accept(io);
        let error = match tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await {
            Ok(Ok(stream)) => return Ok(Box::new(stream)),
            Ok(Err(error)) => error,
            Err(elapsed) => elapsed.into(),
        };
        // A TCP probe connects and closes without a handshake, which is not worth a warning.
        if !matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset) {
            tracing::warn!(peer = peer.map(tracing::field::display), %error, "TLS handshake failed");
        }
        Err(error)
    }

    async fn current(&self) -> Arc<ServerConfig> {
        let mut state = self.state.lock().await;
        let found = self.files.read().await;
        if found != state.seen {
            match found.as_ref().map_err(String::clone).and_then(|pem| self.files.configure(pem)) {
                Ok(config) => {
                    tracing::info!("loaded the renewed TLS files");
                    state.config = config;
                }
                // A renewal that is half written must not lock callers out.
                Err(error) => tracing::warn!(error, "keeping the previous TLS files"),
            }
            state.seen = found;
        }
        state.config.clone()
    }
}

impl TlsFiles {
    async fn read(&self) -> Result<Pems, String> {
        let read = async |path: &Path| tokio::fs::read(path).await.map_err(|e| unusable(path, e));
        Ok(Pems {
            cert: read(&self.cert).await?,
            key: read(&self.key).await?,
            client_ca: read(&self.client_ca).await?,
        })
    }

    fn configure(&self, pems: &Pems) -> Result<Arc<ServerConfig>, String> {
        let chain = certificates(&self.cert, &pems.cert)?;
        // The parser's own error can quote the file.
        let key = PrivateKeyDer::from_pem_slice(&pems.key)
            .map_err(|_| unusable(&self.key, "it holds no unencrypted private key in PEM"))?;
        let mut authorities = RootCertStore::empty();
        for authority in certificates(&self.client_ca, &pems.client_ca)? {
            authorities.add(authority).map_err(|error| unusable(&self.client_ca, error))?;
        }

        let crypto = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let callers =
            WebPkiClientVerifier::builder_with_provider(authorities.into(), crypto.clone())
                .build()
                .map_err(|error| unusable(&self.client_ca, error))?;
        let mut config = ServerConfig::builder_with_provider(crypto)
            .with_safe_default_protocol_versions()
            .and_then(|tls| tls.with_client_cert_verifier(callers).with_single_cert(chain, key))
            .map_err(|error| {
                format!("cannot use {} with {}: {error}", self.cert.display(), self.key.display())
            })?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Arc::new(config))
    }
}

fn certificates(path: &Path, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let certificates = certificates.ok().filter(|found| !found.is_empty());
    certificates.ok_or_else(|| unusable(path, "it holds no certificate in PEM"))
}

fn unusable(path: &Path, why: impl fmt::Display) -> String {
    format!("cannot use {}: {why}", path.display())
}
