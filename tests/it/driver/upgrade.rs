//! A create that the first release began, and that this driver repeats.

use tokio::time::sleep;

use super::{finishing::dual_stack, *};
use crate::first_release;

/// Repeats the create as a controller would, until it succeeds.
async fn create_with_retries(rig: &Rig, request: &CreateVmRequest) -> Vm {
    for _ in 0..200 {
        match rig.create(request.clone()).await {
            Ok(vm) => return vm,
            Err(error) => sleep(error.retry_after().expect("it passes")).await,
        }
    }
    panic!("the create never completed");
}

#[tokio::test(start_paused = true)]
async fn a_launch_that_the_release_sent_is_found_and_not_made_again() {
    for hidden_for in [0, 200] {
        let rig = Rig::new();
        rig.cloud.configure(|settings| settings.hide_time = secs(hidden_for));
        assert!(first_release::launch(&rig.cloud, &create("web")).await);

        create_with_retries(&rig, &create("web")).await;
        let again = Rig::on(&rig.cloud).driver.create(create("web"), soon()).await.unwrap();
        assert_eq!((rig.cloud.vms().len(), again.spec_differs), (1, false));
    }
}

#[tokio::test(start_paused = true)]
async fn a_launch_that_ec2_refused_the_release_ends_with_one_vm() {
    for (binds, refused_for_its_tags) in
        [(false, false), (false, true), (true, false), (true, true)]
    {
        let rig = Rig::new();
        rig.cloud.configure(|settings| {
            (settings.failure_binds_token, settings.default_metadata_tags) =
                (binds, refused_for_its_tags);
        });
        let request = if refused_for_its_tags { create("web") } else { dual_stack("web", 1) };
        assert!(!first_release::launch(&rig.cloud, &request).await);

        // Two drivers, which each have to wait out a token that the refusal has bound.
        let other = Rig::on(&rig.cloud);
        let (one, two) = tokio::join!(
            create_with_retries(&rig, &request),
            create_with_retries(&other, &request)
        );
        assert_eq!((rig.cloud.vms().len(), &one.instance_id), (1, &two.instance_id));
        assert_eq!(one.tags["vmdriver:launch"], if binds { "1" } else { "0" });
    }
}
