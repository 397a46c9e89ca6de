//! A thousand VMs at once: created, awaited, deleted and awaited.

use std::{
    cell::Cell,
    time::{Duration, SystemTime},
};

use aws_config::retry::RetryConfig;
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, interval, sleep, timeout_at};
use vmdriver::{
    testkit::mock::ready,
    v1::{CreateVmRequest, DeleteVmRequest, VmSpec},
};

use crate::{
    baseline,
    figures::{median, note, target},
    rig::{CLUSTER, LATENCY, LAUNCHES_A_SECOND, Rig, UNPACED, launch_bound, scope},
};

const VMS: usize = 1000;
const GIVE_UP: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Driver,
    Baseline,
}

#[derive(Clone, Copy)]
struct Work {
    vms: usize,
    throttled: bool,
    rival: bool,
    source_dest_check: bool,
}

struct Run {
    seconds: f64,
    last_launch: f64,
    calls_per_vm: f64,
    throttled_percent: f64,
    failed: usize,
}

pub async fn unthrottled() {
    let work = Work { vms: VMS, throttled: false, rival: false, source_dest_check: true };
    let (calls, time) = compare(work, 7).await;
    target("EC2 calls per VM", calls, 1.1);
    target("time, over the baseline's", time, 1.0);

    let (calls, time) = compare(Work { source_dest_check: false, ..work }, 3).await;
    target("with source_dest_check off, EC2 calls per VM", calls, 2.1);
    note(format_args!("with it off, time over the baseline's: {time:.3}"));
}

/// The medians of the driver's calls per VM, and of its time over the baseline's. Short runs are noisy.
async fn compare(work: Work, rounds: usize) -> (f64, f64) {
    let (mut calls, mut times) = (Vec::new(), Vec::new());
    for _ in 0..rounds {
        let (driver, baseline) = (run(Way::Driver, work).await, run(Way::Baseline, work).await);
        calls.push(driver.calls_per_vm);
        times.push(driver.seconds / baseline.seconds);
    }
    (median(calls), median(times))
}

pub async fn throttled(rival: bool) {
    let (work, allowed) = under_the_rate_limit(rival);
    let driver = run(Way::Driver, work).await;
    let (lateness, percent) = if rival { (1.15, 10.0) } else { (1.05, 1.0) };
    target("last launch, over what the bucket allows", driver.last_launch / allowed, lateness);
    target("calls throttled, percent", driver.throttled_percent, percent);
    target("VMs that failed", driver.failed as f64, 0.0);
}

pub async fn throttled_baseline(rival: bool) {
    let (work, allowed) = under_the_rate_limit(rival);
    let lateness = run(Way::Baseline, work).await.last_launch / allowed;
    note(format_args!("last launch, over what the bucket allows: {lateness:.3}"));
}

/// The work, and the fewest seconds in which it can be launched. A rival leaves half of the rate
/// limit, and half of the VMs then take as long.
fn under_the_rate_limit(rival: bool) -> (Work, f64) {
    let (vms, share) = if rival { (VMS / 2, 0.5) } else { (VMS, 1.0) };
    (Work { vms, throttled: true, rival, source_dest_check: true }, launch_bound(vms) / share)
}

async fn run(way: Way, work: Work) -> Run {
    let rig = if work.throttled {
        Rig::tenfold().await
    } else {
        Rig::start(UNPACED, |settings| settings.latency = LATENCY).await
    };
    let rivals = Cell::new((0, 0));
    let (began, began_at) = (Instant::now(), SystemTime::now());
    let failed = tokio::select! {
        failed = life_cycle(&rig, way, work) => failed,
        () = rival(&rig, &rivals), if work.rival => unreachable!("the rival never stops"),
    };
    let seconds = began.elapsed().as_secs_f64();

    let vms = rig.control.vms_of(CLUSTER).await.unwrap();
    let last_launch = rig.seconds_to_last_launch(began_at).await;
    let ((calls, throttled), (rival_calls, rival_throttled)) = (rig.calls().await, rivals.get());
    let (calls, throttled) = ((calls - rival_calls) as f64, (throttled - rival_throttled) as f64);
    let run = Run {
        seconds,
        last_launch,
        calls_per_vm: calls / work.vms as f64,
        throttled_percent: 100.0 * throttled / calls,
        failed,
    };
    note(format_args!(
        "{way:?}: {seconds:.2} s, {:.3} calls per VM, {:.1}% throttled, {} VMs launched, {failed} failed",
        run.calls_per_vm,
        run.throttled_percent,
        vms.len(),
    ));
    if work.rival {
        note(format_args!(
            "the other client: {:.2} launches a second",
            (rival_calls - rival_throttled) as f64 / seconds
        ));
    }
    run
}

/// Returns how many VMs did not get through.
async fn life_cycle(rig: &Rig, way: Way, work: Work) -> usize {
    let Work { vms, source_dest_check, .. } = work;
    let (ec2, give_up) = (&rig.sdk(RetryConfig::standard()), Instant::now() + GIVE_UP);
    let spec =
        &VmSpec { source_dest_check: (!source_dest_check).then_some(false), ..ready::spec() };
    let create = async |name: &String| match way {
        Way::Baseline => baseline::create(ec2, name, source_dest_check).await.map_err(|_| None),
        Way::Driver => {
            let (name, spec) = (name.clone(), Some(spec.clone()));
            let request =
                CreateVmRequest { scope: scope(), name, spec, wait: true, ..Default::default() };
            let created =
                rig.client.create_vm(request).await.map_err(|error| error.retry_after())?;
            Ok(created.vm.unwrap().provider_id)
        }
    };
    let delete = async |id: &String| match way {
        Way::Baseline => baseline::delete(ec2, id).await.map_err(|_| None),
        Way::Driver => {
            let request = DeleteVmRequest {
                scope: scope(),
                provider_id: id.clone(),
                wait: true,
                ..Default::default()
            };
            rig.client.delete_vm(request).await.map(drop).map_err(|error| error.retry_after())
        }
    };
    let ids = for_all((0..vms).map(|n| format!("vm-{n}")).collect(), create, give_up).await;
    vms - for_all(ids, delete, give_up).await.len()
}

/// Makes all the calls at once, and retries each as a controller would, ten times as fast: after
/// the delay that its error gives, or else after one that doubles.
async fn for_all<T>(
    keys: Vec<String>,
    call: impl AsyncFn(&String) -> Result<T, Option<Duration>>,
    give_up: Instant,
) -> Vec<T> {
    let retry = async |key| {
        let mut pause = Duration::from_millis(100);
        loop {
            match call(key).await {
                Ok(done) => return done,
                Err(retry_after) => {
                    sleep(retry_after.unwrap_or(pause.mul_f64(1.0 + fastrand::f64() / 5.0))).await
                }
            }
            pause = (pause * 2).min(Duration::from_secs(12));
        }
    };
    let calls: FuturesUnordered<_> =
        keys.iter().map(|key| timeout_at(give_up, retry(key))).collect();
    calls.filter_map(async |done| done.ok()).collect().await
}

/// Another client, which takes half of the launch rate limit. Counts its calls and refusals.
async fn rival(rig: &Rig, counts: &Cell<(u64, u64)>) {
    let ec2 = &rig.sdk(RetryConfig::disabled());
    let launch = async |_| loop {
        let refused = baseline::launch(ec2).send().await.is_err();
        counts.update(|(calls, refusals)| (calls + 1, refusals + u64::from(refused)));
        if !refused {
            return;
        }
    };
    let mut ticks = interval(Duration::from_secs_f64(2.0 / LAUNCHES_A_SECOND));
    futures::stream::poll_fn(|cx| ticks.poll_tick(cx).map(Some))
        .for_each_concurrent(32, launch)
        .await;
}
