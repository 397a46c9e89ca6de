//! The metrics of pools. Gauges are read from the cache at each scrape, so they have no series for
//! what is gone.

use std::{collections::BTreeMap, fmt};

use kube::ResourceExt;
use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    encoding::DescriptorEncoder,
    metrics::{counter::Counter, family::Family, gauge::Gauge},
};
use vmdriver::ControllerReason;

use super::api::{BLOCKED, MachinePool, NOTICES_WATCHED};
use crate::{
    runtime::{api_server::Key, cache::Cache},
    vm::metrics::{Labels, encode},
};

pub struct Metrics {
    pools: Cache<MachinePool>,
    /// By pool and cause.
    replacements: Mutex<BTreeMap<(Key, String), u64>>,
}

impl Metrics {
    pub fn new(pools: Cache<MachinePool>) -> Self {
        Self { pools, replacements: Mutex::default() }
    }

    pub fn count_replacement(&self, pool: Key, cause: &str) {
        let mut replacements = self.replacements.lock();
        *replacements.entry((pool, cause.to_owned())).or_default() += 1;
        replacements.retain(|(pool, _), _| self.pools.get(pool).is_some());
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let encoder = &mut encoder;
        let [desired, ready, stopped, newer_image, unwatched] =
            [(); 5].map(|()| Family::<Labels<1>, Gauge>::default());
        let blocked = Family::<Labels<2>, Gauge>::default();
        for pool in self.pools.all() {
            let (labels, status) =
                ([("pool", pool.name_any())], pool.status.clone().unwrap_or_default());
            desired.get_or_create(&labels).set(pool.desired().into());
            ready.get_or_create(&labels).set(status.core.ready_replicas.into());
            let is_stopped = status.core.reason() == ControllerReason::TooManyUnhealthy;
            stopped.get_or_create(&labels).set(is_stopped.into());
            let has_newer = status.images.is_some_and(|images| !images.newer.is_empty());
            newer_image.get_or_create(&labels).set(has_newer.into());
            let is_unwatched = status.core.conditions.iter().any(|it| it.kind == NOTICES_WATCHED);
            unwatched.get_or_create(&labels).set(is_unwatched.into());
            for condition in status.core.conditions.into_iter().filter(|it| it.kind == BLOCKED) {
                let labels = [("pool", pool.name_any()), ("reason", condition.reason)];
                blocked.get_or_create(&labels).set(1);
            }
        }
        let help = "Machines that are wanted, by pool";
        encode(encoder, "pool_desired_machines", help, &desired)?;
        let help = "Machines that are ready, by pool";
        encode(encoder, "pool_ready_machines", help, &ready)?;
        let help = "1 while so many Nodes are unhealthy that none is replaced, by pool";
        encode(encoder, "pool_repair_stopped", help, &stopped)?;
        let help = "1 while a drain or a replacement waits for a person, by pool and reason";
        encode(encoder, "pool_blocked", help, &blocked)?;
        let help = "1 while the look-up finds a newer image than the pinned one, by pool";
        encode(encoder, "pool_newer_image", help, &newer_image)?;
        let help = "1 while AWS's notices cannot be watched, by pool";
        encode(encoder, "pool_notices_unwatched", help, &unwatched)?;

        let replacements = Family::<Labels<2>, Counter>::default();
        for ((pool, cause), &count) in self.replacements.lock().iter() {
            let labels = [("pool", pool.name.clone()), ("cause", cause.clone())];
            replacements.get_or_create(&labels).inc_by(count);
        }
        let help = "Machines that were replaced, by pool and cause";
        encode(encoder, "replacements", help, &replacements)
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Metrics").finish_non_exhaustive()
    }
}
