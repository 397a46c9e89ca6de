//! Takes out of a pool's plan what must not be done, or not yet.

use kube::ResourceExt;
use vmdriver::status::{MachineStatus, Retry};

use super::{compare::Reach, plan::Plan, view::View};
use crate::{
    pools::{api::Machine, gate::Cause},
    runtime::{api_server::is_deleting, patch::has_finalizer},
};

/// How many machines may be made or deleted ahead of their own reconciles. With more, they would only
/// wait for the driver, and each write a status to say so.
const BACKLOG: usize = 100;
/// How many may be made ahead once the template has launched a VM. They then launch in large batches.
const PROVEN_BACKLOG: usize = 250;

impl View {
    pub(super) fn limit_plan(&mut self) {
        let deleting = is_deleting(&self.pool);
        // With `--cascade=orphan`, the garbage collector is about to set the machines free.
        let orphaning = deleting && self.pool.finalizers().iter().any(|name| name == "orphan");
        if orphaning || (self.pool.spec.paused && !deleting) {
            self.plan = Plan { backoff: self.retry.backoff, ..Plan::default() };
            return;
        }
        if self.awaits_images() {
            self.keep_what_cannot_be_replaced();
        }
        let count = |counts: &dyn Fn(&Machine) -> bool| {
            self.machines.iter().filter(|it| counts(it)).count()
        };
        // So that a mistake in a large pool's template stays small, a machine with no VM also counts if
        // it is refused for good, or if no other has launched from the template.
        let is_proven = self.comparisons.iter().any(|it| it.facts.has_vm && !it.facts.outdated);
        let is_unstarted = |machine: &Machine| match machine.core() {
            Some(core) => core.provider_id.is_none() && (!is_proven || fails_permanently(core)),
            None => true,
        };
        let unstarted = count(&|machine| !is_deleting(machine) && is_unstarted(machine));
        let unnoticed = count(&|machine| {
            is_deleting(machine)
                && has_finalizer(machine)
                && !machine.core().is_some_and(|it| it.deleting)
        });
        // A machine that is not known yet would look like the least useful one, and go first.
        let has_unknown_machine = !deleting
            && (self.comparisons.iter().any(|it| matches!(it.reach, Reach::Pending))
                || self.machines.iter().any(|machine| self.is_not_looked_up(machine)));

        let may_create = if self.awaits_machines_until.is_some() || self.awaits_images() {
            0
        } else {
            let backlog = if is_proven { PROVEN_BACKLOG } else { BACKLOG };
            backlog.saturating_sub(unstarted)
        };
        self.plan.create = self.plan.create.min(may_create);
        self.plan.delete.truncate(if has_unknown_machine {
            0
        } else {
            BACKLOG.saturating_sub(unnoticed)
        });
        self.plan.remove.truncate(BACKLOG.saturating_sub(unnoticed));
        self.plan.amend.truncate(BACKLOG);
    }

    /// With no image there can be no replacement, so only surplus machines go, and those that AWS is
    /// about to end anyway.
    fn keep_what_cannot_be_replaced(&mut self) {
        let facts = self.facts();
        let in_service =
            facts.iter().filter(|it| !it.deleting && !it.outdated && !it.named).count();
        let is_announced = |index: usize| facts[index].ends_at.is_some();
        self.plan.replace.retain(|&(index, cause)| cause == Cause::VmEnding && is_announced(index));
        let surplus =
            in_service.saturating_sub(self.pool.desired() as usize + self.plan.replace.len());
        self.plan.delete.truncate(surplus);
        self.plan.backoff = self.retry.backoff;
        self.plan.next_replacement = None;
    }

    /// Whether the machine has come from elsewhere, and its VM and Node have yet to be looked for.
    fn is_not_looked_up(&self, machine: &Machine) -> bool {
        !is_deleting(machine)
            && match machine.core() {
                None => !self.pool.made(machine),
                Some(core) => {
                    core.was_lost() && core.last_failure.is_none() && core.provider_id.is_none()
                }
            }
    }
}

fn fails_permanently(status: &MachineStatus) -> bool {
    status.last_failure.as_ref().is_some_and(|failure| failure.retry == Retry::Permanent)
}
