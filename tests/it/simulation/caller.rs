//! The controller of one machine: what it asks, what it may believe, and whether that is true.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use futures::future::join_all;
use tokio::time::{Instant, sleep};
use vmdriver::{
    Error, Reason,
    driver::Driver,
    testkit::mock::{self, ready},
    v1::*,
};

use super::{
    batches,
    call::{Answer, Manner, call, scope},
    world::{MAX_SKEW, Setup, Skew, Stop, WINDOW, World, ensure},
};
use crate::{first_release, roster::owner_of};

/// A send can reach EC2 this long after its call has ended.
const STRAGGLE: Duration = Duration::from_secs(40);

pub struct Caller<'w> {
    world: &'w World,
    name: &'static str,
    /// Which spec and uid it wants now.
    wish: (u8, u8),
    /// For each wish, its latest create that did not definitely fail.
    creates: BTreeMap<(u8, u8), Began>,
    /// Its latest create, whatever came of it.
    previous: Option<Began>,
    /// Until when a send of a create that got no answer may still arrive.
    stragglers_until: SystemTime,
    /// A delete got no clear answer, so its termination may still arrive.
    delete_straggles: bool,
    provider_id: Option<String>,
    /// It was told that the name has no VM, and no create since may have launched one.
    told_gone: bool,
    /// Each `last_create_time` that it sent for a create which overlapped another.
    overlapped: Vec<SystemTime>,
    /// The faults have stopped, so it neither hangs up nor hurries.
    patient: bool,
    /// Its first create went to the first release, whose tokens this driver cannot repeat.
    upgraded: bool,
}

#[derive(Clone, Copy)]
struct Began {
    at: SystemTime,
    /// The same moment by the caller's clock.
    stamp: SystemTime,
    overlapped: bool,
}

impl<'w> Caller<'w> {
    pub fn new(world: &'w World, name: &'static str) -> Self {
        Self {
            world,
            name,
            wish: (if world.plot.batches { world.usual_spec } else { world.pick(&[0, 1, 2]) }, 0),
            creates: BTreeMap::new(),
            previous: None,
            stragglers_until: SystemTime::UNIX_EPOCH,
            delete_straggles: false,
            provider_id: None,
            told_gone: true,
            overlapped: Vec::new(),
            patient: false,
            upgraded: false,
        }
    }

    /// Makes calls at random.
    pub async fn wander(&mut self) -> Result<(), Stop> {
        let world = self.world;
        // That release has no journal, so only its own token or a caller's time can guard its launch.
        let is_guarded =
            !matches!(world.setup, Setup::Journal | Setup::SinceLeading | Setup::OneDriver);
        if is_guarded && !world.plot.falls_back && !world.plot.batches && world.one_in(8) {
            self.create_with_the_first_release().await;
        }
        let calls = if world.plot.batches { 0..3 } else { 3..10 };
        if world.plot.batches {
            self.pause(Duration::ZERO).await?;
            self.wish.0 = world.usual_spec;
            self.create().await?;
        }
        for _ in 0..world.random(|rng| rng.u8(calls)) {
            self.pause(world.time_up_to(&[0.1, 3.0, 3.0, 30.0, 330.0])).await?;
            let free = world.setup != Setup::OneSpec;
            match world.random(|rng| rng.u8(..12)) {
                0..=2 if free => {
                    self.wish = (world.pick(&[0, 1, 2, 3]), self.wish.1 + world.pick(&[0, 0, 1]));
                    if world.plot.batches && world.one_in(2) {
                        self.wish.0 = world.usual_spec;
                    }
                    self.create().await?
                }
                3..=5 if free => self.delete().await?,
                6 if free => self.get().await?,
                7 => self.aim_at_a_bystander().await?,
                _ => self.create().await?,
            };
        }
        if world.plot.batches && world.setup != Setup::OneSpec && !world.one_in(4) {
            self.pause(world.time_up_to(&[3.0, 330.0])).await?;
            self.delete().await?;
        }
        Ok(())
    }

    /// With the faults over, a create and then a delete must complete.
    pub async fn converge(&mut self) -> Result<(), Stop> {
        self.patient = true;
        self.wish.0 %= 3;
        if self.world.setup == Setup::OneSpec || self.world.one_in(2) {
            if self.delete_straggles {
                self.pause(STRAGGLE).await?;
            }
            self.persist("create", Self::create).await?;
            self.ensure(self.live().len() == 1, "a create completed, and there is no VM")?;
        }
        if self.world.setup == Setup::OneSpec {
            self.pause(WINDOW).await?;
        }
        self.persist("delete", Self::delete).await?;
        self.pause(STRAGGLE).await
    }

    async fn persist(
        &mut self,
        what: &str,
        call: impl AsyncFn(&mut Self) -> Result<bool, Stop>,
    ) -> Result<(), Stop> {
        // They add up to a little more than the window.
        let one_window = [0, 2, 20, 80, 240, 20, 20];
        // A time in the future and a token of another release are waited out by each driver anew.
        let more = if self.upgraded || self.world.skew != Skew::None { 12 } else { 0 };
        for seconds in one_window.into_iter().chain(std::iter::repeat_n(100, more)) {
            self.pause(Duration::from_secs(seconds)).await?;
            if call(self).await? {
                return Ok(());
            }
        }
        ensure(false, format_args!("the {what} of {} never completed", self.name))
    }

    /// Launch times are whole seconds, so calls stay a second apart.
    async fn pause(&self, time: Duration) -> Result<(), Stop> {
        sleep(Duration::from_secs(1) + time).await;
        if self.world.plot.batches {
            batches::wait_for_the_others(self.world).await;
        }
        self.check()
    }

    /// That driver is then replaced, so the caller does not hear how it went.
    async fn create_with_the_first_release(&mut self) {
        let world = self.world;
        let began =
            Began { at: world.cloud.now(), stamp: world.callers_clock.time(), overlapped: false };
        self.creates.insert(self.wish, began);
        self.previous = Some(began);
        (self.upgraded, self.told_gone) = (true, false);
        let accepted = first_release::launch(&world.cloud, &self.create_request()).await;
        world.note(format_args!(
            "{}: the first release launched {:?}: {accepted}",
            self.name, self.wish
        ));
    }

    fn create_request(&self) -> CreateVmRequest {
        let world = self.world;
        let (spec, uid) = (Some(spec(self.wish.0)), format!("uid-{}", self.wish.1));
        let mut request = CreateVmRequest {
            scope: scope(),
            name: self.name.into(),
            spec,
            uid,
            allow_batch: world.plot.batches && !world.one_in(8),
            ..Default::default()
        };
        if world.plot.falls_back {
            request.choices = request.spec.as_mut().map(leave_open);
            request.zone_ranks =
                ["us-east-1a", "us-east-1b"].map(|zone| (zone.into(), world.pick(&[0, 1]))).into();
            if world.plot.batches && !world.one_in(4) {
                request.zone_ranks = [("us-east-1b".into(), 1), ("us-east-1c".into(), 2)].into();
            }
        }
        request
    }

    async fn create(&mut self) -> Result<bool, Stop> {
        let world = self.world;
        let provider_id = self.maybe_provider_id();
        let skips_own_spec = world.setup == Setup::OtherSpecs && provider_id.is_none();
        let others = self.creates.iter().filter(|(wish, _)| !skips_own_spec || **wish != self.wish);
        let latest = others.map(|(_, began)| *began).max_by_key(|began| began.at);
        let request = CreateVmRequest {
            wait: self.patient || world.one_in(3),
            provider_id: provider_id.clone().unwrap_or_default(),
            last_create_time: self.last_create_time(latest),
            start_time: self.start_time(),
            ..self.create_request()
        };
        // A start_time stands for one call to one driver.
        let may_copy = !matches!(world.setup, Setup::PreviousCreate | Setup::LatestCreate);
        let copies = if may_copy && !self.patient && world.one_in(6) { 2 } else { 1 };
        let at = world.cloud.now();
        let began = Began {
            at,
            stamp: world.callers_clock.time(),
            overlapped: copies > 1 || at < self.stragglers_until,
        };

        let what = format!("create {:?} {provider_id:?} wait={}", self.wish, request.wait);
        let create =
            async |driver: Driver, deadline| driver.create(request.clone(), deadline).await;
        let before = self.vms();
        let mut done = false;
        for answer in join_all((0..copies).map(|_| self.call(&what, &create))).await {
            let answer = answer?;
            if !began.overlapped && provider_id.is_none() {
                self.check_lone_create(at, &before, &answer)?;
            }
            let unknown =
                answer.as_ref().is_none_or(|it| it.as_ref().is_err_and(Error::outcome_unknown));
            if unknown {
                // A batch is sent again for the sake of its other members, in the window's first fifth.
                let resends = if request.allow_batch { WINDOW / 5 } else { Duration::ZERO };
                let until = world.cloud.now().max(at + resends) + STRAGGLE;
                self.stragglers_until = self.stragglers_until.max(until);
            }
            if (unknown || matches!(answer, Some(Ok(_)))) && provider_id.is_none() {
                self.creates.insert(self.wish, began);
                self.told_gone = false;
            }
            if let Some(Ok(CreateVmResponse { vm: Some(vm), spec_differs, .. })) = answer {
                let real = self.vms().into_iter().find(|real| real.id == vm.instance_id);
                let finished =
                    |nic: &mock::Interface| !nic.source_dest_check && nic.ipv6_prefixes.len() == 1;
                let finished = self.wish.0 != 1
                    || spec_differs
                    || real.iter().flat_map(|it| &it.interfaces).all(finished);
                let is_new = !began.overlapped && before.iter().all(|old| old.id != vm.instance_id);
                ensure(
                    real.is_some() && finished && vm.name == self.name && !(is_new && spec_differs),
                    "a create returned a VM that is not the one asked for",
                )?;
                self.provider_id = Some(vm.provider_id);
                done = true;
            }
        }
        self.previous = Some(began);
        self.check().map(|()| done)
    }

    /// What must hold of a create by name with no other under way.
    fn check_lone_create<T>(
        &self,
        began: SystemTime,
        before: &[mock::Vm],
        answer: &Answer<T>,
    ) -> Result<(), Stop> {
        ensure(self.vms().len() <= before.len() + 1, "one call launched two VMs")?;
        let Some(Err(error)) = answer else { return Ok(()) };

        let blamed = error.metadata("provider_id").unwrap_or_default();
        // A driver whose own clock is wrong knows EC2's to within a second and a reply's travel time.
        // It takes a VM launched that shortly before for the call's own, and so launches nothing.
        let doubt = Duration::from_secs(if self.world.skew == Skew::None { 0 } else { 3 });
        let was_dead = |vm: &&mock::Vm| {
            !vm.state.is_live() && SystemTime::from(vm.launch_time) + doubt <= began
        };
        let long_dead = before.iter().filter(was_dead).any(|vm| blamed.ends_with(&vm.id));
        ensure(!long_dead, "a create failed over a VM that was dead before it began")?;

        // A fast caller and a slow driver can together put a create this far into the future.
        let skew = if self.world.skew == Skew::None { 0 } else { 2 * MAX_SKEW as u64 };
        let doubt_lasts = WINDOW * 2 + Duration::from_secs(skew);
        let recent = |began: Began| self.world.cloud.now() < began.at + doubt_lasts;
        let doubted = match self.world.setup {
            // A driver that reads another's launch from their disk does not learn that EC2 refused it.
            Setup::Journal | Setup::PreviousCreate => self.previous,
            _ => self.latest_create(),
        };
        let has_lost_a_disk =
            self.world.setup == Setup::SinceLeading && self.world.leading_since.get().is_some();
        let is_its_own = error.outcome_unknown();
        let in_doubt =
            is_its_own || self.upgraded || has_lost_a_disk || doubted.is_some_and(recent);
        ensure(in_doubt || !error.is(Reason::LaunchUnsettled), "a create waited for no launch")
    }

    async fn delete(&mut self) -> Result<bool, Stop> {
        let provider_id = self.maybe_provider_id();
        let request = DeleteVmRequest {
            scope: scope(),
            name: self.name.into(),
            provider_id: provider_id.clone().unwrap_or_default(),
            last_create_time: self.last_create_time(self.latest_create()),
            wait: self.world.one_in(3),
            start_time: self.start_time(),
            ..Default::default()
        };
        let what = format!("delete {provider_id:?} wait={}", request.wait);
        let delete =
            async |driver: Driver, deadline| driver.delete(request.clone(), deadline).await;
        let done = matches!(self.call(&what, &delete).await?, Some(Ok(_)));
        self.delete_straggles |= !done;
        if done {
            self.hear_gone(provider_id)?;
        }
        self.check().map(|()| done)
    }

    async fn get(&mut self) -> Result<bool, Stop> {
        let provider_id = self.maybe_provider_id();
        let request = GetVmRequest {
            scope: scope(),
            name: self.name.into(),
            provider_id: provider_id.clone().unwrap_or_default(),
            last_create_time: self.last_create_time(self.latest_create()),
            start_time: self.start_time(),
            ..Default::default()
        };
        let get = async |driver: Driver, deadline| driver.get(request.clone(), deadline).await;
        let answer = self.call(&format!("get {provider_id:?}"), &get).await?;
        if matches!(&answer, Some(Err(error)) if error.is(Reason::VmNotFound)) {
            self.hear_gone(provider_id)?;
        }
        self.check().map(|()| true)
    }

    async fn aim_at_a_bystander(&mut self) -> Result<bool, Stop> {
        let provider_id = self.world.any_bystander();
        let request = DeleteVmRequest {
            scope: scope(),
            name: self.name.into(),
            provider_id,
            ..Default::default()
        };
        let delete =
            async |driver: Driver, deadline| driver.delete(request.clone(), deadline).await;
        let answer = self.call("delete a bystander", &delete).await?;
        ensure(!matches!(answer, Some(Ok(_))), "another's live VM read as gone").map(|()| true)
    }

    async fn call<T>(
        &self,
        what: &str,
        rpc: &impl AsyncFn(Driver, Instant) -> Result<T, Error>,
    ) -> Result<Answer<T>, Stop> {
        call(self.world, Manner { name: self.name, patient: self.patient }, what, rpc).await
    }

    fn latest_create(&self) -> Option<Began> {
        self.creates.values().copied().max_by_key(|began| began.at)
    }

    fn maybe_provider_id(&self) -> Option<String> {
        if !self.patient && self.world.one_in(3) { self.provider_id.clone() } else { None }
    }

    /// `latest` is the latest create that counts and did not definitely fail.
    fn last_create_time(&mut self, latest: Option<Began>) -> Option<prost_types::Timestamp> {
        let began = match self.world.setup {
            Setup::Journal | Setup::OneDriver | Setup::OneSpec => return None,
            Setup::SinceLeading => return self.world.leading_since.get().map(Into::into),
            Setup::PreviousCreate => self.previous?,
            Setup::LatestCreate | Setup::OtherSpecs => latest?,
        };
        self.overlapped.extend(began.overlapped.then_some(began.at));
        Some(began.stamp.into())
    }

    fn start_time(&self) -> Option<prost_types::Timestamp> {
        let now = self.world.callers_clock.time();
        match (self.world.setup, self.world.skew) {
            (Setup::PreviousCreate | Setup::LatestCreate, _) => Some(now.into()),
            // A client library fills it in, just after the caller has read the clock for itself.
            (_, Skew::All) => Some((now + Duration::from_nanos(1)).into()),
            _ => None,
        }
    }

    fn hear_gone(&mut self, provider_id: Option<String>) -> Result<(), Stop> {
        self.told_gone |= provider_id.is_none();
        let lives = |id: String| self.live().iter().any(|vm| id.ends_with(&vm.id));
        ensure(!provider_id.is_some_and(lives), "a live VM's id read as gone")
    }

    fn vms(&self) -> Vec<mock::Vm> {
        self.world.launched().into_iter().filter(|vm| owner_of(vm) == self.name).collect()
    }

    fn live(&self) -> Vec<mock::Vm> {
        self.vms().into_iter().filter(|vm| vm.state.is_live()).collect()
    }

    fn check(&self) -> Result<(), Stop> {
        let mut interfaces = self.vms().into_iter().flat_map(|vm| vm.interfaces);
        ensure(
            interfaces.all(|it| it.ipv6_prefixes.len() <= 1),
            "an interface has a second prefix",
        )?;
        let live = self.live().len();
        self.ensure(live <= 1, "there are two live VMs")?;
        self.ensure(
            live == 0 || !self.told_gone,
            "a VM lives that the caller was told is not there",
        )
    }

    /// A dead VM that was launched since `last_create_time` is taken for that create's. Where two
    /// creates overlapped it can be the other's, with this one's launched after it and still hidden.
    fn ensure(&self, holds: bool, otherwise: &str) -> Result<(), Stop> {
        let mistaken = |sent: &SystemTime| {
            let second = prost_types::Timestamp::from(*sent).seconds;
            let window = second..second + WINDOW.as_secs() as i64 / 2;
            let mut since =
                self.vms().into_iter().filter(|vm| window.contains(&vm.launch_time.as_second()));
            since.any(|vm| !vm.state.is_live()) && since.any(|vm| vm.state.is_live())
        };
        if !holds && self.overlapped.iter().any(mistaken) {
            return Err(Stop::BeyondLimits);
        }
        ensure(holds, format_args!("{}: {otherwise}", self.name))
    }
}

/// Takes the type, and if it can the subnet and market too, out of `spec`, and returns choices for them.
fn leave_open(spec: &mut VmSpec) -> Choices {
    spec.instance_type.clear();
    let instance_types = ready::INSTANCE_TYPES[..2].iter().map(|name| name.to_string()).collect();
    let mut choices = Choices { instance_types, ..Choices::default() };
    if !std::mem::take(&mut spec.subnet).is_empty() {
        choices.subnets = ready::choices().subnets;
    }
    if spec.market.take().is_some() {
        choices.markets = vec!["spot".into(), "on-demand".into()];
    }
    choices
}

fn spec(kind: u8) -> VmSpec {
    let spot = Some(Market { r#type: "spot".into(), ..Market::default() });
    match kind {
        0 => ready::spec(),
        1 => VmSpec {
            subnet: String::new(),
            security_groups: Vec::new(),
            network_interfaces: vec![NetworkInterface {
                subnet: ready::SUBNET.into(),
                ipv6_address_count: Some(1),
                ipv6_prefix_count: Some(1),
                ..NetworkInterface::default()
            }],
            source_dest_check: Some(false),
            ..ready::spec()
        },
        2 => VmSpec { subnet: ready::SUBNET_B.into(), market: spot, ..ready::spec() },
        _ => VmSpec { instance_profile: "mistyped".into(), ..ready::spec() },
    }
}
