//! The `serve` command as an operator runs it: a real process, against a mock cloud in the test's
//! process.

mod allow;
mod clock;
mod cloud_replies;
mod diagnosis;
mod flags;
mod journal;
mod limits;
mod load;
mod memory;
mod observe;
mod policy;
mod shutdown;
mod socket;
mod tls;

use std::{
    io::{Read, Write},
    process::Command,
    time::Duration,
};

use tokio::task::JoinHandle;
use tonic::{Status, Streaming, transport::Channel};
use tonic_health::{
    ServingStatus,
    pb::{HealthCheckRequest, health_client::HealthClient},
};
use vmdriver::{
    Error, Reason,
    testkit::mock::{self, Cloud, ready},
    v1::{driver_service_client::DriverServiceClient, *},
};

use crate::process::{self, Process};

/// A driver with its metrics on, its cloud, and one connection to it.
struct Rig {
    driver: Process,
    cloud: Cloud,
    channel: Channel,
    _mock: mock::Server,
}

impl Rig {
    async fn start(args: &[&str]) -> Self {
        Self::start_as(process::vmdriver(), args, &[]).await
    }

    async fn start_as(program: Command, args: &[&str], variables: &[(&str, &str)]) -> Self {
        let cloud = Cloud::new();
        cloud.configure(|settings| settings.start_time = Duration::ZERO);
        let mock = cloud.spawn(([127, 0, 0, 1], 0).into()).await.unwrap();
        let url = mock.url();
        let usual = [
            ("AWS_ENDPOINT_URL", url.as_str()),
            ("AWS_ACCESS_KEY_ID", ready::KEY_ID),
            ("AWS_SECRET_ACCESS_KEY", ready::SECRET),
            ("VMDRIVER_METRICS_LISTEN", "127.0.0.1:0"),
        ];
        let driver = Process::serve_as(program, args, &[&usual, variables].concat());
        Self { channel: connect(&driver).await, driver, cloud, _mock: mock }
    }

    fn client(&self) -> DriverServiceClient<Channel> {
        DriverServiceClient::new(self.channel.clone())
    }

    async fn list(&self, scope: Option<Scope>) -> Result<ListVmsResponse, Error> {
        let request = ListVmsRequest { scope, ..ListVmsRequest::default() };
        Ok(self.client().list_vms(request).await?.into_inner())
    }

    async fn watch(&self) -> Result<Streaming<WatchVmsResponse>, Error> {
        Ok(self.client().watch_vms(WatchVmsRequest { scope: scope() }).await?.into_inner())
    }

    /// Begins a create that waits for a VM that takes `start_time` to run. Returns at the launch.
    async fn slow_create(&self, name: &str, start_time: Duration) -> JoinHandle<Result<Vm, Error>> {
        self.cloud.configure(|settings| settings.start_time = start_time);
        let (mut client, request) = (self.client(), CreateVmRequest { wait: true, ..create(name) });
        let call =
            tokio::spawn(
                async move { Ok(client.create_vm(request).await?.into_inner().vm.unwrap()) },
            );
        until("the launch", async || self.cloud.vms().iter().any(|vm| vm.name() == name)).await;
        call
    }

    /// The status line's code, and the body.
    fn http_get(&self, path: &str) -> (u16, String) {
        let address = self.driver.metrics_url().trim_start_matches("http://");
        let mut stream = std::net::TcpStream::connect(address).unwrap();
        write!(stream, "GET {path} HTTP/1.1\r\nHost: {address}\r\n\r\n").unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
    }

    /// Prints the driver's peak resident memory, where Linux tells it.
    fn print_peak(&self, after: &str) {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.driver.pid()));
        for line in status.unwrap_or_default().lines().filter(|line| line.starts_with("VmHWM")) {
            println!("{after}: {line}");
        }
    }

    /// The value of one series, given with its labels.
    fn metric(&self, series: &str) -> Option<u64> {
        let (_, body) = self.http_get("/metrics");
        body.lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok())
    }
}

const FOR_EVER: Duration = Duration::from_hours(1);

async fn connect(driver: &Process) -> Channel {
    tonic::transport::Endpoint::from_shared(driver.url()).unwrap().connect().await.unwrap()
}

fn scope() -> Option<Scope> {
    Some(Scope { cluster: "demo".into(), ..Scope::default() })
}

fn create(name: &str) -> CreateVmRequest {
    let spec = Some(ready::spec());
    CreateVmRequest { scope: scope(), name: name.into(), spec, ..CreateVmRequest::default() }
}

fn access_key(id: &str, secret: &str, session_token: &str) -> Credentials {
    let key =
        AccessKey { id: id.into(), secret: secret.into(), session_token: session_token.into() };
    Credentials { source: Some(credentials::Source::AccessKey(key)), assume_roles: Vec::new() }
}

fn scope_as(credentials: Credentials) -> Option<Scope> {
    scope().map(|scope| Scope { credentials: Some(credentials), ..scope })
}

async fn is_serving(channel: &Channel) -> Result<bool, Status> {
    let mut health = HealthClient::new(channel.clone());
    let mut answers = Vec::new();
    for service in ["", "vmdriver.v1.DriverService", "vmdriver.v1.DiagnosisService"] {
        let answer = health.check(HealthCheckRequest { service: service.into() }).await?;
        answers.push(answer.into_inner().status);
    }
    assert!(answers.iter().all(|answer| *answer == answers[0]), "{answers:?}");
    let serving =
        tonic_health::pb::health_check_response::ServingStatus::from(ServingStatus::Serving);
    Ok(answers[0] == i32::from(serving))
}

async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let began = std::time::Instant::now();
    while !holds().await {
        assert!(began.elapsed() < Duration::from_secs(120), "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

#[track_caller]
fn fails<T>(result: Result<T, impl Into<Error>>, reason: Reason) -> Error {
    let Err(error) = result else { panic!("it succeeded, where {reason:?} was expected") };
    let error = error.into();
    assert!(error.is(reason), "{error}, where {reason:?} was expected");
    error
}

/// What `serve` says as it refuses to start.
#[track_caller]
fn refusal(args: &[&str]) -> String {
    let mut command = process::vmdriver();
    command.env("VMDRIVER_LISTEN", "127.0.0.1:0").args(["serve", "--mock"]).args(args);
    let mut driver = Process::spawn(&mut command);
    assert!(matches!(driver.wait().code(), Some(1 | 2)), "{args:?}");
    driver.log()
}
