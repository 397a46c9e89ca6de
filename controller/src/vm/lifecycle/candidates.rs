//! The ways to launch a spec with choices, and their order of preference.

use std::collections::BTreeMap;

use vmdriver::{
    Error, Reason,
    client::Client,
    v1::{self, ErrorCode},
};

/// An image's id for each architecture, in EC2's spelling.
pub type Images = BTreeMap<String, String>;

/// ResolveSpec's candidates, with `pinned` images in place of the request's look-up unless there are
/// none. The look-up is then not made, so that a launch does not depend on what it finds today.
pub(super) async fn resolve(
    driver: &Client,
    request: &v1::ResolveSpecRequest,
    pinned: &Images,
) -> Result<Vec<v1::Candidate>, Error> {
    if pinned.is_empty() {
        return Ok(driver.resolve_spec(request.clone()).await?.candidates);
    }
    let (mut candidates, mut failures) = (Vec::new(), Vec::new());
    for image in pinned.values() {
        let mut request = request.clone();
        request.spec.get_or_insert_default().image.clone_from(image);
        request.choices.get_or_insert_default().image = None;
        match driver.resolve_spec(request).await {
            Ok(resolved) => candidates.extend(resolved.candidates),
            Err(error) if error.code() == ErrorCode::Transient => return Err(error),
            // An image can stay pinned after the last type of its architecture has left the choices.
            Err(error) => failures.push(error),
        }
    }
    // Such an image may well have been deregistered since, so any other fault is the likelier cause.
    let doubt = |it: &Error| (it.is(Reason::ImageIncompatible), it.field() == "spec.image");
    let likeliest = failures.into_iter().min_by_key(doubt);
    match likeliest {
        Some(error) if candidates.is_empty() && error.field() == "spec.image" => {
            Err(error.with_field("spec.pinnedImages"))
        }
        Some(error) if candidates.is_empty() => Err(error),
        _ => {
            let rank = |it: &v1::Candidate| it.choice.as_ref().map(|it| preference(request, it));
            candidates.sort_by_key(|it| (it.recent_refusal.is_some(), rank(it)));
            Ok(candidates)
        }
    }
}

/// Describes the candidate that would have been taken in place of `chosen`, had the driver not
/// listed it as lately refused.
pub(super) fn passed_over(
    request: &v1::ResolveSpecRequest,
    candidates: &[v1::Candidate],
    chosen: &v1::Choice,
    machines_by_zone: &BTreeMap<String, u32>,
) -> Option<String> {
    let rank = |choice: &v1::Choice| {
        let in_its_zone = machines_by_zone.get(&choice.zone).copied().unwrap_or_default();
        (in_its_zone, preference(request, choice))
    };
    let refused =
        candidates.iter().filter_map(|it| it.choice.as_ref().zip(it.recent_refusal.as_ref()));
    let (best, refusal) = refused.min_by_key(|&(choice, _)| rank(choice))?;
    let shown = describe(&best.market, &best.instance_type, &best.zone);
    (rank(best) < rank(chosen)).then(|| format!("{shown} ({})", refusal.reason))
}

/// As in `spot m5.large in us-east-1a`.
pub(super) fn describe(market: &str, instance_type: &str, zone: &str) -> String {
    format!("{market} {instance_type} in {zone}")
}

/// Lower is better: the place of its market in the request's list, and then that of its type.
fn preference(request: &v1::ResolveSpecRequest, choice: &v1::Choice) -> [Option<usize>; 2] {
    let Some(choices) = &request.choices else { return [None; 2] };
    [(&choices.markets, &choice.market), (&choices.instance_types, &choice.instance_type)]
        .map(|(listed, taken)| listed.iter().position(|it| it == taken))
}
