//! How a launch is paid for: on the Spot market, or from a capacity reservation.

use crate::testkit::mock::{
    InstanceType, Subnet,
    protocol::{Form, Refusal, ensure},
    services::ec2::ids,
    state::{
        Account, SpotRequest, Tags,
        options::{Options, RESERVATION_GROUP, RESERVATION_ID, RESERVATION_PREFERENCE, TENANCY},
    },
};

/// In US dollars an hour, for every type.
const SPOT_PRICE: f64 = 0.01;
/// API model, MaxPrice.
const LOWEST_MAX_PRICE: f64 = 0.001;

/// The message is from terraform-aws-modules/terraform-aws-ec2-instance#404.
fn wrong_market() -> Refusal {
    Refusal::invalid(
        "The market type (purchasing) option is not valid. Choose a different market type and try \
         again",
    )
}

pub(super) fn spot_request(
    form: &Form,
    market: Option<&str>,
) -> Result<Option<SpotRequest>, Refusal> {
    match market {
        Some("spot") => {}
        None | Some("capacity-block" | "interruptible-capacity-reservation") => return Ok(None),
        Some(_) => return Err(wrong_market()),
    }
    let option = |name| form.get(&format!("InstanceMarketOptions.SpotOptions.{name}"));
    let kind = option("SpotInstanceType").unwrap_or("one-time");
    let behavior = option("InstanceInterruptionBehavior").unwrap_or("terminate");
    let persistent = kind == "persistent";
    ensure(persistent != (behavior == "terminate"), || {
        Refusal::combination(format!(
            "The request with type '{kind}' is not supported when instanceInterruptionBehavior is \
             set to '{behavior}'."
        ))
    })?;
    let max_price = option("MaxPrice");
    if let Some(text) = max_price {
        let price = text.parse().ok().filter(|&price: &f64| price >= LOWEST_MAX_PRICE);
        let price = price.ok_or_else(|| Refusal::invalid_value("MaxPrice", text))?;
        ensure(price >= SPOT_PRICE, || {
            let message = format!(
                "Your Spot request price of {text} is lower than the minimum required Spot request \
                 fulfillment price of {SPOT_PRICE}."
            );
            Refusal::client("SpotMaxPriceTooLow", message)
        })?;
    }
    let max_price = max_price.map(str::to_owned);
    let (id, tags) = (String::new(), Tags::new());
    Ok(Some(SpotRequest { id, persistent, max_price, tags, interruption: None }))
}

/// Fails unless the market, the tenancy and the capacity reservation go together.
pub(super) fn check_reservation(
    market: Option<&str>,
    options: &Options,
    instance_type: &InstanceType,
    subnet: &Subnet,
    account: &Account,
) -> Result<(), Refusal> {
    // The words are the mock's own.
    ensure(market != Some("spot") || instance_type.spot, || {
        let name = &instance_type.name;
        Refusal::client("Unsupported", format!("The instance type '{name}' is not sold as Spot."))
    })?;
    let (id, group) = (options.get(RESERVATION_ID), options.get(RESERVATION_GROUP));
    let preference = options.get(RESERVATION_PREFERENCE);
    let targeted = id.or(group).is_some();
    let only_reserved = preference == Some("capacity-reservations-only");
    let (spot, on_host) = (market == Some("spot"), options.get(TENANCY) == Some("host"));
    let conflicts = [
        // API model, CapacityReservationSpecification, as is the next. The message is from
        // gardener/machine-controller-manager-provider-aws#114.
        (
            targeted && preference.is_some() && !only_reserved,
            "The request can include either a CapacityReservationId or a \
             CapacityReservationPreference but not both.",
        ),
        (
            id.and(group).is_some(),
            "The request can include either a CapacityReservationId or a \
             CapacityReservationResourceGroupArn but not both.",
        ),
        // kubernetes-sigs/cluster-api-provider-aws#5633
        (
            spot && (targeted || only_reserved),
            "Capacity Reservations cannot be used with Spot Instances.",
        ),
        // EC2 User Guide, the limitations of Capacity Reservations.
        (on_host && targeted, "Capacity Reservations cannot be used with Dedicated Hosts."),
        // Inferred, as no report shows it: a Dedicated Host is not sold on the Spot market.
        (on_host && spot, "Spot Instances cannot be used with a tenancy of 'host'."),
        // hashicorp/packer-plugin-amazon#645
        (
            market.is_some() && !spot && !targeted,
            "This market type requires a Capacity Reservation target.",
        ),
    ];
    if let Some(&(_, message)) = conflicts.iter().find(|(conflict, _)| *conflict) {
        return Err(Refusal::combination(message));
    }

    let Some(id) = id else { return Ok(()) };
    let reservations = &account.resources.capacity_reservations;
    let reservation = ids::CAPACITY_RESERVATION.found(id, reservations.get(id))?;
    ensure(reservation.market.as_deref().is_none_or(|it| market == Some(it)), wrong_market)?;
    // API model, CapacityReservationPreference: type, platform, zone and tenancy must match.
    let same_type = reservation.instance_type.as_ref().is_none_or(|it| *it == instance_type.name);
    let same_zone = reservation.zone.is_none_or(|it| it == subnet.zone);
    ensure(same_type && same_zone, || {
        let attribute = if same_type { "AvailabilityZone" } else { "InstanceType" };
        Refusal::invalid(format!(
            "Capacity Reservation's attribute does not match with requested instance parameter \
             for attribute: {attribute}"
        ))
    })
}
