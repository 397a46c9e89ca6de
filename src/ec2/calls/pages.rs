//! Follows a look-up's page tokens, and gives up on one that never ends.

use aws_sdk_ec2::{
    Client,
    error::{ProvideErrorMetadata, SdkError},
    operation, types as sdk,
};

use super::Ec2;
use crate::{
    Error,
    ec2::{action::Action, instance::unreadable, session::Due},
};

/// EC2 splits results into pages before it filters them, so a search among many images has many
/// empty pages.
const MAX_PAGES: usize = 500;

/// A reply that holds one page of a list.
pub(super) trait Paged {
    const ACTION: Action;
    type Item;

    /// The items, and the token of the next page.
    fn into_parts(self) -> (Option<Vec<Self::Item>>, Option<String>);
}

macro_rules! paged {
    ($($action:ident => $module:ident::$reply:ident { $items:ident: $item:ident })*) => {$(
        impl Paged for operation::$module::$reply {
            const ACTION: Action = Action::$action;
            type Item = sdk::$item;

            fn into_parts(self) -> (Option<Vec<Self::Item>>, Option<String>) {
                (self.$items, self.next_token)
            }
        }
    )*};
}

paged! {
    DescribeImages => describe_images::DescribeImagesOutput { images: Image }
    DescribeInstanceStatus => describe_instance_status::DescribeInstanceStatusOutput { instance_statuses: InstanceStatus }
    DescribeInstanceTypeOfferings => describe_instance_type_offerings::DescribeInstanceTypeOfferingsOutput { instance_type_offerings: InstanceTypeOffering }
    DescribeInstanceTypes => describe_instance_types::DescribeInstanceTypesOutput { instance_types: InstanceTypeInfo }
    DescribeNetworkInterfaces => describe_network_interfaces::DescribeNetworkInterfacesOutput { network_interfaces: NetworkInterface }
    DescribeSecurityGroups => describe_security_groups::DescribeSecurityGroupsOutput { security_groups: SecurityGroup }
    DescribeSpotInstanceRequests => describe_spot_instance_requests::DescribeSpotInstanceRequestsOutput { spot_instance_requests: SpotInstanceRequest }
    DescribeSubnets => describe_subnets::DescribeSubnetsOutput { subnets: Subnet }
    DescribeVolumes => describe_volumes::DescribeVolumesOutput { volumes: Volume }
}

impl Ec2 {
    /// Hands each item of each page to `keep`. `request` asks for the page that a token names.
    pub(super) async fn read_pages<Reply, E, F>(
        &self,
        due: Due,
        request: impl Fn(&Client, Option<String>) -> F,
        mut keep: impl FnMut(Reply::Item) -> Result<(), Error>,
    ) -> Result<(), Error>
    where
        Reply: Paged,
        F: Future<Output = Result<Reply, SdkError<E>>>,
        E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
    {
        let mut pages = Pages::at_most(MAX_PAGES, Reply::ACTION);
        while pages.has_more()? {
            let reply = self
                .session
                .call(Reply::ACTION, due, |client| request(client, pages.token()))
                .await?;
            let (items, next) = reply.into_parts();
            let items = items.ok_or_else(|| unreadable(Reply::ACTION, "no list"))?;
            items.into_iter().try_for_each(&mut keep)?;
            pages.continue_at(next);
        }
        Ok(())
    }
}

/// The progress of a paged look-up. EC2 may send an empty page that is not the last.
pub(super) struct Pages {
    action: Action,
    left: usize,
    token: Option<String>,
    finished: bool,
}

impl Pages {
    pub fn at_most(pages: usize, action: Action) -> Self {
        Self { action, left: pages, token: None, finished: false }
    }

    /// Whether another page is to be read. A partial list would mislead, so reaching the page limit
    /// is an error.
    pub fn has_more(&self) -> Result<bool, Error> {
        if self.left == 0 && !self.finished {
            return Err(unreadable(self.action, "pages without end"));
        }
        Ok(!self.finished)
    }

    /// The token to ask for that page with.
    pub fn token(&self) -> Option<String> {
        self.token.clone()
    }

    /// Takes the next page's token from the page that was just read.
    pub fn continue_at(&mut self, next: Option<String>) {
        self.token = next.filter(|token| !token.is_empty());
        self.finished = self.token.is_none();
        self.left = self.left.saturating_sub(1);
    }
}
