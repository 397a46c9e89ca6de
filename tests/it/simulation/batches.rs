//! What histories with batches have that others do not.

use std::{collections::BTreeMap, time::Duration};

use aws_config::SdkConfig;
use aws_smithy_runtime_api::client::{
    http::{HttpClient, HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn},
    orchestrator::HttpRequest,
};
use regex::{Captures, Regex};
use tokio::time::sleep;
use vmdriver::{
    ec2::RateLimits,
    testkit::mock::{Capacity, Fault, Settings, Vm},
};

use super::world::{Process, World};
use crate::roster::owner_of;

pub const MAX_HIDE_SPREAD: f64 = 40.0;
/// Callers act at multiples of this many seconds, so that their creates meet.
const BEAT: u64 = 10;

/// How many launches asked for several VMs and got some.
#[derive(Debug, Default)]
pub struct Tally {
    /// Those that got several.
    pub batches: usize,
    /// Those that got fewer than they asked for.
    pub partly_filled: usize,
}

impl Tally {
    pub fn of(vms: &[Vm]) -> Self {
        let mut launches = BTreeMap::<&str, Vec<&Vm>>::new();
        for vm in vms {
            launches.entry(&vm.reservation).or_default().push(vm);
        }
        let is_short = |vms: &&Vec<&Vm>| vms[0].parameters["MaxCount"] != vms.len().to_string();
        Self {
            batches: launches.values().filter(|vms| vms.len() > 1).count(),
            partly_filled: launches.values().filter(is_short).count(),
        }
    }

    pub fn add(&mut self, other: Self) {
        self.batches += other.batches;
        self.partly_filled += other.partly_filled;
    }
}

/// Only creates that wait for the rate limit share a launch, so it is a low one.
pub fn rate_limits(world: &World) -> RateLimits {
    let requests = world.pick(&["RunInstances=1/2", "RunInstances=1/0.5"]);
    let instances = if world.one_in(6) { "3/0.2" } else { "1000/2" };
    let limits = RateLimits::default().with(requests.parse().unwrap());
    limits.with(format!("LaunchedInstances={instances}").parse().unwrap())
}

pub async fn wait_for_the_others(world: &World) {
    let next_beat = Duration::from_secs((world.elapsed().as_secs() / BEAT + 1) * BEAT);
    sleep(next_beat - world.elapsed()).await;
}

/// Creates share a launch only if they reach the same driver.
pub fn driver_of_the_moment(world: &World) -> (usize, Process) {
    let mut processes = world.processes();
    let index = (world.elapsed().as_secs() / BEAT) as usize % processes.len();
    (index, processes.remove(index))
}

/// Chooses among the behaviours of which AWS says nothing.
pub fn choose_habits(world: &World, settings: &mut Settings) {
    settings.hide_spread = world.time_up_to(&[0.0, 5.0, MAX_HIDE_SPREAD]);
    settings.replay_survivors = world.one_in(2);
    settings.replay_omits_hidden = world.one_in(2);
    settings.partial_at_limits = world.one_in(2);
    settings.sparse_launch_indexes = world.one_in(2);
    settings.charges_max_count = world.one_in(2);
}

/// Now and then leaves room for only a part of a batch, until it is dropped.
pub async fn shift_room(world: &World) {
    if world.one_in(3) {
        world.note("the policy denies CreateTags");
        let denial = Fault::error("CreateTags", 403, "UnauthorizedOperation", "Not authorized");
        world.cloud.inject(denial.forever());
    }
    loop {
        if world.one_in(6) {
            // Only a batch has a roster.
            let lost = Fault::disconnect("RunInstances").containing("vmdriver:names:0");
            let lost = lost.times(world.pick(&[1, 1, 2, 4]));
            let lost = if world.one_in(4) { lost } else { lost.after_acting() };
            world.note(format_args!("{lost:?}"));
            world.cloud.inject(lost);
        }
        let room = world.pick(&[Capacity::of(2), Capacity::of(3), Capacity::plenty()]);
        let quota = world.one_in(5).then(|| world.pick(&[3, 4]));
        world.note(format_args!("{room:?}, quota {quota:?}"));
        world.cloud.set_capacity(room);
        world.cloud.configure(|settings| settings.instance_quota = quota);
        sleep(world.time_up_to(&[10.0, 100.0, 300.0])).await;
    }
}

/// Whether the VM and its volumes have their owner's name, or still their batch's.
pub fn is_named_rightly(vm: &Vm) -> bool {
    let owner = owner_of(vm);
    let all_tags = vm.volumes.iter().map(|volume| &volume.tags).chain([&vm.tags]);
    let mut names = all_tags.filter_map(|tags| tags.get("Name"));
    names.all(|name| *name == owner || name.starts_with("vmdriver:"))
}

/// The flaw that the simulation has to catch: each VM in the reply to a launch gets its place there as
/// its launch index.
pub fn number_in_order_of_reply(config: SdkConfig) -> SdkConfig {
    let client = config.http_client().unwrap();
    let flawed = http_client_fn(move |settings, components| {
        SharedHttpConnector::new(Renumbering(client.http_connector(settings, components)))
    });
    config.into_builder().http_client(flawed).build()
}

#[derive(Debug)]
struct Renumbering(SharedHttpConnector);

impl HttpConnector for Renumbering {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let answer = self.0.call(request);
        HttpConnectorFuture::new(async move {
            let mut response = answer.await?;
            let body = String::from_utf8_lossy(response.body().bytes().unwrap_or_default());
            if body.contains("<RunInstancesResponse") {
                let mut places = 0..;
                let place = |_: &Captures| format!("<amiLaunchIndex>{}", places.next().unwrap());
                let index = Regex::new(r"<amiLaunchIndex>\d+").unwrap();
                let renumbered = index.replace_all(&body, place).into_owned();
                response.headers_mut().remove("content-length");
                *response.body_mut() = renumbered.into();
            }
            Ok(response)
        })
    }
}
