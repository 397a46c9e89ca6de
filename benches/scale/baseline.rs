//! A simple client to compare with. It looks up the name, describes the image, launches, and polls
//! and terminates each VM on its own.

use std::{error::Error, time::Duration};

use aws_sdk_ec2::{
    Client,
    operation::run_instances::builders::RunInstancesFluentBuilder,
    types::{
        AttributeBooleanValue, Filter, Instance, InstanceStateName, ResourceType, Tag,
        TagSpecification, builders::TagSpecificationBuilder,
    },
};
use tokio::time::sleep;
use vmdriver::testkit::mock::ready;

use crate::rig::CLUSTER;

/// This favours the baseline: its second poll comes just after the mock's VMs have changed.
const POLL: Duration = Duration::from_millis(500);

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

pub fn launch(ec2: &Client) -> RunInstancesFluentBuilder {
    let request = ec2.run_instances().min_count(1).max_count(1).image_id(ready::IMAGE);
    request.instance_type(ready::INSTANCE_TYPE.into()).subnet_id(ready::SUBNET)
}

/// Launches `count` VMs of the cluster in one call. They have no names.
pub async fn launch_many(ec2: &Client, count: usize) -> Result<()> {
    let request =
        launch(ec2).max_count(count.try_into()?).security_group_ids(ready::SECURITY_GROUP);
    request.tag_specifications(tags().build()).send().await?;
    Ok(())
}

fn cluster_tag() -> String {
    format!("kubernetes.io/cluster/{CLUSTER}")
}

fn tags() -> TagSpecificationBuilder {
    let cluster = Tag::builder().key(cluster_tag()).value("owned").build();
    TagSpecification::builder().resource_type(ResourceType::Instance).tags(cluster)
}

/// Returns the id once the VM runs.
pub async fn create(ec2: &Client, name: &str, source_dest_check: bool) -> Result<String> {
    let cluster = cluster_tag();
    let filter = |name, value| Filter::builder().name(name).values(value).build();
    let by_name = ec2
        .describe_instances()
        .filters(filter("tag:Name", name))
        .filters(filter("tag-key", &cluster));
    let found = by_name.send().await?;
    let found = found.reservations().iter().flat_map(|it| it.instances()).next().cloned();

    let instance = match found {
        Some(instance) => instance,
        None => {
            ec2.describe_images().image_ids(ready::IMAGE).send().await?;
            let tags = tags().tags(Tag::builder().key("Name").value(name).build()).build();
            let launched =
                launch(ec2).security_group_ids(ready::SECURITY_GROUP).tag_specifications(tags);
            launched.send().await?.instances().first().ok_or("no instance")?.clone()
        }
    };
    let id = instance.instance_id.ok_or("no id")?;
    if !source_dest_check {
        let off = AttributeBooleanValue::builder().value(false).build();
        ec2.modify_instance_attribute().instance_id(&id).source_dest_check(off).send().await?;
    }
    until(ec2, &id, InstanceStateName::Running).await.map(|()| id)
}

pub async fn delete(ec2: &Client, id: &str) -> Result<()> {
    ec2.terminate_instances().instance_ids(id).send().await?;
    until(ec2, id, InstanceStateName::Terminated).await
}

pub async fn get(ec2: &Client, id: &str) -> Result<Instance> {
    let found = ec2.describe_instances().instance_ids(id).send().await?;
    let mut instances =
        found.reservations.into_iter().flatten().flat_map(|it| it.instances).flatten();
    Ok(instances.next().ok_or("no instance")?)
}

async fn until(ec2: &Client, id: &str, state: InstanceStateName) -> Result<()> {
    loop {
        sleep(POLL).await;
        if get(ec2, id).await?.state().and_then(|it| it.name()) == Some(&state) {
            return Ok(());
        }
    }
}
