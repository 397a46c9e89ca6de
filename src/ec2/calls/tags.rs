//! Reading and changing the tags of a VM and its parts, after its launch.

use std::collections::BTreeMap;

use aws_sdk_ec2::{Client, types as sdk};
use tokio::time::Instant;

use super::{Ec2, query::Query};
use crate::{Error, ec2::action::Action};

type Tags = BTreeMap<String, String>;

/// A volume or an interface, and the instance that it is attached to.
pub(crate) struct Part {
    pub id: String,
    pub instance_id: String,
    pub tags: Tags,
}

impl Part {
    fn new(id: Option<String>, instance_id: Option<String>, tags: &Tags) -> Option<Self> {
        Some(Self { id: id?, instance_id: instance_id?, tags: tags.clone() })
    }
}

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

    /// The volumes and interfaces that are attached to up to 200 instances.
    pub async fn tags_of_parts(
        &self,
        instance_ids: &[String],
        deadline: Instant,
    ) -> Result<Vec<Part>, Error> {
        let query = Query::default().and("attachment.instance-id", instance_ids);
        let mut parts = Vec::new();

        let request = |client: &Client, token| {
            client.describe_volumes().set_filters(query.filters()).set_next_token(token).send()
        };
        let keep = |volume: sdk::Volume| {
            let tags = from_sdk(volume.tags);
            for attachment in volume.attachments.into_iter().flatten() {
                parts.extend(Part::new(volume.volume_id.clone(), attachment.instance_id, &tags));
            }
            Ok(())
        };
        self.read_pages(deadline.into(), request, keep).await?;

        let request = |client: &Client, token| {
            let request = client.describe_network_interfaces().set_filters(query.filters());
            request.set_next_token(token).send()
        };
        let keep = |nic: sdk::NetworkInterface| {
            let instance_id = nic.attachment.and_then(|attachment| attachment.instance_id);
            parts.extend(Part::new(nic.network_interface_id, instance_id, &from_sdk(nic.tag_set)));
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
