//! Creates with `allow_batch`: a thousand at once under EC2's own rates, and one alone.

use std::{
    cell::Cell,
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use aws_config::retry::RetryConfig;
use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout};
use vmdriver::{
    testkit::mock::{Capacity, ready},
    v1::CreateVmRequest,
};

use crate::{
    baseline, fallback,
    figures::{medians, note, target},
    process,
    rig::{CLUSTER, Rig, create},
};

const VMS: usize = 1000;
/// What AWS advises for one request.
const VMS_FOR_EACH_SDK_CALL: usize = 100;
const GIVE_UP: Duration = Duration::from_secs(90);

pub async fn burst() {
    let rig = Rig::at_ec2s_rates().await;
    let seconds = launch_all(&rig, |n| create(n, ready::spec())).await;
    target("seconds until the last launch", seconds, 10.0);
    target("RunInstances for each VM", rig.launches().await as f64 / VMS as f64, 0.03);
    drop(rig);

    let sdk = with_the_sdk().await;
    note(format_args!("plain SDK calls of {VMS_FOR_EACH_SDK_CALL} VMs each: {sdk:.2} s"));
    let command = with_the_command().await;
    note(format_args!("vmdriver create --wait, from its start to its end: {command:.2} s"));
}

/// Of six types in three zones, four types have no capacity. Each of the other six choices has some,
/// and together they have 5% to spare.
pub async fn scarce() {
    let rig = Rig::at_ec2s_rates().await;
    for (name, room) in ready::INSTANCE_TYPES.iter().zip([0, 0, 0, 0, 150, 200]) {
        for zone in ['a', 'b', 'c'] {
            let capacity = Capacity::of(room).instance_type(name).zone(zone);
            rig.control.set_capacity(capacity).await.unwrap();
        }
    }
    target("seconds until the last launch", launch_all(&rig, fallback::request).await, 30.0);

    let mut counts = BTreeMap::<String, usize>::new();
    for vm in rig.control.vms_of(CLUSTER).await.unwrap() {
        *counts.entry(format!("{} in {}", vm.instance_type, vm.zone)).or_default() += 1;
    }
    note(format_args!("{} RunInstances; {counts:?}", rig.launches().await));
}

pub async fn lone() {
    // The pacer is on, as it must be for a batch to form, but no create has to wait for it.
    let flags = ["--rate-limit=RunInstances=5/200", "--rate-limit=DescribeInstances=100/200"];
    let rig = Rig::start(&flags, |settings| settings.latency = Duration::from_millis(20)).await;
    let next = Cell::new(0);
    let create_one = async |allow_batch| {
        let n = next.replace(next.get() + 1);
        let request = CreateVmRequest { allow_batch, ..create(n, ready::spec()) };
        rig.client.create_vm(request).await.unwrap();
    };
    let [with, without] =
        medians(151, async || create_one(true).await, async || create_one(false).await).await;
    note(format_args!("{with:.2} ms with allow_batch, and {without:.2} ms without"));
    // Two runs of the same work differ by up to a hundredth.
    target("median, over that without allow_batch", with / without, 1.01);
}

/// Returns the seconds until the last launch.
async fn launch_all(rig: &Rig, request: impl Fn(usize) -> CreateVmRequest) -> f64 {
    let requests = (0..VMS).map(|n| CreateVmRequest { allow_batch: true, ..request(n) });
    let launched = timeout(GIVE_UP, rig.launch_all(requests, GIVE_UP)).await;
    let (refusals, seconds) = launched.expect("not all were launched in time");
    note(format_args!("{refusals} creates were refused and repeated"));
    seconds
}

/// The best that such calls can do: each is sent as soon as the bucket has a token for it.
async fn with_the_sdk() -> f64 {
    let rig = Rig::at_ec2s_rates().await;
    let ec2 = &rig.sdk(RetryConfig::disabled());
    let launch = async |call: usize| {
        // The bucket holds five calls, and gains two a second.
        sleep(Duration::from_millis(500) * call.saturating_sub(4) as u32).await;
        while baseline::launch_many(ec2, VMS_FOR_EACH_SDK_CALL).await.is_err() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    let began = SystemTime::now();
    timeout(GIVE_UP, join_all((0..VMS / VMS_FOR_EACH_SDK_CALL).map(launch))).await.unwrap();
    assert_eq!(rig.control.vms_of(CLUSTER).await.unwrap().len(), VMS);
    rig.seconds_to_last_launch(began).await
}

async fn with_the_command() -> f64 {
    let rig = Rig::at_ec2s_rates().await;
    let mut command = tokio::process::Command::from(process::vmdriver());
    command
        .args(["create", "--wait", "--file=examples/spec.yaml", "--cluster", CLUSTER])
        .args(["--driver", rig.address(), "--timeout=90s"])
        .args((0..VMS).map(|n| format!("vm-{n}")))
        .env("XDG_STATE_HOME", rig.state.path())
        .current_dir(env!("CARGO_MANIFEST_DIR"));
    let began = Instant::now();
    let output = command.output().await.unwrap();
    let seconds = began.elapsed().as_secs_f64();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(rig.control.vms_of(CLUSTER).await.unwrap().len(), VMS);
    seconds
}
