//! Changing a VM's tags in place.
//!
//! A failure has a condition of its own. The VM is sound, so it makes the machine neither unready nor
//! due for replacement.

use std::time::Duration;

use prost_reflect::prost::Message;
use vmdriver::{Error, Reason, v1};

use super::{
    owner::{TAGS_UP_TO_DATE, VmOwner},
    record::Record,
    schedule::Timer,
    spec_tags::{self, SpecTags, Tags},
};
use crate::{
    runtime::{digest::digest, events::Event},
    vm::watch::Lookup,
};

/// The least wait after a failure. Nothing depends on the tags, and EC2 allows few such calls.
const MIN_RETRY: Duration = Duration::from_secs(5);

/// Gives the VM the `tags` that its spec has now, removes those that it had, and saves how that went.
pub async fn update_tags<K: VmOwner>(record: &mut Record<'_, K>, tags: Tags) -> kube::Result<()> {
    let tags = spec_tags::of_spec(tags);
    let applied = SpecTags::applied(&tags);
    if record.status.provider_id().is_none() {
        return Ok(());
    }
    if record.status.spec_tags == applied {
        // An edit that failed has been undone.
        if record.status.condition(TAGS_UP_TO_DATE).is_some() {
            succeed(record, applied);
            record.save().await?;
        }
        return Ok(());
    }
    // The VM is from before tags were recorded, or was found by its name.
    let known = record.status.spec_tags.get_or_insert_with(|| SpecTags::in_doubt(None, &tags));
    let known = known.clone();

    // If the watch or the credentials fail, the machine shows that already.
    let Some((scope, vm)) = live_vm(record) else { return record.store_vm().await };
    if known.digest.is_none() && !known.updating && has_just(&vm, &tags, &known) {
        succeed(record, applied);
        return record.save().await;
    }
    let inputs = digest(&[&scope.encode_to_vec(), spec_tags::digest_of(&tags).as_bytes()]);
    if !record.is_due(Timer::Tags, &inputs) {
        return record.store_vm().await;
    }
    let services = record.services;
    let Some(_slot) = record.take_slot(&services.tag_slots) else { return record.store_vm().await };

    let updating = SpecTags { updating: true, ..SpecTags::in_doubt(Some(&known), &tags) };
    let remove_tags =
        updating.keys.iter().filter(|&key| !tags.contains_key(key)).cloned().collect();
    record.status.spec_tags = Some(updating);
    record.store_vm().await?;

    let v1::GetVmRequest { scope, name, provider_id, last_create_time, .. } =
        record.get_request(scope);
    let request = v1::UpdateVmTagsRequest {
        scope,
        name,
        provider_id,
        tags,
        remove_tags,
        last_create_time,
        ..Default::default()
    };
    let answer = services.driver.update_vm_tags(request).await;
    let change = |record: &mut Record<'_, K>| match &answer {
        Ok(_) => {
            succeed(record, applied.clone());
            None
        }
        // The VM has just died, which the watch is about to show.
        Err(error) if error.is(Reason::VmNotFound) => Some(services.rules.max_backoff),
        Err(error) => {
            if !error.outcome_unknown() {
                // No tag has changed, so undoing the edit takes no call.
                record.status.spec_tags = Some(known.clone());
            }
            Some(fail(record, error))
        }
    };
    let retry_after = record.save_change(Timer::Tags, change).await?;
    record.postpone(Timer::Tags, inputs, retry_after);
    Ok(())
}

fn live_vm<K: VmOwner>(record: &Record<'_, K>) -> Option<(v1::Scope, Box<v1::Vm>)> {
    let (scope, provider_id) = (record.scope().ok()?, record.status.provider_id()?);
    match record.services.vms.look_up(&record.owner.account(), &scope, provider_id) {
        Lookup::Found(vm) if vm.state().is_live() => Some((scope, vm)),
        _ => None,
    }
}

/// Whether the VM has all of `tags`, and no other of the `known` keys.
fn has_just(vm: &v1::Vm, tags: &Tags, known: &SpecTags) -> bool {
    tags.keys().chain(&known.keys).all(|key| vm.tags.get(key) == tags.get(key))
}

fn succeed<K: VmOwner>(record: &mut Record<'_, K>, applied: Option<SpecTags>) {
    record.status.spec_tags = applied;
    record.status.core.conditions.retain(|condition| condition.kind != TAGS_UP_TO_DATE);
}

/// Shows the failure, and returns when to try again.
fn fail<K: VmOwner>(record: &mut Record<'_, K>, error: &Error) -> Duration {
    let services = record.services;
    let event = Event::of_error(error, "UpdateTags");
    record.set_condition(TAGS_UP_TO_DATE, false, error.reason(), &event.note);
    let since = record.status.condition(TAGS_UP_TO_DATE).map(|it| it.last_transition_time);
    let lasted = since.map(|since| services.server.clock.since(since)).unwrap_or_default();
    if !error.is_retryable() || lasted >= services.rules.warn_after {
        // With a fixed time, repeats are one event.
        record.announce(Event { first_seen: since, ..event });
    }
    match error.retry_after() {
        // Waiting as long again as the failure has lasted doubles the delay.
        Some(asked) => lasted.clamp(MIN_RETRY, services.rules.max_backoff).max(asked),
        None => services.rules.permanent_retry,
    }
}
