//! How the real program reaches AWS: TLS, private CAs and proxies, all on loopback.

use std::{
    fs,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use rcgen::{CertificateParams, KeyPair};
use rustls::{ServerConfig, crypto::aws_lc_rs, pki_types::PrivatePkcs8KeyDer};
use tempfile::NamedTempFile;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::TlsAcceptor;
use vmdriver::{Error, Reason, testkit::mock};

use super::{READY_KEY, cloud_on_loopback, list};
use crate::{
    authority::Authority,
    process::{self, Process},
};

/// The mock cloud behind TLS, with a certificate from a CA of its own.
struct PrivateCloud {
    address: SocketAddr,
    ca: NamedTempFile,
    _server: mock::Server,
}

impl PrivateCloud {
    async fn start(host: &str, valid_from_year: i32) -> Self {
        let Authority(ca) = Authority::new("test CA");
        let key = KeyPair::generate().unwrap();
        let mut leaf = CertificateParams::new([host.to_owned()]).unwrap();
        leaf.not_before = rcgen::date_time_ymd(valid_from_year, 1, 1);
        let leaf = leaf.signed_by(&key, &ca).unwrap();
        let tls = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(
                vec![leaf.der().clone()],
                PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
            );
        let tls = TlsAcceptor::from(Arc::new(tls.unwrap()));

        let (_, server) = cloud_on_loopback().await;
        let plain = server.addr();
        let address = serve(move |stream| {
            let handshake = tls.accept(stream);
            async move {
                copy_bidirectional(&mut handshake.await?, &mut TcpStream::connect(plain).await?)
                    .await
            }
        })
        .await;
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, ca.pem()).unwrap();
        Self { address, ca: file, _server: server }
    }

    fn bundle(&self) -> (&str, &str) {
        ("AWS_CA_BUNDLE", self.ca.path().to_str().unwrap())
    }

    async fn list(&self, variables: &[(&str, &str)]) -> Result<(), Error> {
        let url = format!("https://{}", self.address);
        let variables = [&READY_KEY[..], &[("AWS_ENDPOINT_URL", &url)], variables].concat();
        list(&Process::serve_with(&[], &variables)).await
    }
}

async fn serve<F>(handle: impl Fn(TcpStream) -> F + Send + 'static) -> SocketAddr
where
    F: Future<Output = std::io::Result<(u64, u64)>> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        loop {
            let (stream, _) = listener.accept().await.unwrap();
            tokio::spawn(handle(stream));
        }
    });
    address
}

/// A proxy that tunnels to `target` alone, for `user:password`. Also gives the requests that it saw.
async fn proxy(target: SocketAddr) -> (SocketAddr, Arc<Mutex<Vec<String>>>) {
    let seen = Arc::<Mutex<Vec<String>>>::default();
    let log = seen.clone();
    let address = serve(move |mut stream| {
        let log = log.clone();
        async move {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                head.push(stream.read_u8().await?.into());
            }
            log.lock().unwrap().push(head.clone());
            if !head.contains("Basic dXNlcjpwYXNzd29yZA==") {
                return stream.write_all(b"HTTP/1.1 407 No\r\n\r\n").await.map(|()| (0, 0));
            }
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            copy_bidirectional(&mut stream, &mut TcpStream::connect(target).await?).await
        }
    })
    .await;
    (address, seen)
}

#[tokio::test]
async fn a_private_ca_is_trusted_only_through_the_bundle() {
    let cloud = PrivateCloud::start("127.0.0.1", 2000).await;
    cloud.list(&[cloud.bundle()]).await.unwrap();

    let other = PrivateCloud::start("127.0.0.1", 2000).await;
    for variables in [("SSL_CERT_FILE", other.bundle().1), other.bundle()] {
        let error = cloud.list(&[variables]).await.unwrap_err();
        assert!(error.is(Reason::UntrustedCertificate) && !error.is_retryable(), "{error}");
    }
}

#[tokio::test]
async fn a_certificate_for_another_name_or_time_is_named_as_such() {
    for (host, year, says) in [("other.invalid", 2000, "host name"), ("127.0.0.1", 3000, "clock")] {
        let cloud = PrivateCloud::start(host, year).await;
        let error = cloud.list(&[cloud.bundle()]).await.unwrap_err();
        assert!(
            error.is(Reason::UntrustedCertificate) && error.message().contains(says),
            "{error}"
        );
    }
}

#[tokio::test]
async fn calls_go_through_the_proxy_unless_the_host_is_exempt() {
    let cloud = PrivateCloud::start("127.0.0.1", 2000).await;
    let (proxy, seen) = proxy(cloud.address).await;
    let url = format!("http://user:password@{proxy}");

    cloud.list(&[cloud.bundle(), ("HTTPS_PROXY", &url), ("NO_PROXY", "127.0.0.1")]).await.unwrap();
    assert!(seen.lock().unwrap().is_empty());
    cloud.list(&[cloud.bundle(), ("HTTPS_PROXY", &url)]).await.unwrap();
    assert!(seen.lock().unwrap()[0].starts_with(&format!("CONNECT {} ", cloud.address)));

    let url = format!("http://user:SECRET@{proxy}");
    let error = cloud.list(&[cloud.bundle(), ("HTTPS_PROXY", &url)]).await.unwrap_err();
    assert!(error.is(Reason::DriverMisconfigured), "{error}");
    assert!(!format!("{error:?}").contains("SECRET"));
}

#[test]
fn an_unusable_setting_stops_the_start() {
    let [empty, damaged] = ["", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"]
        .map(|pem| {
            let file = NamedTempFile::new().unwrap();
            fs::write(&file, pem).unwrap();
            file
        });
    let missing = empty.path().with_extension("missing");
    for (name, value) in [
        ("AWS_CA_BUNDLE", empty.path().as_os_str()),
        ("AWS_CA_BUNDLE", damaged.path().as_os_str()),
        ("AWS_CA_BUNDLE", missing.as_os_str()),
        ("AWS_ENDPOINT_URL", "127.0.0.1:9".as_ref()),
    ] {
        let mut serve = process::vmdriver();
        let ended =
            serve.args(["serve", "--listen", "127.0.0.1:0"]).env(name, value).output().unwrap();
        assert!(!ended.status.success());
        assert!(String::from_utf8_lossy(&ended.stderr).contains(name), "{ended:?}");
    }
}
