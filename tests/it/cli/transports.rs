//! The ways to reach a driver, other than plain TCP.

use std::fs;

use vmdriver::server::{Address, Config, TlsFiles};

use super::{World, run};
use crate::authority::Authority;

#[tokio::test]
async fn a_unix_socket() {
    let folder = tempfile::tempdir().unwrap();
    let listen = Address::Unix(folder.path().join("driver.sock"));
    let world = World::serving(Config { listen, ..Config::default() }).await;
    world.run("list").await.exits(0).says("no VMs in cluster demo");
}

#[tokio::test]
async fn mutual_tls() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str| folder.path().join(name);
    let authority = Authority::new("authority");
    authority.write_server_files(folder.path(), "driver");
    let (cert, key) = authority.issue("client");
    fs::write(file("client"), cert).unwrap();
    fs::write(file("client.key"), key).unwrap();
    let tls = TlsFiles { cert: file("cert"), key: file("key"), client_ca: file("client-ca") };
    let world = World::serving(Config { tls: Some(tls), ..Config::default() }).await;

    let identity = "--client-cert client --client-key client.key";
    for (flags, succeeds) in [
        (format!("--driver-ca client-ca --driver-name driver {identity}"), true),
        (format!("--driver-ca client-ca --driver-name other {identity}"), false),
        ("--driver-ca client-ca --driver-name driver".to_owned(), false),
        (String::new(), false),
    ] {
        let ran = run(world.command(&format!("list {flags}")).current_dir(&folder), "").await;
        assert_eq!(ran.status == 0, succeeds, "{flags}: {ran:#?}");
    }
}
