//! A certificate authority, for the tests of TLS.

use std::{fs, path::Path};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

pub struct Authority(pub CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// A certificate for `host` and its key, in PEM.
    pub fn issue(&self, host: &str) -> (String, String) {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new([host.to_owned()]).unwrap();
        (params.signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem())
    }

    /// Writes the files `cert`, `key` and `client-ca` for a driver at `host`.
    pub fn write_server_files(&self, folder: &Path, host: &str) {
        let (cert, key) = self.issue(host);
        for (name, pem) in [("cert", cert), ("key", key), ("client-ca", self.0.pem())] {
            fs::write(folder.join(name), pem).unwrap();
        }
    }
}

/// The flags of `vmdriver serve` that name those files.
pub fn tls_flags(folder: &Path) -> [String; 3] {
    ["cert", "key", "client-ca"].map(|name| format!("--tls-{name}={}", folder.join(name).display()))
}
