//! One reconcile's record of an object: it applies the status rules and writes what they change.

use std::{mem, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::Value;
use tokio::time::Instant;
use tracing::info;
use vmdriver::{
    ControllerReason, Error,
    status::{Condition, Moment, Observation, Operation, VmState},
    v1,
};

use super::{
    failing_zones::ZoneFailure,
    owner::{DIAGNOSED, TAGS_UP_TO_DATE, VmOwner, VmStatus},
    schedule::{Attempt, Timer},
    services::Services,
    slots::{Slot, Slots},
    stored_choice,
    stored_vm::StoredVm,
};
use crate::{
    runtime::{
        api_server::Key,
        clock::{after, in_whole_seconds},
        events::Event,
        queue::RESYNC,
    },
    vm::details::VmDetails,
};

const MAX_CONFLICTS: usize = 20;
/// How long a change that is no failure may stay unwritten, so that later ones can share its write.
const QUIET: Duration = Duration::from_secs(15);
/// An object is woken when a slot is free for it. This timer is a fallback for a lost wake-up.
const SLOT_RECHECK: Duration = Duration::from_secs(30);
/// If the next attempt is sooner than this, its time alone is not worth a write.
const WORTH_ANNOUNCING: Duration = Duration::from_secs(10);

pub struct Record<'a, K> {
    pub services: &'a Services,
    /// The object, as it was last read or written.
    pub owner: K,
    /// The status that the next save writes.
    pub status: VmStatus,
    launched_from: Option<String>,
    /// Whether this reconcile has seen the VM die at launch for lack of capacity.
    pub(super) died_for_capacity: bool,
    events: Vec<Event>,
    uncounted: u32,
    next_look: Instant,
}

impl<'a, K: VmOwner> Record<'a, K> {
    /// `is_new` says whether an empty status would mean that nothing has happened yet. If not, it
    /// has been lost, and the object may have a VM.
    pub fn open(services: &'a Services, owner: K, is_new: bool) -> Self {
        let mut record = Self {
            services,
            status: owner.vm_status().cloned().unwrap_or_default(),
            launched_from: None,
            died_for_capacity: false,
            owner,
            events: Vec::new(),
            uncounted: 0,
            next_look: Instant::now() + RESYNC,
        };
        if let Some(choice) = record.status.choice.take()
            && record.status.provider_id().is_some()
        {
            record.status.passed_over = stored_choice::passed_over(&choice);
        }
        let stored = record.owner.stored_vm();
        // Every status that we write has this condition.
        let is_lost = record.status.condition("Ready").is_none() && (!is_new || stored.is_some());
        if is_lost {
            record.observe(Observation::StatusLost);
        }
        if let Some(StoredVm { provider_id, provisioned_at, spec_tags, .. }) = stored {
            if record.status.provider_id().is_none() {
                record.observe(Observation::Recalled { provider_id: &provider_id, provisioned_at });
            }
            // The stored VM is written first, so its record of the tags is never the older one.
            if let Some(mut spec_tags) = spec_tags {
                if is_lost {
                    // The tags may have been changed since the backup was made.
                    spec_tags.digest = None;
                }
                record.status.spec_tags = Some(spec_tags);
            }
        }
        record.launched_from = record.owner.launched_from();
        record
    }

    /// Applies the rules, and returns when to try again.
    pub fn observe(&mut self, seen: Observation<'_>) -> Option<Duration> {
        self.apply(seen, 0).0
    }

    pub fn set_condition(
        &mut self,
        kind: &str,
        holds: bool,
        reason: impl AsRef<str>,
        message: &str,
    ) {
        Condition::new(kind, holds, reason, message, self.moment())
            .set_in(&mut self.status.core.conditions);
    }

    /// Publishes an event after the next save.
    pub fn announce(&mut self, event: Event) {
        self.events.push(event);
    }

    pub(super) fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    /// Applies a merge patch to all but the status.
    pub async fn patch(&mut self, patch: Value) -> kube::Result<()> {
        self.services.schedule.note_write(&self.owner);
        self.owner = self.services.server.patch(&self.owner, patch).await?;
        Ok(())
    }

    pub async fn set_finalizer(&mut self, wanted: bool) -> kube::Result<()> {
        self.services.schedule.note_write(&self.owner);
        self.owner = self.services.server.set_finalizer(&self.owner, wanted).await?;
        Ok(())
    }

    /// When the create began, if the stored status shows one under way and a VM has come of it.
    pub fn create_began(&self) -> Option<Timestamp> {
        let pending = self.owner.vm_status()?.core.pending_create.as_ref()?;
        self.status.provider_id().map(|_| pending.started_at)
    }

    /// As [`save`](Self::save), but plain progress is left unwritten for a short while after `since`.
    /// The next reconcile works it out again, so steps that follow each other quickly share a write.
    pub async fn save_soon(&mut self, since: Option<Timestamp>) -> kube::Result<()> {
        let now = self.services.server.clock.now();
        let waited = since.map(|since| now.duration_since(since).unsigned_abs());
        let stored_failure =
            self.owner.vm_status().and_then(|status| status.core.last_failure.as_ref());
        let core = &self.status.core;
        // A Node can register a moment before the watch shows its VM running.
        let is_up = core.node_name.is_some() && core.vm_state == Some(VmState::Running);
        let is_urgent = self.has_events()
            || (is_up && !core.deleting)
            || core.last_failure.as_ref() != stored_failure;
        match waited.filter(|&waited| waited < QUIET && !is_urgent) {
            Some(waited) => {
                self.come_back_within(QUIET - waited);
                self.store_vm().await
            }
            None => self.save().await,
        }
    }

    /// Writes the status if it has changed, and then its events. It fails if the object has
    /// changed since it was read.
    pub async fn save(&mut self) -> kube::Result<()> {
        let server = &self.services.server;
        // The stored VM is written first, so that it is never older than the status.
        self.store_vm().await?;
        if self.status.condition("Ready").is_none() {
            self.set_condition("Ready", false, ControllerReason::Creating, "there is no VM yet");
        }
        if !self.awaits_retry() {
            self.status.next_attempt_time = None;
        }
        let launched_from = self.launched_from.as_deref();
        let full = self.owner.full_status(self.status.clone(), launched_from, self.moment());
        self.status = full.as_ref().clone();
        if self.owner.status() != Some(&full) {
            let before = self.owner.vm_status().and_then(|status| status.reason.clone());
            self.services.schedule.note_write(&self.owner);
            self.owner = server.patch_status(&self.owner, &full).await?;
            if self.status.reason != before
                && let Some(reason) = &self.status.reason
            {
                let provider_id = self.status.provider_id();
                info!(machine = self.owner.name_any(), provider_id, "{reason}");
            }
        }
        for event in mem::take(&mut self.events) {
            event.publish(server, self.owner.object_ref(&())).await;
        }
        Ok(())
    }

    /// Writes how a call ended, and returns when to try again.
    pub(super) async fn save_outcome(
        &mut self,
        timer: Timer,
        seen: Observation<'_>,
        launched_from: Option<String>,
    ) -> kube::Result<Option<Duration>> {
        self.save_change(timer, |record| record.apply_outcome(timer, seen, launched_from.clone()))
            .await
    }

    pub(super) fn apply_outcome(
        &mut self,
        timer: Timer,
        seen: Observation<'_>,
        launched_from: Option<String>,
    ) -> Option<Duration> {
        let last = self.services.schedule.last(&self.owner, timer);
        let retry_after;
        (retry_after, self.uncounted) = self.apply(seen, last.map_or(0, |it| it.uncounted));
        self.launched_from = launched_from.or(self.launched_from.take());
        self.show_next_attempt(retry_after);
        retry_after
    }

    /// Writes a change that follows from a call. The call cannot be observed again, so if someone
    /// else has written to the object meanwhile, the change is applied anew to what they wrote.
    pub(super) async fn save_change(
        &mut self,
        timer: Timer,
        change: impl Fn(&mut Self) -> Option<Duration>,
    ) -> kube::Result<Option<Duration>> {
        let mut conflicts = 0;
        loop {
            let retry_after = change(self);
            let since = if timer == Timer::Create { self.create_began() } else { None };
            match self.save_soon(since).await {
                Err(kube::Error::Api(status))
                    if status.is_conflict() && conflicts < MAX_CONFLICTS =>
                {
                    conflicts += 1;
                    let api = self.services.server.api_of(&self.owner);
                    let latest = api.get(&self.owner.name_any()).await?;
                    if latest.uid() != self.owner.uid() {
                        return Err(kube::Error::Api(status));
                    }
                    *self = Self {
                        next_look: self.next_look,
                        ..Self::open(self.services, latest, false)
                    };
                }
                outcome => return outcome.map(|()| retry_after),
            }
        }
    }

    /// Whether a step may be taken now. If not, the object comes back when it may.
    pub fn is_due(&mut self, timer: Timer, inputs: &str) -> bool {
        let last = self.services.schedule.last(&self.owner, timer);
        let wait = last.map(|attempt| attempt.wait(inputs)).unwrap_or_default();
        if !wait.is_zero() {
            self.come_back_within(wait);
        }
        wait.is_zero()
    }

    /// Holds back the next such step, unless its inputs change.
    pub fn postpone(&mut self, timer: Timer, inputs: String, wait: Option<Duration>) {
        let next = Instant::now() + wait.unwrap_or_default().min(Duration::from_hours(24));
        let attempt = Attempt { inputs, next, uncounted: self.uncounted };
        self.services.schedule.set(&self.owner, timer, attempt);
        if let Some(wait) = wait {
            self.come_back_within(wait);
        }
    }

    /// Puts the time of the next attempt in the status, if a failure is waiting for one.
    pub(super) fn show_next_attempt(&mut self, wait: Option<Duration>) {
        let changed = self.owner.vm_status().is_none_or(|stored| stored.core != self.status.core);
        if let Some(wait) = wait.filter(|&wait| changed || wait >= WORTH_ANNOUNCING) {
            let due = after(self.services.server.clock.now(), wait);
            self.status.next_attempt_time = Some(in_whole_seconds(due));
        }
    }

    /// Takes a slot for a call. If none is free, the object comes back when one is.
    pub(super) fn take_slot(&mut self, slots: &'a Slots) -> Option<Slot<'a>> {
        self.take_slot_in_batch(slots, "")
    }

    /// As [`take_slot`](Self::take_slot), for a call that can share a request with those of `batch`.
    pub(super) fn take_slot_in_batch(&mut self, slots: &'a Slots, batch: &str) -> Option<Slot<'a>> {
        let slot = slots.take(Key::of(&self.owner), batch);
        if slot.is_none() {
            self.come_back_within(SLOT_RECHECK);
        }
        slot
    }

    pub fn come_back_within(&mut self, wait: Duration) {
        self.next_look = self.next_look.min(Instant::now() + wait.min(RESYNC));
    }

    pub fn come_back_in(&self) -> Duration {
        self.next_look - Instant::now()
    }

    pub(super) fn scope(&self) -> Result<v1::Scope, Error> {
        self.services.secrets.scope(&self.owner.account())
    }

    /// Names the VM with all that the status knows of it.
    pub(super) fn get_request(&self, scope: v1::Scope) -> v1::GetVmRequest {
        v1::GetVmRequest {
            scope: Some(scope),
            name: self.owner.name_any(),
            provider_id: self.status.provider_id().unwrap_or_default().to_owned(),
            last_create_time: self.status.core.last_create_time(),
            ..v1::GetVmRequest::default()
        }
    }

    fn awaits_retry(&self) -> bool {
        let retried = if self.status.core.deleting { Operation::Delete } else { Operation::Create };
        self.status.core.last_failure.as_ref().is_some_and(|failure| failure.operation == retried)
    }

    /// Brings what the object keeps outside its status into line with the status.
    pub(super) async fn store_vm(&mut self) -> kube::Result<()> {
        let wanted = self.status.provider_id().map(|provider_id| StoredVm {
            provider_id: provider_id.to_owned(),
            provisioned_at: self.status.core.provisioned_at.unwrap_or_default(),
            launched_from: self.launched_from.clone(),
            spec_tags: self.status.spec_tags.clone(),
        });
        // After a restore the status has a later time, and the stored one is the true one.
        let essence = |vm: StoredVm| (vm.provider_id, vm.launched_from, vm.spec_tags);
        if self.owner.stored_vm().map(essence) == wanted.clone().map(essence) {
            return Ok(());
        }
        self.patch(self.owner.store_vm(wanted)).await
    }

    fn apply(&mut self, seen: Observation<'_>, uncounted: u32) -> (Option<Duration>, u32) {
        let moment = Moment { uncounted, ..self.moment() };
        let step = self.services.rules.machine(&self.status.core, seen, moment);
        let launched_at = mem::replace(&mut self.status.core, step.status).provisioned_at;
        if let Some(launched_at) = launched_at {
            self.note_failed_start(seen, launched_at);
        }
        if self.status.provider_id().is_none() {
            self.status.notices.clear();
            self.status.passed_over.clear();
            self.status.core.conditions.retain(|condition| condition.kind != TAGS_UP_TO_DATE);
        }
        if self.status.provider_id().is_none() || self.status.core.joined_at.is_some() {
            self.status.diagnosed_at = None;
            self.status.core.conditions.retain(|condition| condition.kind != DIAGNOSED);
        }
        match (self.status.provider_id(), seen) {
            (None, _) => (self.status.details, self.launched_from) = (VmDetails::default(), None),
            (
                Some(id),
                Observation::Vm(vm) | Observation::VmToDelete(vm) | Observation::Created(vm),
            ) if id == vm.provider_id => {
                self.status.details.update(vm);
            }
            _ => {}
        }
        self.events.extend(step.events.into_iter().map(Event::from));
        if let Some(wait) = step.retry_after {
            self.come_back_within(wait);
        }
        (step.retry_after, step.uncounted)
    }

    /// If the VM has just died at launch, or its Node has not joined in time, holds that against its zone.
    fn note_failed_start(&mut self, seen: Observation<'_>, launched_at: Timestamp) {
        let Some(failure) = &self.status.core.last_failure else { return };
        let now = self.services.server.clock.now();
        let (zone, failed_at) = match (seen, self.status.zone()) {
            (Observation::Vm(vm), _) if self.status.provider_id().is_none() => {
                // The driver remembers a lack of capacity, and for the VM's type and market alone.
                if vm.failure.as_ref().is_some_and(|cause| cause.capacity_error) {
                    self.died_for_capacity = true;
                    return;
                }
                (vm.zone.clone(), now)
            }
            (_, Some(zone)) if failure.reason == ControllerReason::NodeStartupTimeout => {
                (zone.to_owned(), failure.first_seen)
            }
            _ => return,
        };
        let reason = failure.reason.clone();
        let failure = ZoneFailure { zone, reason, launched_at, failed_at };
        self.services.failing_zones.note(self.owner.group(), failure, now);
    }

    fn moment(&self) -> Moment {
        let generation = self.owner.meta().generation.unwrap_or_default();
        let now = self.services.server.clock.now();
        Moment { jitter: fastrand::f64(), generation, ..Moment::at(now) }
    }
}
