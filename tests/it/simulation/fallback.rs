//! The controller of a machine that falls back. It stores what the status rules tell it to, and may
//! crash between any two steps.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::sleep;
use vmdriver::{
    Error,
    driver::Driver,
    status::{
        ChoiceStatus, MachineStatus, Moment, Observation, Operation, Rules, needs_candidates,
        next_choice,
    },
    testkit::mock::ready,
    v1::*,
};

use super::{
    call::{Answer, Manner, call, scope},
    world::{Stop, World, ensure},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Ladder {
    /// The choice is stored before each create, and is part of the spec.
    Stored,
    /// What a driver that fell back by itself would do: each attempt starts at the best choice, and
    /// the caller knows of one spec only.
    Naive,
}

pub struct Machine<'w> {
    world: &'w World,
    ladder: Ladder,
    manner: Manner,
    choices: Choices,
    /// Goes up when the user data changes, as it does with each new join token.
    user_data: u8,
    status: MachineStatus,
    choice: ChoiceStatus,
}

impl<'w> Machine<'w> {
    pub fn new(world: &'w World, name: &'static str, ladder: Ladder) -> Self {
        let markets = world.pick(&[&[][..], &[], &["spot", "on-demand"]]);
        let choices = Choices {
            instance_types: ready::INSTANCE_TYPES[..2].iter().map(|it| it.to_string()).collect(),
            subnets: ready::choices().subnets,
            markets: markets.iter().map(|it| it.to_string()).collect(),
            ..Choices::default()
        };
        let (status, choice) = Default::default();
        let manner = Manner { name, patient: false };
        Self { world, ladder, manner, choices, user_data: 0, status, choice }
    }

    pub async fn wander(&mut self) -> Result<(), Stop> {
        for _ in 0..self.world.random(|rng| rng.u8(2..8)) {
            self.pause(self.world.time_up_to(&[0.1, 3.0, 3.0, 30.0, 200.0])).await?;
            self.user_data += self.world.pick(&[0, 0, 0, 0, 1]);
            if self.status.needs_create() {
                self.attempt().await?;
            }
        }
        Ok(())
    }

    /// With the faults over and room everywhere, a create and then a delete must complete.
    pub async fn converge(&mut self) -> Result<(), Stop> {
        self.manner.patient = true;
        // A time in the future is waited out by each driver anew, so this allows several windows.
        let pauses = || [0, 2, 30, 80].into_iter().chain([100; 16]).map(Duration::from_secs);
        if self.world.one_in(2) {
            for pause in pauses() {
                if self.status.needs_create() {
                    self.pause(pause).await?;
                    self.attempt().await?;
                }
            }
            self.ensure(!self.status.needs_create(), "the create never completed")?;
        }
        for pause in pauses() {
            self.pause(pause).await?;
            if self.delete().await? {
                return self.ensure(self.live() == 0, "a VM lives after its machine's delete");
            }
        }
        self.ensure(false, "the delete never completed")
    }

    /// Creates, and falls back until the rule says to stop or the controller crashes.
    async fn attempt(&mut self) -> Result<(), Stop> {
        if self.ladder == Ladder::Naive {
            self.choice = ChoiceStatus::default();
        }
        let mut failure = None;
        loop {
            let candidates = match needs_candidates(&self.choice, failure.as_ref()) {
                true => self.resolve().await?.and_then(Result::ok).unwrap_or_default(),
                false => Vec::new(),
            };
            let others =
                ["us-east-1a", "us-east-1b"].map(|zone| (zone.into(), self.world.pick(&[0, 1])));
            let next =
                next_choice(&self.choice, failure.as_ref(), &candidates, &BTreeMap::from(others));
            self.choice = next.status;
            let Ok(choice) = next.create_with else { return Ok(()) };

            let Some(answer) = self.create(choice).await? else { return Ok(()) };
            self.check()?;
            if self.crashes() {
                return Ok(());
            }
            let error = match answer {
                Ok(vm) => {
                    self.observe(Observation::Created(&vm));
                    return Ok(());
                }
                Err(error) => error,
            };
            self.observe(Observation::Failed { operation: Operation::Create, error: &error });
            if self.crashes() {
                return Ok(());
            }
            failure = Some(error);
        }
    }

    async fn resolve(&self) -> Result<Answer<Vec<Candidate>>, Stop> {
        let (spec, choices) = (Some(self.spec()), Some(self.choices.clone()));
        let request = ResolveSpecRequest { scope: scope(), spec, choices };
        let resolve = async |driver: Driver, deadline| {
            Ok(driver.resolve(request.clone(), deadline).await?.candidates)
        };
        call(self.world, self.manner, "resolve", &resolve).await
    }

    async fn create(&mut self, choice: Choice) -> Result<Answer<Vm>, Stop> {
        let Choice { instance_type, zone, market, .. } = &choice;
        let what = format!("create {market} {instance_type} in {zone}, data {}", self.user_data);
        let spec = match self.ladder {
            Ladder::Stored => what.clone(),
            Ladder::Naive => self.user_data.to_string(),
        };
        self.observe(Observation::CreateStarted { spec: &spec });
        let create = CreateVmRequest {
            scope: scope(),
            name: self.manner.name.into(),
            uid: "uid".into(),
            spec: Some(self.spec()),
            provider_id: self.status.provider_id.clone().unwrap_or_default(),
            last_create_time: self.status.last_create_time(Some(&spec)),
            wait: false,
            allow_foreign: false,
        };
        let request = CreateChosenVmRequest { create: Some(create), choice: Some(choice) };
        let create = async |driver: Driver, deadline| -> Result<Vm, Error> {
            Ok(driver.create_chosen(request.clone(), deadline).await?.vm.unwrap())
        };
        call(self.world, self.manner, &what, &create).await
    }

    async fn delete(&mut self) -> Result<bool, Stop> {
        self.observe(Observation::DeleteStarted);
        let request = DeleteVmRequest {
            scope: scope(),
            name: self.manner.name.into(),
            provider_id: self.status.provider_id.clone().unwrap_or_default(),
            last_create_time: self.status.last_create_time(None),
            wait: false,
            allow_foreign: false,
        };
        let delete =
            async |driver: Driver, deadline| driver.delete(request.clone(), deadline).await;
        Ok(matches!(call(self.world, self.manner, "delete", &delete).await?, Some(Ok(_))))
    }

    fn spec(&self) -> VmSpec {
        let open = VmSpec { instance_type: String::new(), subnet: String::new(), ..ready::spec() };
        VmSpec { user_data: vec![self.user_data], ..open }
    }

    fn observe(&mut self, seen: Observation<'_>) {
        let now = Moment::at(self.world.callers_clock.time().try_into().unwrap());
        self.status = Rules::default().machine(&self.status, seen, now).status;
    }

    /// What it has heard and not stored yet is lost.
    fn crashes(&self) -> bool {
        let crashes = !self.manner.patient && self.world.one_in(4);
        if crashes {
            self.world.note(format_args!("the controller of {} crashes", self.manner.name));
        }
        crashes
    }

    async fn pause(&self, time: Duration) -> Result<(), Stop> {
        sleep(Duration::from_secs(1) + time).await;
        self.check()
    }

    fn live(&self) -> usize {
        let vms = self.world.launched();
        vms.iter().filter(|vm| vm.name() == self.manner.name && vm.state.is_live()).count()
    }

    fn check(&self) -> Result<(), Stop> {
        self.ensure(self.live() <= 1, "there are two live VMs")
    }

    fn ensure(&self, holds: bool, otherwise: &str) -> Result<(), Stop> {
        ensure(holds, format_args!("{}: {otherwise}", self.manner.name))
    }
}
