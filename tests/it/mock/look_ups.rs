//! Finding images, subnets, groups and instance types by what a person knows of them.

use aws_sdk_ec2::operation::describe_images::builders::DescribeImagesFluentBuilder as FindImages;
use vmdriver::testkit::mock::{Fault, Image, Resource};

use super::*;

async fn image_ids(request: FindImages) -> Vec<String> {
    let pages = request.into_paginator().items().send().try_collect().await.unwrap();
    pages.into_iter().map(|image| image.image_id.unwrap()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_name_finds_anyones_image_unless_an_owner_is_given() {
    let (_, ec2) = setup();
    let by_name = || ec2.describe_images().filters(filter("name", &["node-x86_64-*"]));
    assert_eq!(image_ids(by_name()).await, [ready::IMAGE_OLD, ready::IMAGE_STRANGER, ready::IMAGE]);
    for owner in ["self", ready::ACCOUNT] {
        assert_eq!(image_ids(by_name().owners(owner)).await, [ready::IMAGE_OLD, ready::IMAGE]);
    }
    let arm = ec2.describe_images().owners("amazon").filters(filter("architecture", &["arm64"]));
    assert_eq!(image_ids(arm).await, [ready::IMAGE_EKS_ARM]);
    assert_eq!(refusal(by_name().owners("canonical").send().await), "400 InvalidUserID.Malformed");

    let reply = ec2.describe_images().image_ids(ready::IMAGE).send().await.unwrap();
    assert_eq!(reply.images()[0].creation_date(), Some("2026-02-01T00:00:00.000Z"));
}

#[tokio::test(start_paused = true)]
async fn a_search_leaves_out_the_deprecated_images_of_others() {
    let (cloud, ec2) = setup();
    for (id, owner) in [("ami-00000001", ready::ACCOUNT), ("ami-00000002", ready::CAPA_OWNER)] {
        let (name, owner) = ("old".into(), owner.into());
        cloud.add(Resource::Image(Image { name, owner, deprecated: true, ..Image::new(id) }));
    }
    cloud.configure(|settings| settings.ragged_pages = true);
    let old = || ec2.describe_images().filters(filter("name", &["old"])).max_results(5);
    assert_eq!(image_ids(old()).await, ["ami-00000001"]);
    assert_eq!(image_ids(old().include_deprecated(true)).await, ["ami-00000001", "ami-00000002"]);
    assert_eq!(image_ids(ec2.describe_images().image_ids("ami-00000002")).await, ["ami-00000002"]);
}

#[tokio::test(start_paused = true)]
async fn a_resource_that_goes_between_two_pages_shifts_no_other_listing() {
    let (cloud, ec2) = setup();
    cloud.configure(|settings| settings.max_page = 2);
    let pages = ec2.describe_images().filters(filter("name", &["node-*-20260201", "keeps-root"]));
    let mut images = pages.max_results(5).into_paginator().items().send();
    let mut seen = Vec::new();
    while let Some(image) = images.try_next().await.unwrap() {
        cloud.remove(ready::IMAGE_OLD);
        seen.extend(image.image_id);
    }
    assert_eq!(seen, [ready::IMAGE, ready::IMAGE_ARM, ready::IMAGE_KEEPS_ROOT]);
}

#[tokio::test(start_paused = true)]
async fn subnets_and_groups_are_found_by_cluster_apis_filters() {
    let (_, ec2) = setup();
    launched(launch(&ec2).subnet_id(ready::SUBNET_C)).await;
    let subnets = (ec2.describe_subnets().filters(filter("availabilityZone", &["us-east-1c"])))
        .filters(filter("tag-key", &["kubernetes.io/role/internal-elb"]))
        .filters(filter("tag:sigs.k8s.io/cluster-api-provider-aws/role", &["priv*"]));
    let subnets = subnets.send().await.unwrap();
    let found =
        subnets.subnets().iter().map(|it| (it.subnet_id(), it.available_ip_address_count()));
    assert_eq!(Vec::from_iter(found), [(Some(ready::SUBNET_C), Some(65_530))]);

    let groups = async |filter| {
        let reply = ec2.describe_security_groups().filters(filter).send().await.unwrap();
        Vec::from_iter(reply.security_groups().iter().map(|it| it.group_id().unwrap().to_owned()))
    };
    assert_eq!(groups(filter("group-name", &["demo-lb"])).await, [ready::SECURITY_GROUP_B]);
    let tagged = groups(filter("tag:tier", &["nodes"])).await;
    assert_eq!(tagged, [ready::SECURITY_GROUP, ready::SECURITY_GROUP_OTHER_VPC]);
}

#[tokio::test(start_paused = true)]
async fn types_have_shapes_and_are_offered_by_zone() {
    let (_, ec2) = setup();
    let names = filter("instance-type", &[ready::INSTANCE_TYPE_GPU, "no.such"]);
    let reply = ec2.describe_instance_types().filters(names).send().await.unwrap();
    let [shape] = reply.instance_types() else { panic!("{reply:?}") };
    let gpu = &shape.gpu_info().unwrap().gpus()[0];
    assert_eq!((gpu.count(), gpu.manufacturer()), (Some(1), Some("NVIDIA")));
    assert_eq!(shape.memory_info().unwrap().size_in_mib(), Some(16_384));
    let by_tag = ec2.describe_instance_types().filters(filter("tag:a", &["b"]));
    assert_eq!(refusal(by_tag.send().await), "400 InvalidParameterValue");

    let offered = async |types: &[&str]| {
        let request =
            ec2.describe_instance_type_offerings().filters(filter("instance-type", types));
        let reply = request.location_type("availability-zone".into()).send().await.unwrap();
        reply.instance_type_offerings().len()
    };
    assert_eq!(offered(&ready::INSTANCE_TYPES).await, 18);
    assert_eq!(offered(&[ready::INSTANCE_TYPE_ZONE_B]).await, 1);
}

fn ssm(cloud: &Cloud) -> aws_sdk_ssm::Client {
    aws_sdk_ssm::Client::new(&no_retries(&cloud.sdk_config_in_memory()))
}

#[tokio::test(start_paused = true)]
async fn a_parameter_is_read_by_name_version_or_arn() {
    let cloud = Cloud::seeded(1);
    let ssm = ssm(&cloud);
    let value = async |name: &str, decrypt: bool| {
        let reply = ssm.get_parameter().name(name).with_decryption(decrypt).send().await;
        reply.unwrap().parameter.unwrap().value.unwrap()
    };
    for name in [
        "/nodes/image",
        "/nodes/image:1",
        "arn:aws:ssm:us-east-1:123456789012:parameter/nodes/image",
    ] {
        assert_eq!(value(name, false).await, ready::IMAGE, "{name}");
    }
    assert_ne!(value(ready::PARAMETER_SECURE, false).await, ready::PARAMETER_SECRET);
    assert_eq!(value(ready::PARAMETER_SECURE, true).await, ready::PARAMETER_SECRET);
    assert_eq!(cloud.count("GetParameter"), 5);
}

#[tokio::test(start_paused = true)]
async fn ssm_refuses_in_its_own_words() {
    let cloud = Cloud::seeded(1);
    let ssm = ssm(&cloud);
    let refused = async |name: &str| refusal(ssm.get_parameter().name(name).send().await);
    assert_eq!(refused("/nodes/other").await, "400 ParameterNotFound");
    assert_eq!(refused("/nodes/image:2").await, "400 ParameterVersionNotFound");
    for name in ["", "nodes/image", "/nodes/an image", "/ssm/image"] {
        assert_eq!(refused(name).await, "400 ValidationException", "{name}");
    }
    cloud.inject(Fault::throttle("GetParameter"));
    assert_eq!(refused(ready::PARAMETER).await, "400 ThrottlingException");

    cloud.configure(|settings| settings.rate_limit_speed = 1.0);
    for _ in 0..40 {
        ssm.get_parameter().name(ready::PARAMETER).send().await.unwrap();
    }
    assert_eq!(refused(ready::PARAMETER).await, "400 ThrottlingException");
    tokio::time::sleep(SECOND).await;
    cloud.deny(ready::KEY_ID, "GetParameter");
    assert_eq!(refused(ready::PARAMETER).await, "400 AccessDeniedException");
    cloud.remove(ready::KEY_ID);
    assert_eq!(refused(ready::PARAMETER).await, "400 UnrecognizedClientException");
}

#[tokio::test(start_paused = true)]
async fn a_vms_vpc_leads_to_the_domain_of_its_name() {
    let (_, ec2) = setup();
    let vm = describe(&ec2, &launched(launch(&ec2)).await).await.unwrap();
    let found = ec2.describe_vpcs().vpc_ids(vm.vpc_id().unwrap()).send().await.unwrap();
    let [vpc] = found.vpcs() else { panic!("{found:?}") };
    let options = ec2.describe_dhcp_options().dhcp_options_ids(vpc.dhcp_options_id().unwrap());
    let options = options.send().await.unwrap();
    let domain = &options.dhcp_options()[0].dhcp_configurations()[0];
    assert_eq!(domain.key(), Some("domain-name"));
    let (_, expected) = vm.private_dns_name().unwrap().split_once('.').unwrap();
    assert_eq!(domain.values()[0].value(), Some(expected));

    let unknown = ec2.describe_vpcs().vpc_ids("vpc-00000000").send().await;
    assert_eq!(refusal(unknown), "400 InvalidVpcID.NotFound");
}
