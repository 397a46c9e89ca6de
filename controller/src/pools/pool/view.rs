//! A pool and its machines at one moment, and what is to be done.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use vmdriver::{
    Error,
    status::{
        self, Condition, ConditionStatus, MachineStatus, Member, Moment, PoolControls, PoolStatus,
        Rules,
    },
};

use super::{
    images::{self, Newest},
    memory::Uids,
    plan::{self, Goal, Plan, Repair, Standing},
    standing::{Comparison, Reach, Template},
};
use crate::{
    pools::api::{Machine, MachinePool, MachineSpec, PoolImages},
    runtime::{
        api_server::is_deleting,
        clock::{after, between, in_whole_seconds},
        patch::has_finalizer,
    },
    vm::{
        lifecycle::{Services, VmOwner},
        notices::Urgency,
    },
};

/// How long a restored pool waits for its machines to be restored too, before it makes new ones.
const RESTORE_GRACE: Duration = Duration::from_mins(1);
/// How many machines may be made or deleted ahead of their own reconciles. With more, they would only
/// wait for the driver, and each write a status to say so.
const BACKLOG: usize = 100;
const RECHECK_REACH: Duration = Duration::from_secs(30);

pub struct View {
    pub pool: MachinePool,
    /// Those that it owns, and those that it is about to adopt.
    pub machines: Vec<Arc<Machine>>,
    /// Those that it owns, but whose label someone has removed.
    pub strays: Vec<Arc<Machine>>,
    pub newest: Option<Newest>,
    pub images: Option<PoolImages>,
    /// The spec of a new machine: the template's, with the pinned images.
    pub machine_spec: MachineSpec,
    /// Whether the notices of the template's account are watched, if that is known yet.
    pub notice_watch: Option<Result<(), Error>>,
    /// In the order of `machines`.
    pub comparisons: Vec<Comparison>,
    pub summary: PoolStatus,
    pub plan: Plan,
    pub awaits_machines_until: Option<Timestamp>,
    pub moment: Moment,
}

impl View {
    pub fn new(
        services: &Services,
        replace_after: Duration,
        pool: MachinePool,
        mut machines: Vec<Arc<Machine>>,
        newest: Option<Newest>,
    ) -> Self {
        let now = services.server.clock.now();
        let moment =
            Moment { generation: pool.metadata.generation.unwrap_or_default(), ..Moment::at(now) };
        let strays = machines.extract_if(.., |machine| pool.has_lost(machine)).collect();
        machines.retain(|machine| pool.owns(machine) || pool.may_adopt(machine));
        let awaits_machines_until = restore_grace_end(&pool, &machines, now);
        let newest = newest.filter(|newest| newest.is_for(&pool));
        let may_start = awaits_machines_until.is_none() && !pool.spec.paused;
        let images = images::pin(&pool, &machines, newest.as_ref(), may_start);
        let mut machine_spec = pool.spec.template.spec.clone();
        if let Some(images) = &images {
            machine_spec.pinned_images = images.pinned.clone();
        }
        let account = pool.account();
        let notice_watch = match services.vms.notice_failure(&account) {
            Some(error) => Some(Err(error)),
            None => services.vms.watches_notices(&account).then_some(Ok(())),
        };
        let template = Template::of(&pool, &machine_spec, services, now);
        let comparisons: Vec<_> =
            machines.iter().map(|machine| template.compare(machine)).collect();
        let mut view = Self {
            pool,
            machines,
            strays,
            newest,
            images,
            machine_spec,
            notice_watch,
            comparisons,
            summary: PoolStatus::default(),
            plan: Plan::default(),
            awaits_machines_until,
            moment,
        };
        if view.awaits_images() {
            view.comparisons.iter_mut().for_each(Comparison::reserve_judgement);
        }
        view.summary = view.sum_up(&services.rules);
        view.plan = plan::plan(&view.goal(replace_after), &view.standings(), now);
        view.restrain_plan();
        view
    }

    pub fn has_work(&self) -> bool {
        !self.plan.is_empty()
            || !self.strays.is_empty()
            || self.adoptees().next().is_some()
            || self.is_finished()
    }

    pub fn is_finished(&self) -> bool {
        is_deleting(&self.pool) && self.machines.is_empty() && self.strays.is_empty()
    }

    /// Whether it has yet to learn which image its template stands for.
    pub fn awaits_images(&self) -> bool {
        !is_deleting(&self.pool) && self.images.as_ref().is_some_and(|it| it.pinned.is_empty())
    }

    pub fn adoptees(&self) -> impl Iterator<Item = &Arc<Machine>> {
        self.machines.iter().filter(|machine| !self.pool.owns(machine))
    }

    pub fn active_uids(&self) -> Uids {
        self.machines.iter().filter(|it| !is_deleting(&***it)).filter_map(|it| it.uid()).collect()
    }

    /// Why the template's credentials cannot be tried on machines that have others.
    pub fn template_failure(&self) -> Option<&Error> {
        self.comparisons.iter().find_map(|it| match &it.reach {
            Reach::Failed(error) => Some(error),
            _ => None,
        })
    }

    pub fn look_again_in(&self) -> Option<Duration> {
        let due = [self.plan.look_again_at, self.awaits_machines_until].into_iter().flatten();
        let undecided = self.comparisons.iter().any(|it| matches!(it.reach, Reach::Later));
        due.map(|at| between(self.moment.now, at)).chain(undecided.then_some(RECHECK_REACH)).min()
    }

    fn sum_up(&self, rules: &Rules) -> PoolStatus {
        let (pool, blank) = (&self.pool, MachineStatus::default());
        let (mut members, mut held) = (Vec::new(), Vec::new());
        for (machine, Comparison { standing, .. }) in self.machines.iter().zip(&self.comparisons) {
            let name = machine.metadata.name.as_deref().unwrap_or_default();
            let status = machine.core().unwrap_or(&blank);
            members.push(Member {
                name,
                status,
                up_to_date: !standing.outdated,
                deleting: standing.deleting,
            });
            held.extend(standing.held.then_some(name));
        }
        let mut controls = PoolControls::default();
        (controls.deleting, controls.paused, controls.held) =
            (is_deleting(pool), pool.spec.paused, &held);
        controls.max_unhealthy = pool
            .spec
            .template
            .spec
            .node_unhealthy_timeout()
            .map(|_| self.hundredths(&pool.spec.max_unhealthy) / 100);
        let max_unavailable = self.hundredths(&pool.spec.max_unavailable) / 100;
        let counts = status::Pool { desired: pool.desired(), max_unavailable, members: &members };
        let previous = pool.status.clone().unwrap_or_default();
        let mut summary = rules.controlled_pool(&previous.core, counts, controls, self.moment);
        // No machine counts as outdated for now, which must not read as the end of a rollout.
        let is_rollout =
            |it: &&Condition| it.kind == "RollingOut" && it.status == ConditionStatus::True;
        let rollout = previous.core.conditions.iter().find(is_rollout);
        if let Some(rollout) = rollout.filter(|_| self.awaits_images()) {
            summary.updated_replicas = summary.updated_replicas.min(previous.core.updated_replicas);
            let shown = summary.conditions.iter_mut().filter(|it| it.kind == rollout.kind);
            shown.for_each(|condition| condition.clone_from(rollout));
        }
        summary
    }

    fn standings(&self) -> Vec<Standing> {
        let mut zones = HashMap::new();
        let mut standings = Vec::new();
        for (machine, comparison) in self.machines.iter().zip(&self.comparisons) {
            let next = zones.len();
            let zone = *zones.entry(machine.vm_status().and_then(|it| it.zone())).or_insert(next);
            standings.push(Standing { zone, ..comparison.standing });
        }
        standings
    }

    fn goal(&self, replace_after: Duration) -> Goal {
        let spec = &self.pool.spec;
        let allowed_since = self.summary.repair_allowed_since();
        Goal {
            desired: self.pool.desired() as usize,
            max_surge: self.hundredths(&spec.max_surge).div_ceil(100) as usize,
            max_unavailable: (self.hundredths(&spec.max_unavailable) / 100) as usize,
            replace_after,
            repair: spec
                .template
                .spec
                .node_unhealthy_timeout()
                .map(|timeout| Repair { timeout, allowed_since }),
            backoff: self.pool.status.as_ref().and_then(|status| status.backoff),
        }
    }

    /// Takes out of the plan what must not be done, or not yet.
    fn restrain_plan(&mut self) {
        let deleting = is_deleting(&self.pool);
        // With `--cascade=orphan`, the garbage collector is about to set the machines free.
        let orphaning = deleting && self.pool.finalizers().iter().any(|name| name == "orphan");
        if orphaning || (self.pool.spec.paused && !deleting) {
            let backoff = self.pool.status.as_ref().and_then(|status| status.backoff);
            self.plan = Plan { backoff, ..Plan::default() };
            return;
        }
        if self.awaits_images() {
            self.spare_what_cannot_be_replaced();
        }
        let count =
            |counts: fn(&Machine) -> bool| self.machines.iter().filter(|it| counts(it)).count();
        let unstarted = count(|machine| machine.status.is_none() && !is_deleting(machine));
        let unnoticed = count(|machine| {
            is_deleting(machine)
                && has_finalizer(machine)
                && !machine.core().is_some_and(|it| it.deleting)
        });
        // A machine that is not known yet would look like the least useful one, and go first.
        let choice_is_blind = !deleting
            && (self.comparisons.iter().any(|it| matches!(it.reach, Reach::Pending))
                || self.machines.iter().any(|machine| self.is_unexamined(machine)));

        let room = if self.awaits_machines_until.is_some() || self.awaits_images() {
            0
        } else {
            BACKLOG.saturating_sub(unstarted)
        };
        self.plan.create = self.plan.create.min(room);
        self.plan.delete.truncate(if choice_is_blind {
            0
        } else {
            BACKLOG.saturating_sub(unnoticed)
        });
        self.plan.amend.truncate(BACKLOG);
    }

    /// With no image there can be no successor, so only surplus machines go, and those that AWS is
    /// about to end anyway.
    fn spare_what_cannot_be_replaced(&mut self) {
        let standings = Vec::from_iter(self.comparisons.iter().map(|it| it.standing));
        let in_service = standings.iter().filter(|it| !it.deleting && !it.outdated).count();
        self.plan.replace.retain(|&index| standings[index].ending == Some(Urgency::Now));
        let surplus =
            in_service.saturating_sub(self.pool.desired() as usize + self.plan.replace.len());
        self.plan.delete.truncate(surplus);
        self.plan.backoff = self.pool.status.as_ref().and_then(|status| status.backoff);
        self.plan.next_replacement = None;
    }

    /// Whether the machine has come from elsewhere, and its VM and Node have yet to be looked for.
    fn is_unexamined(&self, machine: &Machine) -> bool {
        !is_deleting(machine)
            && match machine.core() {
                None => !self.pool.made(machine),
                Some(core) => {
                    core.was_lost() && core.last_failure.is_none() && core.provider_id.is_none()
                }
            }
    }

    /// A number of machines, or a percentage of the desired ones, in hundredths of a machine.
    fn hundredths(&self, amount: &IntOrString) -> u32 {
        match amount {
            IntOrString::Int(count) => count.unsigned_abs().saturating_mul(100),
            IntOrString::String(share) => {
                self.pool.desired().saturating_mul(share.trim_end_matches('%').parse().unwrap_or(0))
            }
        }
    }
}

/// Only a pool that comes from a backup has the finalizer before it has a status.
fn restore_grace_end(
    pool: &MachinePool,
    machines: &[Arc<Machine>],
    now: Timestamp,
) -> Option<Timestamp> {
    let end = match &pool.status {
        None => has_finalizer(pool).then(|| in_whole_seconds(after(now, RESTORE_GRACE))),
        Some(status) => status.awaits_machines_until,
    };
    let active = machines.iter().filter(|it| !is_deleting(&***it)).count();
    end.filter(|&end| {
        now < end && between(now, end) <= RESTORE_GRACE && active < pool.desired() as usize
    })
}
