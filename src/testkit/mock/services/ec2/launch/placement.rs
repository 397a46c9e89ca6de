//! Where a launch is placed: its zone, placement group and Dedicated Host.

use jiff::Timestamp;

use crate::testkit::mock::{
    InstanceType, PlacementGroup, Subnet,
    protocol::{Form, Refusal, ensure},
    services::ec2::ids,
    state::{
        Account, Launch, Region,
        options::{GROUP_ID, GROUP_NAME, HOST_GROUP, HOST_ID, Options, TENANCY, ZONE, ZONE_ID},
        zone,
    },
};

/// EC2 User Guide, "Placement strategies".
const MAX_SPREAD_PER_ZONE: usize = 7;

/// Checks the launch's placement, and completes it in `options`. `subnet` is its primary interface's.
pub(super) fn resolve(
    form: &Form,
    options: &mut Options,
    instance_type: &InstanceType,
    subnet: &Subnet,
    account: &Account,
    region: &str,
) -> Result<(), Refusal> {
    check_zone(form, subnet, instance_type, region)?;
    options.set(ZONE, &zone::name(region, subnet.zone));
    options.set(ZONE_ID, &zone::id(region, subnet.zone));
    resolve_tenancy(options, instance_type, subnet)?;
    check_host(form, options, subnet, account)?;

    let Some(group) = group(form, account)? else { return Ok(()) };
    options.set(GROUP_NAME, &group.name);
    options.set(GROUP_ID, &group.id);
    // Both rules are from the EC2 User Guide, "Placement strategies".
    ensure(group.strategy != "cluster" || !instance_type.burstable, || {
        Refusal::combination(format!(
            "Cluster placement groups are not supported by the '{}' instance type. Specify a \
             supported instance type or change the placement group strategy, and try again.",
            instance_type.name
        ))
    })?;
    ensure(group.strategy != "spread" || options.get(TENANCY) != Some("dedicated"), || {
        Refusal::combination("Spread placement groups are not supported for Dedicated Instances.")
    })
}

fn resolve_tenancy(
    options: &mut Options,
    instance_type: &InstanceType,
    subnet: &Subnet,
) -> Result<(), Refusal> {
    // API model, HostResourceGroupArn: the tenancy is left out or is `host`. A launch that names a
    // host is taken to be the same.
    if options.get(HOST_ID).or(options.get(HOST_GROUP)).is_some() {
        options.set_default(TENANCY, "host");
    }
    // API model, InstanceTenancy: such a VPC has only dedicated and host tenancy. That it overrides
    // `default`, rather than refusing it, is inferred.
    if subnet.dedicated && options.get(TENANCY) != Some("host") {
        options.set(TENANCY, "dedicated");
    }
    // The answer does not mention tenancy at all (hashicorp/terraform#18215).
    ensure(instance_type.dedicated || options.get(TENANCY).is_none_or(|it| it == "default"), || {
        let message = "The requested configuration is currently not supported. Please check the \
                       documentation for supported configurations.";
        Refusal::client("Unsupported", message)
    })
}

/// Fails unless the launch can be placed in the zone of `subnet`.
fn check_zone(
    form: &Form,
    subnet: &Subnet,
    instance_type: &InstanceType,
    region: &str,
) -> Result<(), Refusal> {
    // API model, Placement: a zone is given by name or by id, not both.
    not_both(form, ZONE, ZONE_ID)?;
    let (name, id) = (zone::name(region, subnet.zone), zone::id(region, subnet.zone));
    for (parameter, label, real) in
        [(ZONE, "availabilityZone", &name), (ZONE_ID, "availabilityZoneId", &id)]
    {
        if let Some(asked) = form.get(parameter).filter(|asked| asked != real) {
            return Err(Refusal::invalid(format!(
                "Value ({asked}) for parameter {label} is invalid. Subnet '{}' is in the \
                 availability zone {real}",
                subnet.id
            )));
        }
    }
    ensure(instance_type.zones.contains(subnet.zone), || {
        let others: Vec<_> = instance_type.zones.chars().map(|it| zone::name(region, it)).collect();
        let message = format!(
            "Your requested instance type ({}) is not supported in your requested Availability \
             Zone ({name}). Please retry your request by not specifying an Availability Zone or \
             choosing {}.",
            instance_type.name,
            others.join(", ")
        );
        Refusal::client("Unsupported", message)
    })
}

/// The zone that a request names or implies by a subnet, even if it is wrong in other ways. That
/// is where its client token holds. An empty string stands for the whole region.
pub(super) fn named_zone(form: &Form, account: &Account, region: &str) -> String {
    let id = form.get("SubnetId").or(form.get("NetworkInterface.1.SubnetId"));
    let by_id = |id: &str| ('a'..='z').find(|&letter| zone::id(region, letter) == id);
    let of_subnet = id.and_then(|id| account.resources.subnets.get(id)).map(|it| it.zone);
    match of_subnet.or_else(|| form.get(ZONE_ID).and_then(by_id)) {
        Some(letter) => zone::name(region, letter),
        None => form.get(ZONE).unwrap_or("").to_owned(),
    }
}

/// The placement group that the launch names, if it names one.
fn group<'a>(form: &Form, account: &'a Account) -> Result<Option<&'a PlacementGroup>, Refusal> {
    // API model, Placement: a group is given by name or by id, not both.
    not_both(form, GROUP_NAME, GROUP_ID)?;
    let (name, id) = (form.get(GROUP_NAME), form.get(GROUP_ID));
    let mut groups = account.resources.placement_groups.values();
    let group = groups.find(|it| Some(&*it.name) == name || Some(&*it.id) == id);
    if let Some(asked) = name.or(id).filter(|asked| group.is_none() && !asked.is_empty()) {
        let message = format!("The placement group '{asked}' is unknown.");
        return Err(Refusal::client("InvalidPlacementGroup.Unknown", message));
    }
    // API model, PartitionNumber.
    let partitioned = group.is_some_and(|it| it.strategy == "partition");
    ensure(partitioned || form.get("Placement.PartitionNumber").is_none(), || {
        Refusal::combination(
            "A partition number can only be specified for a placement group with the partition \
             strategy.",
        )
    })?;
    Ok(group)
}

fn check_host(
    form: &Form,
    options: &Options,
    subnet: &Subnet,
    account: &Account,
) -> Result<(), Refusal> {
    not_both(form, HOST_ID, HOST_GROUP)?;
    // The message is from kubernetes-sigs/cluster-api-provider-aws#5825.
    let on_host = options.get(TENANCY) == Some("host");
    for parameter in [HOST_ID, HOST_GROUP, "Placement.Affinity"] {
        ensure(on_host || options.get(parameter).is_none(), || {
            let name = parameter.trim_start_matches("Placement.");
            let name = name[..1].to_lowercase() + &name[1..];
            Refusal::combination(format!(
                "The parameter {name} cannot be used without specifying a tenancy of 'host'"
            ))
        })?;
    }
    if let Some(id) = options.get(HOST_ID) {
        let host = ids::HOST.found(id, account.resources.hosts.get(id))?;
        ensure(host.zone == subnet.zone, || {
            Refusal::invalid(format!(
                "Value ({id}) for parameter hostId is invalid. The host is in another availability \
                 zone than subnet '{}'",
                subnet.id
            ))
        })?;
    }
    match options.get(HOST_GROUP) {
        Some(arn) => ensure(account.resources.host_groups.contains_key(arn), || {
            Refusal::invalid(format!("The host resource group '{arn}' does not exist"))
        }),
        None => Ok(()),
    }
}

/// Fails if there is no host for the launch, or its placement group cannot take it.
pub(super) fn check_capacity(
    launch: &Launch,
    count: usize,
    account: &Account,
    region: &Region,
    now: Timestamp,
) -> Result<(), Refusal> {
    let options = &launch.options;
    let needs_any_host = options.get(TENANCY) == Some("host")
        && options.get(HOST_ID).or(options.get(HOST_GROUP)).is_none();
    let mut open_hosts = account.resources.hosts.values().filter(|it| it.auto_placement);
    // The message is from onmyway133/notes#707.
    ensure(
        !needs_any_host || open_hosts.any(|it| zone::name(&region.name, it.zone) == launch.zone),
        || {
            let message = "You do not have a host with a matching configuration and sufficient \
                           capacity. Either target a host resource group that can automatically \
                           allocate hosts on your behalf, or manually allocate a new host to your \
                           account and then try again.";
            Refusal::client("InsufficientHostCapacity", message)
        },
    )?;

    let group = options.get(GROUP_NAME).and_then(|it| account.resources.placement_groups.get(it));
    let Some(group) = group else { return Ok(()) };
    let live = region.instances().filter(|it| it.state(now).is_live()).map(|it| &it.launch);
    let members = live.filter(|it| it.options.get(GROUP_NAME) == Some(&group.name));
    let (here, elsewhere): (Vec<_>, Vec<_>) = members.partition(|it| it.zone == launch.zone);
    // EC2 gives this the code of a capacity error. The message is from Karpenter's source.
    ensure(group.strategy != "spread" || here.len() + count <= MAX_SPREAD_PER_ZONE, || {
        let message = "You've reached the limit of instances in this spread placement group. A spread \
                       placement group can have up to seven instances per Availability Zone.";
        Refusal::new(500, "InsufficientInstanceCapacity", message)
    })?;
    // A cluster group cannot span zones. The message is from bcbio/bcbio-nextgen-vm#45.
    match elsewhere.first() {
        Some(elsewhere) if group.strategy == "cluster" => Err(Refusal::client(
            "InvalidPlacementGroup.InUse",
            format!(
                "The placement group '{}' is in use in another availability zone: {}",
                group.name, elsewhere.zone
            ),
        )),
        _ => Ok(()),
    }
}

fn not_both(form: &Form, one: &str, other: &str) -> Result<(), Refusal> {
    let given = |name| form.get(name).is_some_and(|value| !value.is_empty());
    ensure(!(given(one) && given(other)), || {
        Refusal::combination(format!(
            "The parameter {one} cannot be used with the parameter {other}"
        ))
    })
}
