//! VMs that this controller made and that no Machine accounts for.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use tokio::time::{Instant, sleep};
use tracing::warn;
use vmdriver::v1;

use super::{api::Machine, drain::Drainer};
use crate::{
    runtime::{api_server::brief, cache::Cache, events::Event},
    vm::lifecycle::Services,
};

/// Often enough to keep the event from expiring.
const REMIND: Duration = Duration::from_mins(5);

pub struct Orphans {
    pub services: Arc<Services>,
    pub machines: Cache<Machine>,
    pub drainer: Arc<Drainer>,
    /// How old a VM must be to count as an orphan.
    pub age: Duration,
    /// Whether orphans are terminated, rather than only reported.
    pub delete: bool,
    /// An orphan has no object of its own, so its events are about this one.
    pub lease: ObjectReference,
}

impl Orphans {
    pub async fn run(self) {
        let (server, age) = (&self.services.server, self.age);
        let mut reported = HashMap::<String, (Event, Instant)>::new();
        loop {
            sleep(age.min(Duration::from_mins(1))).await;
            let now = server.clock.now();
            let machines = self.machines.all();
            // By id as well as by name, since anyone can change a VM's Name tag.
            let held: HashSet<_> =
                machines.iter().filter_map(|machine| machine.provider_id()).collect();
            let mut suspects = self.services.vms.select(|vm| !held.contains(&vm.provider_id));
            suspects.retain(|_, (key, _, vm)| {
                is_orphan(vm, self.machines.get(key).as_deref(), age, now)
            });
            reported.retain(|id, (_, at)| suspects.contains_key(id) || at.elapsed() < 2 * REMIND);

            for (id, (key, scope, vm)) in suspects {
                let earlier = reported.get(&id);
                if !self.delete && earlier.is_some_and(|(_, at)| at.elapsed() < REMIND) {
                    continue;
                }
                // The cache alone is not enough to condemn a VM.
                match server.api::<Machine>(&key.namespace).get_opt(&vm.name).await {
                    Ok(machine) if is_orphan(&vm, machine.as_ref(), age, now) => {}
                    Ok(_) => continue,
                    Err(error) => {
                        warn!(
                            provider_id = id,
                            "cannot tell if it is an orphan: {}",
                            brief(&error)
                        );
                        continue;
                    }
                }
                let mut event = self.deal_with(scope, vm).await;
                event.first_seen = Some(now);
                if let Some((earlier, _)) =
                    earlier.filter(|(earlier, _)| earlier.note == event.note)
                {
                    event = Event { count: earlier.count.saturating_add(1), ..earlier.clone() };
                }
                event.clone().publish(server, self.lease.clone()).await;
                reported.insert(id, (event, Instant::now()));
            }
        }
    }

    async fn deal_with(&self, scope: v1::Scope, vm: v1::Vm) -> Event {
        let orphan = format!("The VM {} ({}) belongs to no Machine", vm.provider_id, vm.name);
        if !self.delete {
            let note = format!("{orphan}. Delete it, or run the controller with --delete-orphans.");
            return Event::warning("OrphanedVm", "Get", note);
        }
        if let Err(wait) = self.drainer.drain_orphan(&vm).await {
            let note =
                format!("{orphan}, and is deleted once its Node is drained: {}", wait.message);
            return Event::warning("OrphanedVm", "Delete", note);
        }
        let (scope, name, provider_id) = (Some(scope), vm.name, vm.provider_id);
        let request = v1::DeleteVmRequest { scope, name, provider_id, ..Default::default() };
        match self.services.driver.delete_vm(request).await {
            Ok(_) => {
                Event::normal("OrphanDeleted", "Delete", format!("{orphan}, and was deleted."))
            }
            Err(error) => Event::warning(
                "OrphanedVm",
                "Delete",
                format!("{orphan}, and cannot be deleted: {error}"),
            ),
        }
    }
}

/// `machine` is the one with the VM's name. While it has no provider id, it may yet adopt the VM.
fn is_orphan(vm: &v1::Vm, machine: Option<&Machine>, age: Duration, now: Timestamp) -> bool {
    let cutoff = now.as_second().saturating_sub_unsigned(age.as_secs());
    let has_another =
        |machine: &Machine| machine.provider_id().is_some_and(|id| id != vm.provider_id);
    vm.state().is_live()
        && !vm.name.is_empty()
        && vm.launch_time.is_some_and(|launched| launched.seconds <= cutoff)
        && machine.is_none_or(has_another)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_old_live_vm_that_no_machine_can_claim_is_an_orphan() {
        let mut vm = v1::Vm { name: "a".into(), provider_id: "i-1".into(), ..v1::Vm::default() };
        vm.set_state(v1::VmState::Running);
        vm.launch_time = Some(std::time::UNIX_EPOCH.into());
        let orphan = |vm: &v1::Vm, machine_has: Option<Option<&str>>, now| {
            let machine = machine_has.map(|id| {
                let mut machine = Machine::new("a", Default::default());
                machine.status.get_or_insert_default().vm.core.provider_id = id.map(str::to_owned);
                machine
            });
            let now = Timestamp::from_second(now).unwrap();
            is_orphan(vm, machine.as_ref(), Duration::from_secs(600), now)
        };
        assert!(orphan(&vm, None, 600));
        assert!(orphan(&vm, Some(Some("i-2")), 600));
        assert!(!orphan(&vm, None, 599));
        assert!(!orphan(&vm, Some(None), 600));
        assert!(!orphan(&vm, Some(Some("i-1")), 600));
        vm.set_state(v1::VmState::Terminating);
        assert!(!orphan(&vm, None, 600));
    }
}
