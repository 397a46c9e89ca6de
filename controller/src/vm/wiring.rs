//! Connects a controller's caches, queues and reconcilers, and starts them in the right order.

use std::{sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use prometheus_client::collector::Collector;
use tokio::task::JoinSet;

use super::{
    lifecycle::Services,
    secrets::{Account, NamesSecrets},
    watch::News,
};
use crate::runtime::{
    api_server::Key,
    cache::{Cache, Cached, Change},
    queue::Queue,
    selection::Selection,
    telemetry::Telemetry,
};

/// Queues the objects that depend on something that has changed.
pub trait Wake: Clone + Send + Sync + 'static {
    /// The accounts whose VMs the controller needs to watch.
    fn accounts(&self) -> Vec<Account>;

    fn vms_changed(&self, news: News<'_>);

    /// Queues every object, and forgets those that are gone. It is called after a relist, which does
    /// not say what has changed.
    fn wake_all(&self);
}

pub struct Wiring<W> {
    services: Arc<Services>,
    telemetry: Arc<Telemetry>,
    waker: W,
    watches: JoinSet<()>,
    first_listings: Vec<BoxFuture<'static, ()>>,
    loops: Vec<BoxFuture<'static, ()>>,
    metrics: Vec<Box<dyn Collector>>,
}

impl<W: Wake> Wiring<W> {
    pub fn new(services: Arc<Services>, telemetry: Arc<Telemetry>, waker: W) -> Self {
        let loops = vec![watch_vms(services.clone(), waker.clone()).boxed()];
        let (watches, first_listings, metrics) = Default::default();
        Self { services, telemetry, waker, watches, first_listings, loops, metrics }
    }

    /// Keeps `cache` up to date, and calls `changed` for each object that comes, changes or goes.
    pub fn watch<K: Cached>(
        &mut self,
        cache: &Cache<K>,
        selection: Selection,
        changed: fn(&W, &K),
    ) {
        let (services, waker) = (self.services.clone(), self.waker.clone());
        let on_change = move |change: Change<'_, K>| match change {
            Change::Applied(object) => changed(&waker, object),
            Change::Deleted(object) => {
                services.schedule.forget(object);
                services.secrets.contents.forget_if_deleted(&Key::of(object));
                changed(&waker, object);
            }
            Change::Relisted => {
                services.secrets.contents.forget_all_deleted();
                waker.wake_all();
            }
        };
        self.watches.spawn(cache.clone().follow(
            self.services.server.clone(),
            selection,
            on_change,
        ));
        self.first_listings.push(cache.clone().filled().boxed());
    }

    /// Reconciles the objects that are added to `queue`, each after loading the Secrets that it names.
    pub fn reconcile<K: Cached + NamesSecrets, R: Send + Sync + 'static, F>(
        &mut self,
        queue: &Queue,
        cache: &Cache<K>,
        reconciler: R,
        reconcile: fn(Arc<R>, Arc<K>) -> F,
    ) where
        F: Future<Output = kube::Result<Duration>> + Send + 'static,
    {
        let (services, reconciler) = (self.services.clone(), Arc::new(reconciler));
        let load_and_reconcile = move |object: Arc<K>| {
            let (services, reconciler) = (services.clone(), reconciler.clone());
            async move {
                for name in object.secret_names() {
                    services.secrets.contents.load(&Key::beside(&*object, name)).await?;
                }
                reconcile(reconciler, object).await
            }
            .boxed()
        };
        self.run(queue.clone().run(
            self.telemetry.clone(),
            cache.clone(),
            Arc::new(load_and_reconcile),
        ));
    }

    /// Adds a loop that never returns.
    pub fn run(&mut self, work: impl Future<Output = ()> + Send + 'static) {
        self.loops.push(work.boxed());
    }

    pub fn publish(&mut self, metrics: impl Collector) {
        self.metrics.push(Box::new(metrics));
    }

    /// Starts the loops and publishes the metrics once every cache is filled. Before that, an empty
    /// cache would be taken for an empty cluster. Dropping the tasks ends all as a crash would.
    pub fn start(self) -> JoinSet<()> {
        let Self { telemetry, watches: mut tasks, first_listings, loops, metrics, .. } = self;
        let filled = async move {
            join_all(first_listings).await;
            metrics.into_iter().for_each(|collector| telemetry.add(collector));
            telemetry.note_caches_filled();
        };
        let filled = filled.boxed().shared();
        for work in loops {
            tasks.spawn(filled.clone().then(|()| work));
        }
        tasks
    }
}

async fn watch_vms(services: Arc<Services>, waker: impl Wake) {
    let listener = waker.clone();
    let Services { vms, driver, secrets, .. } = &*services;
    // Loading the credentials here lets the watches start at once. If that fails, the reconciles of the
    // objects that name them try again, and report the failure.
    let credentials = waker
        .accounts()
        .into_iter()
        .filter_map(|account| Some(Key::new(&account.namespace, account.secret.as_ref()?)));
    join_all(credentials.map(|key| async move { secrets.contents.load(&key).await })).await;
    vms.run(driver, secrets, || waker.accounts(), Arc::new(move |news| listener.vms_changed(news)))
        .await;
}
