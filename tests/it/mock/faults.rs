//! Scripted faults, hidden VMs and rate limits.

use std::collections::BTreeSet;

use aws_sdk_ec2::types::AttributeBooleanValue;
use tokio::time::{Instant, sleep, timeout};
use vmdriver::testkit::mock::Fault;

use super::*;

fn outcomes(cloud: &Cloud) -> Vec<String> {
    cloud.calls().into_iter().map(|call| call.outcome).collect()
}

#[tokio::test(start_paused = true)]
async fn a_fault_strikes_the_calls_that_it_names() {
    let (cloud, ec2) = setup();
    cloud.inject(Fault::error("*", 400, "Stranger", "").caller("AKIAOTHER").forever());
    cloud.inject(Fault::error("TerminateInstances", 400, "Elsewhere", "").forever());
    cloud.inject(Fault::error("RunInstances", 418, "Teapot", "").skip(1).times(2));
    cloud.inject(Fault::throttle("*").containing("needle"));
    for token in ["a", "b", "c", "d", "needle", "needle"] {
        let _ = launch(&ec2).client_token(token).send().await;
    }
    assert_eq!(outcomes(&cloud), ["ok", "Teapot", "Teapot", "ok", "RequestLimitExceeded", "ok"]);
    assert_eq!(cloud.counts()["RunInstances"]["Teapot"], 2);
    assert_eq!((cloud.count("*"), cloud.vms().len()), (6, 3));
}

#[tokio::test(start_paused = true)]
async fn a_reply_can_be_lost_before_or_after_the_cloud_acts() {
    let faults = [
        (Fault::disconnect("*"), "0 none"),
        (Fault::raw("*", 502, "<h1>Bad Gateway</h1>"), "502 none"),
        (Fault::error("*", 500, "InternalError", ""), "500 InternalError"),
    ];
    for (fault, expected) in faults {
        let (cloud, ec2) = setup();
        for (fault, vms) in [(fault.clone(), 0), (fault.after_acting(), 1)] {
            cloud.inject(fault);
            assert_eq!(refusal(launch(&ec2).send().await), expected);
            assert_eq!(cloud.vms().len(), vms);
            assert_eq!(cloud.calls().pop().unwrap().acted, vms == 1);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_delayed_launch_happens_though_its_sender_has_gone() {
    let (cloud, ec2) = setup();
    let delay = Fault::delay("RunInstances", 10 * SECOND);
    for (fault, at_once, later) in [(delay.clone(), 0, 1), (delay.after_acting(), 2, 2)] {
        cloud.inject(fault);
        timeout(SECOND, launch(&ec2).send()).await.unwrap_err();
        assert_eq!(cloud.vms().len(), at_once);
        sleep(10 * SECOND).await;
        assert_eq!(cloud.vms().len(), later);
    }
    cloud.configure(|settings| settings.latency = 2 * SECOND);
    let start = Instant::now();
    launched(launch(&ec2)).await;
    assert_eq!(start.elapsed(), 2 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_new_vm_is_hidden_from_all_but_its_token() {
    let (cloud, ec2) = setup();
    cloud.configure(|settings| settings.hide_time = 30 * SECOND);
    let id = launched(launch(&ec2).client_token("t")).await;
    let not_found = "400 InvalidInstanceID.NotFound";
    let off = AttributeBooleanValue::builder().value(false).build();
    let modify = ec2.modify_instance_attribute().instance_id(&id).source_dest_check(off);

    assert_eq!(ec2.describe_instances().send().await.unwrap().reservations(), []);
    assert_eq!(refusal(ec2.describe_instances().instance_ids(&id).send().await), not_found);
    assert_eq!(refusal(ec2.terminate_instances().instance_ids(&id).send().await), not_found);
    assert_eq!(refusal(modify.send().await), not_found);
    assert_eq!(launched(launch(&ec2).client_token("t")).await, id);
    assert!(cloud.vm(&id).unwrap().hidden);
    sleep(30 * SECOND).await;
    assert_eq!(state(&ec2, &id).await, "running");
}

#[tokio::test(start_paused = true)]
async fn a_hidden_vm_can_flicker() {
    let (cloud, ec2) = setup();
    cloud.configure(|it| (it.hide_time, it.flicker) = (30 * SECOND, 0.5));
    let id = launched(launch(&ec2)).await;
    let mut seen = BTreeSet::new();
    for _ in 0..20 {
        seen.insert(state(&ec2, &id).await);
    }
    assert_eq!(Vec::from_iter(seen), ["InvalidInstanceID.NotFound", "pending"]);
}

#[tokio::test(start_paused = true)]
async fn a_killed_vm_is_accepted_and_never_runs() {
    let (cloud, ec2) = setup();
    cloud.inject(Fault::kill("Server.InternalError", "Client.VolumeLimitExceeded: Volume limit"));
    let (doomed, next) = (launched(launch(&ec2)).await, launched(launch(&ec2)).await);
    assert_eq!(describe(&ec2, &doomed).await.unwrap().state_reason, None);
    sleep(SECOND).await;
    assert_eq!(
        [state(&ec2, &doomed).await, state(&ec2, &next).await],
        ["shutting-down", "running"]
    );
    let reason = describe(&ec2, &doomed).await.unwrap().state_reason.unwrap();
    assert_eq!(reason.message(), Some("Client.VolumeLimitExceeded: Volume limit"));
}

#[tokio::test(start_paused = true)]
async fn launches_get_a_burst_of_five_and_then_two_a_second() {
    let (cloud, ec2) = setup();
    let admitted = async || {
        let before = cloud.vms().len();
        while launch(&ec2).send().await.is_ok() && cloud.vms().len() < 100 {}
        cloud.vms().len() - before
    };
    cloud.configure(|settings| settings.rate_limit_speed = 1.0);
    assert_eq!(admitted().await, 5);
    assert_eq!(refusal(launch(&ec2).send().await), "503 RequestLimitExceeded");
    ec2.describe_instances().send().await.unwrap();
    sleep(SECOND).await;
    assert_eq!(admitted().await, 2);
    cloud.configure(|settings| settings.rate_limit_speed = 2.0);
    sleep(SECOND).await;
    assert_eq!(admitted().await, 4);
    sleep(100 * SECOND).await;
    assert_eq!(admitted().await, 5);
}
