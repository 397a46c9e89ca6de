//! A create with choices: tries one after another while EC2 has no capacity.
//!
//! Each choice is another spec with another client token, so EC2 would launch a VM for each. Within
//! one run, [`next_choice`] prevents that: it moves on only after a definite refusal. But a command
//! stores nothing, so a second run knows neither the first one's choice nor its hidden VM, and may
//! begin elsewhere. Only `--last-create-time` makes that run safe, so every hint mentions it.

use std::{collections::BTreeMap, time::SystemTime};

use super::Creation;
use crate::{
    Error,
    cli::{output::Output, resolve},
    status::{ChoiceStatus, NextChoice, next_choice},
    v1::{Candidate, Choice, Choices, CreateVmResponse, Vm},
};

/// A `Vm` gives its zone but not its subnet, so several choices may match it. At most this many are
/// tried.
const MAX_MATCHING_CHOICES: usize = 8;

impl Creation<'_> {
    pub(super) async fn call_with_fallback(
        &mut self,
        choices: Choices,
        output: &Output,
    ) -> Result<CreateVmResponse, Error> {
        let look_up = resolve::request(&self.request, Some(choices));
        let mut candidates =
            resolve::look_up(&mut self.attempts, &look_up, output).await?.candidates;
        let refused = candidates.iter().filter(|it| it.recent_refusal.is_some()).count();
        if refused > 0 {
            let all = candidates.len();
            output
                .note(&format!("EC2 recently had no capacity for {refused} of the {all} choices"));
        }

        let mut next = first_choice(&candidates);
        loop {
            let choice = next.create_with?;
            let described = resolve::describe(&choice);
            output.progress(&format!("creating {} as {described}", self.request.name));
            self.choice = Some(choice);
            let failure = match self.call().await {
                Ok(response) if response.spec_differs => {
                    return self.find_its_choice(response, &candidates).await;
                }
                Ok(response) => return Ok(response),
                Err(failure) => failure,
            };
            let has_vm = failure.outcome_unknown() || !self.request.provider_id.is_empty();
            if has_vm || !failure.is_capacity_error() {
                output.note(&format!("tried {described}"));
                return Err(failure);
            }
            output.note(&format!("no capacity for {described}: {}", failure.reason()));

            // A refusal can rule out more than its own choice, as a quota does. The driver knows which.
            if let Ok(resolved) = self.attempts.client().resolve_spec(look_up.clone()).await {
                candidates = resolved.candidates;
            }
            if !self.attempts.has_time_for_a_call() {
                output.note("no time is left for the other choices (see --timeout)");
                return Err(failure);
            }
            next = next_choice(&next.status, Some(&failure), &candidates, &BTreeMap::new());
        }
    }

    /// The name already has a VM that this choice did not launch. Finds out whether another choice
    /// did, in an earlier run. If so, the VM is this spec's, and its set-up is finished.
    async fn find_its_choice(
        &mut self,
        mut response: CreateVmResponse,
        candidates: &[Candidate],
    ) -> Result<CreateVmResponse, Error> {
        let (vm, tried) = (response.vm.clone().unwrap_or_default(), self.choice.clone());
        let choices = candidates.iter().filter_map(|candidate| candidate.choice.as_ref());
        let matching =
            choices.filter(|&it| could_have_launched(it, &vm) && Some(it) != tried.as_ref());
        for choice in matching.take(MAX_MATCHING_CHOICES) {
            // If the driver misses the VM, this time keeps it from launching another.
            self.request.last_create_time = Some(SystemTime::now().into());
            self.choice = Some(choice.clone());
            response = self.call().await?;
            if !response.spec_differs {
                break;
            }
        }
        Ok(response)
    }
}

/// One create is sent even if every choice lacks capacity, since the name may already have its VM.
fn first_choice(candidates: &[Candidate]) -> NextChoice {
    let choose =
        |among: &[Candidate]| next_choice(&ChoiceStatus::default(), None, among, &BTreeMap::new());
    let best = choose(candidates);
    match candidates.first() {
        Some(first) if best.create_with.is_err() => {
            choose(&[Candidate { recent_refusal: None, ..first.clone() }])
        }
        _ => best,
    }
}

fn could_have_launched(choice: &Choice, vm: &Vm) -> bool {
    [&choice.image, &choice.instance_type, &choice.market, &choice.zone]
        == [&vm.image, &vm.instance_type, &vm.market, &vm.zone]
}
