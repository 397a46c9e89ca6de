//! WatchVms.
//!
//! A watcher holds two of the poller's snapshots, and works out each message from them only when
//! its reader asks for one. A slow reader skips states, and costs no more memory than a quick one.

use std::{
    iter,
    ops::Bound::{self, Excluded, Unbounded},
    sync::Arc,
};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use prost::Message;

use super::poller::{Listener, Snapshot, Version};
use crate::{
    Error, Reason,
    driver::{Driver, origin, scope::Scope},
    ec2::Instance,
    v1::{ErrorCode, WatchVmsRequest, WatchVmsResponse},
};

/// Small, since each watcher may be holding one.
const MESSAGE_BYTES: usize = 32 << 10;

struct Watcher {
    scope: Scope,
    listener: Listener,
    driver: Driver,
    /// What the reader knew after the last complete update.
    sent: Version,
    /// The update that is under way, and the id after which it goes on.
    sending: Option<(Version, Bound<Arc<str>>)>,
    synced: bool,
    /// The last message had an error, so the next good poll is reported even if nothing has changed.
    stale: bool,
}

impl Driver {
    pub fn watch(
        &self,
        request: WatchVmsRequest,
    ) -> Result<BoxStream<'static, Result<WatchVmsResponse, Error>>, Error> {
        let scope = self.enter(request.scope)?;
        let listener = self.pollers.watch(&scope);
        let watcher = Watcher {
            scope,
            listener,
            driver: self.clone(),
            sent: Version::default(),
            sending: None,
            synced: false,
            stale: false,
        };
        let messages = stream::unfold(Some(watcher), |watcher| async {
            let mut watcher = watcher?;
            let message = watcher.next().await;
            let goes_on = message.is_ok().then_some(watcher);
            Some((message, goes_on))
        });
        Ok(messages.boxed())
    }
}

impl Watcher {
    async fn next(&mut self) -> Result<WatchVmsResponse, Error> {
        loop {
            let (latest, after) = match self.sending.take() {
                Some(update) => update,
                None => match self.listener.next().await {
                    Ok(latest) => (latest, Unbounded),
                    Err(error) if ends_the_watch(&error) => return Err(error),
                    Err(error) => {
                        self.stale = true;
                        let error = Some(error.into());
                        return Ok(WatchVmsResponse {
                            error,
                            synced: self.synced,
                            ..Default::default()
                        });
                    }
                },
            };

            let mut message = WatchVmsResponse::default();
            let mut news = std::mem::take(&mut self.stale);
            match self.fill(&mut message, &self.sent.snapshot()?, &latest.snapshot()?, after) {
                Some(last) => self.sending = Some((latest, Excluded(last))),
                None => {
                    news |= !std::mem::replace(&mut self.synced, true);
                    self.sent = latest;
                }
            }
            if news || message != WatchVmsResponse::default() {
                return Ok(WatchVmsResponse { synced: self.synced, ..message });
            }
        }
    }

    /// Adds the changes past `after`, in order of id. Returns the last id if the message filled up.
    fn fill(
        &self,
        message: &mut WatchVmsResponse,
        sent: &Snapshot,
        latest: &Snapshot,
        after: Bound<Arc<str>>,
    ) -> Option<Arc<str>> {
        if Arc::ptr_eq(latest, sent) {
            return None;
        }
        let in_scope = |(_, instance): &(_, &Arc<_>)| self.scope.contains(instance);
        let mut old = sent.range((after.clone(), Unbounded)).filter(in_scope).peekable();
        let mut new = latest.range((after, Unbounded)).filter(in_scope).peekable();
        let pairs = iter::from_fn(|| {
            let id = [old.peek(), new.peek()].into_iter().flatten().map(|(id, _)| *id).min()?;
            Some((id, old.next_if(|(it, _)| *it == id), new.next_if(|(it, _)| *it == id)))
        });

        let mut bytes = 0;
        for (id, old, new) in pairs {
            match (old, new) {
                (Some((_, old)), Some((_, new))) if Arc::ptr_eq(old, new) || old.vm == new.vm => {}
                (_, Some((_, new))) => {
                    self.driver.capacity_errors.saw(&self.scope, new);
                    self.driver.name_later(&self.scope, new);
                    bytes += new.vm.encoded_len();
                    message.vms.push(origin::into_vm(Instance::clone(new)));
                }
                (Some((_, old)), None) => {
                    bytes += old.vm.provider_id.len();
                    message.removed_provider_ids.push(old.vm.provider_id.clone());
                }
                (None, None) => {}
            }
            if bytes >= MESSAGE_BYTES {
                return Some(Arc::clone(id));
            }
        }
        None
    }
}

/// Whether polling again cannot help: the caller needs other credentials, or a new poller.
pub(super) fn ends_the_watch(error: &Error) -> bool {
    (error.code() == ErrorCode::Unauthorized && !error.is_retryable())
        || error.is(Reason::DriverPanicked)
}
