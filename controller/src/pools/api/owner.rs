//! How a Machine takes part in the common life cycle, and how it is looked up.

use kube::ResourceExt;
use serde_json::Value;
use vmdriver::{
    ControllerReason::{SpecDiffers, SpecMatches},
    status::{Condition, ConditionStatus, Moment, Operation},
    v1,
};

use super::{
    drain::drain_wait,
    launch::Wanted,
    machine::{Machine, MachineStatus},
};
use crate::{
    pools::nodes::{NodeTerm, terms_of_vm},
    runtime::{api_server::Key, cache::Cached},
    vm::{
        details::VmDetails,
        lifecycle::{SpecTags, StoredVm, VmOwner, VmStatus},
        secrets::Account,
        spec::machine_field,
    },
};

const UP_TO_DATE: &str = "UpToDate";

/// What Machines are looked up by.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum MachineTerm {
    /// The pool that its label names, and the one that owns it.
    Pool(Key),
    /// A Secret with its credentials or its user data.
    Secret(Key),
    Account(Account),
    /// A term under which its Node would be listed.
    Node(NodeTerm),
}

impl Machine {
    /// Whether its spec may get other tags. Until its annotation has caught up, only the spec says which
    /// tags are to be removed, and which ones a digest of an earlier stored format has in it.
    pub fn has_recorded_tags(&self) -> bool {
        !SpecTags::is_needed_for(self.spec.vm.tags())
            || self.stored_vm().is_some_and(|vm| vm.spec_tags.is_some())
    }

    /// Takes the spec's tags out of a digest of an earlier stored format. Any other digest stays as it is.
    fn without_tags(&self, launched_from: String) -> String {
        if self.spec.vm.tags().is_empty() {
            return launched_from;
        }
        let unseen = VmDetails::default();
        let details = self.vm_status().map_or(&unseen, |status| &status.details);
        let wanted = self.spec.wanted().ok();
        wanted.and_then(|it| it.without_tags(&launched_from, details)).unwrap_or(launched_from)
    }

    /// Whether its VM is one that a spec allows.
    pub fn has_vm_of(&self, wanted: &Wanted<'_>) -> bool {
        let Some(status) = &self.status else {
            return self
                .launched_from()
                .is_some_and(|it| wanted.allows(&it, &VmDetails::default()));
        };
        // This settles nearly every case, with no hashing for each machine.
        let has_vm_of_own_spec = status.vm.condition(UP_TO_DATE).is_some_and(|condition| {
            condition.status == ConditionStatus::True
                && condition.observed_generation == self.metadata.generation
        });
        if has_vm_of_own_spec && wanted.is_written_as(&self.spec) {
            return true;
        }
        match self.launched_from() {
            Some(launched_from) => wanted.allows(&launched_from, &status.vm.details),
            None => status
                .launched_from
                .as_ref()
                .is_some_and(|literal| wanted.has_literal_digest(literal)),
        }
    }
}

impl Cached for Machine {
    type Term = MachineTerm;

    fn terms(&self) -> Vec<MachineTerm> {
        let secrets = self.spec.secrets();
        let pools =
            self.pool().into_iter().chain(self.owning_pool().map(|pool| pool.name.as_str()));
        let unseen = VmDetails::default();
        let details = self.vm_status().map_or(&unseen, |status| &status.details);
        let nodes = terms_of_vm(&self.provider_id().unwrap_or_default(), details);

        let mut terms = vec![MachineTerm::Account(self.account())];
        terms.extend(secrets.map(|name| MachineTerm::Secret(Key::beside(self, name))));
        terms.extend(pools.map(|name| MachineTerm::Pool(Key::beside(self, name))));
        terms.extend(nodes.into_iter().map(MachineTerm::Node));
        terms
    }
}

impl VmOwner for Machine {
    type Status = MachineStatus;

    fn status(&self) -> Option<&MachineStatus> {
        self.status.as_ref()
    }

    fn account(&self) -> Account {
        self.spec.account(self.namespace().unwrap_or_default())
    }

    fn stored_vm(&self) -> Option<StoredVm> {
        StoredVm::of(self)
    }

    fn store_vm(&self, vm: Option<StoredVm>) -> Value {
        StoredVm::patch(self, vm)
    }

    fn group(&self) -> String {
        match self.pool() {
            Some(pool) => self.spec.group_in(&Key::beside(self, pool)),
            None => self.uid().unwrap_or_default(),
        }
    }

    fn pool_name(&self) -> Option<&str> {
        self.pool()
    }

    fn launch_digest(&self, vm: Option<&v1::Vm>) -> String {
        self.spec.launch_digest(vm)
    }

    fn launched_from(&self) -> Option<String> {
        let stored =
            self.stored_vm().filter(|vm| Some(&vm.provider_id) == self.provider_id().as_ref());
        let stored = stored.and_then(|vm| vm.launched_from);
        stored.map(|digest| self.without_tags(digest)).or_else(|| {
            // A Machine of the first stored format has no annotation and no choices, only this.
            let literal = self.status.as_ref()?.launched_from.as_ref()?;
            let matches = self.spec.choices.is_none() && *literal == self.spec.literal_digest();
            matches.then(|| self.spec.digest_before_defaults())
        })
    }

    fn presume_launched_from(&self, vm: &v1::Vm) -> Option<String> {
        self.spec.wanted().ok()?.presume_digest(vm)
    }

    fn full_status(
        &self,
        mut vm: VmStatus,
        launched_from: Option<&str>,
        moment: Moment,
    ) -> MachineStatus {
        vm.rename_fields(machine_field);
        vm.reason = reason(&vm);
        if vm.provider_id().is_none() {
            vm.core.conditions.retain(|condition| condition.kind != UP_TO_DATE);
            return MachineStatus { vm, launched_from: None };
        }
        let matches = launched_from.is_some_and(|launched_from| match self.spec.wanted() {
            Ok(wanted) => wanted.allows(launched_from, &vm.details),
            Err(_) => launched_from == self.spec.launch_digest(None),
        });
        let (reason, message) = if matches {
            (SpecMatches, "the VM was launched from this spec")
        } else {
            (SpecDiffers, "the VM was launched from another spec; only a new machine gets this one")
        };
        Condition::new(UP_TO_DATE, matches, reason, message, moment)
            .set_in(&mut vm.core.conditions);
        // The first stored format's digest stays until the annotation has one.
        let literal = self.status.as_ref().and_then(|status| status.launched_from.clone());
        MachineStatus { vm, launched_from: if launched_from.is_some() { None } else { literal } }
    }
}

impl AsRef<VmStatus> for MachineStatus {
    fn as_ref(&self) -> &VmStatus {
        &self.vm
    }
}

fn reason(vm: &VmStatus) -> Option<String> {
    let draining = drain_wait(vm);
    // During a drain, what holds it up matters more than why the machine is being replaced.
    let failure = vm
        .core
        .last_failure
        .as_ref()
        .filter(|failure| draining.is_none() || failure.operation != Operation::HealthCheck);
    let waiting = draining.or(vm.condition("Ready")).map(|condition| &condition.reason);
    failure.map(|failure| &failure.reason).or(waiting).cloned()
}
