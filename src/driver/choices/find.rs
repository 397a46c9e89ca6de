//! Looks up everything that a spec and its choices name, concurrently.

use std::sync::Arc;

use futures::future::join_all;

use super::{fill, selector};
use crate::{
    Error, Reason,
    ec2::{
        Inspector, Named, Search,
        resource::{Image, InstanceType, SecurityGroup, Subnet, Zone},
    },
    v1::{Choices, ErrorCode, Selector, VmSpec},
};

/// The results of the look-ups. Every selector has matched something.
pub(super) struct Found {
    /// At most one for each architecture.
    pub images: Arc<[Image]>,
    /// The names that were asked for, in order of preference and each once.
    pub type_names: Vec<String>,
    pub types: Arc<[Named<InstanceType>]>,
    /// Each type, with each zone that offers it.
    pub offerings: Arc<[Named<String>]>,
    /// What `choices.subnets` picks, if it is set.
    pub subnets: Option<Arc<[Named<Subnet>]>>,
    /// Where the spec itself puts the VM, if it names a subnet or an existing interface.
    pub fixed_location: Option<Location>,
    /// What each of `choices.security_groups` picks.
    pub groups: Vec<Arc<[Named<SecurityGroup>]>>,
}

pub(super) struct Location {
    /// Empty for an existing interface.
    pub subnet: String,
    pub vpc: Option<String>,
    pub zone: Option<Zone>,
}

pub(super) async fn all(
    search: Search<'_>,
    spec: &VmSpec,
    choices: &Choices,
) -> Result<Found, Error> {
    let type_names = match choices.instance_types.as_slice() {
        [] => vec![spec.instance_type.clone()],
        names => each_once(names),
    };
    let selectors = choices.security_groups.iter().enumerate();
    let groups = selectors.map(|(index, selector)| security_groups(search, index, selector));
    let (images, types, offerings, subnets, fixed_location, groups) = tokio::join!(
        images(search, spec, choices),
        search.instance_types(&type_names),
        search.offerings(&type_names),
        subnets(search, choices),
        fixed_location(search, spec),
        join_all(groups.collect::<Vec<_>>()),
    );
    // Of several faults, the one that is reported must not depend on which answer came first.
    Ok(Found {
        images: images?,
        subnets: subnets?,
        fixed_location: fixed_location?,
        groups: groups.into_iter().collect::<Result<_, _>>()?,
        types: types?,
        offerings: offerings?,
        type_names,
    })
}

pub(super) fn each_once(values: &[String]) -> Vec<String> {
    let mut distinct = Vec::new();
    for value in values {
        if !distinct.contains(value) {
            distinct.push(value.clone());
        }
    }
    distinct
}

async fn images(
    search: Search<'_>,
    spec: &VmSpec,
    choices: &Choices,
) -> Result<Arc<[Image]>, Error> {
    let Some(selector) = &choices.image else {
        let image = search.ec2.image(&spec.image, search.deadline).await?;
        return image.check_available().map(|()| Arc::from([Image::clone(&image)]));
    };
    let sought = || format!("no available image has {}", selector::describe_image(selector));
    matched(search.images(selector).await, "choices.image", Reason::ImageNotFound, sought)
}

async fn subnets(
    search: Search<'_>,
    choices: &Choices,
) -> Result<Option<Arc<[Named<Subnet>]>>, Error> {
    match &choices.subnets {
        Some(selector) => matching_subnets(search, selector, "choices.subnets").await.map(Some),
        None => Ok(None),
    }
}

async fn matching_subnets(
    search: Search<'_>,
    selector: &Selector,
    field: &str,
) -> Result<Arc<[Named<Subnet>]>, Error> {
    let sought = || format!("no subnet has {}", selector::describe(selector));
    matched(search.subnets(selector).await, field, Reason::SubnetNotFound, sought)
}

async fn security_groups(
    search: Search<'_>,
    index: usize,
    selector: &Selector,
) -> Result<Arc<[Named<SecurityGroup>]>, Error> {
    let field = format!("choices.security_groups[{index}]");
    let sought = || format!("no security group has {}", selector::describe(selector));
    let found = search.security_groups(selector).await;
    let found = matched(found, &field, Reason::SecurityGroupNotFound, sought)?;
    // A missing subnet leaves others to use. A missing group is an error: the VM needs every one.
    let by_id_alone = selector.tags.is_empty() && selector.filters.is_empty();
    match selector.ids.iter().find(|id| found.iter().all(|(shown, _)| shown != *id)) {
        Some(id) if by_id_alone => {
            let message = format!("no security group has the id {id:?}");
            Err(Error::new(Reason::SecurityGroupNotFound, message).with_field(field))
        }
        _ => Ok(found),
    }
}

async fn fixed_location(search: Search<'_>, spec: &VmSpec) -> Result<Option<Location>, Error> {
    if let Some(id) = fill::named_subnets(spec).next() {
        let field = if spec.subnet.is_empty() { "spec.network_interfaces" } else { "spec.subnet" };
        let selector = Selector { ids: vec![id.to_owned()], ..Selector::default() };
        let found = matching_subnets(search, &selector, field).await?;
        return Ok(found.first().map(|(id, subnet)| Location {
            subnet: id.clone(),
            vpc: subnet.vpc.clone(),
            zone: subnet.zone.clone(),
        }));
    }
    let Some(existing) = spec.network_interfaces.iter().find(|nic| !nic.id.is_empty()) else {
        return Ok(None);
    };
    let inspector = Inspector { ec2: search.ec2, deadline: search.deadline };
    let zone = inspector.network_interface(&existing.id).await?.zone;
    Ok(Some(Location { subnet: String::new(), vpc: None, zone }))
}

/// What the selector at `field` found, or the error `absent` if that is nothing.
fn matched<T>(
    found: Result<Arc<[T]>, Error>,
    field: &str,
    absent: Reason,
    message: impl FnOnce() -> String,
) -> Result<Arc<[T]>, Error> {
    match found {
        Ok(found) if found.is_empty() => {
            Err(Error::new(absent, message()).with_field(field).with_remedy(
                "Create or tag what the message names in this region, or correct the spec.",
            ))
        }
        // EC2 has refused a filter, and nothing but the selector was sent.
        Err(error)
            if error.code() == ErrorCode::InvalidParameter && !error.field().starts_with(field) =>
        {
            Err(error.with_field(field))
        }
        other => other,
    }
}
