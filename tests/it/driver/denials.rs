//! Under a policy that is scoped by tag, EC2 denies a change to a VM that it does not know yet.

use tokio::time::sleep;

use super::{finishing::dual_stack, *};

/// Each call that changes a new VM, and the action that it needs.
const CHANGES: [&str; 4] =
    ["TerminateInstances", "CreateTags", "ModifyNetworkInterfaceAttribute", "AssignIpv6Addresses"];

async fn change(rig: &Rig, action: &str) -> Result<(), Error> {
    match action {
        "TerminateInstances" => rig.delete(delete("a")).await.map(drop),
        "CreateTags" => {
            let (name, tags) = ("a".into(), tags(&[("team", "a")]));
            let request = UpdateVmTagsRequest { scope: scope(), name, tags, ..Default::default() };
            rig.driver.update_tags(request, soon()).await.map(drop)
        }
        "AssignIpv6Addresses" => rig.create(dual_stack("a", 1)).await.map(drop),
        _ => rig.create(create_with("a", |it| it.source_dest_check = Some(false))).await.map(drop),
    }
}

async fn prepare(rig: &Rig, action: &str) {
    if matches!(action, "TerminateInstances" | "CreateTags") {
        rig.create(create("a")).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_to_a_hidden_vm_is_retryable_until_it_works() {
    for action in CHANGES {
        let mut denials = 0;
        for seed in 0..8 {
            let rig = Rig::on(&Cloud::seeded(seed));
            rig.cloud.configure(|it| {
                (it.hide_time, it.flicker, it.deny_unknown_ids) = (secs(100), 0.5, true);
            });
            prepare(&rig, action).await;
            while let Err(error) = change(&rig, action).await {
                denials += usize::from(error.reason() == "AccessDenied");
                sleep(error.retry_after().unwrap_or_else(|| panic!("{action}: {error}"))).await;
            }
        }
        assert!(denials > 0, "{action}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_permission_is_named_at_once_and_is_permanent_after_the_window() {
    for action in CHANGES {
        let rig = Rig::new();
        prepare(&rig, action).await;
        rig.cloud.deny(ready::KEY_ID, action);
        for is_new in [true, false] {
            let error = change(&rig, action).await.unwrap_err();
            assert_eq!(
                (error.reason(), error.is_retryable()),
                ("AccessDenied", is_new),
                "{action}"
            );
            sleep(WINDOW).await;
        }
    }
}
