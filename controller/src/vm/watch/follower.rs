//! Keeps one account's view up to date, from the driver's two watches: of VMs, and of notices.

use std::{collections::HashMap, convert::Infallible, mem, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};
use vmdriver::{Error, client::Client, v1};

use crate::{
    runtime::api_server::Key,
    vm::{notices::VmNotice, secrets::Account},
};

/// A shorter outage, such as a restart of the driver, is not worth a write to every machine.
const TOLERATED_OUTAGE: Duration = Duration::from_secs(30);
const MAX_RECONNECT_DELAY: Duration = Duration::from_secs(8);
const AFTER_REFUSAL: Duration = Duration::from_secs(60);
/// Machines work without notices, so an account may go without the rights for good.
const AFTER_REFUSAL_OF_NOTICES: Duration = Duration::from_mins(10);
/// This bounds the size of a status. Notices that end the VM are kept first.
const MAX_NOTICES_OF_A_VM: usize = 8;

/// What a watch has learned.
pub enum News<'a> {
    /// The VM of this name has changed, or its notices have.
    Vm(Key),
    /// A watch has begun to work or to fail, which concerns all of the account's VMs.
    Account(&'a Account),
}

pub type Listener = Arc<dyn Fn(News<'_>) + Send + Sync>;

#[derive(Default)]
pub(super) struct View {
    /// The VMs, by provider id.
    pub vms: HashMap<String, v1::Vm>,
    /// Whether `vms` is a full listing, and the latest poll succeeded.
    pub current: bool,
    pub vm_outage: Outage,
    /// The notices, by provider id. It is `None` until the driver has first sent them.
    pub notices: Option<HashMap<String, Vec<VmNotice>>>,
    pub notice_outage: Outage,
}

#[derive(Default)]
pub(super) struct Outage {
    since: Option<Instant>,
    /// A failure that is permanent or has lasted.
    pub error: Option<Error>,
}

pub(super) struct Follower {
    pub driver: Client,
    pub listener: Listener,
    pub account: Account,
    pub scope: v1::Scope,
    pub view: Arc<Mutex<View>>,
}

impl Follower {
    pub async fn follow(self) {
        tokio::join!(self.follow_vms(), self.follow_notices());
    }

    async fn follow_vms(&self) {
        loop {
            let Err(error) = self.read_vms().await;
            let wait = self.vms_failed(error);
            sleep(wait.unwrap_or(AFTER_REFUSAL)).await;
        }
    }

    async fn follow_notices(&self) {
        loop {
            let Err(error) = self.read_notices().await;
            let wait = self.failed(&mut self.view.lock().notice_outage, "notices", error);
            sleep(wait.unwrap_or(AFTER_REFUSAL_OF_NOTICES)).await;
        }
    }

    async fn read_vms(&self) -> Result<Infallible, Error> {
        let request = v1::WatchVmsRequest { scope: Some(self.scope.clone()) };
        let mut watch = self.driver.watch_vms(request).await?;
        self.view.lock().vms.clear();
        loop {
            let mut message = watch.next().await?;
            let error = message.error.take();
            self.apply_vms(message, error.is_none());
            if let Some(error) = error {
                self.vms_failed(error.into());
            }
        }
    }

    async fn read_notices(&self) -> Result<Infallible, Error> {
        let request = v1::WatchNoticesRequest { scope: Some(self.scope.clone()) };
        let mut watch = self.driver.watch_notices(request).await?;
        loop {
            let v1::WatchNoticesResponse { notices, error } = watch.next().await?;
            self.apply_notices(notices, error.is_none());
            if let Some(error) = error {
                self.failed(&mut self.view.lock().notice_outage, "notices", error.into());
            }
        }
    }

    fn apply_vms(&self, message: v1::WatchVmsResponse, polled: bool) {
        let mut view = self.view.lock();
        let removed = message.removed_provider_ids.iter().filter_map(|id| view.vms.remove(id));
        let mut changed: Vec<_> = removed.map(|vm| vm.name).collect();
        for vm in message.vms {
            changed.push(vm.name.clone());
            view.vms.insert(vm.provider_id.clone(), vm);
        }
        if message.synced && polled {
            view.vm_outage = Outage::default();
            if !mem::replace(&mut view.current, true) {
                (self.listener)(News::Account(&self.account));
            }
            changed.iter().for_each(|name| self.wake(name));
        }
    }

    fn apply_notices(&self, listed: Vec<v1::Notice>, polled: bool) {
        let mut current = HashMap::<_, Vec<VmNotice>>::new();
        for notice in listed {
            current.entry(notice.provider_id.clone()).or_default().push(notice.into());
        }
        for notices in current.values_mut() {
            notices.sort_by_key(|it| (!it.ends_vm, it.not_before, it.reason.clone()));
            notices.truncate(MAX_NOTICES_OF_A_VM);
        }

        let mut view = self.view.lock();
        let is_first = view.notices.is_none();
        let before = view.notices.take().unwrap_or_default();
        // A poll that failed can add a notice, but does not show that one is over.
        if !polled {
            if is_first && current.is_empty() {
                return;
            }
            current = before.clone().into_iter().chain(current).collect();
        }
        let ids = before.keys().chain(current.keys());
        let changed = ids.filter(|&id| before.get(id) != current.get(id));
        // A VM that is not listed yet wakes its object when it is.
        changed.filter_map(|id| view.vms.get(id)).for_each(|vm| self.wake(&vm.name));
        view.notices = Some(current);

        let recovered = polled && mem::take(&mut view.notice_outage).error.is_some();
        if recovered {
            info!(region = self.account.region, "watching notices again");
        }
        if is_first || recovered {
            (self.listener)(News::Account(&self.account));
        }
    }

    fn wake(&self, name: &str) {
        (self.listener)(News::Vm(Key::new(&self.account.namespace, name)));
    }

    fn vms_failed(&self, error: Error) -> Option<Duration> {
        let mut view = self.view.lock();
        view.current = false;
        self.failed(&mut view.vm_outage, "VMs", error)
    }

    /// Reports a failure once, and returns when to reconnect unless it is permanent.
    fn failed(&self, outage: &mut Outage, watched: &str, error: Error) -> Option<Duration> {
        let lasted = outage.since.get_or_insert_with(Instant::now).elapsed();
        let wait = error.retry_after().map(|asked| asked + lasted.min(MAX_RECONNECT_DELAY));
        if !error.is_retryable() || lasted >= TOLERATED_OUTAGE {
            if outage.error.as_ref().is_none_or(|known| known.reason() != error.reason()) {
                let Account { region, secret, .. } = &self.account;
                warn!(region, secret, "cannot watch {watched}: {error}");
                (self.listener)(News::Account(&self.account));
            }
            outage.error = Some(error);
        }
        wait
    }
}
