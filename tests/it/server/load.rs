//! `cargo test --test it server::load -- --nocapture` prints the peak memory too.

use tokio::task::JoinSet;

use super::*;

const CALLS: usize = 10_000;
const WATCHERS: u64 = 1_000;

#[tokio::test(flavor = "multi_thread")]
async fn with_the_default_limits_a_flood_is_shed_within_256_mib() {
    flood(&[], 2_048, 16 << 10, 256).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn with_room_for_all_of_it_a_flood_is_held_within_512_mib() {
    flood(&["--max-calls=10000"], CALLS, 4 << 10, 512).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_creates_with_the_most_user_data_wait_at_once_and_share_launches() {
    let rig = Rig::start_as(process::vmdriver_within(256), &[], &[]).await;
    let creates = (0..1000).map(async |n| {
        let spec = Some(VmSpec { user_data: vec![b'x'; 16 << 10], ..ready::spec() });
        let request = CreateVmRequest { allow_batch: true, spec, ..create(&format!("vm-{n}")) };
        rig.client().create_vm(request).await
    });
    futures::future::try_join_all(creates).await.unwrap();
    assert_eq!(rig.cloud.vms().len(), 1000);
    // One by one, most would have been refused as RateLimited.
    rig.print_peak(&format!("1,000 VMs in {} launches", rig.cloud.count("RunInstances")));
}

/// Opens all the watches, and then all the creates at once on one connection.
async fn flood(limits: &[&str], admitted: usize, user_data_bytes: usize, memory_cap_mib: u64) {
    // Long limits, so that no call times out while it waits for the rate limit.
    let patient = ["--default-timeout=24h", "--max-timeout=24h", "--visibility-window=24h"];
    let program = process::vmdriver_within(memory_cap_mib);
    let rig = Rig::start_as(program, &[limits, &patient].concat(), &[]).await;
    rig.cloud.configure(|settings| settings.start_time = FOR_EVER);
    let in_flight = |rpc| rig.metric(&format!(r#"vmdriver_calls_in_flight{{rpc="{rpc}"}}"#));

    let mut watcher = DriverServiceClient::new(connect(&rig.driver).await);
    let mut watches = Vec::new();
    for _ in 0..WATCHERS {
        let request = WatchVmsRequest { scope: scope() };
        watches.push(watcher.watch_vms(request).await.unwrap().into_inner());
    }

    let mut calls = JoinSet::new();
    for n in 0..CALLS {
        // Large requests test the driver's memory, and small ones HTTP/2's protection against
        // floods.
        let user_data = vec![b'x'; if n < admitted { user_data_bytes } else { 0 }];
        let spec = Some(VmSpec { user_data, ..ready::spec() });
        let request = CreateVmRequest { wait: true, spec, ..create(&format!("vm-{n}")) };
        let mut client = rig.client();
        calls.spawn(async move { client.create_vm(request).await.map(drop) });
    }
    for _ in admitted..CALLS {
        fails(calls.join_next().await.unwrap().unwrap(), Reason::Overloaded);
    }
    until("the calls", async || {
        assert_eq!(calls.try_join_next().map(|ended| format!("{ended:?}")), None);
        in_flight("CreateVm") == Some(admitted as u64)
    })
    .await;

    assert!(is_serving(&rig.channel).await.unwrap());
    assert_eq!(in_flight("WatchVms"), Some(WATCHERS));
    // Read all watches at once, and close each after its first VM. They share one connection, whose
    // flow control stops every stream once enough of them are left unread.
    let news = watches
        .into_iter()
        .map(async |mut watch| while watch.message().await.unwrap().unwrap().vms.is_empty() {});
    tokio::time::timeout(Duration::from_secs(120), futures::future::join_all(news)).await.unwrap();
    assert!(calls.try_join_next().is_none(), "a call that was admitted has ended");

    calls.shutdown().await;
    until("the cancellations", async || in_flight("CreateVm") == Some(0)).await;
    assert!(!rig.list(scope()).await.unwrap().vms.is_empty());

    rig.print_peak(&format!("{admitted} calls admitted"));
}
