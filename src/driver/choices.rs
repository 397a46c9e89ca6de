//! Turns names, tags, and several types, zones and markets into candidates: for ResolveSpec, and for
//! a create that falls back.

mod candidates;
mod check;
mod fill;
mod find;
mod network;
mod selector;

use prost::Message;
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use super::{Driver, capacity::Demand, scope::Scope};
use crate::{
    Error,
    ec2::Search,
    v1::{Choices, ResolveSpecRequest, ResolveSpecResponse, VmSpec},
};
pub use check::check;
pub use fill::fill;
pub(super) use {
    candidates::Resolved,
    fill::{allow, placeholder, shown_by},
    network::Preference,
};

impl Driver {
    pub async fn resolve(
        &self,
        request: ResolveSpecRequest,
        deadline: Instant,
    ) -> Result<ResolveSpecResponse, Error> {
        let scope = self.enter(request.scope)?;
        let spec = request.spec.unwrap_or_default();
        let choices = request.choices.unwrap_or_default();
        check(&spec, &choices)?;
        let preference = Preference { name: &request.name, zone_ranks: &request.zone_ranks };
        let resolved = self.candidates(&scope, &spec, &choices, preference, deadline).await?;
        let mut resolved = resolved.listed;

        let demand = Demand::of(&scope, &spec);
        for candidate in &mut resolved.candidates {
            let needs = candidate.choice.as_ref().map(|choice| demand.with(choice));
            let refusal = needs.and_then(|needs| self.capacity_errors.recent_refusal(&needs));
            candidate.recent_refusal = refusal.map(Into::into);
        }
        // The sort is stable, so the order of preference holds within each half.
        resolved.candidates.sort_by_key(|candidate| candidate.recent_refusal.is_some());
        Ok(resolved)
    }

    /// The ways to launch `spec`, in order of preference, whatever capacity errors they have had.
    pub(super) async fn candidates(
        &self,
        scope: &Scope,
        spec: &VmSpec,
        choices: &Choices,
        preference: Preference<'_>,
        deadline: Instant,
    ) -> Result<Resolved, Error> {
        let search = Search { ec2: &scope.ec2, deadline };
        // Capacity errors are kept by account.
        let (found, ()) = tokio::join!(
            Box::pin(find::all(search, spec, choices)),
            scope.ec2.session.find_account(deadline)
        );
        let look_up_hash = look_up_hash(spec, choices);
        found
            .and_then(|found| candidates::list(spec, choices, preference, &found))
            .inspect(|_| self.grace.found(scope, &look_up_hash))
            .map_err(|error| self.grace.judge_look_up(scope, &look_up_hash, error))
    }
}

/// A hash of everything that the request looks up, so that each pool's selectors get their own
/// grace period.
fn look_up_hash(spec: &VmSpec, choices: &Choices) -> String {
    let named = (&spec.image, &spec.instance_type, fill::named_subnets(spec).collect::<Vec<_>>());
    hex::encode(
        Sha256::new()
            .chain_update(format!("{named:?}"))
            .chain_update(choices.encode_to_vec())
            .finalize(),
    )
}
