//! A batch's tags. These were worked out apart from the driver, from testdata/formats/README.md.
//! They must never change.

use std::collections::BTreeMap;

use aws_sdk_ec2::types::{ResourceType, Tag, TagSpecification};

use super::*;

const NAMES: [&str; 3] = ["web-1", "web-22", "web-3"];
const ID: &str = "00112233445566778899aabbccddeeff";

fn stored_tags(id: &str) -> BTreeMap<String, String> {
    tags(&[
        ("Name", "vmdriver:xHGkkLnxH"),
        ("kubernetes.io/cluster/demo", "owned"),
        ("vmdriver:spec", id),
        ("vmdriver:launch", "0"),
        ("vmdriver:names:0", &format!("{id}-0/web-/1:OUwoQY_s/22:rwdHdKQj/3:lz8nE048")),
    ])
}

fn minimal(name: &str) -> CreateVmRequest {
    let request = create_with(name, |spec| {
        (spec.instance_profile, spec.security_groups) = Default::default()
    });
    CreateVmRequest { allow_batch: true, ..request }
}

/// Launches VMs with the stored tags, as an earlier release or a person would.
pub async fn launch_stored(cloud: &Cloud, token: &str, count: i32) {
    let tags = stored_tags(ID).into_iter().map(|(k, v)| Tag::builder().key(k).value(v).build());
    let tags = TagSpecification::builder().set_tags(Some(tags.collect()));
    let launch = aws_sdk_ec2::Client::new(&cloud.sdk_config_in_memory())
        .run_instances()
        .image_id(ready::IMAGE)
        .instance_type(ready::INSTANCE_TYPE.into())
        .subnet_id(ready::SUBNET)
        .tag_specifications(tags.resource_type(ResourceType::Instance).build());
    launch.min_count(1).max_count(count).client_token(token).send().await.unwrap();
}

pub async fn with_stored_batch() -> Rig {
    let rig = Rig::new();
    launch_stored(&rig.cloud, &format!("{ID}-0"), 3).await;
    rig
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_launched_in_the_stored_format() {
    let rig = Rig::about_to_batch().await;
    // Each create joins the queue before the next one starts.
    let in_order = NAMES.iter().zip(0..).map(async |(name, place)| {
        sleep(secs(place) / 10).await;
        rig.create(minimal(name)).await.unwrap()
    });
    join_all(in_order).await;
    let vm = rig.cloud.vms().remove(0);
    let id = vm.token.strip_suffix("-0").unwrap();
    assert_eq!((id.len(), &*vm.parameters["MinCount"]), (32, "1"));
    assert_eq!([&vm.tags, &vm.volumes[0].tags, &vm.interfaces[0].tags], [&stored_tags(id); 3]);
}

#[tokio::test(start_paused = true)]
async fn a_stored_batch_is_read_by_launch_index() {
    let rig = with_stored_batch().await;
    for real in rig.cloud.vms() {
        let answer = rig.driver.create(minimal(NAMES[real.launch_index]), soon()).await.unwrap();
        let vm = answer.vm.unwrap();
        assert_eq!((vm.instance_id, vm.foreign, answer.spec_differs), (real.id, false, false));
        assert!(!vm.tags.contains_key("vmdriver:names:0"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_persons_copy_of_a_member_is_foreign_and_is_neither_named_nor_deleted() {
    let rig = with_stored_batch().await;
    launch_stored(&rig.cloud, "launch-more-like-this", 1).await;
    let copy = rig.cloud.vms().pop().unwrap();
    let listing = ListVmsRequest { scope: scope(), ..Default::default() };
    let listed = rig.driver.list(listing, soon()).await.unwrap().vms;
    let foreign = listed.iter().filter(|vm| vm.foreign).map(|vm| &vm.instance_id);
    assert_eq!(Vec::from_iter(foreign), [&copy.id]);

    sleep(secs(60)).await;
    for name in NAMES {
        assert_eq!(rig.delete(delete(name)).await.unwrap().len(), 1);
    }
    assert_eq!((rig.live(), rig.cloud.vm(&copy.id).unwrap().tags), (1, copy.tags));
}
