//! How a VmdriverMachine takes part in the common life cycle, and how machines and templates are
//! looked up.

use kube::ResourceExt;
use serde_json::{Value, json};
use vmdriver::{
    status::{Moment, VmState},
    v1,
};

use super::{
    bootstrap,
    contract::{DEPLOYMENT_LABEL, MACHINE_SET_LABEL, cluster_of},
    kinds::{Initialization, VmdriverMachine, VmdriverMachineStatus, VmdriverMachineTemplate},
    ready,
};
use crate::{
    runtime::{api_server::Key, cache::Cached, patch::has_finalizer},
    vm::{
        lifecycle::{StoredVm, VmOwner, VmStatus},
        secrets::Account,
        spec::machine_field,
    },
};

/// What machines and templates are looked up by.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Term {
    Cluster(Key),
    /// The Secret with its credentials.
    Secret(Key),
    MachineSet(Key),
    Account(Account),
}

impl Term {
    pub fn account(&self) -> Option<Account> {
        match self {
            Self::Account(account) => Some(account.clone()),
            _ => None,
        }
    }
}

impl VmdriverMachine {
    pub(super) fn deployment(&self) -> Option<Key> {
        self.labels().get(DEPLOYMENT_LABEL).map(|name| Key::beside(self, name))
    }

    pub(super) fn machine_set(&self) -> Option<Key> {
        self.labels().get(MACHINE_SET_LABEL).map(|name| Key::beside(self, name))
    }
}

impl Cached for VmdriverMachine {
    type Term = Term;

    fn terms(&self) -> Vec<Term> {
        let secret = self.spec.worker.credentials_secret().map(|name| Key::beside(self, name));
        // Until it has the finalizer, its region and its cluster's name may be missing.
        let account = has_finalizer(self).then(|| self.account());
        let terms = [
            cluster_of(self).map(Term::Cluster),
            secret.map(Term::Secret),
            self.machine_set().map(Term::MachineSet),
            account.map(Term::Account),
        ];
        terms.into_iter().flatten().collect()
    }
}

impl Cached for VmdriverMachineTemplate {
    type Term = Term;

    fn terms(&self) -> Vec<Term> {
        let secret = self.spec.template.spec.credentials_secret();
        let secret = secret.map(|name| Term::Secret(Key::beside(self, name)));
        cluster_of(self).map(Term::Cluster).into_iter().chain(secret).collect()
    }

    /// A write of its status must not bring another look-up.
    fn is_news_after(&self, earlier: &Self) -> bool {
        let but_version = |template: &Self| kube::api::ObjectMeta {
            resource_version: None,
            ..template.metadata.clone()
        };
        but_version(self) != but_version(earlier)
    }
}

impl VmOwner for VmdriverMachine {
    type Status = VmdriverMachineStatus;

    const COMES_ONE_BY_ONE: bool = true;

    fn status(&self) -> Option<&VmdriverMachineStatus> {
        self.status.as_ref()
    }

    fn account(&self) -> Account {
        let worker = &self.spec.worker;
        let secret = worker.credentials_secret().map(str::to_owned);
        Account {
            namespace: self.namespace().unwrap_or_default(),
            cluster: worker.cluster_name.clone(),
            region: worker.region.clone().unwrap_or_default(),
            identity: if secret.is_some() { None } else { self.spec.identity_ref.clone() },
            secret,
        }
    }

    /// `spec.providerID` is enough. The annotation adds the time of the launch. It also shows when
    /// the object is a copy of another machine, and so must not claim that machine's VM.
    fn stored_vm(&self) -> Option<StoredVm> {
        let provider_id = self.spec.provider_id.clone()?;
        match StoredVm::of(self) {
            Some(stored) => Some(StoredVm { provider_id, ..stored }),
            None if self.annotations().contains_key(StoredVm::ANNOTATION) => None,
            None => {
                let provisioned_at = self.creation_timestamp()?.0;
                Some(StoredVm { provider_id, provisioned_at, launched_from: None, spec_tags: None })
            }
        }
    }

    fn store_vm(&self, vm: Option<StoredVm>) -> Value {
        let spec = json!({ "providerID": vm.as_ref().map(|vm| &vm.provider_id) });
        let mut patch = StoredVm::patch(self, vm);
        patch["spec"] = spec;
        patch
    }

    /// Another template makes another MachineSet.
    fn group(&self) -> String {
        match self.machine_set() {
            Some(machine_set) => format!("{}/{}", machine_set.namespace, machine_set.name),
            None => self.uid().unwrap_or_default(),
        }
    }

    fn pool_name(&self) -> Option<&str> {
        self.labels().get(DEPLOYMENT_LABEL).map(String::as_str)
    }

    // Cluster API compares templates to tell which machines are out of date, so no digest is needed.
    fn launch_digest(&self, _vm: Option<&v1::Vm>) -> String {
        String::new()
    }

    fn launched_from(&self) -> Option<String> {
        self.stored_vm()?.launched_from
    }

    fn presume_launched_from(&self, _vm: &v1::Vm) -> Option<String> {
        None
    }

    fn full_status(
        &self,
        mut vm: VmStatus,
        _launched_from: Option<&str>,
        moment: Moment,
    ) -> VmdriverMachineStatus {
        let stored = self.status.clone().unwrap_or_default();
        vm.rename_fields(|field| match field {
            "spec.user_data" => bootstrap::FIELD.to_owned(),
            other => machine_field(other),
        });
        ready::set(&mut vm, &stored.vm, &self.name_any(), moment);
        if vm.provider_id().is_none() {
            return VmdriverMachineStatus { vm, ..VmdriverMachineStatus::default() };
        }
        // Cluster API takes the provider id once, and a VM that dies before it runs is followed by
        // another. That is never so for a VM from before a move.
        let has_run = vm.core.vm_state == Some(VmState::Running) || vm.core.was_lost();
        let provisioned = has_run.then_some(Initialization { provisioned: true });
        VmdriverMachineStatus {
            initialization: stored.initialization.or(provisioned),
            addresses: stored.addresses,
            failure_domain: vm.details.zone.clone(),
            interruptible: vm.details.market.as_ref().map(|market| market == "spot"),
            vm,
        }
    }
}

impl AsRef<VmStatus> for VmdriverMachineStatus {
    fn as_ref(&self) -> &VmStatus {
        &self.vm
    }
}
