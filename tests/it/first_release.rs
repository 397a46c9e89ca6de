//! Launches as the first release sent them: with today's token and tags, but other parameters.

use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_sdk_ec2::types::{
    IamInstanceProfileSpecification, InstanceNetworkInterfaceSpecification, ResourceType, Tag,
    TagSpecification,
};
use tokio::time::Instant;
use vmdriver::{
    driver::{Config, Driver},
    testkit::mock::{Cloud, ready},
    v1::CreateVmRequest,
};

/// Sends the launch of `request` to `cloud`, and says whether it was accepted.
///
/// That release said nothing of instance metadata tags, and asked for IPv6 prefixes in the launch.
pub async fn launch(cloud: &Cloud, request: &CreateVmRequest) -> bool {
    // Tokens and tags are a stored format, which fixed vectors pin: today's driver can supply them.
    let elsewhere = Cloud::seeded(0);
    let driver = Driver::new(elsewhere.sdk_config_in_memory(), Config::default());
    driver.create(request.clone(), Instant::now() + Duration::from_secs(30)).await.unwrap();
    let (model, spec) = (elsewhere.vms().remove(0), request.spec.as_ref().unwrap());

    let asked = spec.network_interfaces.first().cloned().unwrap_or_default();
    let interface = InstanceNetworkInterfaceSpecification::builder()
        .subnet_id(&model.interfaces[0].subnet)
        .set_groups(Some(model.interfaces[0].security_groups.clone()))
        .set_ipv6_address_count(asked.ipv6_address_count.map(|count| count as i32))
        .set_ipv6_prefix_count(asked.ipv6_prefix_count.map(|count| count as i32))
        .device_index(0)
        .delete_on_termination(true);
    let tags = model.tags.iter().map(|(key, value)| Tag::builder().key(key).value(value).build());
    let tags = TagSpecification::builder().set_tags(Some(tags.collect()));

    let config = cloud.sdk_config_in_memory().into_builder().retry_config(RetryConfig::disabled());
    let launch = aws_sdk_ec2::Client::new(&config.build())
        .run_instances()
        .min_count(1)
        .max_count(1)
        .image_id(&spec.image)
        .instance_type(spec.instance_type.as_str().into())
        .iam_instance_profile(
            IamInstanceProfileSpecification::builder().name(ready::PROFILE).build(),
        )
        .network_interfaces(interface.build())
        .tag_specifications(tags.resource_type(ResourceType::Instance).build())
        .client_token(model.token);
    Box::pin(launch.send()).await.is_ok()
}
