//! A thousand VMs whose best choices have no capacity, and a thousand look-ups of one spec.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use futures::future::join_all;
use tokio::time::sleep;
use vmdriver::{
    driver::choices::fill,
    testkit::mock::{Capacity, ready},
    v1::{Candidate, CreateVmRequest, ResolveSpecRequest, VmSpec},
};

use crate::{
    note,
    rig::{CLUSTER, Rig, TENFOLD, create, launch_bound, scope},
    target,
};

const VMS: usize = 1000;
const LATENCY: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug)]
enum Way {
    /// CreateVm with choices, so that the driver falls back.
    Choices,
    /// CreateVm with each candidate in turn, so that every VM meets every capacity error itself.
    PlainCreates,
}

struct Run {
    launches_per_vm: f64,
    lateness: f64,
}

/// Remembered capacity errors expire in real time, so the driver is measured at EC2's real rate.
/// Plain creates would take two hours at that rate, so they are compared at ten times the rate.
pub async fn no_capacity() {
    let (real, ..) =
        tokio::join!(run(Way::Choices, 1.0), run(Way::Choices, 10.0), run(Way::PlainCreates, 10.0));
    target("RunInstances for each VM", real.launches_per_vm, 1.1);
    target("last launch, over what the bucket allows", real.lateness, 1.15);
}

pub async fn resolve() {
    let rig = Rig::start(&[], |it| (it.latency, it.rate_limit_speed) = (LATENCY, 1.0)).await;
    candidates(&rig).await;
    let (alone, _) = rig.calls().await;

    let rig = Rig::start(&[], |it| (it.latency, it.rate_limit_speed) = (LATENCY, 1.0)).await;
    join_all((0..VMS).map(|_| candidates(&rig))).await;
    let (at_once, _) = rig.calls().await;
    note(format_args!("one resolve makes {alone} calls to AWS, and 1,000 at once make {at_once}"));
    target("calls of 1,000, over those of one", at_once as f64 / alone as f64, 3.0);
}

async fn run(way: Way, speed: f64) -> Run {
    let flags = if speed > 1.0 { TENFOLD } else { &[] };
    let rig = &Rig::start(flags, |it| (it.latency, it.rate_limit_speed) = (LATENCY, speed)).await;
    for name in &ready::INSTANCE_TYPES[..4] {
        rig.control.set_capacity(Capacity::none().instance_type(name)).await.unwrap();
    }
    let began = SystemTime::now();
    let launch = async |n| match way {
        Way::Choices => fall_back(rig, n).await,
        Way::PlainCreates => try_each_candidate(rig, n).await,
    };
    join_all((0..VMS).map(launch)).await;

    let seconds = rig.last_launch().await.duration_since(began).unwrap().as_secs_f64();
    let launches: u64 = rig.control.counts().await.unwrap()["RunInstances"].values().sum();
    let run = Run {
        launches_per_vm: launches as f64 / VMS as f64,
        lateness: seconds / (launch_bound(VMS) * 10.0 / speed),
    };
    let mut zones = BTreeMap::<String, usize>::new();
    for vm in rig.control.vms_of(CLUSTER).await.unwrap() {
        *zones.entry(vm.zone).or_default() += 1;
    }
    note(format_args!(
        "{way:?} at {speed} times EC2's rate: {:.3} RunInstances for each VM, the last at {:.3} times \
         the bound; {zones:?}",
        run.launches_per_vm, run.lateness,
    ));
    run
}

async fn fall_back(rig: &Rig, n: usize) {
    let request = CreateVmRequest { choices: Some(ready::choices()), ..create(n, spec()) };
    while let Err(error) = rig.client.create_vm(request.clone()).await {
        sleep(error.retry_after().unwrap()).await;
    }
}

async fn try_each_candidate(rig: &Rig, n: usize) {
    for candidate in candidates(rig).await {
        let request = create(n, fill(&spec(), &candidate.choice.unwrap()).unwrap());
        loop {
            match rig.client.create_vm(request.clone()).await {
                Ok(_) => return,
                Err(error) if error.is_capacity_error() => break,
                Err(error) => sleep(error.retry_after().unwrap()).await,
            }
        }
    }
    panic!("no choice had capacity");
}

async fn candidates(rig: &Rig) -> Vec<Candidate> {
    let (spec, choices) = (Some(spec()), Some(ready::choices()));
    let request = ResolveSpecRequest { scope: scope(), spec, choices, ..Default::default() };
    let mut candidates = rig.client.resolve_spec(request).await.unwrap().candidates;
    assert_eq!(candidates.len(), 18);
    // Restore the spec's order, so that plain creates do not profit from what the driver remembers.
    let rank = |it: &Candidate| {
        let chosen = &it.choice.as_ref().unwrap().instance_type;
        ready::INSTANCE_TYPES.iter().position(|name| name == chosen)
    };
    candidates.sort_by_key(rank);
    candidates
}

fn spec() -> VmSpec {
    VmSpec { instance_profile: ready::PROFILE.into(), ..VmSpec::default() }
}
