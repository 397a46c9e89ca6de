//! A mock cloud and a driver, each in a process of its own.

use std::{
    collections::HashSet,
    time::{Duration, SystemTime},
};

use aws_config::retry::RetryConfig;
use futures::future::join_all;
use tempfile::TempDir;
use tokio::time::sleep;
use vmdriver::{
    client::Client,
    testkit::mock::{Cloud, Control, Seed, Settings, ready},
    v1::{CreateVmRequest, Scope, VmSpec},
};

use crate::process::Process;

pub const CLUSTER: &str = "bench";

/// What the mock adds to each call, unless a part says otherwise.
pub const LATENCY: Duration = Duration::from_millis(50);

pub const UNPACED: &[&str] = &["--no-rate-limit"];
/// EC2's published buckets, refilled ten times as fast.
pub const TENFOLD: &[&str] = &[
    "--rate-limit=RunInstances=5/20",
    "--rate-limit=LaunchedInstances=1000/20",
    "--rate-limit=TerminateInstances=100/50",
    "--rate-limit=TerminatedInstances=1000/200",
    "--rate-limit=DescribeInstances=100/200",
    "--rate-limit=UnfilteredDescribes=50/100",
    "--rate-limit=DescribeImages=100/200",
];

/// The refill of the launch bucket in [`TENFOLD`].
pub const LAUNCHES_A_SECOND: f64 = 20.0;

/// The fewest seconds in which that bucket, with its burst of 5, allows `vms` launches.
pub fn launch_bound(vms: usize) -> f64 {
    (vms as f64 - 5.0) / LAUNCHES_A_SECOND
}

pub struct Rig {
    pub control: Control,
    pub client: Client,
    driver: Process,
    cloud: Process,
    /// Holds the driver's journal.
    pub state: TempDir,
}

impl Rig {
    pub async fn start(flags: &[&str], settings: impl FnOnce(&mut Settings)) -> Self {
        let cloud = Process::mock_cloud(&[]);
        let control = Control::new(cloud.mock_url());
        control.configure(settings).await.unwrap();
        let state = folder_on_disk();
        let variables = [
            ("VMDRIVER_STATE_DIR", state.path().to_str().unwrap()),
            ("AWS_ENDPOINT_URL", cloud.mock_url()),
            ("AWS_ACCESS_KEY_ID", ready::KEY_ID),
            ("AWS_SECRET_ACCESS_KEY", ready::SECRET),
        ];
        let driver = Process::serve_with(flags, &variables);
        let client =
            Client::connect_lazy(driver.address()).unwrap().with_timeout(Duration::from_secs(300));
        Self { control, client, driver, cloud, state }
    }

    pub async fn at_ec2s_rates() -> Self {
        Self::start(&[], |mock| (mock.latency, mock.rate_limit_speed) = (LATENCY, 1.0)).await
    }

    pub async fn tenfold() -> Self {
        Self::start(TENFOLD, |mock| (mock.latency, mock.rate_limit_speed) = (LATENCY, 10.0)).await
    }

    pub fn address(&self) -> &str {
        self.driver.address()
    }

    /// The SDK, straight to the mock.
    pub fn sdk(&self, retries: RetryConfig) -> aws_sdk_ec2::Client {
        let config = Cloud::new().sdk_config(self.cloud.mock_url());
        aws_sdk_ec2::Client::new(&config.into_builder().retry_config(retries).build())
    }

    pub async fn seed(&self, count: usize) -> Vec<String> {
        // As many tags as a VM of a real pool has.
        let tags =
            (0..8).map(|n| (format!("worker.example.com/label-{n}"), "value".into())).collect();
        let seed = Seed {
            count,
            name: "vm-{n}".into(),
            cluster: CLUSTER.into(),
            tags,
            by_driver: true,
            ..Seed::default()
        };
        self.control.seed(seed).await.unwrap()
    }

    /// Makes all the creates at once, each with `timeout`, and repeats each after its `retry_after`.
    /// Checks that each got one VM of its own. Returns the number of refusals, and the seconds until
    /// the last launch.
    pub async fn launch_all(
        &self,
        requests: impl Iterator<Item = CreateVmRequest>,
        timeout: Duration,
    ) -> (usize, f64) {
        let client = &self.client.clone().with_timeout(timeout);
        let launch = async |request: CreateVmRequest| {
            let mut refusals = 0_usize;
            loop {
                match client.create_vm(request.clone()).await {
                    Ok(created) => return (created.vm.unwrap().instance_id, refusals),
                    Err(error) => sleep(error.retry_after().ok_or(error).unwrap()).await,
                }
                refusals += 1;
            }
        };
        let began = SystemTime::now();
        let (ids, refusals): (HashSet<_>, Vec<_>) =
            join_all(requests.map(launch)).await.into_iter().unzip();

        let vms = self.control.vms_of(CLUSTER).await.unwrap();
        assert_eq!(vms.len(), refusals.len());
        assert_eq!(ids, vms.into_iter().map(|vm| vm.id).collect());
        (refusals.into_iter().sum(), self.seconds_to_last_launch(began).await)
    }

    pub async fn seconds_to_last_launch(&self, began: SystemTime) -> f64 {
        let vms = self.control.vms_of(CLUSTER).await.unwrap();
        let last = SystemTime::from(vms.iter().map(|vm| vm.launch_time).max().unwrap());
        last.duration_since(began).unwrap().as_secs_f64()
    }

    /// How many RunInstances the mock has had, whatever came of them.
    pub async fn launches(&self) -> u64 {
        self.control.counts().await.unwrap()["RunInstances"].values().sum()
    }

    /// How many calls the mock has had, and how many of them it throttled.
    pub async fn calls(&self) -> (u64, u64) {
        let counts = self.control.counts().await.unwrap();
        let throttled = counts.values().filter_map(|outcomes| outcomes.get("RequestLimitExceeded"));
        (counts.values().flat_map(|outcomes| outcomes.values()).sum(), throttled.sum())
    }

    /// A line of the driver's `/proc/PID/status`, in MiB.
    pub fn memory(&self, line: &str) -> f64 {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.driver.pid())).unwrap();
        let line = status.lines().find_map(|it| it.strip_prefix(line)).unwrap();
        line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<f64>().unwrap() / 1024.0
    }

    /// Opens a watch, and reads it until it is dropped. Returns once it has `vms` VMs.
    pub async fn watch(&self, vms: usize) -> tokio_util::task::AbortOnDropHandle<()> {
        let request = vmdriver::v1::WatchVmsRequest { scope: scope() };
        let mut watch = self.client.watch_vms(request).await.unwrap();
        let mut seen = 0;
        while seen < vms {
            seen += watch.next().await.unwrap().vms.len();
        }
        tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
            while watch.next().await.is_ok() {}
        }))
    }
}

/// The system's temporary folder may be in memory, where a write costs less than on a disk.
pub fn folder_on_disk() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// A request for the VM `vm-{n}`.
pub fn create(n: usize, spec: VmSpec) -> CreateVmRequest {
    CreateVmRequest {
        scope: scope(),
        name: format!("vm-{n}"),
        spec: Some(spec),
        ..Default::default()
    }
}

pub fn scope() -> Option<Scope> {
    Some(Scope { cluster: CLUSTER.into(), ..Scope::default() })
}
