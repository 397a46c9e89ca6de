//! Which of its choices an object launches with. [`next_choice`] has the rule; this gives it the
//! candidates, and the zones of the object's siblings.

use std::sync::Arc;

use prost_reflect::prost::Message;
use serde_json::json;
use vmdriver::{
    ControllerReason, Error,
    status::{ChoiceStatus, needs_candidates, next_choice},
    v1::{self, ErrorCode},
};

use super::{
    candidates::{self, Images, describe},
    owner::{Choosing, VmOwner},
    record::Record,
};
use crate::runtime::{digest::digest, events::Event};

/// All that one object's choice depends on.
pub(super) struct Chooser<'a, K> {
    request: v1::ResolveSpecRequest,
    pinned_images: &'a Images,
    siblings: &'a (dyn Fn() -> Vec<Arc<K>> + Sync),
}

/// What to store, and the choice to create with or else the failure to report.
pub(super) type Decision = (Choosing, Result<v1::Choice, Error>);

impl<'a, K: VmOwner> Chooser<'a, K> {
    pub fn new(
        create: &v1::CreateVmRequest,
        choices: v1::Choices,
        pinned_images: &'a Images,
        siblings: &'a (dyn Fn() -> Vec<Arc<K>> + Sync),
    ) -> Self {
        // No look-up needs it, and a fresh join token must not count as an edit of the choices.
        let spec = create.spec.clone().map(|spec| v1::VmSpec { user_data: Vec::new(), ..spec });
        let request =
            v1::ResolveSpecRequest { scope: create.scope.clone(), spec, choices: Some(choices) };
        Self { request, pinned_images, siblings }
    }

    /// The choice for the create that is about to be sent.
    pub async fn before_create(&self, record: &Record<'_, K>) -> Decision {
        let made_from = self.digest();
        let mut stored = record.status.choice.clone();
        // A VM keeps its choice. Without one, an edit starts afresh. That is safe even while a
        // create's outcome is unknown, since another choice is sent as another spec.
        if stored.made_from != made_from && record.status.provider_id().is_none() {
            stored = Choosing { made_from, ..Choosing::default() };
        }
        let death = stored.died_of.as_deref().map(|reason| {
            Error::custom(ErrorCode::Transient, reason, "the VM died at launch")
                .with_retry_after(Default::default())
        });
        match self.candidates(record, &stored.tried, death.as_ref()).await {
            Ok(candidates) => self.decide(record, stored, death.as_ref(), &candidates),
            Err(error) => (stored, Err(error)),
        }
    }

    /// The choice to fall back to, now that a create has met `failure`.
    pub async fn after_failure(&self, record: &Record<'_, K>, failure: &Error) -> Decision {
        let stored = record.status.choice.clone();
        // With no candidates the rule keeps the choice, and returns the failure.
        let candidates = self.candidates(record, &stored.tried, Some(failure)).await;
        self.decide(record, stored, Some(failure), &candidates.unwrap_or_default())
    }

    /// The choice that launched `vm`, if an earlier create of this very spec did.
    ///
    /// That happens when a create gets no answer, its repeat finds no capacity, and the hidden VM shows
    /// while the next choice waits. `digest_of` gives what the status records for a create with a choice.
    pub async fn earlier_choice_of(
        &self,
        record: &Record<'_, K>,
        vm: &v1::Vm,
        digest_of: impl Fn(&v1::Choice) -> String + Sync,
    ) -> Option<v1::Choice> {
        let candidates = self.resolve(record).await.ok()?;
        let choices = || candidates.iter().filter_map(|candidate| candidate.choice.as_ref());
        // If any create on record had another spec, the VM may be that one's.
        let creates = record.status.core.creates.iter();
        let sent: Option<Vec<_>> =
            creates.map(|create| choices().find(|it| digest_of(it) == create.spec)).collect();
        let shown = (&vm.image, &vm.instance_type, &vm.market, &vm.zone);
        sent?
            .into_iter()
            .find(|it| (&it.image, &it.instance_type, &it.market, &it.zone) == shown)
            .cloned()
    }

    async fn candidates(
        &self,
        record: &Record<'_, K>,
        tried: &ChoiceStatus,
        failure: Option<&Error>,
    ) -> Result<Vec<v1::Candidate>, Error> {
        if needs_candidates(tried, failure) { self.resolve(record).await } else { Ok(Vec::new()) }
    }

    async fn resolve(&self, record: &Record<'_, K>) -> Result<Vec<v1::Candidate>, Error> {
        candidates::resolve(&record.services.driver, &self.request, self.pinned_images).await
    }

    fn decide(
        &self,
        record: &Record<'_, K>,
        mut stored: Choosing,
        failure: Option<&Error>,
        candidates: &[v1::Candidate],
    ) -> Decision {
        let siblings = if candidates.is_empty() { Vec::new() } else { (self.siblings)() };
        let next = record.services.schedule.choose_zone(&record.owner, &siblings, |by_zone| {
            let next = next_choice(&stored.tried, failure, candidates, by_zone);
            if next.status.current != stored.tried.current {
                let chosen = next.create_with.as_ref().ok();
                stored.passed_over = chosen
                    .and_then(|it| candidates::passed_over(&self.request, candidates, it, by_zone));
            }
            next
        });
        (Choosing { tried: next.status, died_of: None, ..stored }, next.create_with)
    }

    fn digest(&self) -> String {
        // New credentials for the same account leave a choice as good as it was.
        let region = self.request.scope.as_ref().map_or("", |scope| &scope.region);
        let asked = v1::ResolveSpecRequest { scope: None, ..self.request.clone() };
        let images = json!(self.pinned_images).to_string();
        digest(&[region.as_bytes(), &asked.encode_to_vec(), images.as_bytes()])
    }
}

/// Tells of a VM that was not launched with the object's first choice.
pub(super) fn fallback_event(choosing: &Choosing) -> Option<Event> {
    let chosen = choosing.tried.current.as_ref()?;
    let lacking = match &choosing.tried.refused[..] {
        [] => choosing.passed_over.clone()?,
        [first, others @ ..] => {
            let shown = describe(&first.market, &first.instance_type, &first.zone);
            match others.len() {
                0 => format!("{shown} ({})", first.reason),
                more => format!("{shown} ({}) and {more} more", first.reason),
            }
        }
    };
    let launched = describe(&chosen.market, &chosen.instance_type, &chosen.zone);
    let note = format!("Launched {launched}, since there was no capacity for {lacking}");
    Some(Event::normal(ControllerReason::FellBack, "Create", note))
}
