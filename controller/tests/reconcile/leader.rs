//! Leader election, with the default lease and an API server that is slow or away.

use std::time::Duration;

use clap::Parser;
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};
use vmdriver_controller::{
    pools::{app::NAME, options::Options},
    runtime::{
        api_server::ApiServer, clock::Clock, leader::Lease, middleware::MAX_IN_FLIGHT,
        telemetry::Telemetry,
    },
};

use crate::api_server::{ApiDouble, NAMESPACE};

const LATE: Duration = Duration::from_millis(2200);
const MINUTE: Duration = Duration::from_mins(1);

fn api_server() -> (ApiDouble, ApiServer) {
    let clock = || Clock::starting_at(jiff::Timestamp::constant(1_798_210_800, 0));
    let api = ApiDouble::new(clock());
    let server = ApiServer::new(api.client(), NAME, clock(), Telemetry::new("test"));
    (api, server)
}

fn candidate(server: &ApiServer, identity: &str) -> Lease {
    let duration = Options::parse_from([NAME, "--cluster=demo"]).common.lease_duration;
    Lease::new(server, Telemetry::new("test"), Some(identity.to_owned()), duration)
}

async fn leader(server: &ApiServer) -> Lease {
    let mut lease = candidate(server, "leader");
    timeout(MINUTE, lease.acquire()).await.unwrap();
    lease
}

fn holder(api: &ApiDouble) -> Value {
    api.get("leases", NAME).unwrap()["spec"]["holderIdentity"].take()
}

#[tokio::test(start_paused = true)]
async fn the_leader_carries_on_while_the_api_server_is_slow_and_busy() {
    let (api, server) = api_server();
    api.answer_after(LATE);
    let mut lease = leader(&server).await;
    // These take over a minute to get through.
    let secrets = server.api::<Secret>(NAMESPACE);
    let _backlog = tokio::spawn(async move {
        futures::future::join_all((0..1000).map(|_| secrets.get_opt("none"))).await
    });

    let mut standby = candidate(&server, "standby");
    tokio::select! {
        () = lease.keep() => panic!("the leader gave up"),
        _ = standby.acquire() => panic!("the standby took over"),
        () = sleep(2 * MINUTE) => {}
    }
    // The leader and the standby each have one request of their own.
    assert_eq!(api.most_in_flight(), MAX_IN_FLIGHT + 2);
    lease.release().await;
    assert_eq!(holder(&api), Value::Null);
}

#[tokio::test(start_paused = true)]
async fn a_renewal_is_one_write() {
    let (api, server) = api_server();
    let mut lease = leader(&server).await;
    let reads = api.reads();
    assert!(timeout(MINUTE, lease.keep()).await.is_err());
    assert_eq!(api.reads(), reads);
    assert!(api.writes().len() > 30);
}

#[tokio::test(start_paused = true)]
async fn the_leader_outlasts_an_edit_a_deletion_and_a_lost_write() {
    let mishaps: [fn(&ApiDouble); 3] = [
        |api| drop(api.patch("leases", NAME, &json!({ "metadata": { "labels": { "a": "b" } } }))),
        |api| drop(api.delete("leases", NAME)),
        |api| api.hang_writes_after(Some(0)),
    ];
    for (index, mishap) in mishaps.into_iter().enumerate() {
        let (api, server) = api_server();
        let mut lease = leader(&server).await;
        mishap(&api);
        let recovery = async {
            sleep(Duration::from_secs(3)).await;
            api.hang_writes_after(None);
        };
        let (kept, ()) = tokio::join!(timeout(MINUTE, lease.keep()), recovery);
        assert!(kept.is_err(), "mishap {index}");
        assert_eq!(holder(&api), "leader");
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_cannot_renew_stops_before_a_standby_starts() {
    let (api, server) = api_server();
    let mut lease = leader(&server).await;
    let began = Instant::now();
    api.deny("PUT", "leases", true);
    let stopped = async {
        lease.keep().await;
        api.deny("PUT", "leases", false);
        began.elapsed().as_secs()
    };
    let started = async {
        candidate(&server, "standby").acquire().await;
        began.elapsed().as_secs()
    };
    let (stopped, started) = tokio::join!(stopped, started);
    assert!(stopped == 10 && (15..20).contains(&started), "{stopped} {started}");
}

#[tokio::test(start_paused = true)]
async fn a_leader_stops_once_another_holds_the_lease() {
    let (api, server) = api_server();
    let mut lease = leader(&server).await;
    api.patch("leases", NAME, &json!({ "spec": { "holderIdentity": "other" } })).unwrap();
    timeout(Duration::from_secs(3), lease.keep()).await.unwrap();
    assert_eq!(holder(&api), "other");
}

#[tokio::test(start_paused = true)]
async fn a_time_that_is_out_of_range_does_not_block_the_election() {
    let (api, server) = api_server();
    let time = "9999-12-31T23:59:59.000000Z";
    let spec = json!({ "holderIdentity": "gone", "leaseDurationSeconds": 15, "renewTime": time });
    api.create("leases", json!({ "metadata": { "name": NAME }, "spec": spec })).unwrap();
    leader(&server).await;
    assert_eq!(holder(&api), "leader");
}
