//! The changes to a VM's network interfaces that a launch cannot ask for.

use aws_sdk_ec2::{
    Client,
    types::{self as sdk, AttributeBooleanValue},
};
use ipnet::Ipv6Net;
use tokio::time::Instant;

use super::{Ec2, query::Query};
use crate::{Error, Reason, ec2::action::Action};

const PAGE_SIZE: i32 = 500;

/// What a subnet's interfaces show of one IPv6 prefix.
#[derive(Default)]
pub(crate) struct PrefixUse {
    /// All prefixes of the interface that was asked about.
    pub own: Vec<Ipv6Net>,
    /// Another interface has the prefix, or any interface has an address inside it.
    pub taken: bool,
}

impl Ec2 {
    /// Turns the source and destination check of one of a VM's own interfaces on or off.
    pub async fn set_source_dest_check(
        &self,
        interface: &str,
        on: bool,
        deadline: Instant,
    ) -> Result<(), Error> {
        let request = |client: &Client| {
            client
                .modify_network_interface_attribute()
                .network_interface_id(interface)
                .source_dest_check(AttributeBooleanValue::builder().value(on).build())
                .send()
        };
        self.change(Action::ModifyNetworkInterfaceAttribute, deadline, request).await
    }

    /// Gives one of a VM's own interfaces this very prefix. EC2 refuses one that is in use.
    pub async fn assign_ipv6_prefix(
        &self,
        interface: &str,
        prefix: Ipv6Net,
        deadline: Instant,
    ) -> Result<(), Error> {
        let request = |client: &Client| {
            client
                .assign_ipv6_addresses()
                .network_interface_id(interface)
                .ipv6_prefixes(prefix.to_string())
                .send()
        };
        self.change(Action::AssignIpv6Addresses, deadline, request).await
    }

    /// Finds out whether `prefix` is in use. EC2 has no filter for that, so this reads all
    /// interfaces of the subnet.
    pub async fn prefix_use(
        &self,
        subnet: &str,
        interface: &str,
        prefix: Ipv6Net,
        deadline: Instant,
    ) -> Result<PrefixUse, Error> {
        let query = Query::default().and("subnet-id", [subnet]);
        let request = |client: &Client, token| {
            let request = client.describe_network_interfaces().set_filters(query.filters());
            request.max_results(PAGE_SIZE).set_next_token(token).send()
        };
        let mut found = PrefixUse::default();
        let keep = |shown: sdk::NetworkInterface| {
            found.add(&shown, interface, prefix);
            Ok(())
        };
        self.read_pages(deadline.into(), request, keep).await?;
        Ok(found)
    }
}

/// AWS does not document its wording for a prefix that is taken, so this accepts the likely ones.
pub(crate) fn says_prefix_is_taken(refusal: &Error) -> bool {
    let said = refusal.cloud().map(|said| said.message.to_lowercase()).unwrap_or_default();
    refusal.is(Reason::ResourceInUse)
        || ["in use", "overlap", "already"].iter().any(|words| said.contains(words))
}

impl PrefixUse {
    fn add(&mut self, shown: &sdk::NetworkInterface, own_id: &str, prefix: Ipv6Net) {
        let mut addresses =
            shown.ipv6_addresses().iter().filter_map(|it| it.ipv6_address()?.parse().ok());
        self.taken |= addresses.any(|address: std::net::Ipv6Addr| prefix.contains(&address));

        let mut prefixes =
            shown.ipv6_prefixes().iter().filter_map(|it| it.ipv6_prefix()?.parse::<Ipv6Net>().ok());
        if shown.network_interface_id() == Some(own_id) {
            self.own = prefixes.collect();
        } else {
            self.taken |= prefixes.any(|theirs| theirs == prefix);
        }
    }
}
