//! The journal on a real disk, under a real process that is killed.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use tempfile::TempDir;
use vmdriver::testkit::mock::{Fault, VmChange};

use super::*;

const SECRET_DATA: &str = "join-token-7f3a9c51";

/// A cloud that hides every new VM, and a folder that outlasts its drivers.
struct Host {
    cloud: Cloud,
    mock: mock::Server,
    folder: TempDir,
}

impl Host {
    async fn new() -> Self {
        let cloud = Cloud::new();
        cloud.configure(|settings| settings.hide_time = FOR_EVER);
        let mock = cloud.spawn(([127, 0, 0, 1], 0).into()).await.unwrap();
        Self { cloud, mock, folder: TempDir::new().unwrap() }
    }

    async fn serve(&self) -> (Process, DriverServiceClient<Channel>) {
        self.serve_from(self.folder.path()).await
    }

    async fn serve_from(&self, folder: &Path) -> (Process, DriverServiceClient<Channel>) {
        let variables = [
            ("AWS_ENDPOINT_URL", &*self.mock.url()),
            ("AWS_ACCESS_KEY_ID", ready::KEY_ID),
            ("AWS_SECRET_ACCESS_KEY", ready::SECRET),
        ];
        let flags = ["--no-rate-limit", "--state-dir", folder.to_str().unwrap()];
        let driver = Process::serve_with(&flags, &variables);
        let client = DriverServiceClient::new(connect(&driver).await);
        (driver, client)
    }

    fn journal(&self) -> PathBuf {
        fs::read_dir(&self.folder).unwrap().next().unwrap().unwrap().path()
    }

    fn records(&self) -> Vec<PathBuf> {
        let files = fs::read_dir(self.journal()).unwrap().map(|entry| entry.unwrap());
        let is_record = |it: &fs::DirEntry| !it.file_name().to_str().unwrap().starts_with('.');
        files.filter(is_record).map(|entry| entry.path()).collect()
    }

    fn vms_named(&self, name: &str) -> usize {
        self.cloud.vms().iter().filter(|vm| vm.name() == name).count()
    }
}

fn with_data(name: &str, user_data: &str) -> CreateVmRequest {
    let spec = VmSpec { user_data: user_data.into(), ..ready::spec() };
    CreateVmRequest { spec: Some(spec), ..create(name) }
}

fn delete(name: &str) -> DeleteVmRequest {
    DeleteVmRequest { scope: scope(), name: name.into(), ..Default::default() }
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_kill_a_hidden_vm_is_neither_doubled_nor_gone() {
    let host = Host::new().await;
    let (mut driver, mut client) = host.serve().await;
    client.create_vm(with_data("answered", SECRET_DATA)).await.unwrap();
    host.cloud.inject(Fault::delay("RunInstances", FOR_EVER).after_acting());
    let call = tokio::spawn(async move { client.create_vm(with_data("lost", SECRET_DATA)).await });
    until("the launch", async || host.vms_named("lost") == 1).await;
    driver.kill();
    call.await.unwrap().unwrap_err();

    assert_eq!(host.records().len(), 2);
    for record in host.records() {
        let text = String::from_utf8_lossy(&fs::read(record).unwrap()).into_owned();
        assert!(!text.contains(SECRET_DATA) && !text.contains(ready::SECRET), "{text}");
    }
    let (_driver, mut client) = host.serve().await;
    for vm in host.cloud.vms() {
        let name = vm.name();
        let by_id = DeleteVmRequest { provider_id: vm.id.clone(), ..delete("") };
        fails(client.create_vm(with_data(name, "new")).await, Reason::LaunchUnsettled);
        fails(client.delete_vm(delete(name)).await, Reason::LaunchUnsettled);
        fails(client.delete_vm(by_id).await, Reason::VmNotVisible);
        let repeated = client.create_vm(with_data(name, SECRET_DATA)).await.unwrap();
        assert_eq!(repeated.into_inner().vm.unwrap().instance_id, vm.id);

        host.cloud.change_vm(&vm.id, VmChange::Reveal);
        client.delete_vm(delete(name)).await.unwrap();
    }
    assert_eq!((host.cloud.vms().len(), host.records().len()), (2, 0));
}

/// Each kill comes when a few of many creates have reached EC2, and so finds the others at every point
/// of theirs: looking up, writing, sending, and recording the answer.
#[tokio::test(flavor = "multi_thread")]
async fn no_moment_of_a_kill_loses_a_launch_that_was_sent() {
    let host = Host::new().await;
    let (mut driver, mut client) = host.serve().await;
    for launched_before_the_kill in [1, 3, 8, 15, 23] {
        let names: Vec<_> = (0..24).map(|n| format!("vm-{launched_before_the_kill}-{n}")).collect();
        let enough = host.cloud.vms().len() + launched_before_the_kill;
        for name in &names {
            let (mut client, request) = (client.clone(), with_data(name, "old"));
            tokio::spawn(async move { client.create_vm(request).await });
        }
        until("the launches", async || host.cloud.vms().len() >= enough).await;
        driver.kill();

        (driver, client) = host.serve().await;
        for name in &names {
            if let Err(refusal) = client.create_vm(with_data(name, "new")).await {
                assert!(Error::from(refusal).is(Reason::LaunchUnsettled));
            }
            assert!(host.vms_named(name) <= 1, "{name} has two VMs");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn two_drivers_on_one_folder_know_each_others_launches() {
    let host = Host::new().await;
    let ((_a, a), (_b, b)) = (host.serve().await, host.serve().await);
    for name in (0..10).map(|n| format!("vm-{n}")) {
        let (mut a, mut b) = (a.clone(), b.clone());
        let both =
            tokio::join!(a.create_vm(with_data(&name, "a")), b.create_vm(with_data(&name, "b")));
        assert_ne!(both.0.is_ok(), both.1.is_ok());
        assert_eq!(host.vms_named(&name), 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_launch_on_one_endpoint_holds_back_none_on_another() {
    let (one, other) = (Host::new().await, Host::new().await);
    let (_driver, mut client) = one.serve().await;
    client.create_vm(with_data("a", "one")).await.unwrap();
    let (_driver, mut client) = other.serve_from(one.folder.path()).await;
    client.create_vm(with_data("a", "other")).await.unwrap();
    assert_eq!((one.vms_named("a"), other.vms_named("a")), (1, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn with_a_full_disk_nothing_is_launched_until_there_is_space() {
    let host = Host::new().await;
    let (_driver, mut client) = host.serve().await;
    // Every record is first written to one of these, and a write to /dev/full finds no space.
    let scratch: Vec<_> = (0..16).map(|n| host.journal().join(format!(".new-{n:x}"))).collect();
    scratch.iter().for_each(|file| symlink("/dev/full", file).unwrap());
    let error = fails(client.create_vm(create("a")).await, Reason::JournalUnavailable);
    assert!(error.message().contains("No space left") && !error.outcome_unknown(), "{error}");
    assert_eq!(host.cloud.count("RunInstances"), 0);

    scratch.iter().for_each(|file| fs::remove_file(file).unwrap());
    client.create_vm(create("a")).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_record_holds_back_its_name() {
    let host = Host::new().await;
    let (mut driver, mut client) = host.serve().await;
    client.create_vm(with_data("a", "old")).await.unwrap();
    driver.kill();
    fs::write(&host.records()[0], b"").unwrap();

    let (_driver, mut client) = host.serve().await;
    fails(client.create_vm(with_data("a", "new")).await, Reason::LaunchUnsettled);
    assert_eq!(host.vms_named("a"), 1);
}

#[test]
fn a_driver_that_cannot_write_its_journal_names_the_flag_and_does_not_start() {
    let flags = ["serve", "--listen", "127.0.0.1:0", "--state-dir", "/proc/sys/vmdriver"];
    let mut driver = Process::spawn(process::vmdriver().args(flags));
    assert_eq!(driver.wait().code(), Some(1));
    assert!(driver.log().contains("set --state-dir"), "{}", driver.log());
}

#[test]
fn by_default_the_journal_is_beside_the_socket_or_in_the_state_home() {
    let home = TempDir::new().unwrap();
    let socket = format!("unix://{}/driver.sock", home.path().display());
    for (listen, variable, expected) in [
        (&*socket, "HOME", "vmdriver-state"),
        ("127.0.0.1:0", "XDG_STATE_HOME", "vmdriver"),
        ("127.0.0.1:0", "HOME", ".local/state/vmdriver"),
    ] {
        let mut command = process::vmdriver();
        command.env_remove("VMDRIVER_STATE_DIR").env(variable, home.path());
        Process::spawn(command.args(["serve", "--listen", listen])).wait_for_log("listening on");
        assert!(home.path().join(expected).is_dir(), "{expected}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_driver_that_is_asked_to_stop_waits_until_ec2_shows_its_vm() {
    let host = Host::new().await;
    let (mut driver, mut client) = host.serve().await;
    let id = client.create_vm(create("a")).await.unwrap().into_inner().vm.unwrap().instance_id;
    let looked = host.cloud.count("DescribeInstances");
    driver.signal("TERM");
    until("two more look-ups", async || host.cloud.count("DescribeInstances") >= looked + 2).await;
    assert!(!driver.log().contains("stopped"));

    host.cloud.change_vm(&id, VmChange::Reveal);
    assert_eq!(driver.wait().code(), Some(0));
    assert!(!driver.log().contains("out of time"), "{}", driver.log());
}
