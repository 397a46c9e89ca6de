//! How long the journal keeps a launch, and what drivers that share one know of each other.

use std::sync::Arc;

use tokio::time::sleep;
use vmdriver::{
    driver::journal::{Change, Folder, Store},
    testkit::mock::Fault,
};

use super::*;

#[tokio::test(start_paused = true)]
async fn a_record_holds_its_name_for_one_window_and_is_then_removed() {
    let (cloud, folder) = (Cloud::seeded(1), tempfile::tempdir().unwrap());
    let files = Arc::new(Folder::open(folder.path(), "").unwrap());
    let restart = || {
        let config = Config { journal: Some(files.clone()), ..Config::default() };
        Rig { cloud: cloud.clone(), driver: Driver::new(cloud.sdk_config_in_memory(), config) }
    };
    cloud.inject(Fault::disconnect("RunInstances").times(4));
    assert!(restart().create(create("a")).await.unwrap_err().outcome_unknown());

    sleep(WINDOW - secs(15)).await;
    let rig = restart();
    assert_eq!(reason(rig.get("a", "").await), "LaunchUnsettled");
    sleep(secs(20)).await;
    assert_eq!(reason(rig.get("a", "").await), "VmNotFound");
    assert_eq!(files.list().await.unwrap().len(), 1);
    sleep(WINDOW + secs(61)).await;
    assert_eq!(files.list().await.unwrap().len(), 0);
}

/// Drivers that share a folder, each with its own visibility window.
fn sharing<const N: usize>(folder: &std::path::Path, windows: [u64; N]) -> [Rig; N] {
    let cloud = Cloud::seeded(1);
    cloud.configure(|settings| settings.hide_time = secs(100));
    windows.map(|seconds| {
        let journal = Some(Arc::new(Folder::open(folder, "").unwrap()) as _);
        let config = Config { journal, visibility_window: secs(seconds), ..Config::default() };
        Rig { cloud: cloud.clone(), driver: Driver::new(cloud.sdk_config_in_memory(), config) }
    })
}

#[tokio::test(start_paused = true)]
async fn another_drivers_later_launch_counts_even_if_its_window_ends_sooner() {
    let folder = tempfile::tempdir().unwrap();
    let [patient, other] = sharing(folder.path(), [600, 300]);
    patient.create(create("a")).await.unwrap();
    sleep(secs(101)).await;
    other.delete(delete("a")).await.unwrap();
    other.create(create_with("a", |spec| spec.user_data = "new".into())).await.unwrap();

    assert_eq!(reason(patient.get("a", "").await), "LaunchUnsettled");
    assert_eq!(reason(patient.create(create("a")).await), "LaunchUnsettled");
    assert_eq!(patient.live(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_vm_whose_launch_has_no_answer_yet_is_not_gone() {
    let folder = tempfile::tempdir().unwrap();
    let [rig] = sharing(folder.path(), [300]);
    rig.cloud.inject(Fault::delay("RunInstances", secs(10)).after_acting());
    let (created, ()) = tokio::join!(rig.create(create("a")), async {
        sleep(secs(5)).await;
        for name in ["a", ""] {
            assert_eq!(reason(rig.get(name, &rig.cloud.vms()[0].id).await), "VmNotVisible");
        }
    });
    created.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_record_with_an_absurd_time_holds_its_name_for_one_window() {
    let folder = tempfile::tempdir().unwrap();
    let [absurd, rig] = sharing(folder.path(), [400 * 86_400, 300]);
    rig.cloud.inject(Fault::disconnect("RunInstances").times(4));
    absurd.create(create("a")).await.unwrap_err();
    assert_eq!(reason(rig.get("a", "").await), "LaunchUnsettled");
    sleep(WINDOW + secs(5)).await;
    assert_eq!(reason(rig.get("a", "").await), "VmNotFound");
}

#[tokio::test(start_paused = true)]
async fn an_expired_record_that_is_swept_just_before_a_launch_does_not_hold_it_back() {
    let folder = tempfile::tempdir().unwrap();
    let [rig] = sharing(folder.path(), [300]);
    rig.cloud.inject(Fault::disconnect("RunInstances").times(4));
    rig.create(create("a")).await.unwrap_err();
    sleep(2 * WINDOW - secs(5)).await;

    // The look-up of a new image comes between the read of the record and the write of the next.
    rig.cloud.inject(Fault::delay("DescribeImages", secs(10)).forever());
    let request = create_with("a", |spec| spec.image = ready::IMAGE_OLD.into());
    let files = Folder::open(folder.path(), "").unwrap();
    let sweep = async {
        sleep(secs(2)).await;
        let file = files.list().await.unwrap().remove(0);
        let expected = files.read(&file).await.unwrap();
        assert!(files.swap(Change { file, expected, new: None, durable: false }).await.unwrap());
    };
    tokio::join!(rig.create(request), sweep).0.unwrap();
}
