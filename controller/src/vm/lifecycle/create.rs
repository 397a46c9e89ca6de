//! Making a VM. Each create is written to the status before it is sent.

use std::{sync::Arc, time::Duration};

use kube::ResourceExt;
use prost_reflect::prost::Message;
use serde_json::json;
use vmdriver::{Error, Reason, status::Observation, v1};

use super::{
    adopt::{add_tag, check_may_adopt, recorded_spec},
    candidates::Images,
    choose::Chooser,
    outcome::Outcome,
    owner::{Choosing, VmOwner},
    record::Record,
    schedule::Timer,
};
use crate::{runtime::digest::digest, vm::user_data};

/// What an object asks to have launched.
pub struct Launch {
    /// The spec with its user data, or the reason why the spec or the choices cannot be built.
    pub spec: Result<v1::VmSpec, Error>,
    /// What the spec leaves open, if anything.
    pub choices: Option<v1::Choices>,
    /// Unless empty, these stand in for the images that the choices would find.
    pub pinned_images: Images,
}

/// Sends a create if one is due, and saves how it went. After a choice that had no capacity, the next
/// reconcile sends the next.
///
/// `siblings` gives the objects that this one is spread over zones with. It may be among them.
pub async fn create<K: VmOwner>(
    record: &mut Record<'_, K>,
    launch: Launch,
    siblings: impl Fn() -> Vec<Arc<K>> + Sync,
) -> kube::Result<()> {
    let services = record.services;
    let request = request(record, launch.spec.clone());
    let inputs = inputs(&record.owner, &request, &launch);
    if !record.is_due(Timer::Create, &inputs) {
        return Ok(());
    }
    let Some(_slot) = record.take_slot(&services.create_slots) else {
        let since = record.owner.creation_timestamp().map(|time| time.0);
        return record.save_soon(since).await;
    };

    let outcome = match (find_earlier_vm(record).await.transpose(), request, launch.choices) {
        (Some(Ok(vm)), ..) => Outcome::found(&record.owner, vm),
        (Some(Err(error)), ..) | (None, Err(error), _) => Outcome::NotSent(error),
        (None, Ok(request), None) => {
            record.status.choice = Choosing::default();
            send(record, request, None).await?
        }
        (None, Ok(request), Some(choices)) => {
            let chooser = Chooser::new(&request, choices, &launch.pinned_images, &siblings);
            choose_and_send(record, request, &chooser).await?
        }
    };
    let choice = record.status.choice.clone();
    let change = |record: &mut Record<'_, K>| {
        record.status.choice = choice.clone();
        outcome.apply(record)
    };
    let retry_after = record.save_change(Timer::Create, change).await?;
    record.postpone(Timer::Create, inputs, retry_after);
    Ok(())
}

async fn choose_and_send<K: VmOwner>(
    record: &mut Record<'_, K>,
    request: v1::CreateVmRequest,
    chooser: &Chooser<'_, K>,
) -> kube::Result<Outcome> {
    let (stored, choice) = chooser.before_create(record).await;
    record.status.choice = stored;
    let outcome = match choice {
        Ok(choice) => send(record, request.clone(), Some(choice)).await?,
        Err(error) => return Ok(Outcome::NotSent(error)),
    };
    // With a provider id the create only finishes that VM, which no other choice could.
    if record.status.provider_id().is_some() {
        return Ok(outcome);
    }
    Ok(match outcome {
        Outcome::Failed(failure, launched_from) => {
            let (stored, next) = chooser.after_failure(record, &failure).await;
            record.status.choice = stored;
            next.map_or_else(|error| Outcome::Failed(error, launched_from), |_| Outcome::FellBack)
        }
        Outcome::Found(vm, None) => {
            let status = &record.status.core;
            let digest_of = |choice: &v1::Choice| recorded_spec(status, &request, Some(choice));
            let earlier_choice = chooser.earlier_choice_of(record, &vm, digest_of).await;
            match earlier_choice {
                // Only a create with the VM's own choice does the steps that follow its launch.
                Some(choice) => {
                    record.status.choice.go_back_to(choice.clone());
                    send(record, request, Some(choice)).await?
                }
                None => Outcome::Found(vm, None),
            }
        }
        other => other,
    })
}

/// Looks for the VM that the object had before its status was lost. A create would find that VM too,
/// but it needs the user data, and could not tell whether the spec has been edited since the launch.
async fn find_earlier_vm<K: VmOwner>(record: &Record<'_, K>) -> Result<Option<v1::Vm>, Error> {
    let core = &record.status.core;
    if !core.was_lost() || core.provider_id.is_some() || core.pending_create.is_some() {
        return Ok(None);
    }
    let vm = match record.services.driver.get_vm(record.get_request(record.scope()?)).await {
        Err(error) if error.is(Reason::VmNotFound) => return Ok(None),
        answer => answer?.vm.unwrap_or_default(),
    };
    check_may_adopt(record, &vm).await?;
    Ok(Some(vm))
}

async fn send<K: VmOwner>(
    record: &mut Record<'_, K>,
    mut request: v1::CreateVmRequest,
    choice: Option<v1::Choice>,
) -> kube::Result<Outcome> {
    let services = record.services;
    // A create that carries a provider id only finishes that VM.
    let launches = record.status.provider_id().is_none();
    let launched_from = launches.then(|| record.owner.launch_digest(choice.as_ref()));
    let spec = recorded_spec(&record.status.core, &request, choice.as_ref());
    if let Err(error) = add_tag(record, &mut request, &spec).await {
        return Ok(Outcome::NotSent(error));
    }
    record.observe(Observation::CreateStarted { spec: &spec });
    // This fails if the cache was behind, so nothing is launched from an old view.
    record.save().await?;
    services.accounts_to_search.add(record.owner.account());

    request.provider_id = record.status.provider_id().unwrap_or_default().to_owned();
    request.last_create_time = record.status.core.last_create_time(Some(&spec));
    let sent_another_spec = request.last_create_time.is_some();
    let answer = match (services.secrets.check_held(&record.owner.account()), choice) {
        (Err(error), _) => Err(error),
        (Ok(()), None) => {
            services.driver.create_vm(request).await.map(|it| (it.vm, it.spec_differs))
        }
        (Ok(()), choice) => {
            let request = v1::CreateChosenVmRequest { create: Some(request), choice };
            services.driver.create_chosen_vm(request).await.map(|it| (it.vm, it.spec_differs))
        }
    };
    let vm = match answer {
        Ok((vm, true)) => vm.unwrap_or_default(),
        Ok((vm, false)) => {
            return Ok(Outcome::Launched(vm.unwrap_or_default().into(), launched_from));
        }
        Err(error) => return Ok(Outcome::Failed(error, launched_from)),
    };
    // The name already had a VM from another spec, so this create launched nothing.
    Ok(match check_may_adopt(record, &vm).await {
        Err(error) => Outcome::Failed(error, None),
        Ok(()) if sent_another_spec => Outcome::Found(vm.into(), None),
        // An earlier object of this name launched it.
        Ok(()) => Outcome::found(&record.owner, vm),
    })
}

/// Holds back the next create of `launch` as if one had just failed, say after its VM died at launch.
pub async fn postpone_create<K: VmOwner>(
    record: &mut Record<'_, K>,
    launch: Launch,
    wait: Option<Duration>,
) -> kube::Result<()> {
    // If the dead VM's id is in the spec, removing it makes a new generation. That must happen now:
    // later, the new generation would look like someone's fix and end the wait.
    record.store_vm().await?;
    // If the VM died for lack of capacity, the next choice can be tried at once.
    let wait = if record.status.choice.died_of.is_some() { None } else { wait };
    let inputs = inputs(&record.owner, &request(record, launch.spec.clone()), &launch);
    record.postpone(Timer::Create, inputs, wait);
    record.show_next_attempt(wait);
    Ok(())
}

/// The parts of a create that come from the object's spec and its Secrets.
fn request<K: VmOwner>(
    record: &Record<'_, K>,
    spec: Result<v1::VmSpec, Error>,
) -> Result<v1::CreateVmRequest, Error> {
    record.services.secrets.check_held(&record.owner.account())?;
    let (scope, spec) = (record.scope()?, spec?);
    user_data::check_contents(&spec.user_data, &scope)?;
    Ok(v1::CreateVmRequest {
        scope: Some(scope),
        name: record.owner.name_any(),
        uid: record.owner.uid().unwrap_or_default(),
        spec: Some(spec),
        ..v1::CreateVmRequest::default()
    })
}

/// A hash that changes whenever someone may have fixed what a create failed on.
fn inputs(
    owner: &impl VmOwner,
    request: &Result<v1::CreateVmRequest, Error>,
    launch: &Launch,
) -> String {
    let request = request.as_ref().map_or_else(|e| e.to_string().into(), Message::encode_to_vec);
    let choices = launch.choices.as_ref().map(Message::encode_to_vec).unwrap_or_default();
    let images = json!(launch.pinned_images).to_string();
    let generation = owner.meta().generation.unwrap_or_default();
    digest(&[&generation.to_be_bytes(), &request, &choices, images.as_bytes()])
}
