//! Making a VM. Each create is written to the status before it is sent.

use std::time::Duration;

use kube::ResourceExt;
use prost_reflect::prost::Message;
use tokio::time::Instant;
use vmdriver::{Error, Reason, status::Observation, v1};

use super::{
    adopt::{add_tags, check_may_adopt, is_tagged, recorded_spec},
    choices::{self, Images},
    failing_zones::ZoneFailure,
    outcome::Outcome,
    owner::VmOwner,
    record::Record,
    schedule::{Attempt, Timer},
    services::Services,
    spec_tags::{self, SpecTags, Tags},
    spread::{Siblings, Sources},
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
    let batch = batch(&record.owner, &request);
    let inputs = inputs(&record.owner, &batch);
    if !record.is_due(Timer::Create, &inputs) || !record.is_due(Timer::CreateStart, "") {
        return Ok(());
    }
    let Some(_slot) = record.take_slot_in_batch(&services.create_slots, &batch) else {
        let since = record.owner.creation_timestamp().map(|time| time.0);
        return record.save_soon(since).await;
    };
    if K::COMES_ONE_BY_ONE && request.is_ok() {
        services.creates.gather().await;
    }

    let outcome = match (find_earlier_vm(record).await, request) {
        (Ok(Some(vm)), _) => Outcome::inherited(&record.owner, vm),
        (Err(error), _) | (Ok(None), Err(error)) => Outcome::NotSent(error),
        (Ok(None), Ok(request)) => send(record, request, &launch, &siblings).await?,
    };
    match &outcome {
        Outcome::Created { vm, .. } => {
            services.spread.settle(&record.owner, Some(vm.zone.clone()), &services.schedule);
        }
        Outcome::Failed { error, .. } if error.outcome_unknown() => {}
        _ => services.spread.settle(&record.owner, None, &services.schedule),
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
    let tags = spec_tags::of_spec(request.spec.clone().unwrap_or_default().tags);
    if let Err(error) = add_tags(record, &mut request, &spec).await {
        return Ok(Outcome::NotSent(error));
    }
    if let Some(user_data) = &launch.filled_user_data {
        request.spec.get_or_insert_default().user_data.clone_from(user_data);
    }
    // A create that carries a provider id only finishes that VM.
    let launches = record.status.provider_id().is_none();
    let mut avoided_zones = Vec::new();
    if launches {
        avoided_zones = rank_zones(record, &mut request, siblings).await;
        note_tags(record, &tags);
    }
    record_start(record, &mut request, &spec).await?;

    let answer = match services.secrets.check_held(&record.owner.account()) {
        Ok(()) => services.driver.create_vm(request.clone()).await,
        Err(error) => Err(error),
    };
    Ok(match answer {
        Ok(response) => outcome_of(record, &request, &spec, tags, &response, &avoided_zones).await,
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

/// Sets the request's `zone_ranks`, and returns the zones that are avoided.
async fn rank_zones<K: VmOwner>(
    record: &Record<'_, K>,
    request: &mut v1::CreateVmRequest,
    siblings: &(impl Fn() -> Siblings<K> + Sync),
) -> Vec<ZoneFailure> {
    let Services { spread, driver, schedule, failing_zones, server, .. } = record.services;
    let Some(zones) = spread.zones_of(driver, request).await else { return Vec::new() };
    let sources = Sources { schedule, failing_zones, now: server.clock.now() };
    let (order, avoided) = spread.rank(&record.owner, zones, siblings, &sources);
    // A zone that is not listed has the rank 0. It is new and has no machine, so it does come first.
    request.zone_ranks = order.into_iter().zip(1..).collect();
    avoided
}

/// Adds the tags of the create that is about to be sent to those that the VM may have.
fn note_tags<K: VmOwner>(record: &mut Record<'_, K>, tags: &Tags) {
    let status = &mut record.status;
    let earlier = if status.may_have_vm() { status.spec_tags.take() } else { None };
    let has_any = earlier.is_some() || !tags.is_empty();
    status.spec_tags = has_any.then(|| SpecTags::in_doubt(earlier.as_ref(), tags));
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

/// Works out what the VM of a successful create was launched from. `spec` is the create's, as recorded,
/// and `tags` are its spec's own.
async fn outcome_of<K: VmOwner>(
    record: &Record<'_, K>,
    request: &v1::CreateVmRequest,
    spec: &str,
    tags: Tags,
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
        return Outcome::Created { vm: vm.into(), launched_from, passed_over, tags: None };
    }
    let mut other_specs = record.status.core.creates.iter().filter(|create| create.spec != spec);
    if response.spec_differs {
        return match check_may_adopt(record, &vm).await {
            Err(error) => Outcome::Failed { error, launched_from: None },
            Ok(()) if other_specs.next().is_some() => Outcome::found(vm, None),
            // An earlier create of this spec may have launched it, with other tags.
            Ok(()) if !record.status.core.creates.is_empty() => finish(record, request, vm).await,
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
    Outcome::Created { vm: vm.into(), launched_from, passed_over, tags: Some(tags) }
}

/// The driver takes the steps that follow a launch only for a VM of the very same spec, or one that is
/// named by its id. So the create is sent again, with the id.
async fn finish<K: VmOwner>(
    record: &Record<'_, K>,
    request: &v1::CreateVmRequest,
    vm: v1::Vm,
) -> Outcome {
    let provider_id = vm.provider_id.clone();
    let by_id = v1::CreateVmRequest { provider_id, start_time: None, ..request.clone() };
    let launched_from = record.owner.presume_launched_from(&vm);
    match record.services.driver.create_vm(by_id).await {
        Ok(_) => Outcome::found(vm, launched_from),
        Err(error) => Outcome::Failed { error, launched_from },
    }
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
    let Services { spread, schedule, .. } = record.services;
    spread.settle(&record.owner, None, schedule);
    // The death may have made its zone one to avoid.
    spread.recount(&record.owner);
    // After a death for lack of capacity the driver takes another choice, which need not wait.
    let clock = &record.services.server.clock;
    let failure = record.status.core.last_failure.as_ref();
    let is_recent = failure.is_some_and(|it| clock.since(it.first_seen) < BACK_OFF_AFTER);
    let goes_on_at_once = record.died_for_capacity && launch.choices.is_some() && is_recent;
    let wait = if goes_on_at_once { None } else { wait };
    let inputs = inputs(&record.owner, &batch(&record.owner, &request(record, &launch)));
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
        // This promises a `last_create_time` after every create whose outcome is unknown. Each create is
        // in the status before it is sent, and a status that is lost counts as such a create.
        allow_batch: true,
        ..v1::CreateVmRequest::default()
    })
}

/// A hash that is the same for the creates that can share a launch.
fn batch(owner: &impl VmOwner, request: &Result<v1::CreateVmRequest, Error>) -> String {
    let request = match request.clone() {
        Ok(request) => v1::CreateVmRequest { name: String::new(), uid: String::new(), ..request }
            .encode_to_vec(),
        Err(error) => error.to_string().into(),
    };
    digest(&[owner.pool_name().unwrap_or_default().as_bytes(), &request])
}

/// A hash that changes whenever someone may have fixed what a create of this `batch` failed on.
fn inputs(owner: &impl VmOwner, batch: &str) -> String {
    format!("{}/{batch}", owner.meta().generation.unwrap_or_default())
}
