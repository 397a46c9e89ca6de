//! The client against a real driver.

use std::time::Duration;

use vmdriver::{
    Reason,
    client::{Client, Tls},
    testkit::mock::{Control, Fault, ready},
    v1,
};

use crate::{
    authority::{Authority, tls_flags},
    process::Process,
};

fn scope() -> Option<v1::Scope> {
    Some(v1::Scope { cluster: "demo".into(), ..v1::Scope::default() })
}

fn create(spec: v1::VmSpec) -> v1::CreateVmRequest {
    v1::CreateVmRequest { scope: scope(), name: "a".into(), spec: Some(spec), ..Default::default() }
}

fn list() -> v1::ListVmsRequest {
    v1::ListVmsRequest { scope: scope(), ..Default::default() }
}

#[tokio::test]
async fn every_call_works_over_a_socket_and_after_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let address = format!("unix://{}/driver.sock", folder.path().display());
    let serve = || Process::serve(&["--mock", "--listen", &address]);
    let mut driver = serve();
    let client = Client::connect_lazy(&address).unwrap().with_timeout(Duration::MAX);

    let (name, spec) = ("a".to_owned(), Some(ready::spec()));
    let validate = v1::ValidateVmRequest { scope: scope(), name: name.clone(), spec };
    assert_eq!(client.validate_vm(validate).await.unwrap().problems, []);
    let id = client.create_vm(create(ready::spec())).await.unwrap().vm.unwrap().provider_id;
    let get = v1::GetVmRequest { scope: scope(), name: name.clone(), ..Default::default() };
    assert_eq!(client.get_vm(get).await.unwrap().vm.unwrap().provider_id, id);
    assert_eq!(client.list_vms(list()).await.unwrap().vms[0].provider_id, id);
    let mut watch = client.watch_vms(v1::WatchVmsRequest { scope: scope() }).await.unwrap();
    assert_eq!(watch.next().await.unwrap().vms[0].provider_id, id);
    let delete = v1::DeleteVmRequest { scope: scope(), name, ..Default::default() };
    assert_eq!(client.delete_vm(delete).await.unwrap().vms[0].provider_id, id);
    let convert = v1::ConvertSpecsRequest { manifests: b"{".into(), ..Default::default() };
    assert!(client.convert_specs(convert).await.unwrap_err().is(Reason::InvalidManifest));

    driver.kill();
    let end = loop {
        if let Err(error) = watch.next().await {
            break error;
        }
    };
    assert!(end.is(Reason::DriverUnreachable), "{end}");
    let _driver = serve();
    assert_eq!(client.list_vms(list()).await.unwrap().vms, []);
}

#[tokio::test]
async fn the_drivers_own_verdict_comes_through() {
    let driver = Process::serve(&["--mock"]);
    let client = Client::connect_lazy(driver.address()).unwrap();
    let mistyped = v1::VmSpec { instance_profile: "nodez".into(), ..ready::spec() };
    let error = client.create_vm(create(mistyped)).await.unwrap_err();
    assert!(error.is(Reason::InstanceProfileNotFound) && !error.outcome_unknown(), "{error:?}");
    assert!(!error.cloud().unwrap().request_id.is_empty());
}

#[tokio::test]
async fn the_driver_is_told_of_the_deadline() {
    let driver = Process::serve(&["--mock"]);
    let hang = Fault::delay("DescribeInstances", Duration::from_secs(600)).forever();
    Control::new(driver.mock_url()).inject(hang).await.unwrap();
    let client = Client::connect_lazy(driver.address()).unwrap();
    let client = client.with_timeout(Duration::from_secs(3));
    // The client's own timer gives the same reason, but only the driver can name the action that
    // hung and know that nothing was launched. On a busy machine the driver may be late a few times.
    for _ in 0..5 {
        let error = client.create_vm(create(ready::spec())).await.unwrap_err();
        assert!(error.is(Reason::DeadlineExceeded), "{error:?}");
        if error.message().contains("DescribeInstances") {
            assert!(!error.outcome_unknown(), "{error:?}");
            return;
        }
    }
    panic!("the driver never answered ahead of the deadline");
}

#[tokio::test]
async fn mutual_tls_checks_both_ends() {
    let (folder, ours) = (tempfile::tempdir().unwrap(), Authority::new("ours"));
    ours.write_server_files(folder.path(), "driver.test");
    let (certificate, key) = ours.issue("client");
    let flags = tls_flags(folder.path());
    let driver = Process::serve(&["--mock", &flags[0], &flags[1], &flags[2]]);
    let call = async |tls| Client::connect_lazy_tls(driver.address(), tls)?.list_vms(list()).await;

    let anonymous = Tls::new(ours.0.pem()).with_server_name("driver.test");
    let trusted = anonymous.clone().with_identity(&certificate, &key);
    assert_eq!(format!("{trusted:?}"), "Tls { .. }");
    call(trusted.clone()).await.unwrap();
    let stranger = Tls::new(Authority::new("theirs").0.pem()).with_server_name("driver.test");
    for tls in [
        anonymous,
        trusted.with_server_name("other.test"),
        stranger.with_identity(certificate, key),
    ] {
        let error = call(tls).await.unwrap_err();
        assert!(error.is(Reason::DriverUnreachable), "{error}");
    }
}
