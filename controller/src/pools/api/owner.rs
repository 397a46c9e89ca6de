//! How a Machine takes part in the common life cycle, and how it is looked up.

use kube::ResourceExt;
use serde_json::Value;
use vmdriver::{
    status::{Condition, Moment, Operation},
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
        lifecycle::{StoredVm, VmOwner, VmStatus},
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
    /// From the status, or else from the annotation, which is written first and outlives it.
    pub fn provider_id(&self) -> Option<String> {
        let in_status = self.vm_status().and_then(VmStatus::provider_id).map(str::to_owned);
        in_status.or_else(|| Some(self.stored_vm()?.provider_id))
    }

    /// Whether its VM is one that a spec allows. `literal` is that spec's literal digest.
    pub fn has_vm_of(&self, wanted: &Wanted<'_>, literal: &str) -> bool {
        // This settles nearly every case, with no hashing for each machine.
        let status = self.status.as_ref();
        if status.and_then(|status| status.launched_from.as_deref()) == Some(literal) {
            return true;
        }
        let details = status.map(|status| status.vm.details.clone()).unwrap_or_default();
        let stored = self.stored_vm().and_then(|vm| vm.launched_from);
        stored.or_else(|| self.launched_from()).is_some_and(|it| wanted.allows(&it, &details))
    }
}

impl Cached for Machine {
    type Term = MachineTerm;

    fn terms(&self) -> Vec<MachineTerm> {
        let user_data = self.spec.user_data_secret_ref.as_ref().map(|secret| secret.name.as_str());
        let secrets = self.spec.credentials_secret().into_iter().chain(user_data);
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

    fn launch_digest(&self, choice: Option<&v1::Choice>) -> String {
        self.spec.launch_digest(choice)
    }

    fn launched_from(&self) -> Option<String> {
        let stored =
            self.stored_vm().filter(|vm| Some(&vm.provider_id) == self.provider_id().as_ref());
        stored.and_then(|vm| vm.launched_from).or_else(|| {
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
        let literal = self.spec.literal_digest();
        let (reason, message, launched_from) = match matches {
            true => ("SpecMatches", "the VM was launched from this spec", Some(literal)),
            false => (
                "SpecDiffers",
                "the VM was launched from another spec; only a new machine gets this one",
                self.status
                    .as_ref()
                    .and_then(|status| status.launched_from.clone())
                    .filter(|earlier| *earlier != literal),
            ),
        };
        Condition::new(UP_TO_DATE, matches, reason, message, moment)
            .set_in(&mut vm.core.conditions);
        MachineStatus { vm, launched_from }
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
