//! A create with choices: tries one candidate after another until EC2 launches one.
//!
//! Each candidate is a whole spec with a client token of its own, so EC2 would launch a VM for each.
//! The rules in `once` prevent that, as for any changed spec: the next candidate is sent only after
//! EC2 has refused every send of the previous one.

mod refusals;
mod summary;

use std::sync::Arc;

use super::{
    Driver,
    capacity::Needs,
    choices::{self, Preference, Resolved},
    once::{
        find::{NameLookup, unsettled},
        launch::{Create, Filled},
        ledger::LaunchLock,
    },
};
use crate::{
    Error,
    ec2::Instance,
    v1::{Choice, Choices, PassedOver, ResolveSpecResponse, VmSpec},
};
pub(super) use refusals::UnfinishedRounds;
use refusals::{Round, depends_on_the_choice};

/// Bounds a response. The first ones say why the best choices were not taken.
const MAX_PASSED_OVER: usize = 100;

/// The VM of a create, and how it was chosen if this call chose it.
#[derive(Default)]
pub(super) struct Outcome {
    pub instance: Instance,
    pub filled: Option<Filled>,
    pub passed_over: Vec<PassedOver>,
    pub left_out: Vec<crate::v1::Error>,
}

impl From<Instance> for Outcome {
    fn from(instance: Instance) -> Self {
        Self { instance, ..Self::default() }
    }
}

impl Driver {
    /// Launches the best candidate that EC2 accepts, after `lookup` has shown no live VM.
    pub(super) async fn launch_with_fallback(
        &self,
        call: &Create<'_>,
        choices: &Choices,
        lock: &Arc<LaunchLock>,
        lookup: &NameLookup<'_>,
    ) -> Result<Outcome, Error> {
        let launch = async |choice: &Choice, spec: VmSpec| {
            let filled = Filled::new(call, choice, spec);
            let instance = self.launch(&call.with_choice(&filled), lock, lookup).await?;
            Ok::<_, Error>(Outcome { filled: Some(filled), ..instance.into() })
        };

        // While a launch may have a hidden VM, only that launch may be sent. EC2 answers with its VM.
        if let Some(earlier) = lock.entry().read(|memory| memory.unsettled(lookup.asked).cloned()) {
            let must_wait = unsettled(call.name, earlier.until);
            // If its first send never arrived, a repeat launches it, and other choices may not allow that.
            let Some(chosen) = earlier.chosen.filter(|it| it.is_from(choices)) else {
                return Err(must_wait);
            };
            let Ok(spec) = choices::fill(call.spec, &chosen.choice) else { return Err(must_wait) };
            return launch(&chosen.choice, spec).await.map_err(|error| {
                if depends_on_the_choice(&error) {
                    must_wait.with_outcome_unknown(error.outcome_unknown())
                } else {
                    error
                }
            });
        }
        if let Some(until) = lookup.callers_launch {
            return Err(unsettled(call.name, until));
        }

        let preference = Preference { name: call.name, zone_ranks: call.zone_ranks };
        let resolved = self.candidates(call.scope, call.spec, choices, preference, call.launch_by);
        let Resolved { listed: ResolveSpecResponse { candidates, left_out }, cut_short } =
            resolved.await?;
        let candidates: Vec<_> = candidates.into_iter().filter_map(|it| it.choice).collect();
        let mut round = self.unfinished_rounds.resume(call, choices);

        // Candidates that EC2 has lately refused for any VM come last. Most of them are then refused
        // from memory, but now and then one is sent to see whether capacity is back.
        let mut lately_refused = Vec::new();
        let mut untried = candidates.iter();
        let mut rechecks = 0;
        loop {
            let (choice, spec) = if let Some(choice) = untried.next() {
                if round.rules_out(choice) {
                    continue;
                }
                let spec = choices::fill(call.spec, choice)?;
                let needs = Needs::of(call.scope, &spec, &choice.zone);
                if let Some(error) = self.capacity_errors.recent_refusal(&needs) {
                    round.note_remembered(choice, error);
                    lately_refused.push(choice);
                    continue;
                }
                (choice, spec)
            } else if let Some(&choice) = lately_refused.get(rechecks) {
                rechecks += 1;
                // Keeping each spec until now could take a thousand copies of the user data.
                (choice, choices::fill(call.spec, choice)?)
            } else {
                let error = summary::error(&round.finish());
                // A list that was too long to try in full must not read as "nothing has capacity".
                return Err(match cut_short {
                    Some(note) => error.prefixed(note.message()),
                    None => error,
                });
            };

            match launch(choice, spec).await {
                Ok(outcome) => {
                    let passed_over = passed_over(round, choice);
                    return Ok(Outcome { passed_over, left_out, ..outcome });
                }
                Err(error) if !depends_on_the_choice(&error) => return Err(error),
                // An earlier send of this candidate got no answer, so it may have a hidden VM.
                Err(error) if error.outcome_unknown() => {
                    let until = call.began + self.window.0;
                    return Err(unsettled(call.name, until).with_outcome_unknown(true));
                }
                Err(error) => round.note_refusal(choice, error),
            }
        }
    }
}

fn passed_over(round: Round<'_>, launched: &Choice) -> Vec<PassedOver> {
    let refusals = round.finish().into_iter().filter(|refusal| refusal.choice != *launched);
    let shown = refusals.take(MAX_PASSED_OVER);
    shown.map(|it| PassedOver { choice: Some(it.choice), error: Some(it.error.into()) }).collect()
}
