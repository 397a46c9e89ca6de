//! A pool's size, and the one write that removes chosen machines from it.

use std::{collections::BTreeSet, sync::Arc};

use kube::ResourceExt;
use serde_json::{Value, json};
use vmdriver::status::MachineStatus;

use super::{
    machine::{HOLD_ANNOTATION, Machine},
    pool::MachinePool,
};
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
        let spec = &self.spec;
        let [replicas, min, max] = [spec.replicas, spec.min_replicas, spec.max_replicas]
            .map(|count| count.map(i32::unsigned_abs));
        let earlier = self.status.as_ref().and_then(|status| status.desired_replicas);
        let size = replicas.or(earlier).or(min).unwrap_or(1);
        size.min(max.unwrap_or(u32::MAX)).max(min.unwrap_or(0))
    }

    /// Whether `spec.removeMachines` names the machine.
    pub fn is_removing(&self, machine: &Machine) -> bool {
        machine.metadata.name.as_ref().is_some_and(|name| self.spec.remove_machines.contains(name))
    }

    /// The merge patch that removes the machines with these `names`, and lowers the size by as many.
    /// Send it with this pool's version. `members` are all of the pool's machines.
    ///
    /// A machine that is already leaving or gone does not lower the size again, so a repeat changes
    /// nothing. Nor does the size fall below the number of ready machines that stay: during a rollout
    /// the pool has more machines than its size, and removing an extra one must not cost another.
    pub fn removal_patch(&self, names: &[&str], members: &[Arc<Machine>]) -> Value {
        let mut removed: BTreeSet<String> = self.spec.remove_machines.clone();
        let (mut leaving, mut ready) = (0, 0);
        for machine in members {
            if is_deleting(&**machine) || self.is_removing(machine) {
                continue;
            }
            if names.contains(&machine.name_any().as_str()) {
                removed.insert(machine.name_any());
                leaving += 1;
            } else if machine.core().is_some_and(MachineStatus::is_ready)
                && !machine.is_marked(HOLD_ANNOTATION)
            {
                ready += 1;
            }
        }
        let replicas = self.size().saturating_sub(leaving).max(ready).min(self.size());
        let removed = (!removed.is_empty()).then_some(removed);
        json!({ "spec": { "replicas": replicas, "removeMachines": removed } })
    }
}
