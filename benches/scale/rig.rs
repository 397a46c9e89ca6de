//! A mock cloud and a driver, each in a process of its own.

use std::time::{Duration, SystemTime};

use aws_config::retry::RetryConfig;
use vmdriver::{
    client::Client,
    testkit::mock::{Cloud, Control, Seed, Settings, ready},
    v1::{CreateVmRequest, Scope, VmSpec},
};

use crate::process::Process;

pub const CLUSTER: &str = "bench";

pub const UNPACED: &[&str] = &["--no-rate-limit"];
/// EC2's published buckets, refilled ten times as fast.
pub const TENFOLD: &[&str] = &[
    "--rate-limit=RunInstances=5/20",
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
}

impl Rig {
    pub async fn start(flags: &[&str], settings: impl FnOnce(&mut Settings)) -> Self {
        let cloud = Process::mock_cloud(&[]);
        let control = Control::new(cloud.mock_url());
        control.configure(settings).await.unwrap();
        let variables = [
            ("AWS_ENDPOINT_URL", cloud.mock_url()),
            ("AWS_ACCESS_KEY_ID", ready::KEY_ID),
            ("AWS_SECRET_ACCESS_KEY", ready::SECRET),
        ];
        let driver = Process::serve_with(flags, &variables);
        let client =
            Client::connect_lazy(driver.address()).unwrap().with_timeout(Duration::from_secs(300));
        Self { control, client, driver, cloud }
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

    pub async fn last_launch(&self) -> SystemTime {
        let vms = self.control.vms_of(CLUSTER).await.unwrap();
        vms.iter().map(|vm| vm.launch_time).max().unwrap().into()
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
