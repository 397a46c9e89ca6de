//! Look-ups by selector, name or parameter. Each is paged, and shared as `cache` describes.

mod images;

use std::sync::Arc;

use aws_sdk_ec2::{
    Client,
    types::{self as sdk, LocationType},
};
use prost::Message;
use tokio::time::{Instant, timeout_at};

use super::{
    Ec2,
    cache::{Cache, Found},
    query::Query,
};
use crate::{
    Error, Reason,
    ec2::{
        action::Action,
        resource::{Image, InstanceType, SecurityGroup, Subnet},
    },
    v1::Selector,
};

const PAGE_SIZE: i32 = 1000;
/// EC2's limit for DescribeInstanceTypes.
const TYPES_PAGE_SIZE: i32 = 100;
/// How many subnets or security groups one selector may match.
const MAX_MATCHES: usize = 128;

/// What a session has looked up lately.
#[derive(Default)]
pub(super) struct Searches {
    images: Cache<Image>,
    subnets: Cache<Named<Subnet>>,
    groups: Cache<Named<SecurityGroup>>,
    instance_types: Cache<Named<InstanceType>>,
    offerings: Cache<Named<String>>,
}

/// The id or name of something that was found, and the thing itself.
pub(crate) type Named<T> = (String, T);

/// A session, and the time by which the caller needs each answer.
#[derive(Clone, Copy)]
pub(crate) struct Search<'a> {
    pub ec2: &'a Arc<Ec2>,
    pub deadline: Instant,
}

impl Search<'_> {
    pub async fn subnets(self, selector: &Selector) -> Found<Named<Subnet>> {
        let (ec2, wanted) = (Arc::clone(self.ec2), selector.clone());
        let look_up = move |deadline: Instant| async move {
            let query = Query::selecting(&wanted, "subnet-id");
            let request = |client: &Client, token| {
                let request = client.describe_subnets().set_filters(query.filters());
                request.max_results(PAGE_SIZE).set_next_token(token).send()
            };
            let mut found = Vec::new();
            let keep = |raw: sdk::Subnet| match raw.subnet_id.clone() {
                Some(id) if selects(&wanted, &id, raw.tags()) => add(&mut found, (id, raw.into())),
                _ => Ok(()),
            };
            ec2.read_pages(deadline.into(), request, keep).await?;
            Ok(found)
        };
        let answer = self.ec2.searches.subnets.ask(&selector.encode_to_vec(), look_up);
        self.in_time(Action::DescribeSubnets, answer).await
    }

    pub async fn security_groups(self, selector: &Selector) -> Found<Named<SecurityGroup>> {
        let (ec2, wanted) = (Arc::clone(self.ec2), selector.clone());
        let look_up = move |deadline: Instant| async move {
            let query = Query::selecting(&wanted, "group-id");
            let request = |client: &Client, token| {
                let request = client.describe_security_groups().set_filters(query.filters());
                request.max_results(PAGE_SIZE).set_next_token(token).send()
            };
            let mut found = Vec::new();
            let keep = |raw: sdk::SecurityGroup| match raw.group_id.clone() {
                Some(id) if selects(&wanted, &id, raw.tags()) => add(&mut found, (id, raw.into())),
                _ => Ok(()),
            };
            ec2.read_pages(deadline.into(), request, keep).await?;
            Ok(found)
        };
        let answer = self.ec2.searches.groups.ask(&selector.encode_to_vec(), look_up);
        self.in_time(Action::DescribeSecurityGroups, answer).await
    }

    /// Those of `names` that the region has. Asking by filter keeps one bad name from failing all.
    pub async fn instance_types(self, names: &[String]) -> Found<Named<InstanceType>> {
        let (ec2, wanted) = (Arc::clone(self.ec2), names.to_vec());
        let look_up = move |deadline: Instant| async move {
            let query = Query::default().and("instance-type", &wanted);
            let request = |client: &Client, token| {
                let request = client.describe_instance_types().set_filters(query.filters());
                request.max_results(TYPES_PAGE_SIZE).set_next_token(token).send()
            };
            let mut found = Vec::new();
            let keep = |raw: sdk::InstanceTypeInfo| match named_in(&wanted, raw.instance_type()) {
                Some(name) => add(&mut found, (name, raw.into())),
                None => Ok(()),
            };
            ec2.read_pages(deadline.into(), request, keep).await?;
            Ok(found)
        };
        let answer = self.ec2.searches.instance_types.ask(names.join("\0").as_bytes(), look_up);
        self.in_time(Action::DescribeInstanceTypes, answer).await
    }

    /// Each of the instance types `names`, with each zone that offers it.
    pub async fn offerings(self, names: &[String]) -> Found<Named<String>> {
        let (ec2, wanted) = (Arc::clone(self.ec2), names.to_vec());
        let look_up = move |deadline| async move { offerings(&ec2, &wanted, deadline).await };
        let answer = self.ec2.searches.offerings.ask(names.join("\0").as_bytes(), look_up);
        self.in_time(Action::DescribeInstanceTypeOfferings, answer).await
    }

    async fn in_time<T>(self, action: Action, answer: impl Future<Output = Found<T>>) -> Found<T> {
        timeout_at(self.deadline, answer).await.map_err(|_| self.ec2.session.unanswered(action))?
    }
}

/// As [`Search::offerings`], but without the cache.
pub(super) async fn offerings(
    ec2: &Ec2,
    names: &[String],
    deadline: Instant,
) -> Result<Vec<Named<String>>, Error> {
    let query = Query::default().and("instance-type", names);
    let request = |client: &Client, token| {
        let request = client.describe_instance_type_offerings().set_filters(query.filters());
        request.location_type(LocationType::AvailabilityZone).set_next_token(token).send()
    };
    let mut found = Vec::new();
    let keep = |raw: sdk::InstanceTypeOffering| {
        found.extend(named_in(names, raw.instance_type()).zip(raw.location));
        Ok(())
    };
    ec2.read_pages(deadline.into(), request, keep).await?;
    Ok(found)
}

/// The exact check of ids and tags. A filter cannot express every tag, so EC2 may have sent more.
fn selects(selector: &Selector, id: &str, tags: &[sdk::Tag]) -> bool {
    let has = |(key, value): (&String, &String)| {
        let fits = |tag: &sdk::Tag| value.is_empty() || tag.value() == Some(value);
        tags.iter().any(|tag| tag.key() == Some(key) && fits(tag))
    };
    (selector.ids.is_empty() || selector.ids.iter().any(|it| it == id))
        && selector.tags.iter().all(has)
}

fn named_in(names: &[String], shown: Option<&sdk::InstanceType>) -> Option<String> {
    names.iter().find(|name| Some(name.as_str()) == shown.map(|it| it.as_str())).cloned()
}

fn add<T>(found: &mut Vec<Named<T>>, item: Named<T>) -> Result<(), Error> {
    // Pages can overlap.
    if found.iter().any(|(id, _)| *id == item.0) {
        return Ok(());
    }
    if found.len() == MAX_MATCHES {
        let message = format!("the selector has more than {MAX_MATCHES} matches");
        return Err(Error::new(Reason::InvalidRequest, message).with_remedy("Narrow the selector."));
    }
    found.push(item);
    Ok(())
}
