//! How long the journal keeps a launch.

use std::sync::Arc;

use tokio::time::sleep;
use vmdriver::driver::journal::{Folder, Store};

use super::*;

#[tokio::test(start_paused = true)]
async fn a_record_holds_its_name_for_one_window_and_is_then_removed() {
    let (cloud, folder) = (Cloud::seeded(1), tempfile::tempdir().unwrap());
    let files = Arc::new(Folder::open(folder.path(), "").unwrap());
    let restart = || {
        let config = Config { journal: Some(files.clone()), ..Config::default() };
        Rig { cloud: cloud.clone(), driver: Driver::new(cloud.sdk_config_in_memory(), config) }
    };
    cloud.inject(vmdriver::testkit::mock::Fault::disconnect("RunInstances").times(4));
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
