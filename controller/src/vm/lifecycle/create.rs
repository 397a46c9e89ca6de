//! Making a VM. Each create is written to the status before it is sent.

use std::time::Duration;

use kube::ResourceExt;
use prost_reflect::prost::Message;
use tokio::time::Instant;
use vmdriver::{Error, Reason, status::Observation, v1};

use super::{
    adopt::{add_tag, check_may_adopt, is_tagged, recorded_spec},
    choices::{self, Images},
    failing_zones::ZoneFailure,
    outcome::Outcome,
    owner::VmOwner,
    record::Record,
    schedule::{Attempt, Timer},
    spread::{Siblings, rank_zones},
};
use crate::{runtime::digest::digest, vm::user_data};

/// If VMs keep dying at launch for this long, the next one waits even though there are other choices.
const BACK_OFF_AFTER: Duration = Duration::from_secs(30);

/// What an object asks to have launched.
pub struct Launch {
    /// The spec with its user data, or the reason why the spec or the choices cannot be built.
    pub spec: Result<v1::VmSpec, Error>,
    /// What the spec leaves open, if anything.
    pub choices: Option<v1::Choices>,
    /// Unless empty, these stand in for the images that the choices would find.
    pub pinned_images: Images,
    /// The spec's user data with a short-lived token filled in, to send in its place. A new token is
    /// no edit of the spec: it neither ends a back-off nor makes an earlier create's VM outdated.
    pub filled_user_data: Option<Vec<u8>>,
}

/// Sends a create if one is due, and saves how it went. The driver tries the choices in turn.
pub async fn create<K: VmOwner>(
    record: &mut Record<'_, K>,
    launch: Launch,
    siblings: impl Fn() -> Siblings<K> + Sync,
) -> kube::Result<()> {
    let services = record.services;
    let request = request(record, &launch);
    let inputs = inputs(&record.owner, &request);
    if !record.is_due(Timer::Create, &inputs) || !record.is_due(Timer::CreateStart, "") {
        return Ok(());
    }
    let Some(_slot) = record.take_slot(&services.create_slots) else {
        let since = record.owner.creation_timestamp().map(|time| time.0);
        return record.save_soon(since).await;
    };

    let outcome = match (find_earlier_vm(record).await, request) {
        (Ok(Some(vm)), _) => Outcome::inherited(&record.owner, vm),
        (Err(error), _) | (Ok(None), Err(error)) => Outcome::NotSent(error),
        (Ok(None), Ok(request)) => send(record, request, &launch, &siblings).await?,
    };
    match &outcome {
        Outcome::Created { vm, .. } => {
            services.schedule.move_reservation(&record.owner, Some(vm.zone.clone()));
        }
        Outcome::Failed { error, .. } if error.outcome_unknown() => {}
        _ => services.schedule.move_reservation(&record.owner, None),
    }
    let retry_after = record.save_change(Timer::Create, |record| outcome.apply(record)).await?;
    record.postpone(Timer::Create, inputs, retry_after);
    Ok(())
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
    launch: &Launch,
    siblings: &(impl Fn() -> Siblings<K> + Sync),
) -> kube::Result<Outcome> {
    let services = record.services;
    let spec = recorded_spec(&record.status.core, &request);
    if let Err(error) = add_tag(record, &mut request, &spec).await {
        return Ok(Outcome::NotSent(error));
    }
    if let Some(user_data) = &launch.filled_user_data {
        request.spec.get_or_insert_default().user_data.clone_from(user_data);
    }
    // A create that carries a provider id only finishes that VM.
    let launches = record.status.provider_id().is_none();
    let avoided_zones =
        if launches { rank_zones(record, &mut request, siblings).await } else { Vec::new() };
    record_start(record, &mut request, &spec).await?;

    let answer = match services.secrets.check_held(&record.owner.account()) {
        Ok(()) => services.driver.create_vm(request.clone()).await,
        Err(error) => Err(error),
    };
    Ok(match answer {
        Ok(response) => outcome_of(record, &request, &spec, &response, &avoided_zones).await,
        Err(error) => {
            // An error does not say which choice its VM has. The create that finishes the VM will.
            let launched_from = launches.then(|| record.owner.launch_digest(None));
            Outcome::Failed {
                error: choices::blame_pinned(error, &launch.pinned_images),
                launched_from,
            }
        }
    })
}

/// Writes the start of the create to the status, and gives the request what the status knows.
async fn record_start<K: VmOwner>(
    record: &mut Record<'_, K>,
    request: &mut v1::CreateVmRequest,
    spec: &str,
) -> kube::Result<()> {
    let services = record.services;
    request.provider_id = record.status.provider_id().unwrap_or_default().to_owned();
    request.last_create_time = record.status.core.last_create_time();
    record.observe(Observation::CreateStarted { spec });
    request.start_time = record.status.core.start_time();
    // This fails if the cache was behind, so nothing is launched from an old view.
    record.save().await?;
    services.accounts_to_search.add(record.owner.account());

    // The driver tells creates apart by their start, which is stored in whole seconds.
    let next = Instant::now() + Duration::from_secs(1);
    let attempt = Attempt { inputs: String::new(), next, uncounted: 0 };
    services.schedule.set(&record.owner, Timer::CreateStart, attempt);
    Ok(())
}

/// Works out what the VM of a successful create was launched from. `spec` is the create's, as recorded.
async fn outcome_of<K: VmOwner>(
    record: &Record<'_, K>,
    request: &v1::CreateVmRequest,
    spec: &str,
    response: &v1::CreateVmResponse,
    avoided_zones: &[ZoneFailure],
) -> Outcome {
    let (owner, vm) = (&record.owner, response.vm.clone().unwrap_or_default());
    let elsewhere = avoided_zones.iter().filter(|failure| failure.zone != vm.zone);
    let avoided_zones = elsewhere.map(ZoneFailure::describe).collect();
    let passed_over = choices::passed_over(request, response, avoided_zones);
    if !request.provider_id.is_empty() {
        let was_left_open = owner.launched_from() == Some(owner.launch_digest(None));
        let launched_from = was_left_open.then(|| owner.launch_digest(Some(&vm)));
        return Outcome::Created { vm: vm.into(), launched_from, passed_over };
    }
    let mut other_specs = record.status.core.creates.iter().filter(|create| create.spec != spec);
    if response.spec_differs {
        return match check_may_adopt(record, &vm).await {
            Err(error) => Outcome::Failed { error, launched_from: None },
            Ok(()) if other_specs.next().is_some() => Outcome::found(vm, None),
            // An earlier object of this name launched it.
            Ok(()) => Outcome::inherited(owner, vm),
        };
    }
    // The second stored format recorded each choice as another spec, so its records show no edit.
    let was_edited = request.choices.is_some() && other_specs.any(|it| is_tagged(&it.spec));
    if was_edited && choices::rule_out(&record.services.driver, request, &vm).await {
        return Outcome::found(vm, None);
    }
    let launched_from = Some(owner.launch_digest(Some(&vm)));
    Outcome::Created { vm: vm.into(), launched_from, passed_over }
}

/// Holds back the next create of `launch` as if one had just failed, after its VM died at launch.
pub async fn postpone_create<K: VmOwner>(
    record: &mut Record<'_, K>,
    launch: Launch,
    wait: Option<Duration>,
) -> kube::Result<()> {
    // If the dead VM's id is in the spec, removing it makes a new generation. That must happen now:
    // later, the new generation would look like someone's fix and end the wait.
    record.store_vm().await?;
    record.services.schedule.move_reservation(&record.owner, None);
    // After a death for lack of capacity the driver takes another choice, which need not wait.
    let clock = &record.services.server.clock;
    let failure = record.status.core.last_failure.as_ref();
    let is_recent = failure.is_some_and(|it| clock.since(it.first_seen) < BACK_OFF_AFTER);
    let goes_on_at_once = record.died_for_capacity && launch.choices.is_some() && is_recent;
    let wait = if goes_on_at_once { None } else { wait };
    let inputs = inputs(&record.owner, &request(record, &launch));
    record.postpone(Timer::Create, inputs, wait);
    record.show_next_attempt(wait);
    Ok(())
}

/// The parts of a create that come from the object's spec and its Secrets.
fn request<K: VmOwner>(
    record: &Record<'_, K>,
    launch: &Launch,
) -> Result<v1::CreateVmRequest, Error> {
    record.services.secrets.check_held(&record.owner.account())?;
    let (scope, spec) = (record.scope()?, launch.spec.clone()?);
    user_data::check_contents(&spec.user_data, &scope)?;
    Ok(v1::CreateVmRequest {
        scope: Some(scope),
        name: record.owner.name_any(),
        uid: record.owner.uid().unwrap_or_default(),
        spec: Some(spec),
        choices: launch.choices.clone().map(|it| choices::with_pinned(it, &launch.pinned_images)),
        ..v1::CreateVmRequest::default()
    })
}

/// A hash that changes whenever someone may have fixed what a create failed on.
fn inputs(owner: &impl VmOwner, request: &Result<v1::CreateVmRequest, Error>) -> String {
    let request = request.as_ref().map_or_else(|e| e.to_string().into(), Message::encode_to_vec);
    let generation = owner.meta().generation.unwrap_or_default();
    digest(&[&generation.to_be_bytes(), &request])
}
