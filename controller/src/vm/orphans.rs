//! Finds the live VMs that no object accounts for.
//!
//! Such a VM is an *orphan* if this cluster may have launched it, as after a finalizer was removed by
//! hand. Otherwise another Kubernetes cluster with the same name did. Both kinds are counted in a
//! metric and reported in events. What else happens to an orphan is up to the program.

mod listing;
mod report;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::api::core::v1::ObjectReference;
use tokio::time::sleep;
use tracing::warn;
use vmdriver::{
    ControllerReason::{ClusterNameShared, OrphanedVm},
    v1,
};

use super::{
    cluster_uid,
    lifecycle::{Services, VmOwner},
    secrets::Account,
};
use crate::runtime::{
    api_server::{Key, brief},
    cache::{Cache, Cached},
    events::Event,
    telemetry::Telemetry,
};
use listing::Lister;
use report::Reporter;

/// The time between two searches, unless orphans may be younger than this.
const INTERVAL: Duration = Duration::from_mins(1);

pub struct Orphan {
    pub vm: v1::Vm,
    /// A scope that reaches the VM.
    pub scope: v1::Scope,
    /// Whether the VM has this cluster's UID, or a Node here. Any other must not be terminated.
    pub is_surely_ours: bool,
    /// The name that its object would have.
    key: Key,
}

pub struct OrphanSearch<K: Cached> {
    services: Arc<Services>,
    machines: Cache<K>,
    /// How old a VM must be to count as an orphan.
    min_age: Duration,
    lister: Lister,
    reporter: Reporter,
    /// What the latest successful listing of each account showed.
    found: HashMap<Account, Found>,
}

/// Provider ids.
#[derive(Default)]
struct Found {
    orphans: HashSet<String>,
    of_other_cluster: HashSet<String>,
}

impl Orphan {
    /// The start of a note about it.
    pub fn describe(&self) -> String {
        format!("The VM {} ({}) belongs to no Machine", self.vm.provider_id, self.vm.name)
    }

    /// The Warning for an orphan that is left running.
    pub fn warning(&self) -> Event {
        let advice = if self.is_surely_ours {
            "Drain its Node and delete it."
        } else {
            "Check that it is not another cluster's, and then delete it."
        };
        Event::warning(OrphanedVm, "Get", format!("{}. {advice}", self.describe()))
    }
}

impl<K: Cached + VmOwner> OrphanSearch<K> {
    /// A VM has no object of its own, so the events are about the controller's `lease`.
    pub fn new(
        services: Arc<Services>,
        machines: Cache<K>,
        min_age: Duration,
        telemetry: &Telemetry,
        lease: ObjectReference,
    ) -> Self {
        let reporter = Reporter::new(services.server.clone(), telemetry, lease);
        Self {
            services,
            machines,
            min_age,
            lister: Lister::default(),
            reporter,
            found: HashMap::new(),
        }
    }

    /// Waits until a search is due, and returns the orphans. It searches the accounts `in_use`, and
    /// those in [`Services::accounts_to_search`]. `has_node` says if a VM's Node is in this cluster.
    pub async fn next(
        &mut self,
        in_use: Vec<Account>,
        has_node: &(dyn Fn(&v1::Vm) -> bool + Sync),
    ) -> Vec<Orphan> {
        for account in in_use {
            self.services.accounts_to_search.add(account);
        }
        sleep(self.min_age.min(INTERVAL)).await;

        let accounts = self.services.accounts_to_search.all();
        self.found.retain(|account, _| accounts.contains(account));
        // Two accounts can be one in AWS, and list the same VMs.
        let mut orphans = HashMap::new();
        for account in &accounts {
            for orphan in self.search(account, has_node).await {
                orphans.insert(orphan.vm.provider_id.clone(), orphan);
            }
        }
        let orphaned: HashSet<_> = self.found.values().flat_map(|it| &it.orphans).collect();
        let of_other_cluster: HashSet<_> =
            self.found.values().flat_map(|it| &it.of_other_cluster).collect();
        self.reporter.set_counts(orphaned.len(), of_other_cluster.len());
        orphans.into_values().collect()
    }

    /// Whether the API server agrees, at this moment, that the VM is an orphan. Ask before terminating
    /// one, since the cache can be behind.
    pub async fn confirm(&self, orphan: &Orphan) -> bool {
        let api = self.services.server.api::<K>(&orphan.key.namespace);
        match api.get_opt(&orphan.key.name).await {
            Ok(namesake) => !may_claim(namesake.as_ref(), &orphan.vm),
            Err(error) => {
                let provider_id = orphan.vm.provider_id.as_str();
                warn!(provider_id, "cannot tell if the VM is an orphan: {}", brief(&error));
                false
            }
        }
    }

    /// Publishes an event about the orphan, unless it repeats one of the last few minutes.
    pub async fn report(&mut self, orphan: &Orphan, event: Event) {
        self.reporter.publish(&orphan.vm.provider_id, event).await;
    }

    async fn search(
        &mut self,
        account: &Account,
        has_node: &(dyn Fn(&v1::Vm) -> bool + Sync),
    ) -> Vec<Orphan> {
        let services = self.services.clone();
        let listing = match self.lister.list(&services, account).await {
            Ok(listing) => listing,
            Err(failure) => {
                let has_orphans = self.found.get(account).is_some_and(|it| !it.orphans.is_empty());
                if !failure.is_worth_retrying(has_orphans) {
                    services.accounts_to_search.remove(account);
                }
                return Vec::new();
            }
        };
        // By id as well as by name, since anyone can change a VM's Name tag.
        let claimed: HashSet<_> =
            self.machines.all().iter().filter_map(|it| it.provider_id()).collect();
        let (with_owner, unclaimed): (Vec<_>, Vec<_>) =
            listing.vms.into_iter().partition(|vm| claimed.contains(&vm.provider_id));
        // After a restore into a new cluster, the machines' VMs have the old cluster's UID.
        let inherited: HashSet<_> = with_owner.iter().filter_map(cluster_uid::of).collect();

        let earlier = self.found.remove(account).unwrap_or_default();
        let (mut found, mut orphans, mut must_look_again) = (Found::default(), Vec::new(), false);
        for vm in unclaimed {
            let uid = cluster_uid::of(&vm);
            let is_surely_ours = uid == Some(listing.own_uid.as_str()) || has_node(&vm);
            if let Some(uid) = uid
                && !is_surely_ours
                && !inherited.contains(uid)
            {
                self.reporter.publish(uid, name_clash(&listing.scope.cluster, uid)).await;
                found.of_other_cluster.insert(vm.provider_id);
                continue;
            }
            must_look_again = true;
            let key = Key::new(&account.namespace, &vm.name);
            if !self.is_old_enough(&vm) || may_claim(self.machines.get(&key).as_deref(), &vm) {
                continue;
            }
            let orphan = Orphan { vm, scope: listing.scope.clone(), is_surely_ours, key };
            if earlier.orphans.contains(&orphan.vm.provider_id) || self.confirm(&orphan).await {
                found.orphans.insert(orphan.vm.provider_id.clone());
                orphans.push(orphan);
            }
        }
        self.found.insert(account.clone(), found);
        if !must_look_again {
            services.accounts_to_search.remove(account);
        }
        orphans
    }

    fn is_old_enough(&self, vm: &v1::Vm) -> bool {
        let now = self.services.server.clock.now().as_second();
        let cutoff = now.saturating_sub_unsigned(self.min_age.as_secs());
        vm.launch_time.is_some_and(|launched| launched.seconds <= cutoff)
    }
}

/// Whether the object with the VM's name has that VM, or has none and so may yet adopt it.
fn may_claim(namesake: Option<&impl VmOwner>, vm: &v1::Vm) -> bool {
    namesake.is_some_and(|object| object.provider_id().is_none_or(|id| id == vm.provider_id))
}

fn name_clash(cluster: &str, uid: &str) -> Event {
    let message = format!(
        "Another Kubernetes cluster has VMs under the cluster name {cluster}. Its Namespace \
         kube-system has the UID {uid}"
    );
    Event::of_error(&ClusterNameShared.error(message), "Get")
}
