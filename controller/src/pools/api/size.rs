//! A pool's size, and the one write that removes chosen machines from it.

use std::{collections::BTreeSet, sync::Arc};

use kube::ResourceExt;
use serde_json::{Value, json};
use vmdriver::status::MachineStatus;

use super::{machine::Machine, pool::MachinePool};
use crate::runtime::api_server::is_deleting;

impl MachinePool {
    /// How many machines it should have now.
    pub fn desired(&self) -> u32 {
        if is_deleting(self) { 0 } else { self.size() }
    }

    /// What `spec.replicas` should say: its value, within `minReplicas` and `maxReplicas`.
    ///
    /// `kubectl apply` removes the field once the manifest no longer has it. That is how a pool is
    /// handed over to an autoscaler, so it keeps the size that it had.
    pub fn size(&self) -> u32 {
        let min = self.spec.min_replicas.map(i32::unsigned_abs);
        self.within_limits(self.stated_size().or(min).unwrap_or(1))
    }

    /// The larger size that the pool needs so as not to delete the machines that it has found, if its
    /// size is not a person's choice. `members` are those that it owns or is about to adopt.
    ///
    /// A manifest for an autoscaler has no `replicas`. When it is applied again, as after a restore, the
    /// pool would otherwise adopt its former machines and then shrink to its minimum.
    pub fn size_to_keep(&self, members: &[Arc<Machine>]) -> Option<u32> {
        let adopts = members.iter().any(|machine| !self.owns(machine));
        let is_autoscaled = self.spec.max_replicas.is_some();
        let follows_members = self.stated_size().is_none() || (is_autoscaled && adopts);
        if !follows_members || is_deleting(self) {
            return None;
        }
        let staying = members.iter().filter(|machine| !self.is_losing(machine)).count();
        let size = self.within_limits(staying.try_into().unwrap_or(u32::MAX));
        (size > self.size()).then_some(size)
    }

    /// `replicas`, or else the size that the pool had while it had that field.
    fn stated_size(&self) -> Option<u32> {
        let earlier = self.status.as_ref().and_then(|status| status.desired_replicas);
        self.spec.replicas.map(i32::unsigned_abs).or(earlier)
    }

    fn within_limits(&self, size: u32) -> u32 {
        let min = self.spec.min_replicas.map_or(0, i32::unsigned_abs);
        let max = self.spec.max_replicas.map_or(u32::MAX, i32::unsigned_abs);
        size.min(max).max(min)
    }

    /// Whether the machine with this name is held, and no longer counts towards the size.
    pub fn has_set_aside(&self, name: &str) -> bool {
        self.status.as_ref().is_some_and(|status| status.set_aside_machines.contains(name))
    }

    /// Whether the machine is being deleted, or is about to be since `removeMachines` names it.
    pub fn is_losing(&self, machine: &Machine) -> bool {
        is_deleting(machine) || self.is_removing(machine)
    }

    /// Whether `spec.removeMachines` names the machine.
    pub fn is_removing(&self, machine: &Machine) -> bool {
        machine.metadata.name.as_ref().is_some_and(|name| self.spec.remove_machines.contains(name))
    }

    /// The merge patch that removes the machines with these `names`, and lowers the size by as many
    /// and by `unmade`, a number of machines that the pool has yet to make. Send it with this pool's
    /// version. `members` are all of the pool's machines.
    ///
    /// A machine that is already leaving or gone does not lower the size again, so a repeat changes
    /// nothing. Nor does the size fall below the number of ready machines that stay: during a rollout
    /// the pool has more machines than its size, and removing an extra one must not cost another.
    pub fn removal_patch(
        &self,
        names: &[String],
        unmade: usize,
        members: &[Arc<Machine>],
    ) -> Value {
        let mut removed: BTreeSet<String> = self.spec.remove_machines.clone();
        let (mut leaving, mut ready) = (0, 0);
        for machine in members {
            if self.is_losing(machine) {
                continue;
            }
            if names.contains(&machine.name_any()) {
                removed.insert(machine.name_any());
                leaving += 1;
            } else if machine.core().is_some_and(MachineStatus::is_ready) && !machine.is_held() {
                ready += 1;
            }
        }
        let size = self.size() as usize;
        let replicas = size.saturating_sub(leaving).max(ready).min(size).saturating_sub(unmade);
        let removed = (!removed.is_empty()).then_some(removed);
        json!({ "spec": { "replicas": replicas, "removeMachines": removed } })
    }
}
