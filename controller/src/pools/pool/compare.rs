//! Compares a machine with its pool's template.

use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use vmdriver::{ControllerReason, Error, Reason, status::MachineStatus, v1};

use super::facts::{Fault, MachineFacts};
use crate::{
    pools::api::{DELETE_FIRST_ANNOTATION, Machine, MachinePool, MachineSpec, Wanted},
    runtime::{api_server::is_deleting, clock::between},
    vm::{
        lifecycle::{Services, StoredVm, VmOwner},
        secrets::Account,
        watch::Lookup,
    },
};

/// A younger VM may be missing from a listing only because EC2 still hides it.
const SURELY_VISIBLE: Duration = Duration::from_mins(5);

/// A pool's template, with what is worked out from it once for all machines.
pub struct Template<'a> {
    services: &'a Services,
    pool: &'a MachinePool,
    /// With the pool's pinned images.
    spec: &'a MachineSpec,
    /// `None` if the template cannot be read, and so allows no VM.
    wanted: Option<Wanted<'a>>,
    account: Account,
    scope: Result<v1::Scope, Error>,
    now: Timestamp,
}

pub struct Comparison {
    pub facts: MachineFacts,
    /// The spec that the machine should have, if it has another.
    pub amended: Option<MachineSpec>,
    pub reach: Reach,
}

impl Comparison {
    /// Treats the machine as up to date. This is for a template whose image is not known yet, and
    /// which may therefore turn out to allow the machine.
    pub fn assume_current(&mut self) {
        // A held machine that was set aside must not come to count again, and crowd out another.
        self.facts.outdated &= self.facts.held;
        (self.facts.differs, self.amended) = (false, None);
    }
}

/// Whether the template's region and credentials lead to a machine's VM.
pub enum Reach {
    Yes,
    /// The VM is in another account or region.
    No,
    /// The watch of the template's account has no listing yet.
    Pending,
    /// The VM is not listed, but is so new that EC2 may still hide it.
    Later,
    /// The template's credentials cannot be used.
    Failed(Error),
}

impl<'a> Template<'a> {
    pub fn of(
        pool: &'a MachinePool,
        spec: &'a MachineSpec,
        services: &'a Services,
        now: Timestamp,
    ) -> Self {
        let account = pool.account();
        Self {
            services,
            pool,
            spec,
            wanted: spec.wanted().ok(),
            scope: services.secrets.scope(&account),
            account,
            now,
        }
    }

    pub fn compare(&self, machine: &Machine) -> Comparison {
        let (core, stored) = (machine.core(), machine.stored_vm());
        let made = machine.creation_timestamp().map(|time| time.0).unwrap_or_default();
        // A restored object is younger than its VM.
        let created = stored.as_ref().map_or(made, |vm| vm.provisioned_at.min(made));
        let provider_id = machine.provider_id();
        let moves = machine.account() != self.account;

        let (outdated, reach) = match &provider_id {
            Some(id) => {
                let reach = if moves { self.reach(machine, id, created) } else { Reach::Yes };
                let outdated = !self.launched(machine, stored.as_ref())
                    || matches!(reach, Reach::No)
                    || machine.spec.lacks_evicting_taint_of(self.spec);
                (outdated, reach)
            }
            // An unanswered create may have launched a VM, which only the machine's own region and
            // credentials can find.
            None => (moves && core.is_some_and(|status| !status.creates.is_empty()), Reach::Yes),
        };
        let template = self.spec;
        let amended = match provider_id {
            _ if machine.spec == *template => None,
            // Until the VM is recorded in the annotation, only the spec says what was launched.
            Some(_) if stored.is_none() => None,
            Some(_) => Some(amend_with_vm(machine, template, outdated, &reach)),
            None if moves && (outdated || core.is_none_or(|it| it.pending_create.is_some())) => {
                None
            }
            None => Some(template.clone()),
        };
        let amended = amended.filter(|spec| *spec != machine.spec);

        let failure = core.and_then(|status| status.last_failure.as_ref());
        let interrupted = failure.is_some_and(|failure| failure.code == "TRANSIENT");
        let facts = MachineFacts {
            created,
            deleting: is_deleting(machine),
            outdated,
            aged_at: self.pool.max_age_time(machine).filter(|&time| time <= self.now),
            named: self.pool.is_removing(machine),
            differs: amended.is_some(),
            has_vm: provider_id.is_some(),
            vm_is_terminated: machine.vm_is_terminated(),
            ready: core.is_some_and(MachineStatus::is_ready),
            joined: core.and_then(|status| status.joined_at),
            fault: fault(machine, interrupted),
            interrupted,
            held: machine.is_held() && !is_deleting(self.pool),
            goes_first: machine.is_marked(DELETE_FIRST_ANNOTATION),
            ends_at: ends_at(machine, self.now),
            ..MachineFacts::default()
        };
        Comparison { facts, amended, reach }
    }

    /// Whether the machine's VM is the one that the template asks for.
    fn launched(&self, machine: &Machine, stored: Option<&StoredVm>) -> bool {
        // A booting machine's status does not say so yet. Hashing the spec for each of them in each
        // reconcile would be most of the cost of a large scale-up.
        let has_only_had_the_template = machine.metadata.generation == Some(1)
            && self.pool.made(machine)
            && machine.spec == *self.spec;
        let is_known =
            has_only_had_the_template && stored.is_some_and(|vm| vm.launched_from.is_some());
        self.wanted.as_ref().is_some_and(|wanted| is_known || machine.has_vm_of(wanted))
    }

    fn reach(&self, machine: &Machine, provider_id: &str, created: Timestamp) -> Reach {
        let region = self.account.region.trim();
        if !region.is_empty() {
            // A zone's name is its region's, and then a letter or a hyphen.
            let zone = provider_id.trim_start_matches("aws:///").strip_prefix(region);
            if zone.is_none_or(|rest| rest.starts_with(|c: char| c.is_ascii_digit())) {
                return Reach::No;
            }
            if machine.spec.credentials_secret() == self.account.secret.as_deref() {
                return Reach::Yes;
            }
        }
        let lookup = self
            .scope
            .as_ref()
            .map(|scope| self.services.vms.look_up(&self.account, scope, provider_id));
        match lookup {
            Ok(Lookup::Found(_)) => Reach::Yes,
            Ok(Lookup::Missing) if between(created, self.now) >= SURELY_VISIBLE => Reach::No,
            Ok(Lookup::Missing) => Reach::Later,
            Ok(Lookup::NoNews) => Reach::Pending,
            Ok(Lookup::Failed(error)) => Reach::Failed(error),
            Err(error) => Reach::Failed(error.clone()),
        }
    }
}

/// `interrupted` says whether AWS caused the machine's failure.
fn fault(machine: &Machine, interrupted: bool) -> Option<(Fault, Timestamp)> {
    let status = machine.core()?;
    let failure = status.last_failure.as_ref()?;
    let stopped_by_someone = machine.vm_is_stopped() && !interrupted;
    let fault = if stopped_by_someone || status.unhealthy_since().is_some() {
        Fault::Unhealthy
    } else if failure.reason == ControllerReason::NodeStartupTimeout {
        Fault::NeverJoined
    } else if status.needs_replacement() {
        Fault::VmLost
    } else {
        return None;
    };
    Some((fault, failure.first_seen))
}

/// A spot interruption leaves no time to wait for a replacement, whatever time it names.
fn ends_at(machine: &Machine, now: Timestamp) -> Option<Timestamp> {
    let (_, notice) = machine.vm_status()?.ending(now)?;
    let is_spot = notice.reason == Reason::SpotInterruptionAnnounced.as_str();
    Some(if is_spot { now } else { notice.not_before.unwrap_or(now) })
}

/// The spec that a machine with a VM should have.
fn amend_with_vm(
    machine: &Machine,
    template: &MachineSpec,
    outdated: bool,
    reach: &Reach,
) -> MachineSpec {
    // The template's labels and taints are meant for the Nodes that will stay.
    let is_on_its_way_out = outdated || is_deleting(machine);
    // Until the keys of its tags are on record, only its own spec says which ones to remove later.
    let may_take_template = !is_on_its_way_out && machine.has_recorded_tags();
    let base = if may_take_template { template } else { &machine.spec };
    // Every machine takes credentials that reach its VM: its old ones may be revoked before that ends.
    let credentials = if matches!(reach, Reach::Yes) { template } else { &machine.spec };
    MachineSpec {
        // The schema forbids a change of region once there is a VM.
        region: machine.spec.region.clone(),
        credentials_secret_ref: credentials.credentials_secret_ref.clone(),
        ..base.clone()
    }
}
