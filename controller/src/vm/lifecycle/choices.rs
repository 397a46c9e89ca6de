//! The choices that a create sends, and what its answer says about those that were not taken.

use std::collections::BTreeMap;

use vmdriver::{ControllerReason, Error, Reason, client::Client, v1};

use crate::runtime::events::Event;

/// Bounds the status. The first lines say why the best choices were not taken.
const MAX_LINES: usize = 5;

/// An image's id for each architecture, in EC2's spelling.
pub type Images = BTreeMap<String, String>;

/// `choices` with the `pinned` images, if there are any, in place of its image look-up. A launch then
/// does not depend on what the look-up finds today.
pub fn with_pinned(mut choices: v1::Choices, pinned: &Images) -> v1::Choices {
    if !pinned.is_empty() {
        let ids = pinned.values().cloned().collect();
        choices.image = Some(v1::ImageSelector { ids, ..v1::ImageSelector::default() });
    }
    choices
}

/// Names the pinned images as the field at fault, where the driver names the look-up that they replaced.
pub(super) fn blame_pinned(error: Error, pinned: &Images) -> Error {
    if !pinned.is_empty() && error.field().starts_with("choices.image") {
        return error.with_field("spec.pinnedImages");
    }
    error
}

/// The candidates of a create.
pub(super) async fn candidates(
    driver: &Client,
    create: &v1::CreateVmRequest,
) -> Result<Vec<v1::Candidate>, Error> {
    Ok(driver.resolve_spec(resolve_request(create)).await?.candidates)
}

/// Has only what the candidates depend on, so it is the same for machines that launch alike.
pub(super) fn resolve_request(create: &v1::CreateVmRequest) -> v1::ResolveSpecRequest {
    let essence = |spec| v1::VmSpec { user_data: Vec::new(), tags: BTreeMap::new(), ..spec };
    v1::ResolveSpecRequest {
        scope: create.scope.clone(),
        spec: create.spec.clone().map(essence),
        choices: create.choices.clone(),
        ..v1::ResolveSpecRequest::default()
    }
}

/// Whether the create's look-ups do not find the image, subnet or groups of `vm`. The driver takes a VM
/// for the spec's whichever were looked up for it, so it does not notice an edit of the look-ups.
pub(super) async fn rule_out(driver: &Client, create: &v1::CreateVmRequest, vm: &v1::Vm) -> bool {
    // In doubt, the VM stays.
    let Ok(candidates) = candidates(driver, create).await else { return false };
    // A VM shows only its first interface, which need not be the one that was chosen for.
    let has_several_interfaces =
        create.spec.as_ref().is_some_and(|spec| spec.network_interfaces.len() > 1);
    !candidates.iter().filter_map(|candidate| candidate.choice.as_ref()).any(|choice| {
        let has_its_network = (choice.subnet.is_empty() || choice.subnet == vm.subnet)
            && choice.security_groups.iter().all(|group| vm.security_groups.contains(group));
        choice.image == vm.image && (has_its_network || has_several_interfaces)
    })
}

/// Why the VM of `response` is not the request's first choice, a line for each cause. It is empty if it is.
///
/// `avoided_zones` has a line for each zone that the controller itself ranked last.
pub(super) fn passed_over(
    request: &v1::CreateVmRequest,
    response: &v1::CreateVmResponse,
    avoided_zones: Vec<String>,
) -> Vec<String> {
    let (Some(choices), Some(vm)) = (&request.choices, &response.vm) else { return Vec::new() };
    let mut lines = avoided_zones;
    for passed in &response.passed_over {
        if let (Some(choice), Some(error)) = (&passed.choice, &passed.error) {
            let v1::Choice { market, instance_type, zone, .. } = choice;
            lines.push(describe_refusal(market, instance_type, zone, &error.reason));
        }
    }
    // Something is often left out at no cost, such as a public subnet or a later type in one zone.
    let is_first = |listed: &[String], taken: &String| listed.first().is_none_or(|it| it == taken);
    if !is_first(&choices.markets, &vm.market)
        || !is_first(&choices.instance_types, &vm.instance_type)
    {
        let mut left_out: Vec<_> = response.left_out.iter().collect();
        // A missing image is the cause of the lines about the types that it would have booted.
        left_out.sort_by_key(|error| error.reason != Reason::ImageNotFound.as_str());
        lines.extend(left_out.iter().map(|error| format!("{} ({})", error.message, error.reason)));
        if lines.is_empty() {
            lines.push("the first choice, in an earlier create that did not finish".to_owned());
        }
    }
    if lines.len() > MAX_LINES {
        let more = lines.drain(MAX_LINES..).count();
        lines.push(format!("and {more} more"));
    }
    lines
}

/// Tells of a VM that was not launched with the object's first choice.
pub(super) fn fallback_event(vm: &v1::Vm, passed_over: &[String]) -> Event {
    let launched = describe(&vm.market, &vm.instance_type, &vm.zone);
    let note = format!("Launched {launched}. Passed over: {}", passed_over.join("; "));
    Event::normal(ControllerReason::FellBack, "Create", note)
}

/// As in `spot m5.large in us-east-1a (InsufficientSpotCapacity)`.
pub(super) fn describe_refusal(
    market: &str,
    instance_type: &str,
    zone: &str,
    reason: &str,
) -> String {
    format!("{} ({reason})", describe(market, instance_type, zone))
}

/// As in `spot m5.large in us-east-1a`.
fn describe(market: &str, instance_type: &str, zone: &str) -> String {
    format!("{market} {instance_type} in {zone}")
}
