use std::{fs, path::Path};

use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use super::*;
use crate::authority::{Authority, tls_flags};

const HOST: &str = "127.0.0.1";

fn serve(folder: &Path) -> Process {
    let [cert, key, client_ca] = tls_flags(folder);
    Process::serve(&["--mock", &cert, &key, &client_ca])
}

/// Connects, if it can, as a client that trusts `trusts` and has a certificate from `issuer`.
async fn dial(driver: &Process, trusts: &Authority, issuer: Option<&Authority>) -> Option<Channel> {
    let mut tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(trusts.0.pem()));
    if let Some((cert, key)) = issuer.map(|issuer| issuer.issue(HOST)) {
        tls = tls.identity(Identity::from_pem(cert, key));
    }
    let endpoint = Endpoint::from_shared(format!("https://{}", driver.address())).unwrap();
    let channel = endpoint.tls_config(tls).unwrap().connect().await.ok()?;
    is_serving(&channel).await.ok().map(|_| channel)
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_caller_with_a_trusted_certificate_is_served() {
    let (folder, ours) = (tempfile::tempdir().unwrap(), Authority::new("ours"));
    ours.write_server_files(folder.path(), HOST);
    let driver = serve(folder.path());
    let silent = std::net::TcpStream::connect(driver.address()).unwrap();

    assert!(dial(&driver, &ours, Some(&ours)).await.is_some());
    assert!(!driver.log().contains(&silent.local_addr().unwrap().to_string()), "it had to wait");
    assert!(dial(&driver, &ours, None).await.is_none());
    assert!(dial(&driver, &ours, Some(&Authority::new("theirs"))).await.is_none());
    let plain_text = Endpoint::from_shared(driver.url()).unwrap().connect_lazy();
    assert!(is_serving(&plain_text).await.is_err());
    assert!(driver.wait_for_log("UnknownIssuer").contains("TLS handshake failed peer=127.0.0.1:"));
}

#[tokio::test(flavor = "multi_thread")]
async fn renewed_files_are_used_at_once_and_half_renewed_ones_are_not() {
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let folder = tempfile::tempdir().unwrap();
    old.write_server_files(folder.path(), HOST);
    let driver = serve(folder.path());
    let established = dial(&driver, &old, Some(&old)).await.unwrap();

    fs::write(folder.path().join("cert"), new.issue(HOST).0).unwrap();
    assert!(dial(&driver, &old, Some(&old)).await.is_some());
    driver.wait_for_log("keeping the previous TLS files");
    assert!(
        refusal(&tls_flags(folder.path()).each_ref().map(String::as_str)).contains("cannot use")
    );
    fs::remove_file(folder.path().join("key")).unwrap();
    assert!(dial(&driver, &old, Some(&old)).await.is_some());

    new.write_server_files(folder.path(), HOST);
    assert!(dial(&driver, &new, Some(&new)).await.is_some());
    assert!(dial(&driver, &new, Some(&old)).await.is_none());
    assert!(is_serving(&established).await.unwrap());
}
