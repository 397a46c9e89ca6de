//! How an attempt at a create ended, and what that does to the status.

use std::time::Duration;

use vmdriver::{
    Error,
    status::{Observation, Operation},
    v1,
};

use super::{
    choose::fallback_event,
    owner::{Choosing, VmOwner},
    record::Record,
    schedule::Timer,
};

/// The `String` is the digest of what the VM was launched from, where that is known.
pub(super) enum Outcome {
    Launched(Box<v1::Vm>, Option<String>),
    /// The VM was already there, and is from another spec or choice.
    Found(Box<v1::Vm>, Option<String>),
    /// A failure can name a VM too, when only a step after the launch has failed.
    Failed(Error, Option<String>),
    NotSent(Error),
    /// The choice definitely had no capacity, and there is another to try.
    FellBack,
}

impl Outcome {
    pub fn found(owner: &impl VmOwner, vm: v1::Vm) -> Self {
        let launched_from = owner.presume_launched_from(&vm);
        Self::Found(vm.into(), launched_from)
    }

    /// Applies it to the status, and returns when to try again.
    pub fn apply<K: VmOwner>(&self, record: &mut Record<'_, K>) -> Option<Duration> {
        let operation = Operation::Create;
        let (seen, launched_from) = match self {
            Self::Launched(vm, launched_from) => {
                if record.status.provider_id().is_none()
                    && let Some(event) = fallback_event(&record.status.choice)
                {
                    record.announce(event);
                }
                (Observation::Created(vm), launched_from)
            }
            Self::Found(vm, launched_from) => {
                record.status.choice = Choosing::default();
                (Observation::Created(vm), launched_from)
            }
            Self::Failed(error, _) if is_out_of_choices(error) => {
                record.observe(Observation::ChoiceRefused);
                (Observation::OutOfChoices { error }, &None)
            }
            Self::NotSent(error) if is_out_of_choices(error) => {
                (Observation::OutOfChoices { error }, &None)
            }
            Self::Failed(error, launched_from) => {
                (Observation::Failed { operation, error }, launched_from)
            }
            Self::NotSent(error) => (Observation::NotSent { operation, error }, &None),
            Self::FellBack => {
                record.observe(Observation::ChoiceRefused);
                return Some(Duration::ZERO);
            }
        };
        record.apply_outcome(Timer::Create, seen, launched_from.clone())
    }
}

/// Whether `error` is the one in which `next_choice` sums up the capacity errors of all choices.
fn is_out_of_choices(error: &Error) -> bool {
    error.is_capacity_error() && error.field() == "choices" && !error.outcome_unknown()
}
