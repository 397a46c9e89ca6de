//! How an attempt at a create ended, and what that does to the status.

use std::time::Duration;

use vmdriver::{
    Error,
    status::{Observation, Operation},
    v1,
};

use super::{
    choices::fallback_event,
    owner::VmOwner,
    record::Record,
    schedule::Timer,
    spec_tags::{SpecTags, Tags},
};

/// `launched_from` is the digest of what the VM was launched from, where that is known.
pub(super) enum Outcome {
    /// The name has this VM now.
    Created {
        vm: Box<v1::Vm>,
        launched_from: Option<String>,
        passed_over: Vec<String>,
        /// The spec's tags, if the VM is known to have been launched with them.
        tags: Option<Tags>,
    },
    /// A failure can name a VM too, when only a step after the launch has failed.
    Failed {
        error: Error,
        launched_from: Option<String>,
    },
    NotSent(Error),
}

impl Outcome {
    /// The VM was already there, and no create of this spec launched it.
    pub fn found(vm: v1::Vm, launched_from: Option<String>) -> Self {
        Self::Created { vm: vm.into(), launched_from, passed_over: Vec::new(), tags: None }
    }

    /// The VM was already there, and no create of this object's is on record for it.
    pub fn inherited(owner: &impl VmOwner, vm: v1::Vm) -> Self {
        let launched_from = owner.presume_launched_from(&vm);
        Self::found(vm, launched_from)
    }

    /// Applies it to the status, and returns when to try again.
    pub fn apply<K: VmOwner>(&self, record: &mut Record<'_, K>) -> Option<Duration> {
        let operation = Operation::Create;
        let (seen, launched_from) = match self {
            Self::Created { vm, launched_from, passed_over, tags } => {
                if let Some(tags) = tags {
                    record.status.spec_tags = SpecTags::applied(tags);
                }
                if !passed_over.is_empty() {
                    record.announce(fallback_event(vm, passed_over));
                    record.status.passed_over.clone_from(passed_over);
                }
                (Observation::Created(vm), launched_from)
            }
            Self::Failed { error, launched_from } => {
                (Observation::Failed { operation, error }, launched_from)
            }
            Self::NotSent(error) => (Observation::NotSent { operation, error }, &None),
        };
        record.apply_outcome(Timer::Create, seen, launched_from.clone())
    }
}
