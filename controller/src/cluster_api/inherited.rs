//! Keeps what workers inherit from CAPA's objects up to date.
//!
//! CAPA may not be installed, so its kinds cannot be watched. They are polled instead, and a reconcile
//! takes the latest answer. So the number of reads does not grow with that of machines or retries.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;
use tracing::warn;
use vmdriver::Error;

use super::{
    caches::Waker,
    capa::{self, Failure},
    contract::Cluster,
    identity::IdentityReader,
    inherit::Inheritance,
    owner::Term,
};
use crate::{
    runtime::{api_server::Key, memo::Memo},
    vm::{lifecycle::Services, secrets::Account},
};

const POLL: Duration = Duration::from_secs(30);
/// The age up to which an answer will do for an object that only waits. The poll renews it sooner.
pub const POLLED: Duration = Duration::from_mins(2);
/// The same for a new object, which must not get what was replaced just before it was made.
pub const FRESH: Duration = Duration::from_secs(1);

pub struct Inherited {
    services: Arc<Services>,
    waker: Waker,
    capa_namespace: String,
    /// By the Cluster and the object that it refers to.
    clusters: Memo<(Key, String), Result<Inheritance, Error>>,
}

impl Inherited {
    pub fn new(waker: Waker, capa_namespace: String) -> Self {
        Self { services: waker.services.clone(), waker, capa_namespace, clusters: Memo::default() }
    }

    /// What the cluster hands down, as it was at most `max_age` ago. A change wakes its objects.
    pub async fn of(&self, cluster: &Cluster, max_age: Duration) -> Result<Inheritance, Error> {
        let key = key_of(cluster);
        let read = async {
            let answer = capa::inheritance(&self.services.server, cluster).await;
            unless_passing(answer, self.clusters.latest(&key))
        };
        let before = self.clusters.latest(&key);
        let now = self.clusters.get(&key, max_age, read).await;
        if before.is_some_and(|before| before != now) {
            self.waker.wake(&Term::Cluster(Key::of(cluster)));
        }
        now
    }

    /// Gives the account's identity, if it has one, the credentials that it had at most `max_age` ago.
    /// A failure shows when the account's scope is asked for.
    pub async fn load_identity(&self, account: &Account, max_age: Duration) {
        let Some(identity) = &account.identity else { return };
        let Services { server, secrets, .. } = &*self.services;
        let key = (account.namespace.clone(), identity.clone());
        let read = async {
            let (namespace, capa_namespace) = (&account.namespace, &self.capa_namespace);
            let reader = IdentityReader { server, namespace, capa_namespace };
            let answer = reader.credentials(identity).await;
            unless_passing(answer, secrets.identities.latest(&key))
        };
        let before = secrets.identities.latest(&key);
        let now = secrets.identities.get(&key, max_age, read).await;
        if before.is_some_and(|before| before != now) {
            // Accounts that differ in their region or cluster can have one identity.
            let accounts = self.waker.caches.infra_machines.terms(Term::account);
            for other in accounts.into_iter().filter(|other| other.identity == account.identity) {
                self.waker.wake(&Term::Account(other));
            }
        }
    }

    /// Reads again what machines depend on, for ever.
    pub async fn poll(self: Arc<Self>) {
        let caches = &self.waker.caches;
        loop {
            sleep(POLL).await;
            for cluster in caches.clusters.all() {
                if caches.infra_machines.any(&Term::Cluster(Key::of(&*cluster)), |_| true) {
                    // The machines show a failure.
                    let _ = self.of(&cluster, FRESH).await;
                }
            }
            for account in caches.infra_machines.terms(Term::account) {
                self.load_identity(&account, FRESH).await;
            }
        }
    }
}

fn key_of(cluster: &Cluster) -> (Key, String) {
    let source = capa::source(cluster).map(|source| format!("{}/{}", source.kind, source.name));
    (Key::of(cluster), source.unwrap_or_default())
}

/// If the API server has only failed to answer, the `earlier` answer stands. Otherwise every hiccup
/// would look like an edit, and end the back-off of the machines that wait.
fn unless_passing<T>(
    answer: Result<T, Failure>,
    earlier: Option<Result<T, Error>>,
) -> Result<T, Error> {
    match (answer, earlier) {
        (Err(Failure { error, may_pass: true }), Some(earlier)) => {
            warn!("going on with what was read before: {}", error.message());
            earlier
        }
        (answer, _) => answer.map_err(|failure| failure.error),
    }
}
