//! What a launch checks, and client tokens.

use aws_sdk_ec2::types::{
    BlockDeviceMapping, EbsBlockDevice, IamInstanceProfileSpecification,
    InstanceNetworkInterfaceSpecification as Interface, Placement, ResourceType,
    builders::{EbsBlockDeviceBuilder, PlacementBuilder},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use tokio::time::sleep;
use vmdriver::testkit::mock::{Fault, Resource, Subnet, VmChange};

use super::*;

const BOTH: &str = "InvalidParameterCombination";

#[tokio::test(start_paused = true)]
async fn a_launch_that_is_wrong_gets_the_code_of_aws() {
    let (cloud, ec2) = setup();
    let go = || launch(&ec2);
    let disk = |name: &str, ebs: EbsBlockDeviceBuilder| {
        let mapping = BlockDeviceMapping::builder().device_name(name).ebs(ebs.build());
        go().block_device_mappings(mapping.build())
    };
    let ebs = || EbsBlockDevice::builder().volume_size(20);
    let profile = IamInstanceProfileSpecification::builder().name("gone").build();
    let interface = Interface::builder().device_index(0).subnet_id(ready::SUBNET).build();
    let zone_b = Placement::builder().availability_zone("us-east-1b").build();
    let placed = |set: fn(PlacementBuilder) -> PlacementBuilder| {
        go().placement(set(Placement::builder()).build())
    };
    let tag = |kind, key: &str| go().tag_specifications(tagged(kind, key, ""));
    let cases = [
        (go().image_id("ami-00000000"), "InvalidAMIID.NotFound"),
        (go().image_id("ami-0"), "InvalidAMIID.Malformed"),
        (go().image_id(ready::IMAGE_ARM), "InvalidParameterValue"),
        (go().instance_type("m0.vast".into()), "InvalidParameterValue"),
        (go().instance_type(ready::INSTANCE_TYPE_ZONE_B.into()), "Unsupported"),
        (go().subnet_id("subnet-00000000"), "InvalidSubnetID.NotFound"),
        (go().subnet_id(ready::SUBNET_FULL), "InsufficientFreeAddressesInSubnet"),
        (go().set_subnet_id(None), "VPCIdNotSpecified"),
        (go().security_group_ids("sg-00000000"), "InvalidGroup.NotFound"),
        (go().security_group_ids(ready::SECURITY_GROUP_OTHER_VPC), "InvalidParameter"),
        (go().key_name("gone"), "InvalidKeyPair.NotFound"),
        (go().iam_instance_profile(profile), "InvalidParameterValue"),
        (go().network_interfaces(interface), "InvalidParameterCombination"),
        (go().placement(zone_b), "InvalidParameterValue"),
        (
            placed(|it| it.availability_zone("us-east-1a").availability_zone_id(ready::ZONE_ID)),
            BOTH,
        ),
        (placed(|it| it.group_name("cluster").group_id(ready::PLACEMENT_GROUP_SHORT_ID)), BOTH),
        (placed(|it| it.host_id(ready::HOST).host_resource_group_arn(ready::HOST_GROUP)), BOTH),
        (
            placed(|it| it.group_name(ready::PLACEMENT_GROUP_SHORT_ID)),
            "InvalidPlacementGroup.Unknown",
        ),
        (placed(|it| it.availability_zone(ready::ZONE_ID)), "InvalidParameterValue"),
        (placed(|it| it.host_id(ready::HOST_GROUP)), "InvalidHostID.Malformed"),
        (go().user_data("not base64!"), "InvalidUserData.Malformed"),
        (go().user_data(BASE64_STANDARD.encode([0; 16_385])), "InvalidParameterValue"),
        (go().client_token("x".repeat(65)), "InvalidParameterValue"),
        (go().set_min_count(None), "MissingParameter"),
        (tag(ResourceType::Instance, "aws:mine"), "InvalidParameterValue"),
        (tag(ResourceType::Instance, &"k".repeat(129)), "InvalidParameterValue"),
        (tag(ResourceType::SpotInstancesRequest, "k"), "InvalidParameterValue"),
        (disk("/dev/xvda", ebs().volume_size(4)), "InvalidBlockDeviceMapping"),
        (disk("/dev/sde1", ebs()), "InvalidBlockDeviceMapping"),
        (disk("/dev/sdf", EbsBlockDevice::builder().encrypted(true)), "MissingParameter"),
        (disk("/dev/sdf", ebs().volume_type("io1".into())), "InvalidParameterCombination"),
        (disk("/dev/sdf", ebs().throughput(125)), "InvalidParameterCombination"),
        (disk("/dev/xvda", ebs().throughput(1000)), "InvalidParameterValue"),
        (disk("/dev/sdf", ebs().kms_key_id(ready::KMS_KEY)), "InvalidParameterDependency"),
    ];
    for (row, (request, code)) in cases.into_iter().enumerate() {
        assert_eq!(refusal(request.send().await), format!("400 {code}"), "row {row}");
    }
    assert_eq!(refusal(go().dry_run(true).send().await), "412 DryRunOperation");
    assert_eq!(cloud.vms(), []);
}

#[tokio::test(start_paused = true)]
async fn a_token_launches_once_in_each_zone() {
    let (cloud, ec2) = setup();
    let go = || launch(&ec2).client_token("t");
    let first = launched(go()).await;
    assert_eq!(launched(go()).await, first);
    let other = go().key_name(ready::KEY_PAIR).send().await;
    assert_eq!(refusal(other), "400 IdempotentParameterMismatch");
    assert_ne!(launched(go().subnet_id(ready::SUBNET_B)).await, first);
    assert_eq!(cloud.vms().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_spent_token_outlives_its_visible_vm() {
    let (cloud, ec2) = setup();
    let go = || launch(&ec2).client_token("t");
    let id = launched(go()).await;
    cloud.change_vm(&id, VmChange::Terminate);
    sleep(Duration::from_hours(2)).await;
    assert_eq!(state(&ec2, &id).await, "InvalidInstanceID.NotFound");
    assert_eq!(refusal(go().send().await), "400 IdempotentInstanceTerminated");

    cloud.configure(|settings| settings.replay_dead = true);
    let replayed = go().send().await.unwrap().instances.unwrap().remove(0);
    assert_eq!(replayed.instance_id(), Some(&*id));
    assert_eq!(replayed.state.unwrap().name.unwrap().as_str(), "terminated");

    sleep(Duration::from_hours(23)).await;
    assert_eq!(cloud.vms(), []);
    assert_ne!(launched(go()).await, id);
}

#[tokio::test(start_paused = true)]
async fn a_refused_launch_binds_its_token_only_if_asked() {
    let (cloud, ec2) = setup();
    for (binds, token) in [(false, "a"), (true, "b")] {
        cloud.configure(|settings| settings.failure_binds_token = binds);
        cloud.inject(Fault::error("RunInstances", 500, "InsufficientInstanceCapacity", ""));
        let go = || launch(&ec2).client_token(token);
        assert_eq!(refusal(go().send().await), "500 InsufficientInstanceCapacity");
        let changed = go().instance_type("c5.large".into()).send().await;
        if binds {
            assert_eq!(refusal(changed), "400 IdempotentParameterMismatch");
            launched(go()).await;
        } else {
            changed.unwrap();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_address_is_free_again_once_its_vm_is_terminated() {
    let (cloud, ec2) = setup();
    cloud.add(Resource::Subnet(Subnet { addresses: 1, ..Subnet::new(ready::SUBNET) }));
    let id = launched(launch(&ec2).client_token("t")).await;
    assert_eq!(launched(launch(&ec2).client_token("t")).await, id);
    cloud.change_vm(&id, VmChange::Terminate);
    assert_eq!(refusal(launch(&ec2).send().await), "400 InsufficientFreeAddressesInSubnet");
    sleep(SECOND).await;
    launched(launch(&ec2)).await;
}

#[tokio::test(start_paused = true)]
async fn a_seed_replays() {
    let history = async |seed| {
        let cloud = Cloud::seeded(seed);
        cloud.configure(|it| (it.hide_time, it.flicker, it.latency) = (60 * SECOND, 0.5, SECOND));
        let ec2 = client(&cloud.sdk_config_in_memory());
        let id = launched(launch(&ec2).client_token("t")).await;
        for _ in 0..10 {
            state(&ec2, &id).await;
        }
        (cloud.vms(), cloud.calls())
    };
    assert_eq!(history(1).await, history(1).await);
    assert_ne!(history(1).await, history(2).await);
}
