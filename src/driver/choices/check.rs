//! Checks a spec's choices with no cloud call.

use super::{
    fill::{self, SPOT},
    selector,
};
use crate::{
    Error,
    v1::{Choices, VmSpec},
};

const MAX_INSTANCE_TYPES: usize = 60;
const MAX_ZONES: usize = 60;
/// Each selector takes a look-up, and no interface can have more groups than this.
const MAX_GROUP_SELECTORS: usize = 16;
/// Markets are checked here, or a typo would show only after the earlier markets had no capacity.
const MARKETS: [&str; 4] =
    ["on-demand", SPOT, "capacity-block", "interruptible-capacity-reservation"];

/// Checks only the choices. A create or a validation checks the rest of the spec.
pub fn check(spec: &VmSpec, choices: &Choices) -> Result<(), Error> {
    let parts = [
        Part {
            spec_field: "image",
            choices_field: "image",
            is_in_spec: !spec.image.is_empty(),
            is_in_choices: choices.image.is_some(),
        },
        Part {
            spec_field: "instance_type",
            choices_field: "instance_types",
            is_in_spec: !spec.instance_type.is_empty(),
            is_in_choices: !choices.instance_types.is_empty(),
        },
        Part {
            spec_field: "subnet",
            choices_field: "subnets",
            is_in_spec: !fill::leaves_subnet_open(spec),
            is_in_choices: choices.subnets.is_some(),
        },
    ];
    parts.iter().try_for_each(Part::check)?;

    if let Some(image) = &choices.image {
        selector::check_image(image)?;
    }
    if let Some(subnets) = &choices.subnets {
        selector::check("choices.subnets", subnets)?;
    }
    selector::check_values("choices.instance_types", &choices.instance_types, MAX_INSTANCE_TYPES)?;
    selector::check_values("choices.zones", &choices.zones, MAX_ZONES)?;
    security_groups(spec, choices)?;
    markets(spec, choices)
}

/// A required part of a launch. Either the spec or the choices must give it, but not both.
struct Part {
    spec_field: &'static str,
    choices_field: &'static str,
    is_in_spec: bool,
    is_in_choices: bool,
}

impl Part {
    fn check(&self) -> Result<(), Error> {
        let Self { spec_field, choices_field, .. } = self;
        match (self.is_in_spec, self.is_in_choices) {
            (true, true) => Err(both_set(choices_field, spec_field)),
            (false, false) => Err(Error::invalid(
                format!("spec.{spec_field}"),
                format_args!("is required, unless choices.{choices_field} is set"),
            )),
            _ => Ok(()),
        }
    }
}

fn both_set(choices_field: &str, spec_field: &str) -> Error {
    let problem = format!("cannot be set together with spec.{spec_field}");
    Error::invalid(format!("choices.{choices_field}"), problem)
}

fn security_groups(spec: &VmSpec, choices: &Choices) -> Result<(), Error> {
    const FIELD: &str = "choices.security_groups";

    if choices.security_groups.len() > MAX_GROUP_SELECTORS {
        return Err(Error::invalid(
            FIELD,
            format_args!("has over {MAX_GROUP_SELECTORS} selectors"),
        ));
    }
    if !choices.security_groups.is_empty() && !fill::makes_an_interface(spec) {
        return Err(Error::invalid(FIELD, fill::NO_NEW_INTERFACE));
    }
    let mut selectors = choices.security_groups.iter().enumerate();
    selectors.try_for_each(|(index, groups)| selector::check(&format!("{FIELD}[{index}]"), groups))
}

fn markets(spec: &VmSpec, choices: &Choices) -> Result<(), Error> {
    let given = spec.market.clone().unwrap_or_default();
    if !choices.markets.is_empty() && !given.r#type.is_empty() {
        return Err(both_set("markets", "market.type"));
    }
    if let Some(index) = choices.markets.iter().position(|it| !MARKETS.contains(&it.as_str())) {
        let problem = format!("must be one of {}", MARKETS.join(", "));
        return Err(Error::invalid(format!("choices.markets[{index}]"), problem));
    }
    let has_spot = given.r#type == SPOT || choices.markets.iter().any(|market| market == SPOT);
    if !given.max_price.is_empty() && !has_spot {
        return Err(Error::invalid("spec.market.max_price", "needs the market \"spot\""));
    }
    Ok(())
}
