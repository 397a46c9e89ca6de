//! The images that a pool pins. A look-up finds a newer one whenever someone publishes it, and that
//! alone must neither replace a machine nor give a pool's machines different images.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::future::join_all;
use jiff::Timestamp;
use kube::ResourceExt;
use prost_reflect::prost::Message;
use serde_json::json;
use vmdriver::{Error, Reason, client::Client, v1};

use crate::{
    pools::api::{
        ImageUpdates, Machine, MachinePool, MachineSpec, PoolImages, UPDATE_IMAGE_ANNOTATION,
    },
    runtime::digest::digest,
    vm::lifecycle::{Images, Services, VmOwner, with_pinned},
};

const RECHECK: Duration = Duration::from_mins(10);
const SOONEST_RETRY: Duration = Duration::from_secs(15);
/// The rest of the pool's reconcile waits for the answer.
const CALL_LIMIT: Duration = Duration::from_secs(15);
/// More than EC2 has. It bounds the calls that a template's `pinnedImages` can cause.
const MAX_ARCHITECTURES: usize = 8;

/// What a pool asks the driver, to learn the newest images.
pub struct LookUp {
    request: Result<v1::ResolveSpecRequest, Error>,
    selector: String,
    update_asked: bool,
    /// The images that the template itself pins.
    named: Images,
    /// The images that the pool has pinned so far.
    pinned: Images,
}

/// The answer to a [`LookUp`].
#[derive(Clone)]
pub struct Newest {
    pub images: Result<Images, Error>,
    /// The pinned images that `images` are known not to be older than.
    compared_with: Images,
    /// The ids of the pinned images that no longer exist.
    pub gone: Vec<String>,
    selector: String,
    /// It was looked up after an operator had asked for an update.
    update_asked: bool,
}

struct Found {
    id: String,
    /// In seconds since 1970, if EC2 says.
    created: Option<i64>,
}

impl LookUp {
    /// `None` for a template that does not look its image up.
    pub fn of(pool: &MachinePool, machines: &[Arc<Machine>], services: &Services) -> Option<Self> {
        let template = &pool.spec.template.spec;
        let request = || {
            Ok(v1::ResolveSpecRequest {
                scope: Some(services.secrets.scope(&pool.account())?),
                spec: Some(template.vm.to_proto()?),
                choices: template.choices()?,
                ..v1::ResolveSpecRequest::default()
            })
        };
        let update_asked = pool.annotations().contains_key(UPDATE_IMAGE_ANNOTATION);
        let selector = selector_digest(template)?;
        Some(Self {
            pinned: pinned_so_far(pool, machines, &selector).pinned,
            selector,
            request: request(),
            update_asked,
            named: template.pinned_images.clone(),
        })
    }

    /// Changes whenever the driver should be asked again at once.
    pub fn inputs(&self) -> String {
        let request =
            self.request.as_ref().map_or_else(|e| e.to_string().into(), Message::encode_to_vec);
        let named = json!(self.named).to_string();
        digest(&[&request, self.selector.as_bytes(), named.as_bytes(), &[self.update_asked.into()]])
    }

    /// Whether an earlier answer to the same inputs allows for the images that are pinned now.
    pub fn is_answered_by(&self, earlier: &Newest) -> bool {
        let may_roll_back =
            |(architecture, id): (&String, &String)| earlier.may_be_older(architecture, id);
        !self.named.is_empty() || !self.pinned.iter().any(may_roll_back)
    }

    /// Returns the answer, and how long it holds.
    pub async fn send(self, services: &Services) -> (Newest, Duration) {
        let driver = services.driver.clone().with_timeout(CALL_LIMIT);
        let images = self.newest_images(&driver).await;
        let holds_for = match images.as_ref().map_err(Error::retry_after) {
            Ok(_) => RECHECK,
            Err(Some(wait)) => wait.max(SOONEST_RETRY),
            Err(None) => services.rules.permanent_retry,
        };
        let gone = self.gone_images(&driver, &images).await;
        let Self { selector, update_asked, pinned: compared_with, .. } = self;
        (Newest { images, compared_with, gone, selector, update_asked }, holds_for)
    }

    /// A look-up passes over a deprecated image, and then finds an older one. So a pinned image that
    /// still matches it, and is newer than what it finds, counts as the newest.
    async fn newest_images(&self, driver: &Client) -> Result<Images, Error> {
        let request = self.request.clone()?;
        let mut newest = Images::new();
        for (architecture, found) in resolve(driver, request.clone()).await? {
            let pinned = match self.pinned.get(&architecture) {
                Some(id) if *id != found.id => find_if_matching(driver, &request, id).await?,
                _ => None,
            };
            let newer = pinned.filter(|pinned| pinned.created > found.created);
            newest.insert(architecture, newer.unwrap_or(found).id);
        }
        Ok(newest)
    }

    /// Asks for each pinned image that the look-up has not just `found`.
    async fn gone_images(&self, driver: &Client, found: &Result<Images, Error>) -> Vec<String> {
        let Ok(request) = &self.request else { return Vec::new() };
        if found.as_ref().is_err_and(|error| error.code() == v1::ErrorCode::Transient) {
            return Vec::new();
        }
        let pinned = if self.named.is_empty() { &self.pinned } else { &self.named };
        let mut checks = Vec::new();
        for (architecture, id) in pinned.iter().take(MAX_ARCHITECTURES) {
            if found.as_ref().is_ok_and(|found| found.get(architecture) == Some(id)) {
                continue;
            }
            let only = Images::from([(architecture.clone(), id.clone())]);
            let choices = request.choices.clone().map(|choices| with_pinned(choices, &only));
            let answer = driver.resolve_spec(v1::ResolveSpecRequest { choices, ..request.clone() });
            checks.push(async move {
                let is_gone = answer.await.is_err_and(|error| error.is(Reason::ImageNotFound));
                is_gone.then(|| id.clone())
            });
        }
        join_all(checks).await.into_iter().flatten().collect()
    }
}

/// The image of a request's candidates, by architecture.
async fn resolve(
    driver: &Client,
    request: v1::ResolveSpecRequest,
) -> Result<BTreeMap<String, Found>, Error> {
    let image = |candidate: v1::Candidate| {
        let created = candidate.image_creation_time.map(|time| time.seconds);
        Some((candidate.shape?.architecture, Found { id: candidate.choice?.image, created }))
    };
    Ok(driver.resolve_spec(request).await?.candidates.into_iter().filter_map(image).collect())
}

/// The image with this id, if it exists, fits the spec and matches the request's look-up.
async fn find_if_matching(
    driver: &Client,
    request: &v1::ResolveSpecRequest,
    id: &str,
) -> Result<Option<Found>, Error> {
    let mut request = request.clone();
    let selector = request.choices.get_or_insert_default().image.get_or_insert_default();
    // A parameter names one image, which is the one that was found.
    let is_listed = selector.ids.is_empty() || selector.ids.iter().any(|listed| listed == id);
    if !selector.ssm_parameter.is_empty() || !is_listed {
        return Ok(None);
    }
    selector.ids = vec![id.to_owned()];
    match resolve(driver, request).await {
        Ok(images) => Ok(images.into_values().next()),
        Err(error) if error.is(Reason::ImageNotFound) || error.is(Reason::ImageIncompatible) => {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

impl Newest {
    /// Whether it answers the look-up of the pool's current template.
    pub fn is_for(&self, pool: &MachinePool) -> bool {
        selector_digest(&pool.spec.template.spec).as_ref() == Some(&self.selector)
    }

    /// Whether the image found for the architecture is another than `pinned`, and was not compared with it.
    fn may_be_older(&self, architecture: &str, pinned: &String) -> bool {
        let found = self.images.as_ref().ok().and_then(|images| images.get(architecture));
        found.is_some_and(|found| found != pinned)
            && self.compared_with.get(architecture) != Some(pinned)
    }

    pub fn grants_update(&self) -> bool {
        self.update_asked && self.images.is_ok()
    }
}

/// The images to pin from now on: `None` for a template that does not look its image up, and
/// none pinned while they are not known.
///
/// Unless `may_start`, a pool with no pinned images pins none. It is paused, or its machines are still
/// being restored and may name the images that it had.
pub fn pin(
    pool: &MachinePool,
    machines: &[Arc<Machine>],
    newest: Option<&Newest>,
    may_start: bool,
) -> Option<PoolImages> {
    let template = &pool.spec.template.spec;
    let found_by = selector_digest(template)?;
    let PoolImages { mut pinned, mut newer, .. } = pinned_so_far(pool, machines, &found_by);

    if let Some(newest @ Newest { images: Ok(images), .. }) = newest {
        let updates = newest.update_asked
            && pool.annotations().contains_key(UPDATE_IMAGE_ANNOTATION)
            || pool.spec.image_updates == Some(ImageUpdates::Automatic);
        if may_start || !pinned.is_empty() {
            let takes = |architecture: &String| match pinned.get(architecture) {
                Some(id) => updates && !newest.may_be_older(architecture, id),
                None => true,
            };
            let taken: Images = images.clone().into_iter().filter(|(it, _)| takes(it)).collect();
            pinned.extend(taken);
        }
        newer = images.clone();
    }
    if !template.pinned_images.is_empty() {
        pinned = template.pinned_images.clone();
    }
    newer.retain(|architecture, image| pinned.get(architecture).is_some_and(|it| it != image));
    Some(PoolImages { pinned, newer, found_by })
}

/// What the pool's status has for this look-up, or else what its machines have.
fn pinned_so_far(pool: &MachinePool, machines: &[Arc<Machine>], selector: &str) -> PoolImages {
    // Machines come back from a backup in any order, so what the first ones say is not final.
    let settled = pool.status.as_ref().filter(|status| status.awaits_machines_until.is_none());
    let stored = settled.and_then(|status| status.images.clone());
    let stored = stored.filter(|it| it.found_by == selector && !it.pinned.is_empty());
    stored.unwrap_or_else(|| PoolImages {
        pinned: pinned_on(machines, selector),
        ..PoolImages::default()
    })
}

/// The images that are pinned on the newest machine with this look-up. A backup has the machines'
/// specs, but not the pool's status.
fn pinned_on(machines: &[Arc<Machine>], selector: &str) -> Images {
    let has_it = |machine: &&Arc<Machine>| {
        !machine.spec.pinned_images.is_empty()
            && selector_digest(&machine.spec).as_deref() == Some(selector)
    };
    let launched =
        |it: &&Arc<Machine>| it.stored_vm().map_or(Timestamp::MAX, |vm| vm.provisioned_at);
    let latest = machines.iter().filter(has_it).max_by_key(launched);
    latest.map(|machine| machine.spec.pinned_images.clone()).unwrap_or_default()
}

/// A hash of the image look-up. It includes the region, since an image's id is valid in only one.
fn selector_digest(spec: &MachineSpec) -> Option<String> {
    let wanted = spec.wanted().ok()?;
    let selector = wanted.image_look_up()?;
    Some(digest(&[spec.region.trim().as_bytes(), &selector.encode_to_vec()]))
}
