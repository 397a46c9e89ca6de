//! What the steps of all objects of one kind share.

use vmdriver::{Error, client::Client, status::Rules};

use super::{failing_zones::FailingZones, schedule::Schedule, slots::Slots};
use crate::{
    runtime::{api_server::ApiServer, queue::Queue},
    vm::{accounts::AccountsToSearch, cluster_uid::ClusterUid, secrets::Secrets, watch::VmWatches},
};

/// How many of the reconciles under way may be creates, and how many deletes. The driver paces
/// both, so in a large scale-up they would otherwise take every worker, and an object that only has
/// something to report would wait.
const CALL_SLOTS: usize = 24;
/// The Nodes of a whole pool can be overdue at once.
const DIAGNOSE_SLOTS: usize = 8;

pub struct Services {
    pub server: ApiServer,
    pub driver: Client,
    pub rules: Rules,
    pub secrets: Secrets,
    pub vms: VmWatches,
    pub schedule: Schedule,
    pub failing_zones: FailingZones,
    pub accounts_to_search: AccountsToSearch,
    cluster_uid: ClusterUid,
    pub(super) create_slots: Slots,
    pub(super) delete_slots: Slots,
    pub(super) diagnose_slots: Slots,
}

impl Services {
    /// `queue` is that of the kind's reconciler.
    pub fn new(
        server: ApiServer,
        driver: Client,
        rules: Rules,
        secrets: Secrets,
        queue: &Queue,
    ) -> Self {
        // The driver must judge a `last_create_time` by the clock that it was read from.
        let clock = server.clock.clone();
        Self {
            server,
            driver: driver.with_clock(move || clock.now()),
            rules,
            secrets,
            vms: VmWatches::default(),
            schedule: Schedule::default(),
            failing_zones: FailingZones::default(),
            accounts_to_search: AccountsToSearch::default(),
            cluster_uid: ClusterUid::default(),
            create_slots: Slots::new(CALL_SLOTS, queue.clone()),
            delete_slots: Slots::new(CALL_SLOTS, queue.clone()),
            diagnose_slots: Slots::new(DIAGNOSE_SLOTS, queue.clone()),
        }
    }

    /// The UID that tells this Kubernetes cluster's VMs from another's.
    pub async fn cluster_uid(&self) -> Result<&str, Error> {
        self.cluster_uid.get(&self.server).await
    }
}
