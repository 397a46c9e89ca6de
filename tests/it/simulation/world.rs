//! The cloud, the drivers and the record of one history.

use std::{
    cell::{Cell, RefCell},
    fmt::Display,
    sync::Arc,
    time::{Duration, SystemTime},
};

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use vmdriver::{
    driver::{Config, Driver},
    testkit::mock::{Cloud, Seed, State, Vm},
};

use super::{
    batches,
    disk::{Disk, Mount},
};
use crate::{roster::owner_of, wrong_clock::WrongClock};

pub const CLUSTER: &str = "sim";
pub const WINDOW: Duration = Duration::from_secs(300);

pub enum Stop {
    Broken(String),
    /// The history did something that docs/design.md lists as not covered.
    BeyondLimits,
}

/// What a set of histories is about.
#[derive(Clone, Copy)]
pub struct Plot {
    /// Each history has one of these.
    pub setups: &'static [Setup],
    /// Whether creates have choices, and capacity comes and goes.
    pub falls_back: bool,
    /// Whether several callers want much the same at much the same time, and allow batches.
    pub batches: bool,
    pub journal_is_written_late: bool,
    /// The drivers take a VM's place in the reply to a launch for its launch index.
    pub trusts_order_of_reply: bool,
}

/// The kinds of caller, each with the drivers that it is safe with. Unless it says otherwise, there are
/// two, each with its own disk, and they are killed now and then and may lose that disk.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setup {
    /// Callers remember nothing. One driver, or two on one disk, which is never lost.
    Journal,
    /// `last_create_time` is when the controller started. It has one driver, and restarts when that loses its disk.
    SinceLeading,
    /// `last_create_time` is the `start_time` of the previous create, whatever came of it.
    PreviousCreate,
    /// It is the `start_time` of the latest create that did not definitely fail.
    LatestCreate,
    /// It is the start of the latest such create with another spec, and there is no `start_time` to match it.
    OtherSpecs,
    /// Callers remember nothing. One driver, which stays up; EC2 may forget tokens early.
    OneDriver,
    /// Callers remember nothing, and only create, with one spec.
    OneSpec,
}

/// Whose clocks differ from EC2's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Skew {
    None,
    /// The drivers' clocks are off, and jump.
    Drivers,
    /// Callers and drivers share one host, whose clock is off.
    Sidecar,
    /// All clocks are off and jump, and callers say what theirs shows.
    All,
}

/// AWS refuses a signature from a clock that is off by much more.
pub const MAX_SKEW: i64 = 600;

#[derive(Clone)]
pub struct Process {
    pub clock: WrongClock,
    pub driver: Driver,
    pub disk: Disk,
    pub killed: CancellationToken,
}

pub struct World {
    pub cloud: Cloud,
    pub plot: Plot,
    pub setup: Setup,
    /// When a disk was last lost, by the callers' clock.
    pub leading_since: Cell<Option<SystemTime>>,
    pub skew: Skew,
    /// With batches, the spec that most creates have.
    pub usual_spec: u8,
    pub callers_clock: WrongClock,
    processes: RefCell<Vec<Process>>,
    bystanders: Vec<String>,
    rng: RefCell<fastrand::Rng>,
    began: Instant,
    history: RefCell<Vec<String>>,
}

impl World {
    pub fn new(seed: u64, plot: Plot) -> Self {
        let cloud = Cloud::seeded(seed);
        let mut rng = fastrand::Rng::with_seed(seed);
        let setup = *rng.choice(plot.setups).unwrap();
        let near_misses = [("web-1", "sim-2"), ("web-1", ""), ("web-10", CLUSTER), ("", CLUSTER)];
        let bystanders = near_misses.into_iter().flat_map(|(name, cluster)| {
            cloud.seed(Seed {
                count: 1,
                name: name.into(),
                cluster: cluster.into(),
                ..Seed::default()
            })
        });
        let drivers = match setup {
            Setup::OneDriver | Setup::SinceLeading => 1,
            Setup::Journal => rng.usize(1..=2),
            _ => 2,
        };
        let skew =
            rng.choice([Skew::None, Skew::None, Skew::Drivers, Skew::Sidecar, Skew::All]).unwrap();
        let world = Self {
            bystanders: bystanders.collect(),
            processes: RefCell::default(),
            skew,
            usual_spec: (seed / 2 % 3) as u8,
            callers_clock: WrongClock::new(&cloud, 0),
            cloud,
            plot,
            setup,
            leading_since: Cell::new(None),
            rng: RefCell::new(rng),
            began: Instant::now(),
            history: RefCell::new(vec![format!("seed {seed}, {setup:?}, skew: {skew:?}")]),
        };
        if matches!(skew, Skew::Sidecar | Skew::All) {
            world.callers_clock.set(world.any_skew());
            world.note(format_args!(
                "the callers' clock is {} s ahead",
                world.callers_clock.seconds_ahead()
            ));
        }
        let shared = Disk::default();
        let disk = || if setup == Setup::Journal { shared.clone() } else { Disk::default() };
        world.processes.replace((0..drivers).map(|_| world.start_driver(disk())).collect());
        super::chaos::choose_habits(&world);
        world
    }

    pub fn random<T>(&self, draw: impl FnOnce(&mut fastrand::Rng) -> T) -> T {
        draw(&mut self.rng.borrow_mut())
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.random(|rng| rng.usize(..choices.len()))].clone()
    }

    pub fn one_in(&self, times: u8) -> bool {
        self.random(|rng| rng.u8(..times)) == 0
    }

    /// A time from nothing up to one of `scales`, in seconds.
    pub fn time_up_to(&self, scales: &[f64]) -> Duration {
        Duration::from_secs_f64(self.pick(scales) * self.random(fastrand::Rng::f64))
    }

    pub fn any_driver(&self) -> (usize, Process) {
        let processes = self.processes.borrow();
        let index = self.random(|rng| rng.usize(..processes.len()));
        (index, processes[index].clone())
    }

    pub fn processes(&self) -> Vec<Process> {
        self.processes.borrow().clone()
    }

    /// Clocks within two seconds of EC2's count as right, so a wrong one is further off than that.
    pub fn any_skew(&self) -> i64 {
        self.pick(&[0, 5, 30, 290, MAX_SKEW]) * self.pick(&[-1, 1])
    }

    fn start_driver(&self, disk: Disk) -> Process {
        let clock = match self.skew {
            Skew::None | Skew::Sidecar => self.callers_clock.clone(),
            Skew::Drivers | Skew::All => WrongClock::new(&self.cloud, self.any_skew()),
        };
        let killed = CancellationToken::new();
        let mount = Mount {
            disk: disk.clone(),
            killed: killed.clone(),
            delay: self.time_up_to(&[0.0, 0.01, 0.2]),
            writes_after_the_send: self.plot.journal_is_written_late,
        };
        let journal = Some(Arc::new(mount) as _);
        let mut config = Config { visibility_window: WINDOW, journal, ..Config::default() };
        if self.plot.batches {
            config.rate_limits = batches::rate_limits(self);
        }
        let mut aws = clock.sdk_config();
        if self.plot.trusts_order_of_reply {
            aws = batches::number_in_order_of_reply(aws);
        }
        Process { driver: Driver::new(aws, config), clock, disk, killed }
    }

    /// As `kill -9`: its calls end with no answer, and its memory is lost. So may its disk be.
    pub fn restart_a_driver(&self) {
        let (index, process) = self.any_driver();
        let loses_disk = self.setup != Setup::Journal && self.one_in(2);
        self.note(format_args!("driver {index} is killed; loses its disk: {loses_disk}"));
        process.killed.cancel();
        if loses_disk {
            self.leading_since.set(Some(self.callers_clock.time()));
        }
        let disk = if loses_disk { Disk::default() } else { process.disk };
        self.processes.borrow_mut()[index] = self.start_driver(disk);
    }

    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    pub fn note(&self, event: impl Display) {
        self.history
            .borrow_mut()
            .push(format!("{:8.3} {event}", self.began.elapsed().as_secs_f64()));
    }

    pub fn history(&self) -> String {
        let vm = |vm: Vm| {
            format!(
                "{} {} {:?} at {}, token {}",
                owner_of(&vm),
                vm.id,
                vm.state,
                vm.launch_time,
                vm.token
            )
        };
        let vms = self.launched().into_iter().map(vm);
        self.history.borrow().iter().cloned().chain(vms).collect::<Vec<_>>().join("\n")
    }

    /// The VMs that the drivers launched, as they really are, in launch order.
    pub fn launched(&self) -> Vec<Vm> {
        self.cloud.vms().into_iter().filter(|vm| !self.bystanders.contains(&vm.id)).collect()
    }

    pub fn any_bystander(&self) -> String {
        self.pick(&self.bystanders)
    }

    pub async fn check_end(&self) -> Result<(), Stop> {
        sleep(WINDOW).await;
        let unharmed = |id: &String| self.cloud.vm(id).is_some_and(|vm| vm.state == State::Running);
        ensure(self.bystanders.iter().all(unharmed), "a VM that was not named was harmed")?;
        ensure(self.launched().iter().all(batches::is_named_rightly), "a VM has another's name")?;
        ensure(self.launched().iter().all(|vm| !vm.state.is_live()), "a VM outlived its delete")?;
        ensure(self.cloud.leftovers().is_empty(), "a volume, interface or spot request is left")
    }
}

pub fn ensure(holds: bool, otherwise: impl Display) -> Result<(), Stop> {
    if holds { Ok(()) } else { Err(Stop::Broken(otherwise.to_string())) }
}
