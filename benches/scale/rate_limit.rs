//! One account's rate limit, shared by many identities, many watches, or a long queue of creates.

use std::time::{Duration, SystemTime};

use futures::future::join_all;
use tokio::time::{Instant, sleep};
use vmdriver::{
    testkit::mock::{Resource, ready},
    v1::{AccessKey, CreateVmRequest, Credentials, Scope, WatchVmsRequest, credentials::Source},
};

use crate::{
    at_least, note,
    rig::{self, Rig, TENFOLD, launch_bound, scope},
    target,
};

const LATENCY: Duration = Duration::from_millis(50);

fn create(scope: Option<Scope>, n: usize) -> CreateVmRequest {
    CreateVmRequest { scope, ..rig::create(n, ready::spec()) }
}

/// Makes all the creates at once, each with `timeout`, and repeats each after its `retry_after`.
/// Returns the number of refusals, and the seconds until the last launch.
async fn launch_all(rig: &Rig, requests: Vec<CreateVmRequest>, timeout: Duration) -> (usize, f64) {
    let (client, began) = (&rig.client.clone().with_timeout(timeout), SystemTime::now());
    let refusals_of = async |request: CreateVmRequest| {
        let mut refusals = 0;
        while let Err(error) = client.create_vm(request.clone()).await {
            refusals += 1;
            sleep(error.retry_after().unwrap()).await;
        }
        refusals
    };
    let refusals = join_all(requests.into_iter().map(refusals_of)).await.into_iter().sum();
    (refusals, rig.last_launch().await.duration_since(began).unwrap().as_secs_f64())
}

async fn tenfold() -> Rig {
    Rig::start(TENFOLD, |it| (it.latency, it.rate_limit_speed) = (LATENCY, 10.0)).await
}

pub async fn identities() {
    const VMS: usize = 1000;
    let (rig, mut scopes) = (tenfold().await, Vec::new());
    for n in 0..100 {
        let key =
            AccessKey { id: format!("AKIA{n}"), secret: "secret".into(), ..Default::default() };
        rig.control.add(Resource::key(&key.id, &key.secret)).await.unwrap();
        let credentials =
            Some(Credentials { source: Some(Source::AccessKey(key)), ..Default::default() });
        scopes.push(scope().map(|scope| Scope { credentials, ..scope }));
    }
    let requests = (0..VMS).map(|n| create(scopes[n % scopes.len()].clone(), n)).collect();
    let (refusals, last_launch) = launch_all(&rig, requests, Duration::from_secs(300)).await;
    let (calls, throttled) = rig.calls().await;
    note(format_args!("{calls} calls to AWS, and {refusals} creates refused"));
    target("last launch, over what the bucket allows", last_launch / launch_bound(VMS), 1.05);
    target("calls throttled, percent", 100.0 * throttled as f64 / calls as f64, 1.0);
}

pub async fn backlog() {
    const VMS: usize = 2000;
    let requests = (0..VMS).map(|n| create(scope(), n)).collect();
    let (refusals, last_launch) =
        launch_all(&tenfold().await, requests, Duration::from_secs(5)).await;
    at_least("launch rate limit used, percent", 100.0 * launch_bound(VMS) / last_launch, 95.0);
    target("refusals for each VM", refusals as f64 / VMS as f64, 3.0);
}

pub async fn watched() {
    const CREATES: usize = 31;
    let published =
        async || Rig::start(&[], |it| (it.latency, it.rate_limit_speed) = (LATENCY, 1.0)).await;
    let rigs = [published().await, published().await];
    let watch = |n| {
        let scope = Some(Scope { cluster: format!("cluster-{n}"), ..Scope::default() });
        rigs[1].client.watch_vms(WatchVmsRequest { scope })
    };
    let _watches = futures::future::try_join_all((0..1000).map(watch)).await.unwrap();

    let (mut times, mut refused) = ([Vec::new(), Vec::new()], 0);
    for n in 0..CREATES {
        // Far enough apart not to wait for the launch bucket.
        sleep(Duration::from_secs(1)).await;
        for (rig, times) in rigs.iter().zip(&mut times) {
            let (client, began) =
                (rig.client.clone().with_timeout(Duration::from_secs(5)), Instant::now());
            refused += usize::from(client.create_vm(create(scope(), n)).await.is_err());
            times.push(began.elapsed());
        }
    }
    let [alone, watched] = times.map(|mut times| {
        times.sort();
        times[CREATES / 2].as_secs_f64() * 1000.0
    });
    note(format_args!(
        "a create takes {alone:.0} ms with no watch, and {watched:.0} ms beside 1,000"
    ));
    target("creates refused", refused as f64, 0.0);
    target("median, over that with no watch", watched / alone, 1.5);
}
