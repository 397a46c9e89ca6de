//! Gives each VM of a batch its own `Name` tag, in the background.
//!
//! The driver does not depend on that tag, since the roster tells whose a VM is. People and other
//! programs do, and a look-up by name reads fewer VMs once they have it. What is left to do shows on
//! the VM, so any driver that comes across one takes it up.

use std::{collections::HashMap, num::NonZeroUsize, sync::Arc, time::Duration};

use futures::future::join_all;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::task::TaskTracker;

use super::{
    Driver,
    scope::{Scope, tags},
    update_tags::resource_ids,
};
use crate::{
    Error, Reason,
    ec2::{Due, Ec2, Instance, Poll, roster},
    v1::{ErrorCode, VmState},
};

const MAX_WAITING: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();
const MAX_IDENTITIES: usize = 256;
const VMS_PER_ROUND: usize = 100;
/// Few, so that a caller's own change of tags does not queue behind a whole round.
const REQUESTS_AT_ONCE: usize = 8;
const TIME_PER_ROUND: Duration = Duration::from_secs(120);
/// The pause between rounds doubles while they name nothing, as when all their VMs are pending.
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(16);
const LONGEST_PAUSE_WHEN_DENIED: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Naming {
    /// By the address of the [`Ec2`] client. Each has a task, which holds that client.
    backlogs: Mutex<HashMap<usize, Backlog>>,
    /// The tasks that a driver which is asked to stop waits for.
    pub busy: TaskTracker,
}

/// The VMs to name, by id, oldest first.
type Backlog = LruCache<String, Unnamed>;

struct Unnamed {
    cluster_tag: String,
    /// After this, one more failure drops it from the backlog.
    retry_until: Instant,
}

impl Driver {
    /// Takes up `instance`, if it is in the scope and still lacks its own `Name` tag.
    pub(super) fn name_later(&self, scope: &Scope, instance: &Instance) {
        if !needs_name(instance) || !scope.contains(instance) {
            return;
        }
        let (key, mut backlogs) = (Arc::as_ptr(&scope.ec2).addr(), self.naming.backlogs.lock());
        if !backlogs.contains_key(&key) && backlogs.len() >= MAX_IDENTITIES {
            return;
        }
        let backlog = backlogs.entry(key).or_insert_with(|| {
            tokio::spawn(self.clone().work_off(Arc::clone(&scope.ec2)));
            Backlog::sparse(MAX_WAITING)
        });
        if !backlog.contains(instance.id()) {
            let retry_until = Instant::now() + self.window.0;
            let unnamed = Unnamed { cluster_tag: scope.cluster_tag.clone(), retry_until };
            backlog.put(instance.id().to_owned(), unnamed);
        }
    }

    /// Removes a member's roster, to make room for other tags. `resources` are those of its launch.
    pub(super) async fn drop_roster(
        &self,
        scope: &Scope,
        instance: &Instance,
        resources: &[String],
        deadline: Instant,
    ) -> Result<(), Error> {
        let Some(member) = &instance.membership else { return Ok(()) };
        // With neither its `Name` nor the roster a VM would be lost, so a look-up must show the `Name` first.
        if member.lacks_name_tag {
            set_name(&scope.ec2, instance, resources.to_vec(), deadline).await?;
            let message = "EC2 does not show the VM's Name tag yet";
            return Err(Error::new(Reason::VmNotVisible, message));
        }
        let keys: Vec<_> = (0..member.roster_tags).map(roster::key).collect();
        scope.ec2.delete_tags(resources, &keys, deadline).await
    }

    /// Names one identity's VMs, until its backlog is empty.
    async fn work_off(self, ec2: Arc<Ec2>) {
        let key = Arc::as_ptr(&ec2).addr();
        let mut busy = Some(self.naming.busy.token());
        let mut pause = SHORTEST_PAUSE;
        while self.naming.goes_on(key) {
            sleep(pause).await;
            let mut round = self.naming.take_round(key);
            let taken = round.len();
            let result = self.name_some(&ec2, &mut round).await;
            pause = match result {
                Err(error) if error.code() == ErrorCode::Unauthorized => {
                    tracing::warn!(
                        "VMs that were launched in a batch keep its shared Name tag: {error}"
                    );
                    drop(busy.take());
                    LONGEST_PAUSE_WHEN_DENIED.min(pause * 4)
                }
                _ if round.len() < taken => SHORTEST_PAUSE,
                _ => LONGEST_PAUSE.min(pause * 2),
            };
            self.naming.put_back(key, round);
        }
    }

    /// Removes from `round` each VM that needs nothing more.
    async fn name_some(
        &self,
        ec2: &Arc<Ec2>,
        round: &mut Vec<(String, Unnamed)>,
    ) -> Result<(), Error> {
        let deadline = Instant::now() + TIME_PER_ROUND;
        let ids: Vec<_> = round.iter().map(|(id, _)| id.clone()).collect();
        let shown = ec2.by_ids(&ids, Due { deadline, poll: Some(Poll::Naming) }).await?;
        let (mut unnamed, done): (Vec<_>, Vec<_>) = shown.into_iter().partition(needs_name);
        round.retain(|(id, _)| done.iter().all(|instance| instance.id() != id));
        // EC2 attaches a VM's volumes while it is pending.
        unnamed.retain(|instance| instance.vm.state() != VmState::Pending);
        if unnamed.is_empty() {
            return Ok(());
        }

        let ids: Vec<_> = unnamed.iter().map(|instance| instance.id().to_owned()).collect();
        let parts = ec2.tags_of_parts(&ids, deadline).await?;
        for instances in unnamed.chunks(REQUESTS_AT_ONCE) {
            let requests = instances.iter().map(|instance| {
                let waiting = round.iter().find(|(id, _)| id == instance.id());
                let cluster_tag = waiting.map_or("", |(_, unnamed)| &unnamed.cluster_tag);
                let own = self.parts_of_launch(&parts, cluster_tag, instance);
                async move { set_name(ec2, instance, resource_ids(instance, &own?), deadline).await }
            });
            let results = join_all(requests.collect::<Vec<_>>()).await;
            for (instance, _) in instances.iter().zip(&results).filter(|(_, result)| result.is_ok())
            {
                round.retain(|(id, _)| id != instance.id());
            }
            // The cause is then likely to be the same for the rest, as a missing permission is.
            if results.iter().all(Result::is_err) {
                return results.into_iter().collect();
            }
        }
        Ok(())
    }
}

impl Naming {
    /// Whether a backlog has VMs. If not it is removed, and its task must end.
    fn goes_on(&self, key: usize) -> bool {
        let mut backlogs = self.backlogs.lock();
        if backlogs.get(&key).is_some_and(Backlog::is_empty) {
            backlogs.remove(&key);
        }
        backlogs.contains_key(&key)
    }

    fn take_round(&self, key: usize) -> Vec<(String, Unnamed)> {
        let mut backlogs = self.backlogs.lock();
        let Some(backlog) = backlogs.get_mut(&key) else { return Vec::new() };
        (0..VMS_PER_ROUND).map_while(|_| backlog.pop_lru()).collect()
    }

    fn put_back(&self, key: usize, left_over: Vec<(String, Unnamed)>) {
        let mut backlogs = self.backlogs.lock();
        let Some(backlog) = backlogs.get_mut(&key) else { return };
        for (id, unnamed) in left_over {
            if Instant::now() < unnamed.retry_until {
                backlog.put(id, unnamed);
            }
        }
    }
}

fn needs_name(instance: &Instance) -> bool {
    instance.is_live() && instance.membership.as_ref().is_some_and(|member| member.lacks_name_tag)
}

/// Names all that a plain launch would have named.
async fn set_name(
    ec2: &Ec2,
    instance: &Instance,
    mut resources: Vec<String>,
    deadline: Instant,
) -> Result<(), Error> {
    resources.extend(instance.spot_request.clone());
    let name = [(tags::NAME.to_owned(), instance.vm.name.clone())].into();
    ec2.create_tags(&resources, &name, deadline).await
}
