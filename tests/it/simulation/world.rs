//! The cloud, the drivers and the record of one history.

use std::{cell::RefCell, fmt::Display, time::Duration};

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use vmdriver::{
    driver::{Config, Driver},
    testkit::mock::{Cloud, Seed, State, Vm},
};

use crate::wrong_clock::WrongClock;

pub const CLUSTER: &str = "sim";
pub const WINDOW: Duration = Duration::from_secs(300);

pub enum Stop {
    Broken(String),
    /// The history did something that docs/guarantees.md lists as not covered.
    BeyondLimits,
}

/// The guarantee covers each of these, and no mix of their freedoms.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setup {
    /// Callers send `last_create_time`. Two drivers, which are killed now and then.
    Careful,
    /// Callers remember nothing. One driver, which stays up; EC2 may forget tokens early.
    OneDriver,
    /// Callers remember nothing, and only create, with one spec. Two drivers, which are killed.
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
    pub killed: CancellationToken,
}

pub struct World {
    pub cloud: Cloud,
    pub setup: Setup,
    pub skew: Skew,
    pub callers_clock: WrongClock,
    processes: RefCell<Vec<Process>>,
    bystanders: Vec<String>,
    rng: RefCell<fastrand::Rng>,
    began: Instant,
    history: RefCell<Vec<String>>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let cloud = Cloud::seeded(seed);
        let mut rng = fastrand::Rng::with_seed(seed);
        let setup =
            rng.choice([Setup::Careful, Setup::Careful, Setup::OneDriver, Setup::OneSpec]).unwrap();
        let near_misses = [("web-1", "sim-2"), ("web-1", ""), ("web-10", CLUSTER), ("", CLUSTER)];
        let bystanders = near_misses.into_iter().flat_map(|(name, cluster)| {
            cloud.seed(Seed {
                count: 1,
                name: name.into(),
                cluster: cluster.into(),
                ..Seed::default()
            })
        });
        let drivers = if setup == Setup::OneDriver { 1 } else { 2 };
        let skew =
            rng.choice([Skew::None, Skew::None, Skew::Drivers, Skew::Sidecar, Skew::All]).unwrap();
        let world = Self {
            bystanders: bystanders.collect(),
            processes: RefCell::default(),
            skew,
            callers_clock: WrongClock::new(&cloud, 0),
            cloud,
            setup,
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
        world.processes.replace((0..drivers).map(|_| world.start_driver()).collect());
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

    /// Clocks within two seconds of EC2's count as right, so a wrong one is further off than that.
    pub fn any_skew(&self) -> i64 {
        self.pick(&[0, 5, 30, 290, MAX_SKEW]) * self.pick(&[-1, 1])
    }

    fn start_driver(&self) -> Process {
        let clock = match self.skew {
            Skew::None | Skew::Sidecar => self.callers_clock.clone(),
            Skew::Drivers | Skew::All => WrongClock::new(&self.cloud, self.any_skew()),
        };
        let config = Config { visibility_window: WINDOW, ..Config::default() };
        let driver = Driver::new(clock.sdk_config(), config);
        Process { clock, driver, killed: CancellationToken::new() }
    }

    /// As `kill -9`: its calls end with no answer, and its memory is lost.
    pub fn restart_a_driver(&self) {
        let (index, process) = self.any_driver();
        self.note(format_args!("driver {index} is killed"));
        process.killed.cancel();
        self.processes.borrow_mut()[index] = self.start_driver();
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
                vm.name(),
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
        ensure(self.launched().iter().all(|vm| !vm.state.is_live()), "a VM outlived its delete")?;
        ensure(self.cloud.leftovers().is_empty(), "a volume, interface or spot request is left")
    }
}

pub fn ensure(holds: bool, otherwise: impl Display) -> Result<(), Stop> {
    if holds { Ok(()) } else { Err(Stop::Broken(otherwise.to_string())) }
}
