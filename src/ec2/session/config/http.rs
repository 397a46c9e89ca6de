//! The one HTTP client that all identities and regions share.

use std::{collections::HashMap, env, fs, path::Path};

use aws_smithy_http_client::{
    Connector,
    proxy::ProxyConfig,
    tls::{Provider, TlsContext, TrustStore, rustls_provider::CryptoMode},
};
use aws_smithy_runtime_api::client::http::{SharedHttpClient, SharedHttpConnector, http_client_fn};
use parking_lot::Mutex;
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};

use crate::{Error, Reason};

const MAX_IDLE_CONNECTIONS_PER_HOST: usize = 64;

/// A client that honours the proxy variables and `AWS_CA_BUNDLE`; the SDK's own ignores the latter.
pub(super) fn client() -> Result<SharedHttpClient, Error> {
    let trust = match env::var_os("AWS_CA_BUNDLE").filter(|path| !path.is_empty()) {
        Some(path) => bundle(Path::new(&path))?,
        None => TrustStore::default(),
    };
    let tls = TlsContext::builder().with_trust_store(trust).build().map_err(misconfigured)?;

    // One pool for each pair of time-outs, of which the SDK's providers and clients have a few.
    let pools = Mutex::new(HashMap::new());
    Ok(http_client_fn(move |settings, components| {
        let mut pools = pools.lock();
        let timeouts = (settings.connect_timeout(), settings.read_timeout());
        let pool = pools.entry(timeouts).or_insert_with(|| {
            let mut connector = Connector::builder()
                .connector_settings(settings.clone())
                .proxy_config(ProxyConfig::from_env())
                .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS_PER_HOST)
                .tls_provider(Provider::Rustls(CryptoMode::AwsLc))
                .tls_context(tls.clone());
            connector.set_sleep_impl(components.sleep_impl());
            SharedHttpConnector::new(connector.build())
        });
        pool.clone()
    }))
}

/// Trusts the CAs in the file and no others, as the AWS CLI does.
fn bundle(path: &Path) -> Result<TrustStore, Error> {
    let unusable = |why: &dyn std::fmt::Display| {
        misconfigured(format!("AWS_CA_BUNDLE {}: {why}", path.display()))
    };
    let pem = fs::read(path).map_err(|error| unusable(&error))?;

    // The SDK panics on a bundle that it cannot parse, and only at the first call.
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(&pem) {
        if !certificate.is_ok_and(|certificate| roots.add(certificate).is_ok()) {
            return Err(unusable(&format_args!("certificate {} is damaged", roots.len() + 1)));
        }
    }
    if roots.is_empty() {
        return Err(unusable(&"holds no PEM certificate"));
    }
    Ok(TrustStore::empty().with_pem_certificate(pem))
}

fn misconfigured(why: impl ToString) -> Error {
    Error::new(Reason::DriverMisconfigured, why.to_string())
}
