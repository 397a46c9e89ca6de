//! Background polls of EC2, each shared by all callers who need the same answer.
//!
//! All watchers of one cluster, region and identity share a poller that lists the cluster. All waiters
//! of one region and identity share another, which asks for their VMs by id. The two are kept apart
//! because a listing can fail or hang when a look-up by id still works.
//!
//! A poller is quick while VMs change, slow when they do not, and stops when its last listener
//! leaves. Listeners read only the latest round, so a slow one causes no queue.
//!
//! A cluster that grows tenfold takes ten times as long to do so, and listing it at the same pace
//! would cost a hundred times as much. So a larger one is listed less often, and the rounds in between
//! ask only for the VMs that are known to be changing.

mod round;
mod version;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Error, Reason,
    driver::scope::Scope,
    ec2::{Clocks, Instance, MAX_PAGE},
    v1::VmState,
};
pub(in crate::driver) use round::Snapshot;
use round::Source;
pub(in crate::driver) use version::Version;
use version::Versions;

const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
/// With this many waiters, one poll serves so many that the pause may be shorter still.
const MANY_WAITERS: usize = 100;
/// The longest pause while a VM is awaited, or is between states.
const LONGEST_BUSY_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_IDLE_PAUSE: Duration = Duration::from_secs(10);
/// Within those bounds, the pause is the time since the last change divided by this.
const QUIET_TIME_DIVISOR: u32 = 4;
/// The least pause for each page of VMs, so that one large cluster takes at most a fifth of the
/// account's rate limit for look-ups.
const PAUSE_PER_PAGE: Duration = Duration::from_millis(250);
/// The time between two listings of a busy cluster, for each of its VMs.
const LISTING_PAUSE_PER_VM: Duration = Duration::from_millis(5);
/// With more nudges than this in one round, the cluster is listed.
const MAX_NUDGED: usize = 1000;

pub(in crate::driver) struct Pollers {
    clocks: Clocks,
    window: Duration,
    running: Mutex<HashMap<Key, Weak<Poller>>>,
}

/// The address of the [`Ec2`](crate::ec2::Ec2) client, and the cluster's tag unless it is the poller of the waiters. A running
/// poller holds its client, so no other client can get that address.
type Key = (usize, Option<String>);

/// A round's number and result.
type Round = (u64, Result<Version, Error>);

struct Poller {
    shared: Arc<Shared>,
    latest: watch::Receiver<Round>,
    _task: AbortOnDropHandle<()>,
}

/// What a poller's task and its listeners both use.
#[derive(Default)]
struct Shared {
    interest: Mutex<Interest>,
    /// Cuts the pause short, since a listener has joined or a change is coming.
    wake: Notify,
}

#[derive(Default)]
struct Interest {
    /// How many wait for each instance.
    awaited: BTreeMap<String, usize>,
    rounds_begun: u64,
    /// The VMs that this driver has changed since the last round began.
    nudged: BTreeSet<String>,
    /// The next round has to list the whole cluster, as it does for a new listener.
    needs_listing: bool,
}

pub(in crate::driver) struct Listener {
    poller: Arc<Poller>,
    latest: watch::Receiver<Round>,
    /// Rounds up to this one have been read, or began before the listener joined.
    seen: u64,
    awaited: Option<String>,
}

impl Pollers {
    pub fn new(clocks: Clocks, window: Duration) -> Self {
        Self { clocks, window, running: Mutex::default() }
    }

    /// Listens for all instances of the scope's cluster.
    pub fn watch(&self, scope: &Scope) -> Listener {
        Listener::join(self.poller(scope, Some(&scope.cluster_tag)), None)
    }

    /// Listens for one instance.
    pub fn await_instance(&self, scope: &Scope, id: &str) -> Listener {
        Listener::join(self.poller(scope, None), Some(id.to_owned()))
    }

    /// Tells the poller of the scope's cluster, if it has one, that the VM `id` is changing.
    pub fn nudge(&self, scope: &Scope, id: &str) {
        let key = key(scope, Some(&scope.cluster_tag));
        if let Some(poller) = self.running.lock().get(&key).and_then(Weak::upgrade) {
            let mut interest = poller.shared.interest.lock();
            if interest.nudged.len() < MAX_NUDGED {
                interest.nudged.insert(id.to_owned());
            } else {
                interest.needs_listing = true;
            }
            poller.shared.wake.notify_one();
        }
    }

    fn poller(&self, scope: &Scope, cluster_tag: Option<&str>) -> Arc<Poller> {
        let (mut running, key) = (self.running.lock(), key(scope, cluster_tag));
        if let Some(poller) = running.get(&key).and_then(Weak::upgrade) {
            return poller;
        }
        let source = Source {
            clocks: self.clocks.clone(),
            ec2: Arc::clone(&scope.ec2),
            cluster_tag: cluster_tag.map(str::to_owned),
            window: self.window,
        };
        let shared = Arc::<Shared>::default();
        let (publish, latest) = watch::channel((0, Ok(Version::default())));
        let task = AbortOnDropHandle::new(tokio::spawn(poll(source, Arc::clone(&shared), publish)));
        let poller = Arc::new(Poller { shared, latest, _task: task });

        running.retain(|_, poller| poller.strong_count() > 0);
        running.insert(key, Arc::downgrade(&poller));
        poller
    }
}

fn key(scope: &Scope, cluster_tag: Option<&str>) -> Key {
    (Arc::as_ptr(&scope.ec2).addr(), cluster_tag.map(str::to_owned))
}

async fn poll(source: Source, shared: Arc<Shared>, publish: watch::Sender<Round>) {
    // A waiter has only just seen its VM, so a poll at once would show nothing new.
    if source.cluster_tag.is_none() {
        sleep(SHORTEST_PAUSE).await;
    }
    let mut versions = Versions::default();
    let mut known = Snapshot::default();
    let mut last_change = Instant::now();
    // `None` after a failure, which may have lost a change.
    let mut listed_at: Option<Instant> = None;
    loop {
        let began = Instant::now();
        let (number, awaited, nudged) = {
            let mut interest = shared.interest.lock();
            interest.rounds_begun += 1;
            if std::mem::take(&mut interest.needs_listing) {
                listed_at = None;
            }
            let awaited: Vec<_> = interest.awaited.keys().cloned().collect();
            (interest.rounds_begun, awaited, std::mem::take(&mut interest.nudged))
        };
        let waiters = awaited.len();
        let changing = match (&source.cluster_tag, listed_at) {
            (Some(_), Some(at)) => only_changing(&known, nudged, began - at),
            _ => None,
        };
        let result = match changing {
            Some(ids) => source.refresh(&known, &ids).await,
            None => {
                listed_at = Some(began);
                source.round(&known, awaited).await
            }
        };
        if result.is_err() {
            listed_at = None;
        }
        if let Ok(latest) = &result
            && !Arc::ptr_eq(latest, &known)
        {
            // A VM of a batch that gets its `Name` tag has not changed for any listener.
            let mut pairs = latest.values().zip(known.values());
            if latest.len() != known.len() || pairs.any(|(new, old)| new.vm != old.vm) {
                last_change = began;
            }
            known = Arc::clone(latest);
        }
        // A failed round has kept EC2 busy with resends, so its pause counts from its end.
        let pause_from = if result.is_ok() { began } else { Instant::now() };
        let result = result.map(|latest| versions.of(latest));
        publish.send_modify(|round| *round = (number, result));

        let (shortest, longest) = pause_bounds(&known, waiters);
        let pause = (last_change.elapsed() / QUIET_TIME_DIVISOR).clamp(shortest, longest);
        tokio::select! {
            biased;
            () = shared.wake.notified() => last_change = Instant::now(),
            () = sleep_until(pause_from + pause) => {}
        }
        sleep_until(pause_from + shortest).await;
    }
}

/// The VMs to ask for in place of a listing. `None` if a listing is due, or would cost little more.
fn only_changing(
    known: &Snapshot,
    mut ids: BTreeSet<String>,
    since_listing: Duration,
) -> Option<Vec<String>> {
    if since_listing >= LONGEST_IDLE_PAUSE.min(LISTING_PAUSE_PER_VM * known.len() as u32) {
        return None;
    }
    let unsteady = known.values().filter(|instance| !is_steady(instance));
    ids.extend(unsteady.map(|instance| instance.id().to_owned()));
    (ids.len() <= known.len() / 2).then(|| Vec::from_iter(ids))
}

fn is_steady(instance: &Instance) -> bool {
    matches!(instance.vm.state(), VmState::Running | VmState::Stopped | VmState::Terminated)
}

fn pause_bounds(known: &Snapshot, waiters: usize) -> (Duration, Duration) {
    let for_size = PAUSE_PER_PAGE * known.len().max(waiters).div_ceil(MAX_PAGE) as u32;
    let shortest = if waiters >= MANY_WAITERS { for_size } else { for_size.max(SHORTEST_PAUSE) };

    let idle = waiters == 0 && known.values().all(|instance| is_steady(instance));
    (shortest, shortest.max(if idle { LONGEST_IDLE_PAUSE } else { LONGEST_BUSY_PAUSE }))
}

impl Listener {
    fn join(poller: Arc<Poller>, awaited: Option<String>) -> Self {
        let seen = {
            let mut interest = poller.shared.interest.lock();
            if let Some(id) = &awaited {
                *interest.awaited.entry(id.clone()).or_default() += 1;
            }
            interest.needs_listing = true;
            interest.rounds_begun
        };
        poller.shared.wake.notify_one();
        Self { latest: poller.latest.clone(), poller, seen, awaited }
    }

    /// The result of the latest round that this listener has not read.
    pub async fn next(&mut self) -> Result<Version, Error> {
        let seen = self.seen;
        let round = self.latest.wait_for(|(number, _)| *number > seen).await.map(|it| it.clone());
        let Ok((number, result)) = round else {
            return Err(Error::new(Reason::DriverPanicked, "the driver failed on a poll"));
        };
        self.seen = number;
        result
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let Some(id) = &self.awaited else { return };
        let mut interest = self.poller.shared.interest.lock();
        match interest.awaited.get_mut(id) {
            Some(waiters) if *waiters > 1 => *waiters -= 1,
            _ => drop(interest.awaited.remove(id)),
        }
    }
}
