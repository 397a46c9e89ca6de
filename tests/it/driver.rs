//! The driver's rules, against the mock cloud in memory and under a paused clock.

mod accounts;
mod batches;
mod batching;
mod capacity_errors;
mod checks;
mod clocks;
mod defaults;
mod denials;
mod diagnosis;
mod exactly_once;
mod fallback;
mod finishing;
mod grace;
mod journal;
mod listing;
mod notices;
mod request;
mod resolving;
mod tag_changes;
mod upgrade;
mod watching;

use std::time::Duration;

use tokio::time::Instant;
use vmdriver::{
    Error,
    driver::{Config, Driver},
    testkit::mock::{Cloud, Seed, ready},
    v1::*,
};

const WINDOW: Duration = secs(300);

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn soon() -> Instant {
    Instant::now() + secs(30)
}

struct Rig {
    cloud: Cloud,
    driver: Driver,
}

impl Rig {
    fn new() -> Self {
        Self::on(&Cloud::seeded(1))
    }

    /// Another driver, or the same one restarted.
    fn on(cloud: &Cloud) -> Self {
        Self {
            cloud: cloud.clone(),
            driver: Driver::new(cloud.sdk_config_in_memory(), Config::default()),
        }
    }

    async fn create(&self, request: CreateVmRequest) -> Result<Vm, Error> {
        Ok(self.driver.create(request, soon()).await?.vm.unwrap())
    }

    async fn get(&self, name: &str, provider_id: &str) -> Result<Vm, Error> {
        let request = GetVmRequest {
            scope: scope(),
            name: name.into(),
            provider_id: provider_id.into(),
            ..Default::default()
        };
        Ok(self.driver.get(request, soon()).await?.vm.unwrap())
    }

    async fn delete(&self, request: DeleteVmRequest) -> Result<Vec<Vm>, Error> {
        Ok(self.driver.delete(request, soon()).await?.vms)
    }

    /// Running VMs named `vm-0` and up.
    fn seed(&self, count: usize) -> Vec<String> {
        self.seed_tagged(count, &[])
    }

    fn seed_tagged(&self, count: usize, with: &[(&str, &str)]) -> Vec<String> {
        let (name, cluster) = ("vm-{n}".into(), "demo".into());
        self.cloud.seed(Seed {
            count,
            name,
            cluster,
            tags: tags(with),
            by_driver: true,
            ..Seed::default()
        })
    }

    fn live(&self) -> usize {
        self.cloud.vms().iter().filter(|vm| vm.state.is_live()).count()
    }
}

fn tags(pairs: &[(&str, &str)]) -> std::collections::BTreeMap<String, String> {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

fn scope() -> Option<Scope> {
    tagged_scope(&[])
}

fn tagged_scope(with: &[(&str, &str)]) -> Option<Scope> {
    Some(Scope { cluster: "demo".into(), tags: tags(with), ..Scope::default() })
}

fn create(name: &str) -> CreateVmRequest {
    create_with(name, |_| {})
}

fn create_with(name: &str, change: impl FnOnce(&mut VmSpec)) -> CreateVmRequest {
    let mut spec = ready::spec();
    change(&mut spec);
    CreateVmRequest { scope: scope(), name: name.into(), spec: Some(spec), ..Default::default() }
}

fn delete(name: &str) -> DeleteVmRequest {
    DeleteVmRequest { scope: scope(), name: name.into(), ..Default::default() }
}

#[track_caller]
fn reason<T: std::fmt::Debug>(result: Result<T, Error>) -> String {
    result.unwrap_err().reason().to_owned()
}
