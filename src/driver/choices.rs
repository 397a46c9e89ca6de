//! ResolveSpec and CreateChosenVm: launching from names, tags, and several types, zones and markets.
//!
//! The driver never falls back by itself. A client token guards one zone and one set of parameters,
//! so a driver that restarted could not tell which choice already has a hidden VM. The caller stores
//! its choice, and to the rules in `once` another choice is just a changed spec.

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
    v1::{
        Choices, CreateChosenVmRequest, CreateChosenVmResponse, CreateVmResponse,
        ResolveSpecRequest, ResolveSpecResponse, VmSpec,
    },
};
pub use check::check;
pub use fill::fill;

impl Driver {
    pub async fn resolve(
        &self,
        request: ResolveSpecRequest,
        deadline: Instant,
    ) -> Result<ResolveSpecResponse, Error> {
        let scope = self.enter(request.scope)?;
        let (spec, choices) =
            (request.spec.unwrap_or_default(), request.choices.unwrap_or_default());
        check(&spec, &choices)?;

        let look_up_hash = look_up_hash(&spec, &choices);
        let resolved = self.resolve_checked(&scope, &spec, &choices, deadline).await;
        resolved
            .inspect(|_| self.grace.found(&scope, &look_up_hash))
            .map_err(|error| self.grace.judge_look_up(&scope, &look_up_hash, error))
    }

    async fn resolve_checked(
        &self,
        scope: &Scope,
        spec: &VmSpec,
        choices: &Choices,
        deadline: Instant,
    ) -> Result<ResolveSpecResponse, Error> {
        let search = Search { ec2: &scope.ec2, deadline };
        let (found, ()) = tokio::join!(
            Box::pin(find::all(search, spec, choices)),
            scope.ec2.session.find_account(deadline)
        );
        let mut resolved = candidates::list(spec, choices, &found?)?;

        let demand = Demand::of(scope, spec);
        for candidate in &mut resolved.candidates {
            let needs = candidate.choice.as_ref().map(|choice| demand.with(choice));
            let refusal = needs.and_then(|needs| self.capacity_errors.recent_refusal(&needs));
            candidate.recent_refusal = refusal.map(Into::into);
        }
        // The sort is stable, so the order of preference holds within each half.
        resolved.candidates.sort_by_key(|candidate| candidate.recent_refusal.is_some());
        Ok(resolved)
    }

    pub async fn create_chosen(
        &self,
        request: CreateChosenVmRequest,
        deadline: Instant,
    ) -> Result<CreateChosenVmResponse, Error> {
        let mut create = request.create.ok_or_else(|| Error::invalid("create", "is required"))?;
        let choice = request.choice.ok_or_else(|| Error::invalid("choice", "is required"))?;
        create.spec = Some(fill(&create.spec.unwrap_or_default(), &choice)?);
        let CreateVmResponse { vm, spec_differs } =
            self.create_in(Some(&choice.zone), create, deadline).await?;
        Ok(CreateChosenVmResponse { vm, spec_differs })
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
