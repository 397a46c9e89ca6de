//! The mock cloud, as the AWS SDK sees it.

mod account;
mod batches;
mod capacity;
mod control;
mod faults;
mod health;
mod interfaces;
mod launch;
mod lifecycle;
mod listing;
mod look_ups;
mod tags;

use std::{fmt::Debug, time::Duration};

use aws_config::SdkConfig;
use aws_sdk_ec2::{
    Client,
    error::{ProvideErrorMetadata, SdkError},
    operation::run_instances::builders::RunInstancesFluentBuilder as Launch,
    types::{Filter, Instance, InstanceMarketOptionsRequest, ResourceType, Tag, TagSpecification},
};
use vmdriver::testkit::mock::{Cloud, ready};

const SECOND: Duration = Duration::from_secs(1);

/// The same settings, for a client that makes each call once.
fn no_retries(config: &SdkConfig) -> SdkConfig {
    config.to_builder().retry_config(aws_config::retry::RetryConfig::disabled()).build()
}

fn client(config: &SdkConfig) -> Client {
    Client::new(&no_retries(config))
}

fn setup() -> (Cloud, Client) {
    let cloud = Cloud::seeded(1);
    let ec2 = client(&cloud.sdk_config_in_memory());
    (cloud, ec2)
}

fn launch(ec2: &Client) -> Launch {
    ec2.run_instances()
        .image_id(ready::IMAGE)
        .instance_type(ready::INSTANCE_TYPE.into())
        .subnet_id(ready::SUBNET)
        .min_count(1)
        .max_count(1)
}

fn spot(ec2: &Client) -> Launch {
    let market = InstanceMarketOptionsRequest::builder().market_type("spot".into());
    launch(ec2).instance_market_options(market.build())
}

async fn launched(launch: Launch) -> String {
    launch.send().await.unwrap().instances()[0].instance_id().unwrap().to_owned()
}

async fn describe(ec2: &Client, id: &str) -> Result<Instance, String> {
    match ec2.describe_instances().instance_ids(id).send().await {
        Ok(reply) => Ok(reply.reservations()[0].instances()[0].clone()),
        Err(error) => Err(error.code().unwrap().to_owned()),
    }
}

async fn state(ec2: &Client, id: &str) -> String {
    let name = |it: Instance| it.state.unwrap().name.unwrap().to_string();
    describe(ec2, id).await.map_or_else(|code| code, name)
}

fn filter(name: &str, values: &[&str]) -> Filter {
    let values = values.iter().map(|&value| value.to_owned()).collect();
    Filter::builder().name(name).set_values(Some(values)).build()
}

fn tagged(kind: ResourceType, key: &str, value: &str) -> TagSpecification {
    let tag = Tag::builder().key(key).value(value).build();
    TagSpecification::builder().resource_type(kind).tags(tag).build()
}

/// The HTTP status and the code, as in "400 InvalidParameterValue".
fn refusal<T: Debug, E: ProvideErrorMetadata>(result: Result<T, SdkError<E>>) -> String {
    let error = result.unwrap_err();
    let status = error.raw_response().map_or(0, |response| response.status().as_u16());
    format!("{status} {}", error.code().unwrap_or("none"))
}
