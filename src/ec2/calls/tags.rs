//! Reading and changing the tags of a VM and its parts, after its launch.

use std::collections::BTreeMap;

use aws_sdk_ec2::{Client, types as sdk};
use tokio::time::Instant;

use super::{Ec2, query::Query};
use crate::{Error, ec2::action::Action};

type Tags = BTreeMap<String, String>;

impl Ec2 {
    /// Sets `tags` on each of `resources`, and keeps their other tags.
    pub async fn create_tags(
        &self,
        resources: &[String],
        tags: &Tags,
        deadline: Instant,
    ) -> Result<(), Error> {
        if tags.is_empty() {
            return Ok(());
        }
        let request = |client: &Client| {
            let tags =
                tags.iter().map(|(key, value)| sdk::Tag::builder().key(key).value(value).build());
            let request = client.create_tags().set_resources(Some(resources.to_vec()));
            request.set_tags(Some(tags.collect())).send()
        };
        self.change(Action::CreateTags, deadline, request).await
    }

    /// Removes the tags with these `keys` from each of `resources`, whatever their values.
    pub async fn delete_tags(
        &self,
        resources: &[String],
        keys: &[String],
        deadline: Instant,
    ) -> Result<(), Error> {
        // EC2 reads a request that names no tag as "remove them all".
        if keys.is_empty() {
            return Ok(());
        }
        let request = |client: &Client| {
            let tags = keys.iter().map(|key| sdk::Tag::builder().key(key).build());
            let request = client.delete_tags().set_resources(Some(resources.to_vec()));
            request.set_tags(Some(tags.collect())).send()
        };
        self.change(Action::DeleteTags, deadline, request).await
    }

    /// The tags of each volume and interface that is attached to an instance, by its id.
    pub async fn tags_of_parts(
        &self,
        instance_id: &str,
        deadline: Instant,
    ) -> Result<BTreeMap<String, Tags>, Error> {
        let query = Query::default().and("attachment.instance-id", [instance_id]);
        let mut parts = BTreeMap::new();

        let request = |client: &Client, token| {
            client.describe_volumes().set_filters(query.filters()).set_next_token(token).send()
        };
        let keep = |volume: sdk::Volume| {
            parts.extend(volume.volume_id.map(|id| (id, from_sdk(volume.tags))));
            Ok(())
        };
        self.read_pages(deadline.into(), request, keep).await?;

        let request = |client: &Client, token| {
            let request = client.describe_network_interfaces().set_filters(query.filters());
            request.set_next_token(token).send()
        };
        let keep = |nic: sdk::NetworkInterface| {
            parts.extend(nic.network_interface_id.map(|id| (id, from_sdk(nic.tag_set))));
            Ok(())
        };
        self.read_pages(deadline.into(), request, keep).await?;
        Ok(parts)
    }
}

fn from_sdk(tags: Option<Vec<sdk::Tag>>) -> Tags {
    let tags = tags.into_iter().flatten();
    tags.filter_map(|tag| Some((tag.key?, tag.value.unwrap_or_default()))).collect()
}
