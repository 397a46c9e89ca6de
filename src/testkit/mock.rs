//! A mock of EC2, SSM and STS at the HTTP level, with state, scripted faults and call counters.
//!
//! All time comes from tokio's clock and all randomness from one seed, so a history that is played
//! under a paused clock replays exactly.

mod clock;
mod control;
mod protocol;
pub mod ready;
mod services;
mod state;
mod transport;

use std::{collections::BTreeMap, fmt, sync::Arc, time::SystemTime};

use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};

use clock::Clock;
use services::ec2;
use state::{
    account::{Account, ready_made},
    auth::Sessions,
    calls::CallLog,
    capacity::Capacities,
    fault::Faults,
    region::{Regions, vm_change},
    vm::{console::Consoles, instance::Instance},
};

pub use control::client::{Control, ControlError};
pub use state::{
    account::resource::*,
    calls::{Call, Counts},
    capacity::Capacity,
    fault::{Effect, Fault},
    settings::Settings,
    vm::{
        Interface, Seed, State, StateReason, StatusCheck, Vm, VmChange, Volume, console::Console,
    },
};
pub use transport::server::Server;

/// One AWS account. Clones share it.
#[derive(Clone)]
pub struct Cloud {
    clock: Clock,
    world: Arc<Mutex<World>>,
}

pub(crate) struct World {
    rng: fastrand::Rng,
    settings: Settings,
    caller_settings: BTreeMap<String, Settings>,
    account: Arc<Account>,
    sessions: Sessions,
    regions: Regions,
    capacity: Capacities,
    consoles: Consoles,
    faults: Faults,
    calls: CallLog,
}

impl World {
    fn new(rng: fastrand::Rng) -> Self {
        Self {
            rng,
            settings: Settings::default(),
            caller_settings: BTreeMap::new(),
            account: ready_made::account(),
            sessions: Sessions::default(),
            regions: Regions::default(),
            capacity: Capacities::default(),
            consoles: Consoles::default(),
            faults: Faults::default(),
            calls: CallLog::default(),
        }
    }

    fn settings_for(&self, origin: &str) -> Settings {
        *self.caller_settings.get(origin).unwrap_or(&self.settings)
    }
}

impl Cloud {
    /// The ready-made account, with a clock that starts at the real time.
    pub fn new() -> Self {
        Self::starting_at(Timestamp::now(), fastrand::u64(..))
    }

    /// The ready-made account, with a clock that starts at a fixed date.
    pub fn seeded(seed: u64) -> Self {
        Self::starting_at(Timestamp::constant(1_800_000_000, 0), seed)
    }

    /// The ready-made account, with a clock that starts at `epoch`.
    pub fn starting_at(epoch: Timestamp, seed: u64) -> Self {
        let world = World::new(fastrand::Rng::with_seed(seed));
        Self { clock: Clock::starting_at(epoch), world: Arc::new(Mutex::new(world)) }
    }

    fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock()
    }

    /// The time by the cloud's clock.
    pub fn now(&self) -> SystemTime {
        self.clock.timestamp().into()
    }

    /// Changes how the cloud behaves. A VM keeps the times that held at its launch.
    pub fn configure(&self, change: impl FnOnce(&mut Settings)) {
        change(&mut self.world().settings);
    }

    /// Scripts a fault. If several match a call, the oldest applies.
    pub fn inject(&self, fault: Fault) {
        self.world().faults.add(fault);
    }

    /// Ends all scripted faults.
    pub fn clear_faults(&self) {
        self.world().faults.clear(None);
    }

    /// Sets EC2's capacity for some launches. If several rules match a launch, the newest applies.
    pub fn set_capacity(&self, capacity: Capacity) {
        self.world().capacity.set(capacity);
    }

    /// Gives EC2 unlimited capacity again.
    pub fn clear_capacity(&self) {
        self.world().capacity.clear(None);
    }

    /// Gives a console text to VMs that are launched from now on. The newest that fits is used.
    pub fn add_console(&self, console: Console) {
        self.world().consoles.add(&console);
    }

    /// Removes all console texts for new VMs.
    pub fn clear_consoles(&self) {
        self.world().consoles = Consoles::default();
    }

    /// Adds a resource to the account, or replaces the one with its id.
    pub fn add(&self, resource: Resource) {
        Arc::make_mut(&mut self.world().account).add(resource);
    }

    /// Removes the resource with this id, name or ARN, and says whether there was one.
    pub fn remove(&self, id: &str) -> bool {
        let mut world = self.world();
        world.caller_settings.remove(id);
        Arc::make_mut(&mut world.account).remove(id)
    }

    /// Takes a permission, or with `*` all of them, from a key id or a role ARN.
    pub fn deny(&self, caller: &str, action: &str) {
        Arc::make_mut(&mut self.world().account).deny(caller, action);
    }

    /// Undoes [`deny`](Self::deny).
    pub fn allow(&self, caller: &str, action: &str) {
        Arc::make_mut(&mut self.world().account).allow(caller, action);
    }

    /// Makes all temporary credentials that were issued so far expire now.
    pub fn expire_sessions(&self) {
        self.world().sessions.expire(None, self.clock.timestamp());
    }

    /// Adds running VMs with no API call, up to the region's quota, and returns their ids.
    pub fn seed(&self, seed: Seed) -> Vec<String> {
        let now = self.clock.timestamp();
        let World { regions, account, settings, rng, .. } = &mut *self.world();
        let Some(region) = regions.open(&seed.region, now) else { return Vec::new() };
        ec2::seed(&seed, region, account, settings, now, rng)
    }

    /// Changes a VM from outside the API, and says whether there is such a VM and the change fits it.
    pub fn change_vm(&self, id: &str, change: VmChange) -> bool {
        self.try_change_vm(id, change) == Some(Ok(()))
    }

    /// `None` if there is no such VM.
    fn try_change_vm(&self, id: &str, change: VmChange) -> Option<Result<(), String>> {
        let now = self.clock.timestamp();
        let mut world = self.world();
        let region = world.regions.all(now).find(|region| region.instance(id).is_some())?;
        Some(vm_change::apply(region, id, change, now))
    }

    /// Every VM as it really is, whether or not the API shows it, by region and in launch order.
    pub fn vms(&self) -> Vec<Vm> {
        self.vms_where(|_| true)
    }

    fn vms_where(&self, wanted: impl Fn(&Instance) -> bool) -> Vec<Vm> {
        let now = self.clock.timestamp();
        let mut world = self.world();
        let all = world.regions.all(now).flat_map(|region| region.instances());
        all.filter(|instance| wanted(instance)).map(|instance| instance.view(now)).collect()
    }

    /// One VM as it really is.
    pub fn vm(&self, id: &str) -> Option<Vm> {
        let now = self.clock.timestamp();
        let mut world = self.world();
        world.regions.all(now).find_map(|region| Some(region.instance(id)?.view(now)))
    }

    /// The ids of the volumes, interfaces and open spot requests that have outlived their VMs.
    pub fn leftovers(&self) -> Vec<String> {
        self.vms_where(|instance| instance.leftovers().next().is_some())
            .into_iter()
            .flat_map(|vm| vm.leftovers)
            .collect()
    }

    /// How many calls of one action there have been, or with `*` of all.
    pub fn count(&self, action: &str) -> u64 {
        let world = self.world();
        let counts = world.calls.counts().iter();
        let wanted = counts.filter(|(name, _)| action == "*" || *name == action);
        wanted.flat_map(|(_, outcomes)| outcomes.values()).sum()
    }

    /// How many calls there have been, by action and outcome.
    pub fn counts(&self) -> Counts {
        self.world().calls.counts().clone()
    }

    /// The latest calls, oldest first.
    pub fn calls(&self) -> Vec<Call> {
        self.world().calls.list(None)
    }

    /// Empties the call log and zeroes the counts.
    pub fn clear_calls(&self) {
        self.world().calls = CallLog::default();
    }

    /// Goes back to the ready-made account, with no VMs, faults or calls and the default settings.
    pub fn reset(&self) {
        let mut world = self.world();
        // Fork the generator rather than reseed it, so that no id is given out twice.
        *world = World::new(world.rng.fork());
    }
}

impl Default for Cloud {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Cloud {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cloud").finish_non_exhaustive()
    }
}
