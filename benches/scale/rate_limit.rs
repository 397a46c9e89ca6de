//! One account's rate limit, shared by many identities, many watches, or a long queue of creates.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use vmdriver::{
    testkit::mock::{Resource, ready},
    v1::{AccessKey, CreateVmRequest, Credentials, Scope, WatchVmsRequest, credentials::Source},
};

use crate::{
    figures::{at_least, median, note, target},
    rig::{self, Rig, launch_bound, scope},
};

fn create(scope: Option<Scope>, n: usize) -> CreateVmRequest {
    CreateVmRequest { scope, ..rig::create(n, ready::spec()) }
}

pub async fn identities() {
    const VMS: usize = 1000;
    let (rig, mut scopes) = (Rig::tenfold().await, Vec::new());
    for n in 0..100 {
        let key =
            AccessKey { id: format!("AKIA{n}"), secret: "secret".into(), ..Default::default() };
        rig.control.add(Resource::key(&key.id, &key.secret)).await.unwrap();
        let credentials =
            Some(Credentials { source: Some(Source::AccessKey(key)), ..Default::default() });
        scopes.push(scope().map(|scope| Scope { credentials, ..scope }));
    }
    let requests = (0..VMS).map(|n| create(scopes[n % scopes.len()].clone(), n));
    let (refusals, last_launch) = rig.launch_all(requests, Duration::from_secs(300)).await;
    let (calls, throttled) = rig.calls().await;
    note(format_args!("{calls} calls to AWS, and {refusals} creates refused"));
    target("last launch, over what the bucket allows", last_launch / launch_bound(VMS), 1.05);
    target("calls throttled, percent", 100.0 * throttled as f64 / calls as f64, 1.0);
}

pub async fn backlog() {
    const VMS: usize = 1000;
    // The queue is twenty times as long as a call may wait.
    let timeout = Duration::from_millis(2500);
    let requests = (0..VMS).map(|n| create(scope(), n));
    let (refusals, last_launch) = Rig::tenfold().await.launch_all(requests, timeout).await;
    at_least("launch rate limit used, percent", 100.0 * launch_bound(VMS) / last_launch, 95.0);
    target("refusals for each VM", refusals as f64 / VMS as f64, 3.0);
}

pub async fn watched() {
    const CREATES: usize = 31;
    let rigs = [Rig::at_ec2s_rates().await, Rig::at_ec2s_rates().await];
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
            times.push(began.elapsed().as_secs_f64() * 1000.0);
        }
    }
    let [alone, watched] = times.map(median);
    note(format_args!(
        "a create takes {alone:.0} ms with no watch, and {watched:.0} ms beside 1,000"
    ));
    target("creates refused", refused as f64, 0.0);
    target("median, over that with no watch", watched / alone, 1.5);
}
