//! What the steps of all objects of one kind share.

use vmdriver::{Error, client::Client, status::Rules};

use super::{
    failing_zones::FailingZones, gather::Gatherer, schedule::Schedule, slots::Slots, spread::Spread,
};
use crate::{
    runtime::{api_server::ApiServer, queue::Queue},
    vm::{accounts::AccountsToSearch, cluster_uid::ClusterUid, secrets::Secrets, watch::VmWatches},
};

/// How many launches may be under way, and likewise deletes and changes of tags. The driver paces them
/// all, so more would only run into their deadlines, and take the workers of objects that have
/// something to report.
const CALL_SLOTS: usize = 24;
/// How many creates those launches may serve. Only creates that wait in the driver at the same time can
/// share a launch, and EC2 allows two launches a second.
const CREATE_SLOTS: usize = 200;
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
    pub(super) tag_slots: Slots,
    pub(super) creates: Gatherer,
    pub(super) deletes: Gatherer,
    pub(super) spread: Spread,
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
            create_slots: Slots::new(CREATE_SLOTS, queue.clone()).with_max_batches(CALL_SLOTS),
            delete_slots: Slots::new(CALL_SLOTS, queue.clone()),
            diagnose_slots: Slots::new(DIAGNOSE_SLOTS, queue.clone()),
            tag_slots: Slots::new(CALL_SLOTS, queue.clone()),
            creates: Gatherer::default(),
            deletes: Gatherer::default(),
            spread: Spread::default(),
        }
    }

    /// The UID that tells this Kubernetes cluster's VMs from another's.
    pub async fn cluster_uid(&self) -> Result<&str, Error> {
        self.cluster_uid.get(&self.server).await
    }
}
