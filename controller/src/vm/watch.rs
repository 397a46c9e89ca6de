//! What the driver's watches show of VMs and their notices, for each account that is in use.

mod follower;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use vmdriver::{Error, client::Client, v1};

use super::{
    notices::VmNotice,
    secrets::{Account, Secrets},
};
use follower::{Follower, View};
pub use follower::{Listener, News};

#[derive(Default)]
pub struct VmWatches(Mutex<HashMap<Account, Watch>>);

/// What is known of one VM.
pub enum Lookup {
    Found(Box<v1::Vm>),
    /// The latest listing lacks it, which does not prove it gone.
    Missing,
    Failed(Error),
    /// The watch has no current listing, and no failure worth reporting.
    NoNews,
}

struct Watch {
    scope: v1::Scope,
    view: Arc<Mutex<View>>,
    task: AbortOnDropHandle<()>,
}

impl VmWatches {
    pub fn look_up(&self, account: &Account, scope: &v1::Scope, provider_id: &str) -> Lookup {
        let watches = self.0.lock();
        let Some(watch) = watches.get(account).filter(|watch| watch.scope == *scope) else {
            return Lookup::NoNews;
        };
        let view = watch.view.lock();
        match (&view.vm_outage.error, view.vms.get(provider_id)) {
            (Some(error), _) => Lookup::Failed(error.clone()),
            _ if !view.current => Lookup::NoNews,
            (None, Some(vm)) => Lookup::Found(Box::new(vm.clone())),
            (None, None) => Lookup::Missing,
        }
    }

    /// The VM's current notices, or `None` if the driver has not yet sent the account's.
    pub fn notices(&self, account: &Account, provider_id: &str) -> Option<Vec<VmNotice>> {
        self.read(account, |view| {
            Some(view.notices.as_ref()?.get(provider_id).cloned().unwrap_or_default())
        })
    }

    /// Why the account's notices cannot be watched, such as a missing IAM permission.
    pub fn notice_failure(&self, account: &Account) -> Option<Error> {
        self.read(account, |view| view.notice_outage.error.clone())
    }

    /// Whether the account's notices are known to be watched. Just after a start nothing is known.
    pub fn watches_notices(&self, account: &Account) -> bool {
        let works = |view: &View| view.notices.is_some() && view.notice_outage.error.is_none();
        self.read(account, |view| Some(works(view))).unwrap_or_default()
    }

    fn read<T>(&self, account: &Account, read: impl FnOnce(&View) -> Option<T>) -> Option<T> {
        read(&self.0.lock().get(account)?.view.lock())
    }

    /// The provider ids of the VMs that a current listing shows as terminated.
    pub fn terminated(&self) -> HashSet<String> {
        let mut terminated = HashSet::new();
        for watch in self.0.lock().values() {
            let view = watch.view.lock();
            if view.current {
                let dead = view.vms.values().filter(|vm| vm.state() == v1::VmState::Terminated);
                terminated.extend(dead.map(|vm| vm.provider_id.clone()));
            }
        }
        terminated
    }

    /// Starts and stops watches, for ever, as `accounts` come, go and change their credentials.
    pub async fn run(
        &self,
        driver: &Client,
        secrets: &Secrets,
        accounts: impl Fn() -> Vec<Account>,
        listener: Listener,
    ) {
        loop {
            self.adjust(accounts().into_iter().collect(), secrets, |account, scope, view| {
                let (driver, listener) = (driver.clone(), listener.clone());
                let follower = Follower { driver, listener, account, scope, view };
                AbortOnDropHandle::new(tokio::spawn(follower.follow()))
            });
            sleep(Duration::from_secs(1)).await;
        }
    }

    fn adjust(
        &self,
        needed: HashSet<Account>,
        secrets: &Secrets,
        mut spawn: impl FnMut(Account, v1::Scope, Arc<Mutex<View>>) -> AbortOnDropHandle<()>,
    ) {
        let mut watches = self.0.lock();
        // A follower never returns, so one that has ended has panicked. Its view would look
        // current for ever, so the process ends instead.
        assert!(
            !watches.values().any(|watch| watch.task.is_finished()),
            "a watch of VMs has ended"
        );
        watches.retain(|account, watch| {
            needed.contains(account)
                && secrets.scope(account).is_ok_and(|scope| scope == watch.scope)
        });
        for account in needed {
            if !watches.contains_key(&account)
                && let Ok(scope) = secrets.scope(&account)
            {
                let view = Arc::<Mutex<View>>::default();
                let task = spawn(account.clone(), scope.clone(), view.clone());
                watches.insert(account, Watch { scope, view, task });
            }
        }
    }
}
