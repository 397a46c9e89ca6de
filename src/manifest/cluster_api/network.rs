//! A machine's network interfaces, with their subnet and security groups.

use std::collections::HashSet;

use super::{Context, ipv6, tagged, users::Role};
use crate::{
    manifest::{
        Gap,
        fields::{ENABLED, Field, Object},
    },
    v1::{Choices, Filter, NetworkInterface, Selector},
};

/// The interfaces. What has to be looked up for them is put in `choices`.
pub fn interfaces<'a>(
    spec: &mut Object<'a>,
    context: &Context<'a>,
    choices: &mut Choices,
) -> Vec<NetworkInterface> {
    let subnet = spec.take("subnet").fills(Gap::Subnet);
    let asks_for_ipv6 = spec.take("assignPrimaryIPv6");
    let stated_ipv6 = asks_for_ipv6.choice(ENABLED);
    let primary_ipv6 = stated_ipv6.filter(|&is_enabled| is_enabled);
    let subnet_reference = Reference::read(&subnet);
    let groups = Groups::read(spec, context);
    let mut new = NetworkInterface {
        subnet: subnet_reference.id,
        security_groups: groups.ids,
        public_ip: spec.take("publicIP").boolean(),
        ipv6_address_count: primary_ipv6.map(|_| 1),
        primary_ipv6,
        interface_type: spec.take("networkInterfaceType").text(),
        ..NetworkInterface::default()
    };

    let existing = spec.take("networkInterfaces");
    let ids = existing.list();
    if !ids.is_empty() {
        if !new.subnet.is_empty() || subnet_reference.selector.is_some() {
            subnet.inform("ignored, as in Cluster API: an existing interface has its subnet");
        }
        let asks_for_more =
            (NetworkInterface { subnet: String::new(), ..new }) != NetworkInterface::default();
        if asks_for_more || !groups.selectors.is_empty() {
            existing.block("an existing interface is attached as it is: its groups, addresses and type are not changed");
        } else {
            existing.inform("attached as they are, without the cluster's security groups");
        }
        let attach = |id: &Field| NetworkInterface { id: id.text(), ..Default::default() };
        return ids.iter().map(attach).collect();
    }

    if stated_ipv6.is_none() && ipv6::is_default(context, &asks_for_ipv6, &subnet, &new) {
        (new.primary_ipv6, new.ipv6_address_count) = (Some(true), Some(1));
    } else if stated_ipv6 == Some(false) && context.options.is_for_provider {
        // Left unset, it would be inherited from a dual-stack cluster.
        new.primary_ipv6 = Some(false);
    }
    choices.subnets = subnet_reference.selector;
    choices.security_groups = groups.selectors;
    if !context.options.is_for_provider {
        if subnet_reference.is_absent {
            choices.subnets = tagged::subnets(context, &subnet, new.public_ip == Some(true));
        }
        let inherited = tagged::groups(context, &groups.overridden_roles);
        new.security_groups.extend(inherited.ids);
        drop_repeats(&mut new.security_groups);
        choices.security_groups.extend(inherited.selectors);
    }
    vec![new]
}

/// An `AWSResourceReference`: an id, or else filters.
struct Reference {
    id: String,
    selector: Option<Selector>,
    /// The reference is empty. This is false for one that is set but cannot be read.
    is_absent: bool,
}

impl Reference {
    fn read(field: &Field) -> Self {
        field.object(|reference| {
            let [id_field, filters, arn] = ["id", "filters", "arn"].map(|key| reference.take(key));
            let id = id_field.text();
            let mut selector = None;
            if id.is_empty() {
                if filters.is_set() {
                    selector = filters_as_selector(&filters);
                }
                if arn.is_set() {
                    arn.block("is not looked up: give an id");
                }
            } else {
                for ignored in [&filters, &arn].into_iter().filter(|field| field.is_set()) {
                    ignored.inform("ignored: the id comes first");
                }
            }
            let is_absent =
                id.is_empty() && !id_field.is_unreadable() && !filters.is_set() && !arn.is_set();
            Self { id, selector, is_absent }
        })
    }
}

/// `None`, with a blocking note, if any filter cannot be read. Without that filter, the selector
/// would match too much.
fn filters_as_selector(field: &Field) -> Option<Selector> {
    let read = |filter: &mut Object| {
        let name = Some(filter.take("name").text()).filter(|name| !name.is_empty());
        let values: Vec<_> =
            filter.take("values").list().iter().map(Field::optional_text).collect();
        let values: Vec<_> = values.into_iter().collect::<Option<_>>()?;
        Some(Filter { name: name?, values }).filter(|filter| !filter.values.is_empty())
    };
    let filters: Vec<_> = field.list().iter().map(|filter| filter.object(read)).collect();
    let filters = filters.into_iter().collect::<Option<Vec<_>>>().filter(|all| !all.is_empty());
    if filters.is_none() {
        field.block("needs at least one filter, and each needs a name and values");
    }
    Some(Selector { filters: filters?, ..Selector::default() })
}

/// The security groups that the machine itself names.
#[derive(Default)]
struct Groups {
    ids: Vec<String>,
    selectors: Vec<Selector>,
    /// The roles for which it names a group in place of the cluster's.
    overridden_roles: Vec<String>,
}

impl Groups {
    fn read(spec: &mut Object, context: &Context) -> Self {
        let mut groups = Self::default();
        let overrides = spec.take("securityGroupOverrides").fills(Gap::SecurityGroups);
        if context.options.is_for_provider && overrides.is_set() {
            overrides
                .block("the provider adds the cluster's own groups to these, and replaces none");
        }
        for (role, group) in overrides.map() {
            if tagged::group_roles(context).contains(&role.as_str()) {
                groups.ids.push(group.text());
                groups.overridden_roles.push(role);
            } else if role == "controlplane" && context.users.role == Role::Unknown {
                group.block("applies only if the machine is in the control plane");
            } else {
                group.inform("ignored, as in Cluster API: this machine does not have the role");
            }
        }
        for item in spec.take("additionalSecurityGroups").fills(Gap::SecurityGroups).list() {
            let Reference { id, selector, .. } = Reference::read(&item);
            groups.ids.push(id);
            groups.selectors.extend(selector);
        }
        drop_repeats(&mut groups.ids);
        groups
    }
}

fn drop_repeats(ids: &mut Vec<String>) {
    let mut seen = HashSet::new();
    ids.retain(|id| !id.is_empty() && seen.insert(id.clone()));
}
