//! Clocks that are wrong: the driver's, the caller's, or both.

use std::time::SystemTime;

use tokio::time::sleep;

use super::*;
use crate::wrong_clock::WrongClock;

const TEN_MINUTES: i64 = 600;

fn driver_off_by(cloud: &Cloud, seconds: i64) -> Rig {
    let aws = WrongClock::new(cloud, seconds).sdk_config();
    Rig { cloud: cloud.clone(), driver: Driver::new(aws, Config::default()) }
}

fn delete_after(began: SystemTime) -> DeleteVmRequest {
    DeleteVmRequest { last_create_time: Some(began.into()), ..delete("web") }
}

#[tokio::test(start_paused = true)]
async fn a_hidden_vm_is_neither_gone_nor_doubled_whichever_clock_is_wrong() {
    for (driver_off, caller_off, caller_tells_its_time) in [
        (TEN_MINUTES, 0, false),
        (-TEN_MINUTES, 0, false),
        (-TEN_MINUTES, -TEN_MINUTES, false),
        (TEN_MINUTES, TEN_MINUTES, false),
        (0, TEN_MINUTES, false),
        (0, -TEN_MINUTES, true),
        (TEN_MINUTES, -TEN_MINUTES, true),
    ] {
        let first = Rig::new();
        // An older VM of the name, which a slow clock would take for the last create's.
        first.create(create("web")).await.unwrap();
        first.delete(delete("web")).await.unwrap();
        sleep(secs(10)).await;
        first.cloud.configure(|settings| settings.hide_time = secs(100));
        let callers_clock = WrongClock::new(&first.cloud, caller_off);
        let began = callers_clock.time();
        let provider_id = first.create(create("web")).await.unwrap().provider_id;
        sleep(secs(10)).await;

        let rig = driver_off_by(&first.cloud, driver_off);
        let start_time = caller_tells_its_time.then(|| callers_clock.time().into());
        let by_name = DeleteVmRequest { start_time, ..delete_after(began) };
        let changed = CreateVmRequest {
            uid: "2".into(),
            last_create_time: Some(began.into()),
            start_time,
            ..create("web")
        };
        let answers = [
            reason(rig.delete(DeleteVmRequest { provider_id, ..by_name.clone() }).await),
            reason(rig.delete(by_name).await),
            reason(rig.create(changed).await),
        ];
        let expected = ["VmNotVisible", "LaunchUnsettled", "LaunchUnsettled"];
        assert_eq!(answers, expected, "driver {driver_off}, caller {caller_off}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_time_in_the_future_settles_one_window_after_it_was_first_sent() {
    let rig = Rig::new();
    let ahead = rig.cloud.now() + secs(3600);
    for _ in 0..3 {
        assert_eq!(reason(rig.delete(delete_after(ahead)).await), "LaunchUnsettled");
        sleep(WINDOW / 3).await;
    }
    assert_eq!(rig.delete(delete_after(ahead)).await.unwrap(), []);
    // A later create has a window of its own, and the settled one does not reopen when its time comes.
    assert_eq!(reason(rig.delete(delete_after(ahead + secs(1))).await), "LaunchUnsettled");
    sleep(secs(3310)).await;
    assert_eq!(rig.delete(delete_after(ahead)).await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn a_driver_that_is_ahead_does_not_take_a_hidden_vm_for_an_old_one_that_is_gone() {
    let rig = driver_off_by(&Cloud::seeded(1), TEN_MINUTES);
    rig.cloud.configure(|settings| settings.hide_time = secs(10));
    let vm = rig.create(CreateVmRequest { wait: true, ..create("web") }).await.unwrap();
    assert_eq!(vm.state(), VmState::Running);
}
