//! Look-ups of what a spec refers to, and dry runs. Nothing here is cached, and nothing changes anything.
//!
//! Each look-up names one resource, since EC2 fails a request for several at the first bad id.

use std::collections::BTreeSet;

use aws_sdk_ec2::{
    Client,
    error::{ProvideErrorMetadata, SdkError},
};
use tokio::time::Instant;

use super::{Ec2, launch::Launch, search};
use crate::{
    Error, Reason,
    ec2::{
        action::Action,
        instance::unreadable,
        resource::{ExistingInterface, Image, InstanceType, SecurityGroup, Snapshot, Subnet},
    },
};

/// A session, and the time by which each of its answers is due.
#[derive(Clone, Copy)]
pub(crate) struct Inspector<'a> {
    pub ec2: &'a Ec2,
    pub deadline: Instant,
}

impl Inspector<'_> {
    pub async fn image(self, id: &str) -> Result<Image, Error> {
        let request = |client: &Client| {
            client.describe_images().image_ids(id).include_deprecated(true).send()
        };
        let reply = self.ec2.session.call(Action::DescribeImages, self.deadline, request).await?;
        only(Action::DescribeImages, reply.images, Reason::ImageNotFound, id).map(Image)
    }

    pub async fn subnet(self, id: &str) -> Result<Subnet, Error> {
        let request = |client: &Client| client.describe_subnets().subnet_ids(id).send();
        let reply = self.ec2.session.call(Action::DescribeSubnets, self.deadline, request).await?;
        only(Action::DescribeSubnets, reply.subnets, Reason::SubnetNotFound, id).map(Into::into)
    }

    pub async fn security_group(self, id: &str) -> Result<SecurityGroup, Error> {
        let request = |client: &Client| client.describe_security_groups().group_ids(id).send();
        let action = Action::DescribeSecurityGroups;
        let reply = self.ec2.session.call(action, self.deadline, request).await?;
        only(action, reply.security_groups, Reason::SecurityGroupNotFound, id).map(Into::into)
    }

    pub async fn network_interface(self, id: &str) -> Result<ExistingInterface, Error> {
        let request =
            |client: &Client| client.describe_network_interfaces().network_interface_ids(id).send();
        let action = Action::DescribeNetworkInterfaces;
        let reply = self.ec2.session.call(action, self.deadline, request).await?;
        only(action, reply.network_interfaces, Reason::NetworkInterfaceNotFound, id).map(Into::into)
    }

    pub async fn snapshot(self, id: &str) -> Result<Snapshot, Error> {
        let request = |client: &Client| client.describe_snapshots().snapshot_ids(id).send();
        let action = Action::DescribeSnapshots;
        let reply = self.ec2.session.call(action, self.deadline, request).await?;
        only(action, reply.snapshots, Reason::SnapshotNotFound, id).map(Into::into)
    }

    pub async fn key_pair(self, name: &str) -> Result<(), Error> {
        let request = |client: &Client| client.describe_key_pairs().key_names(name).send();
        let reply = self.ec2.session.call(Action::DescribeKeyPairs, self.deadline, request).await?;
        only(Action::DescribeKeyPairs, reply.key_pairs, Reason::KeyPairNotFound, name).map(drop)
    }

    pub async fn instance_type(self, name: &str) -> Result<InstanceType, Error> {
        let request =
            |client: &Client| client.describe_instance_types().instance_types(name.into()).send();
        let action = Action::DescribeInstanceTypes;
        let reply = self.ec2.session.call(action, self.deadline, request).await?;
        only(action, reply.instance_types, Reason::InstanceTypeUnsupported, name).map(Into::into)
    }

    /// The zones that offer the instance type.
    pub async fn zones(self, instance_type: &str) -> Result<BTreeSet<String>, Error> {
        let names = [instance_type.to_owned()];
        let offerings = search::offerings(self.ec2, &names, self.deadline).await?;
        Ok(offerings.into_iter().map(|(_, zone)| zone).collect())
    }

    /// Whether the identity may look for VMs, as every create does first.
    pub async fn may_describe_instances(self) -> Result<(), Error> {
        let request = |client: &Client| {
            passed(client.describe_instances().max_results(5).dry_run(true).send())
        };
        self.ec2.session.call(Action::DescribeInstances, self.deadline, request).await.map(drop)
    }

    /// Whether EC2 would accept the launch, as far as it checks that in a dry run.
    pub async fn may_launch(self, launch: Launch<'_>) -> Result<(), Error> {
        let request = |client: &Client| passed(launch.request(client).dry_run(true).send());
        match self.ec2.session.call(Action::RunInstances, self.deadline, request).await {
            Ok(true) => Ok(()),
            Ok(false) => {
                Err(unreadable(Action::RunInstances, "a success, which a dry run never gets")
                    .with_outcome_unknown(true))
            }
            // A dry run changes nothing, even if its reply is lost.
            Err(error) => Err(launch.redact(error).with_definite_outcome()),
        }
    }
}

/// The item that a look-up of `id` returned, or else an error with the reason `not_found`.
fn only<T>(action: Action, items: Option<Vec<T>>, not_found: Reason, id: &str) -> Result<T, Error> {
    let items = items.ok_or_else(|| unreadable(action, "no list"))?;
    items.into_iter().next().ok_or_else(|| {
        let message = format!("{id} does not exist, or this account may not use it");
        Error::new(not_found, message).with_metadata("resource", id)
    })
}

/// True for the error by which EC2 says that a dry run passed, and false for a plain success.
pub(super) async fn passed<T, E: ProvideErrorMetadata>(
    reply: impl Future<Output = Result<T, SdkError<E>>>,
) -> Result<bool, SdkError<E>> {
    match reply.await {
        Err(error) if error.code() == Some("DryRunOperation") => Ok(true),
        other => other.map(|_| false),
    }
}
