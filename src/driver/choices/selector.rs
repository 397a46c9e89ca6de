//! Checks a selector with no cloud call, and describes one in a message.

use crate::{
    Error,
    driver::scope::tags,
    v1::{Filter, ImageSelector, Selector},
};

// EC2 takes 50 filters with 200 values in all, of which the driver adds a few.
const MAX_FILTERS: usize = 46;
const MAX_VALUES: usize = 196;
const MAX_VALUE_CHARS: usize = 255;
const MAX_IMAGE_IDS: usize = 16;
const MAX_OWNERS: usize = 32;
const MAX_PARAMETER_BYTES: usize = 2048;
const OWNER_ALIASES: [&str; 4] = ["self", "amazon", "aws-marketplace", "aws-backup-vault"];

pub(super) fn check(field: &str, selector: &Selector) -> Result<(), Error> {
    let Selector { ids, tags, filters } = selector;
    if ids.is_empty() && tags.is_empty() && filters.is_empty() {
        return Err(Error::invalid(field, "is empty, and would pick everything"));
    }
    check_values(&format!("{field}.ids"), ids, MAX_VALUES)?;
    if let Some(problem) = tags::size_problems(&format!("{field}.tags"), tags).into_iter().next() {
        return Err(problem);
    }
    check_filters(field, filters, tags.len(), ids.len() + tags.len())
}

pub(super) fn check_image(selector: &ImageSelector) -> Result<(), Error> {
    const FIELD: &str = "choices.image";

    let ImageSelector { ssm_parameter, name, owners, filters, ids } = selector;
    let invalid =
        |part: &str, problem: &str| Err(Error::invalid(format!("{FIELD}{part}"), problem));
    check_values(&format!("{FIELD}.ids"), ids, MAX_IMAGE_IDS)?;
    if !ids.is_empty() {
        if !ssm_parameter.is_empty() {
            return invalid(".ids", "cannot be set together with ssm_parameter");
        }
    } else if ssm_parameter.is_empty() {
        if name.is_empty() && filters.is_empty() {
            return invalid("", "needs an ssm_parameter, ids, a name or a filter");
        }
        if owners.is_empty() {
            return invalid(".owners", "is required: anyone can publish an image under any name");
        }
    } else if !name.is_empty() {
        return invalid(".name", "cannot be set together with ssm_parameter");
    }
    if ssm_parameter.len() > MAX_PARAMETER_BYTES {
        return invalid(".ssm_parameter", "is too long");
    }
    if name.chars().count() > MAX_VALUE_CHARS {
        return invalid(".name", "is too long");
    }
    check_values(&format!("{FIELD}.owners"), owners, MAX_OWNERS)?;
    if let Some(index) = owners.iter().position(|owner| !is_owner(owner)) {
        let problem = "must be an account's twelve digits, \"self\" or \"amazon\"";
        return invalid(&format!(".owners[{index}]"), problem);
    }
    // EC2 does not say how it reads two filters of one name, so the other one might widen the search.
    let is_own = |filter: &Filter| match filter.name.as_str() {
        "name" => !name.is_empty(),
        "image-id" => !ssm_parameter.is_empty() || !ids.is_empty(),
        _ => false,
    };
    if let Some(index) = filters.iter().position(is_own) {
        return invalid(
            &format!(".filters[{index}]"),
            "repeats the selector's name, ids or parameter",
        );
    }
    check_filters(FIELD, filters, 0, ids.len())
}

fn is_owner(owner: &str) -> bool {
    OWNER_ALIASES.contains(&owner) || owner.len() == 12 && owner.bytes().all(|b| b.is_ascii_digit())
}

/// The selector's tags and ids are sent as filters too: `other_filters` and `other_values` count them.
fn check_filters(
    field: &str,
    filters: &[Filter],
    other_filters: usize,
    other_values: usize,
) -> Result<(), Error> {
    let values: usize = filters.iter().map(|filter| filter.values.len()).sum();
    if filters.len() + other_filters > MAX_FILTERS || values + other_values > MAX_VALUES {
        let problem =
            format!("has over {MAX_FILTERS} tags and filters, or over {MAX_VALUES} values");
        return Err(Error::invalid(field, problem));
    }
    for (index, Filter { name, values }) in filters.iter().enumerate() {
        let field = format!("{field}.filters[{index}]");
        check_value(&format!("{field}.name"), name)?;
        if values.is_empty() {
            return Err(Error::invalid(format!("{field}.values"), "is required"));
        }
        // An empty value is a real one: it picks a tag that has none.
        if values.iter().any(|value| value.chars().count() > MAX_VALUE_CHARS) {
            return Err(Error::invalid(format!("{field}.values"), "has one that is too long"));
        }
    }
    Ok(())
}

pub(super) fn check_values(field: &str, values: &[String], max: usize) -> Result<(), Error> {
    if values.len() > max {
        return Err(Error::invalid(
            field,
            format_args!("has {}, and at most {max} fit", values.len()),
        ));
    }
    let mut values = values.iter().enumerate();
    values.try_for_each(|(index, value)| check_value(&format!("{field}[{index}]"), value))
}

fn check_value(field: &str, value: &str) -> Result<(), Error> {
    if value.trim().is_empty() {
        return Err(Error::invalid(field, "is empty"));
    }
    if value.chars().count() > MAX_VALUE_CHARS {
        return Err(Error::invalid(field, "is too long"));
    }
    Ok(())
}

/// Whether the selector names the security group `id`, rather than merely matching it.
pub(super) fn names_group(selector: &Selector, id: &str) -> bool {
    let by_filter = selector.filters.iter().filter(|filter| filter.name == "group-id");
    by_filter.flat_map(|filter| &filter.values).chain(&selector.ids).any(|named| named == id)
}

/// As in `the tag "tier" = "private" and the filter "vpc-id" = "vpc-1"`.
pub(super) fn describe(selector: &Selector) -> String {
    let ids = (!selector.ids.is_empty()).then(|| format!("the id {}", any_of(&selector.ids)));
    let tags = selector.tags.iter().map(|(key, value)| {
        if value.is_empty() {
            format!("the tag {key:?}")
        } else {
            format!("the tag {key:?} = {value:?}")
        }
    });
    all_of(ids.into_iter().chain(tags), &selector.filters)
}

pub(super) fn describe_image(selector: &ImageSelector) -> String {
    let ImageSelector { ssm_parameter, name, owners, filters, ids } = selector;
    let parts = [
        (!ssm_parameter.is_empty())
            .then(|| format!("the id in the SSM parameter {ssm_parameter:?}")),
        (!ids.is_empty()).then(|| format!("the id {}", any_of(ids))),
        (!name.is_empty()).then(|| format!("the name {name:?}")),
        (!owners.is_empty()).then(|| format!("the owner {}", any_of(owners))),
    ];
    all_of(parts.into_iter().flatten(), filters)
}

fn all_of(parts: impl Iterator<Item = String>, filters: &[Filter]) -> String {
    let filter = |it: &Filter| format!("the filter {:?} = {}", it.name, any_of(&it.values));
    parts.chain(filters.iter().map(filter)).collect::<Vec<_>>().join(" and ")
}

pub(super) fn any_of(values: &[String]) -> String {
    values.iter().map(|value| format!("{value:?}")).collect::<Vec<_>>().join(" or ")
}
