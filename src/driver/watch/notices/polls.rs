//! The polls behind WatchNotices. They run while anyone of their identity and region watches.
//!
//! There are three, each in a loop of its own, so that one that is slow delays no spot notice. Each
//! asks about the whole account, so their number is the same for one cluster and for a thousand.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    panic::AssertUnwindSafe,
    sync::{Arc, Weak},
    time::{Duration, SystemTime},
};

use futures::{FutureExt, future::join3};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

use super::board::{Board, Flagged, Polled, View};
use crate::{
    Error, Reason,
    driver::scope::{Scope, tags::CLUSTER_PREFIX},
    ec2::{Clients, Clocks, Due, Ec2, Instance, Metrics, Notices, Poll, Query},
    v1::Notice,
};

/// A notice is to show within 15 s, also when one poll is lost.
const SPOT_PERIOD: Duration = Duration::from_secs(5);
/// EC2 makes its status checks once a minute.
const HEALTH_PERIOD: Duration = Duration::from_secs(30);
/// How often all spot VMs are listed, which shows the clusters that have lost their last one.
const SPOT_LISTING_PERIOD: Duration = Duration::from_secs(60);
/// For all the requests of one poll.
const POLL_TIMEOUT: Duration = Duration::from_secs(60);
/// An interruption that was due this long ago has happened, so its VM is not looked up.
const INTERRUPTION_IS_OVER: Duration = Duration::from_secs(600);

/// By the address of their client. A running poller holds its client, so no other client can get
/// that address.
#[derive(Default)]
pub(in crate::driver) struct NoticePollers(Mutex<HashMap<usize, Weak<Poller>>>);

struct Poller {
    board: watch::Sender<Board>,
    _task: AbortOnDropHandle<()>,
}

/// Keeps a poller running for one watcher.
pub(super) struct Subscription {
    poller: Arc<Poller>,
    board: watch::Receiver<Board>,
    cluster_tag: String,
}

impl NoticePollers {
    pub(super) fn subscribe(&self, scope: &Scope, clients: &Clients) -> Subscription {
        let (mut running, key) = (self.0.lock(), Arc::as_ptr(&scope.ec2).addr());
        let poller = running.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let board = watch::Sender::new(Board::default());
            let polls = Polls {
                ec2: Arc::clone(&scope.ec2),
                clocks: clients.clocks().clone(),
                metrics: clients.metrics().clone(),
                board: board.clone(),
            };
            Arc::new(Poller { board, _task: AbortOnDropHandle::new(tokio::spawn(polls.run())) })
        });
        running.retain(|_, poller| poller.strong_count() > 0);
        running.insert(key, Arc::downgrade(&poller));

        let cluster_tag = scope.cluster_tag.clone();
        poller.board.send_if_modified(|board| {
            let was_needed = board.needs_spot_polls();
            *board.watchers.entry(cluster_tag.clone()).or_default() += 1;
            board.needs_spot_polls() != was_needed
        });
        Subscription { board: poller.board.subscribe(), poller, cluster_tag }
    }
}

impl Subscription {
    pub fn view(&mut self, scope: &Scope) -> View {
        self.board.borrow_and_update().view(scope)
    }

    /// Resolves once the board is newer than the last view.
    pub async fn changed(&mut self) {
        // It fails only without a sender, and `poller` holds one.
        let _ = self.board.changed().await;
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.poller.board.send_if_modified(|board| {
            match board.watchers.get_mut(&self.cluster_tag) {
                Some(watchers) if *watchers > 1 => *watchers -= 1,
                _ => drop(board.watchers.remove(&self.cluster_tag)),
            }
            false
        });
    }
}

struct Polls {
    ec2: Arc<Ec2>,
    clocks: Clocks,
    metrics: Metrics,
    board: watch::Sender<Board>,
}

impl Polls {
    async fn run(self) {
        let all = join3(self.poll_health(), self.find_spot_clusters(), self.poll_interruptions());
        // None of them ends but by a panic.
        let _ = AssertUnwindSafe(all).catch_unwind().await;
        let error = Error::new(Reason::DriverPanicked, "the driver failed on a poll");
        self.board.send_if_modified(|board| board.unhealthy.record(Err(error)));
    }

    async fn poll_health(&self) {
        loop {
            let began = Instant::now();
            let found = self.ec2.unhealthy(due(began)).await;
            self.post(|board| &mut board.unhealthy, self.flagged(found, began).await);
            sleep_until(began + HEALTH_PERIOD).await;
        }
    }

    async fn poll_interruptions(&self) {
        let mut board = self.board.subscribe();
        loop {
            if !self.board.borrow().needs_spot_polls() {
                self.board.send_modify(|board| board.interrupted = Polled::default());
                let _ = board.wait_for(Board::needs_spot_polls).await;
            }
            let began = Instant::now();
            let now = self.clocks.ec2().at(began);
            let found = self.ec2.interruptions(None, due(began)).await.map(|mut found| {
                found.retain(|_, notices| !notices.iter().all(|notice| is_over(notice, now)));
                found
            });
            self.post(|board| &mut board.interrupted, self.flagged(found, began).await);
            sleep_until(began + SPOT_PERIOD).await;
        }
    }

    /// Finds out whether a watched cluster has a spot VM, since spot polls are needed only then.
    ///
    /// A cluster's first spot VM may be interrupted at once, so it has to be seen within seconds.
    /// That frequent look-up names the watched clusters, and so is empty until there is such a VM.
    async fn find_spot_clusters(&self) {
        let mut next_listing = Instant::now();
        loop {
            let began = Instant::now();
            let found = if began >= next_listing {
                Some(self.spot_clusters(Query::tagged_like(CLUSTER_PREFIX), began).await)
            } else if self.board.borrow().needs_spot_polls() {
                None
            } else {
                let watched: Vec<_> = self.board.borrow().watchers.keys().cloned().collect();
                let query = Query::tagged_any(&watched, CLUSTER_PREFIX);
                let found = self.spot_clusters(query, began).await;
                Some(found.map(|found| &found | &self.board.borrow().spot_clusters.found))
            };
            if let Some(found) = found {
                if began >= next_listing && found.is_ok() {
                    next_listing = began + SPOT_LISTING_PERIOD;
                }
                self.board.send_if_modified(|board| board.spot_clusters.record(found));
            }
            sleep_until(began + SPOT_PERIOD).await;
        }
    }

    async fn spot_clusters(&self, query: Query, began: Instant) -> Result<BTreeSet<String>, Error> {
        let (query, mut clusters) = (query.spot_and_up(), BTreeSet::new());
        let each = |instance: Instance| {
            if instance.vm.market == "spot" && instance.is_up() {
                let keys = instance.vm.tags.into_keys();
                clusters.extend(keys.filter(|key| key.starts_with(CLUSTER_PREFIX)));
            }
        };
        self.ec2.for_each(&query, due(began), each).await?;
        Ok(clusters)
    }

    /// Looks up the VMs that `found` is about. Only their tags say whose they are.
    async fn flagged(
        &self,
        found: Result<Notices, Error>,
        began: Instant,
    ) -> Result<Vec<Flagged>, Error> {
        let mut found = found?;
        let ids: Vec<_> = found.keys().cloned().collect();
        let mut instances = self.ec2.by_ids(&ids, due(began)).await?;
        instances.sort_by(|a, b| a.id().cmp(b.id()));
        let flagged = instances.into_iter().filter_map(|instance| {
            let notices = super::about(&instance, found.remove(instance.id())?);
            (!notices.is_empty()).then_some(Flagged { instance, notices })
        });
        Ok(flagged.collect())
    }

    /// Puts a poll's result on the board, and counts the watched clusters' new notices.
    fn post(
        &self,
        part: impl Fn(&mut Board) -> &mut Polled<Vec<Flagged>>,
        result: Result<Vec<Flagged>, Error>,
    ) {
        let key = |notice: &Notice| (notice.provider_id.clone(), super::reason(notice));
        self.board.send_if_modified(|board| {
            let before = part(board).found.iter().flat_map(|it| &it.notices);
            let mut counted: HashSet<_> = before.map(key).collect();
            let is_watched = |it: &&Flagged| {
                it.instance.vm.tags.keys().any(|key| board.watchers.contains_key(key))
            };
            let notices = result.iter().flatten().filter(is_watched).flat_map(|it| &it.notices);
            let new = notices.filter(|notice| counted.insert(key(notice)));
            new.filter_map(super::reason).for_each(|reason| self.metrics.notice(reason));
            part(board).record(result)
        });
    }
}

fn due(began: Instant) -> Due {
    Due { deadline: began + POLL_TIMEOUT, poll: Some(Poll::Notices) }
}

fn is_over(interruption: &Notice, now: SystemTime) -> bool {
    let due = interruption.not_before.and_then(|time| SystemTime::try_from(time).ok());
    due.is_some_and(|due| now.duration_since(due).is_ok_and(|since| since > INTERRUPTION_IS_OVER))
}
