//! A pool and its machines at one moment, and what is to be done.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use kube::ResourceExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;
use vmdriver::{
    ControllerReason, Error,
    status::{
        self, Condition, ConditionStatus, MachineStatus, Member, Moment, PoolControls, PoolStatus,
        Rules,
    },
};

use super::{
    compare::{Comparison, Reach, Template},
    facts::MachineFacts,
    images::{self, Newest},
    memory::Uids,
    plan::{self, Goal, Plan},
    retry::RetryState,
};
use crate::{
    pools::{
        api::{Machine, MachinePool, MachineSpec, PoolImages, REPAIR_ALLOWED},
        gate::Health,
        health,
        join_tokens::JoinTokens,
        nodes::{NodeList, NodeReader},
    },
    runtime::{
        api_server::{Key, is_deleting},
        cache::Cache,
        clock::{after, between, in_whole_seconds},
        patch::has_finalizer,
    },
    vm::lifecycle::{Services, VmOwner, ZoneFailure},
};

/// How long a restored pool waits for its machines to be restored too, before it makes new ones.
const RESTORE_GRACE: Duration = Duration::from_mins(1);
/// How often a pool looks again while it depends on something whose changes do not wake it.
pub const RECHECK: Duration = Duration::from_secs(30);
/// How long one count of the cluster's Nodes that shows no outage serves all pools.
const CALM_FOR: Duration = Duration::from_secs(1);

/// What a view is made from, besides the pool and its machines.
pub struct Sources {
    pub services: Arc<Services>,
    /// The machines of all pools.
    pub machines: Cache<Machine>,
    pub nodes: Arc<NodeReader>,
    pub join_tokens: Arc<JoinTokens>,
    pub replace_after: Duration,
    /// When a pool last counted the cluster's Nodes and found no outage.
    pub calm_at: Mutex<Option<Instant>>,
}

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
    /// Why new machines get no join token.
    pub join_token_failure: Option<Error>,
    /// The zones that new machines go to last.
    pub avoided_zones: Vec<ZoneFailure>,
    /// In the order of `machines`.
    pub comparisons: Vec<Comparison>,
    pub summary: PoolStatus,
    pub plan: Plan,
    pub awaits_machines_until: Option<Timestamp>,
    pub retry: RetryState,
    pub moment: Moment,
    health: Health,
    replace_after: Duration,
}

impl View {
    pub fn new(
        sources: &Sources,
        pool: MachinePool,
        mut machines: Vec<Arc<Machine>>,
        newest: Option<Newest>,
    ) -> Self {
        let services = &*sources.services;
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
        let retry = RetryState::of(&pool, &services.secrets, now);
        let mut avoided_zones = Vec::new();
        if machine_spec.choices().ok().flatten().is_some_and(|choices| choices.subnets.is_some()) {
            let group = machine_spec.group_in(&Key::of(&pool));
            avoided_zones =
                services.failing_zones.avoided(&group, &machines, retry.retried_at, now);
        }
        let mut view = Self {
            retry,
            avoided_zones,
            join_token_failure: sources.join_tokens.failure(&pool),
            health: Health::default(),
            replace_after: sources.replace_after,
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
            view.comparisons.iter_mut().for_each(Comparison::assume_current);
        }
        if view.depends_on_health() {
            view.read_cached_nodes(sources);
        }
        view.summary = view.sum_up(&services.rules);
        view.make_plan();
        view
    }

    /// If every pool in a rollout counted the cluster's Nodes in every reconcile, the cost would grow
    /// with the square of their number. So one with no faulty machine relies on a recent count. Before
    /// an outage could matter to a deletion, the Nodes are read afresh in any case.
    fn read_cached_nodes(&mut self, sources: &Sources) {
        let is_calm = sources.calm_at.lock().is_some_and(|at| at.elapsed() < CALM_FOR);
        if is_calm && self.comparisons.iter().all(|it| it.facts.fault.is_none()) {
            return;
        }
        self.read_nodes(sources, &sources.nodes.all_cached());
        *sources.calm_at.lock() = self.health.outage().is_none().then(Instant::now);
    }

    /// Takes the health of the pool, of the cluster and of each faulty machine's Node from `nodes`.
    pub fn read_nodes(&mut self, sources: &Sources, nodes: &NodeList) {
        self.health = health::assess(nodes, &sources.machines.all(), Some(&self.pool), None);
        for (machine, Comparison { facts, .. }) in self.machines.iter().zip(&mut self.comparisons) {
            if facts.fault.is_some() {
                let node = nodes.of(&machine.vm_identity()).into_iter().next();
                facts.node_is_ready = node.as_ref().is_some_and(|node| node.is_ready())
                    && !health::is_seen_stopped(&sources.services, machine);
                facts.node_changed_at = node.and_then(|node| node.changed_at(self.moment.now));
            }
        }
    }

    pub fn make_plan(&mut self) {
        self.plan = plan::plan(&self.goal(), &self.facts(), self.moment.now);
        self.limit_plan();
    }

    pub fn has_work(&self) -> bool {
        !self.plan.is_empty()
            || !self.strays.is_empty()
            || self.adoptees().next().is_some()
            || self.spec_patch().is_some()
            || self.is_finished()
    }

    /// The merge patch that makes `replicas` show the pool's size, and takes the machines that are
    /// gone out of `removeMachines`, if either is needed.
    pub fn spec_patch(&self) -> Option<Value> {
        let (spec, size) = (&self.pool.spec, self.pool.size());
        let mut left: BTreeSet<String> = spec.remove_machines.clone();
        if self.awaits_machines_until.is_none() {
            let named = self.machines.iter().filter(|machine| self.pool.is_removing(machine));
            left = named.map(|machine| machine.name_any()).collect();
        }
        let is_right =
            spec.replicas.map(i32::unsigned_abs) == Some(size) && left == spec.remove_machines;
        if is_right || is_deleting(&self.pool) {
            return None;
        }
        let left = (!left.is_empty()).then_some(left);
        Some(json!({ "spec": { "replicas": size, "removeMachines": left } }))
    }

    pub fn is_finished(&self) -> bool {
        is_deleting(&self.pool) && self.machines.is_empty() && self.strays.is_empty()
    }

    /// Whether the template's image has yet to be looked up.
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
        let due = due.chain(self.avoided_zones.iter().map(ZoneFailure::avoided_until));
        let ages = self.machines.iter().filter_map(|machine| self.pool.max_age_time(machine));
        let due = due.chain(ages.filter(|&time| time > self.moment.now));
        let undecided = self.comparisons.iter().any(|it| matches!(it.reach, Reach::Later));
        let recheck = (undecided || self.depends_on_health()).then_some(RECHECK);
        due.map(|at| between(self.moment.now, at)).chain(recheck).min()
    }

    /// Whether it has a machine to replace. If not, it is spared counting the cluster's Nodes.
    fn depends_on_health(&self) -> bool {
        self.comparisons.iter().any(|it| it.facts.fault.is_some() || it.facts.is_old())
    }

    fn sum_up(&self, rules: &Rules) -> PoolStatus {
        let (pool, blank) = (&self.pool, MachineStatus::default());
        let mut members = Vec::new();
        for (machine, Comparison { facts, .. }) in self.machines.iter().zip(&self.comparisons) {
            let name = machine.metadata.name.as_deref().unwrap_or_default();
            let status = machine.core().unwrap_or(&blank);
            members.push(Member {
                name,
                status,
                up_to_date: !facts.outdated && facts.aged_at.is_none(),
                deleting: facts.deleting,
            });
        }
        let mut controls = PoolControls::default();
        (controls.deleting, controls.paused) = (is_deleting(pool), pool.spec.paused);
        let max_unavailable = pool.max_unavailable().try_into().unwrap_or(u32::MAX);
        let counts = status::Pool { desired: pool.desired(), max_unavailable, members: &members };
        let previous = pool.status.clone().unwrap_or_default();
        let mut summary = rules.controlled_pool(&previous.core, counts, controls, self.moment);
        let earlier = |kind: &str| previous.core.conditions.iter().find(|it| it.kind == kind);

        // The status rules see only this pool's statuses. The gate's count also covers the cluster,
        // and the condition must show what the gate does.
        summary.conditions.extend(earlier(REPAIR_ALLOWED).cloned());
        let (allowed, reason, message) = match self.health.outage() {
            Some(outage) => (false, outage.reason, outage.message),
            None => {
                (true, ControllerReason::FewUnhealthy, "few Nodes are unhealthy, or none".into())
            }
        };
        Condition::new(REPAIR_ALLOWED, allowed, reason, message, self.moment)
            .set_in(&mut summary.conditions);

        // The status rules take every machine that is not up to date for one from an earlier template.
        let aged = self.comparisons.iter().filter(|it| it.facts.aged_at.is_some()).count();
        if aged > 0 && !self.comparisons.iter().any(|it| it.facts.outdated) {
            for condition in summary.conditions.iter_mut().filter(|it| it.kind == "RollingOut") {
                if condition.status == ConditionStatus::True {
                    condition.reason = ControllerReason::MaxAgeReached.to_string();
                    condition.message = format!("{aged} left that have reached maxAgeSeconds");
                }
            }
        }

        // While the image is unknown no machine counts as outdated, but the rollout has not ended.
        if self.awaits_images()
            && let Some(rollout) = earlier("RollingOut")
            && rollout.status == ConditionStatus::True
        {
            summary.updated_replicas = summary.updated_replicas.min(previous.core.updated_replicas);
            let shown = summary.conditions.iter_mut().filter(|it| it.kind == rollout.kind);
            shown.for_each(|condition| condition.clone_from(rollout));
        }
        summary
    }

    /// In the order of `machines`.
    pub fn facts(&self) -> Vec<MachineFacts> {
        let mut zones = HashMap::new();
        let mut facts = Vec::new();
        for (machine, comparison) in self.machines.iter().zip(&self.comparisons) {
            let next = zones.len();
            let zone = *zones.entry(machine.vm_status().and_then(|it| it.zone())).or_insert(next);
            facts.push(MachineFacts { zone, ..comparison.facts });
        }
        facts
    }

    fn goal(&self) -> Goal {
        Goal {
            desired: self.pool.desired() as usize,
            max_surge: self.pool.max_surge(),
            max_unavailable: self.pool.max_unavailable(),
            replace_after: self.replace_after,
            unhealthy_timeout: self.pool.spec.template.spec.node_unhealthy_timeout(),
            health: self.health,
            repair_allowed_since: self.summary.repair_allowed_since(),
            backoff: self.retry.backoff,
            retried_at: self.retry.retried_at,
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
