//! Lists the ways to launch, best first, from the results of the look-ups. There is no I/O here.

use std::collections::BTreeSet;

use super::{
    find::{Found, each_once},
    network::{Network, Preference, Site},
};
use crate::{
    Error, Reason,
    ec2::resource::{Image, InstanceType},
    v1::{Candidate, Choice, Choices, ResolveSpecResponse, VmSpec},
};

/// The markets get equal shares of this limit, so that a long list for spot cannot crowd out on-demand.
const MAX_CANDIDATES: usize = 1000;
const MAX_LEFT_OUT: usize = 100;

pub(in crate::driver) struct Resolved {
    pub listed: ResolveSpecResponse,
    /// Says so if there were too many candidates to list. `listed` has it too, in `left_out`.
    pub cut_short: Option<Error>,
}

/// An instance type that one of the images boots on.
struct Hardware<'a> {
    name: &'a str,
    facts: &'a InstanceType,
    image: &'a Image,
}

struct Listing<'a> {
    choices: &'a Choices,
    found: &'a Found,
    left_out: Vec<Error>,
    cut_short: Option<Error>,
}

/// Fails with the cause if there is no way to launch.
pub(super) fn list(
    spec: &VmSpec,
    choices: &Choices,
    preference: Preference<'_>,
    found: &Found,
) -> Result<Resolved, Error> {
    let mut listing = Listing { choices, found, left_out: Vec::new(), cut_short: None };
    let network = Network { spec, choices, preference, found };
    let sites = listing.keep_usable(network.sites())?;
    listing.left_out.splice(0..0, network.warning_of_several_vpcs(&sites));
    listing.left_out.extend(network.missing(&sites));
    listing.left_out.extend(missing_images(choices, found));
    let hardware = found.type_names.iter().map(|name| listing.hardware(name)).collect();
    let hardware = listing.keep_usable(hardware)?;

    let markets = match (&choices.markets[..], &spec.market) {
        ([], Some(market)) if !market.r#type.is_empty() => vec![market.r#type.clone()],
        ([], _) => vec!["on-demand".to_owned()],
        (markets, _) => each_once(markets),
    };
    let causes_from = listing.left_out.len();
    let mut candidates = Vec::new();
    for market in &markets {
        candidates.extend(listing.in_market(
            market,
            MAX_CANDIDATES / markets.len(),
            &hardware,
            &sites,
        ));
    }
    match listing.left_out.get(causes_from) {
        Some(cause) if candidates.is_empty() => Err(cause.clone()),
        _ => {
            let left_out =
                listing.left_out.into_iter().take(MAX_LEFT_OUT).map(Into::into).collect();
            let listed = ResolveSpecResponse { candidates, left_out };
            Ok(Resolved { listed, cut_short: listing.cut_short })
        }
    }
}

/// An error for each image that the choices name by id, and that is not used.
fn missing_images(choices: &Choices, found: &Found) -> Vec<Error> {
    let named = choices.image.iter().flat_map(|selector| &selector.ids);
    let missing = named.filter(|id| found.images.iter().all(|image| image.id() != *id));
    let error = |id: &String| {
        let message = format!("the image {id} is gone, or another of its architecture is newer");
        Error::new(Reason::ImageNotFound, message)
            .with_field("choices.image.ids")
            .with_metadata("resource", id)
    };
    missing.map(error).collect()
}

impl<'a> Listing<'a> {
    /// Returns the usable items, and records why each other one is left out. If none is usable, it
    /// fails with the first item's error.
    fn keep_usable<T>(&mut self, all: Vec<Result<T, Error>>) -> Result<Vec<T>, Error> {
        let (mut usable, mut faults) = (Vec::new(), Vec::new());
        for item in all {
            match item {
                Ok(item) => usable.push(item),
                Err(fault) => faults.push(fault),
            }
        }
        if let (None, Some(fault)) = (usable.first(), faults.first()) {
            return Err(fault.clone());
        }
        self.left_out.extend(faults);
        Ok(usable)
    }

    fn hardware(&self, name: &'a str) -> Result<Hardware<'a>, Error> {
        let Found { types, images, .. } = self.found;
        let Some((_, facts)) = types.iter().find(|(shown, _)| shown == name) else {
            return Err(self.unsupported(name, format!("the region has no instance type {name:?}")));
        };
        // An old type runs both i386 and x86_64. If there is an image for each, prefer x86_64.
        let fitting = images.iter().filter(|image| image.misfit(name, facts).is_none());
        if let Some(image) = fitting.min_by_key(|image| image.architecture() == Some("i386")) {
            return Ok(Hardware { name, facts, image });
        }
        let why: Vec<_> = images.iter().filter_map(|image| image.misfit(name, facts)).collect();
        let field = if self.choices.image.is_some() { "choices.image" } else { "spec.image" };
        Err(Error::new(Reason::ImageIncompatible, why.join("; "))
            .with_field(field)
            .with_metadata("resource", name))
    }

    fn in_market(
        &mut self,
        market: &str,
        share: usize,
        hardware: &[Hardware<'_>],
        sites: &[Site<'_>],
    ) -> Vec<Candidate> {
        let mut candidates = Vec::new();
        for hardware in hardware {
            let name = hardware.name;
            if !hardware.facts.is_sold_as(market) {
                self.leave_out(self.unsupported(name, format!("{name} is not sold as {market}")));
                continue;
            }
            let offerings = self.found.offerings.iter().filter(|(offered, _)| offered == name);
            let zones: BTreeSet<&str> = offerings.map(|(_, zone)| zone.as_str()).collect();
            for site in sites {
                if !zones.contains(site.zone) {
                    let message = format!("{name} is not offered in {}", site.zone);
                    self.leave_out(self.unsupported(name, message));
                } else if candidates.len() < share {
                    candidates.push(candidate(market, hardware, site));
                } else {
                    let problem =
                        format!("only the first {share} candidates for {market} are listed");
                    let note = Error::invalid("choices", problem);
                    self.left_out.insert(0, note.clone());
                    self.cut_short = Some(note);
                    return candidates;
                }
            }
        }
        candidates
    }

    /// Records a cause once, although each market and each subnet of a zone meets it again.
    fn leave_out(&mut self, cause: Error) {
        if !self.left_out.iter().rev().take(MAX_LEFT_OUT).any(|it| it.message() == cause.message())
        {
            self.left_out.push(cause);
        }
    }

    fn unsupported(&self, name: &str, message: String) -> Error {
        let error =
            Error::new(Reason::InstanceTypeUnsupported, message).with_metadata("resource", name);
        match self.choices.instance_types.iter().position(|it| it == name) {
            Some(index) => error.with_field(format!("choices.instance_types[{index}]")),
            None => error,
        }
    }
}

fn candidate(market: &str, hardware: &Hardware<'_>, site: &Site<'_>) -> Candidate {
    let choice = Choice {
        image: hardware.image.id().to_owned(),
        instance_type: hardware.name.to_owned(),
        subnet: site.subnet.to_owned(),
        security_groups: site.groups.clone(),
        market: market.to_owned(),
        zone: site.zone.to_owned(),
    };
    let shape = hardware.facts.shape_with(hardware.image);
    Candidate {
        choice: Some(choice),
        shape: Some(shape),
        recent_refusal: None,
        image_name: hardware.image.name().to_owned(),
        image_creation_time: hardware.image.creation_time().map(Into::into),
    }
}
