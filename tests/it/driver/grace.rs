//! The grace period: which errors share one, and what restarts it.

use tokio::time::sleep;
use vmdriver::testkit::mock::{Fault, Resource};

use super::*;

fn with_profile(name: &str, profile: &str) -> CreateVmRequest {
    create_with(name, |spec| spec.instance_profile = profile.into())
}

#[tokio::test(start_paused = true)]
async fn each_resource_has_its_own_grace_which_only_a_success_with_it_resets() {
    let rig = Rig::new();
    let retryable = async |name, profile| {
        rig.create(with_profile(name, profile)).await.unwrap_err().is_retryable()
    };
    assert!(retryable("a", "late").await);
    sleep(secs(119)).await;
    assert!(retryable("a", "late").await);
    rig.create(create("healthy")).await.unwrap();
    sleep(secs(2)).await;
    assert!(!retryable("b", "late").await);
    assert!(retryable("b", "other").await);

    rig.cloud.add(Resource::profile("late"));
    rig.create(with_profile("a", "late")).await.unwrap();
    rig.cloud.remove("late");
    assert!(retryable("b", "late").await);
}

#[tokio::test(start_paused = true)]
async fn a_launch_that_is_accepted_and_dies_renews_no_grace() {
    let rig = Rig::new();
    let quota = "Client.VolumeLimitExceeded";
    let request = |name| CreateVmRequest { wait: true, ..create(name) };
    rig.cloud.inject(Fault::kill(quota, quota).times(2));
    assert!(rig.create(request("a")).await.unwrap_err().is_retryable());
    sleep(secs(121)).await;
    assert!(!rig.create(request("a")).await.unwrap_err().is_retryable());

    rig.create(request("a")).await.unwrap();
    rig.cloud.inject(Fault::kill(quota, quota));
    assert!(rig.create(request("b")).await.unwrap_err().is_retryable());
}

#[tokio::test(start_paused = true)]
async fn a_vm_found_running_renews_the_grace_only_if_it_is_newer_than_the_fault() {
    let rig = Rig::new();
    let quota = "Client.VolumeLimitExceeded";
    let death_is_retryable = async || {
        rig.cloud.inject(Fault::kill(quota, quota));
        rig.create(CreateVmRequest { wait: true, ..create("a") }).await.unwrap_err().is_retryable()
    };
    rig.create(create("older")).await.unwrap();
    sleep(secs(5)).await;
    assert!(death_is_retryable().await);
    sleep(secs(121)).await;
    rig.create(create("older")).await.unwrap();
    assert!(!death_is_retryable().await);

    rig.create(create("newer")).await.unwrap();
    sleep(secs(5)).await;
    rig.create(create("newer")).await.unwrap();
    assert!(death_is_retryable().await);
}

#[tokio::test(start_paused = true)]
async fn a_fault_that_was_not_seen_for_an_hour_gets_a_new_grace() {
    let rig = Rig::new();
    let mut verdicts = Vec::new();
    for minutes in [0, 50, 50, 50, 60, 3] {
        sleep(secs(minutes * 60)).await;
        verdicts.push(rig.create(with_profile("a", "late")).await.unwrap_err().is_retryable());
    }
    assert_eq!(verdicts, [true, false, false, false, true, false]);
}
