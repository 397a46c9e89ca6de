//! WatchNotices.
//!
//! All watchers of one identity and region read one `board`, which `polls` keeps current for the
//! whole account. Each picks out its own scope's VMs when its reader asks for a message, so a slow
//! reader causes no queue.

mod board;
mod polls;

use std::{sync::Arc, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use prost::Message;
use tokio::time::{Instant, sleep_until};

use super::vms::ends_the_watch;
use crate::{
    Error, Reason,
    driver::{Driver, capacity::CapacityErrors, scope::Scope},
    ec2::Instance,
    v1::{Notice, WatchNoticesRequest, WatchNoticesResponse},
};
use board::View;
pub(in crate::driver) use polls::NoticePollers;
use polls::Subscription;

/// How long the first message holds back a notice for a poll that has yet to be answered.
const FIRST_MESSAGE_TIMEOUT: Duration = Duration::from_secs(5);
/// Half of what a gRPC client accepts by default. It holds some 8,000 notices.
const MAX_MESSAGE_BYTES: usize = 2 << 20;

struct Watcher {
    scope: Scope,
    subscription: Subscription,
    capacity_errors: Arc<CapacityErrors>,
    sent: Option<WatchNoticesResponse>,
    /// Whether every poll that the scope needs has been answered once.
    was_complete: bool,
    first_message_due: Instant,
}

impl Driver {
    pub fn watch_notices(
        &self,
        request: WatchNoticesRequest,
    ) -> Result<BoxStream<'static, Result<WatchNoticesResponse, Error>>, Error> {
        let scope = self.enter(request.scope)?;
        let subscription = self.notice_pollers.subscribe(&scope, &self.clients);
        let first_message_due = Instant::now() + FIRST_MESSAGE_TIMEOUT;
        let watcher = Watcher {
            scope,
            subscription,
            capacity_errors: Arc::clone(&self.capacity_errors),
            sent: None,
            was_complete: false,
            first_message_due,
        };
        let messages = stream::try_unfold(watcher, |mut watcher| async move {
            let message = watcher.next().await?;
            Ok(Some((message, watcher)))
        });
        Ok(messages.boxed())
    }
}

impl Watcher {
    async fn next(&mut self) -> Result<WatchNoticesResponse, Error> {
        loop {
            let View { notices, interrupted, mut errors, is_complete } =
                self.subscription.view(&self.scope);
            // A controller replaces a spot VM as soon as it hears the notice, while the VM still runs.
            interrupted.iter().for_each(|vm| self.capacity_errors.reclaimed(&self.scope, vm));
            if let Some(denial) = errors.iter().find(|error| ends_the_watch(error)) {
                return Err(denial.clone());
            }
            // The first message should hold all the notices, so it waits for every poll. But a poll
            // that hangs must not keep a spot notice back until it is too late.
            let may_wait = Instant::now() < self.first_message_due;
            let has_news = !notices.is_empty() || !errors.is_empty();
            self.was_complete |= is_complete;
            if self.was_complete || (has_news && !may_wait) {
                if !self.was_complete {
                    errors.push(Error::new(Reason::CloudTimeout, "EC2 has yet to answer a poll"));
                }
                let message = message(notices, errors.into_iter().next());
                if self.sent.as_ref() != Some(&message) {
                    return Ok(self.sent.insert(message).clone());
                }
            }
            tokio::select! {
                () = self.subscription.changed() => {}
                () = sleep_until(self.first_message_due), if may_wait => {}
            }
        }
    }
}

fn message(mut notices: Vec<Notice>, mut error: Option<Error>) -> WatchNoticesResponse {
    sort(&mut notices);
    let mut bytes = 0;
    let first_too_many = notices.iter().position(|notice| {
        bytes += notice.encoded_len();
        bytes > MAX_MESSAGE_BYTES
    });
    if let Some(fit) = first_too_many {
        notices.truncate(fit);
        let message = "the scope has more notices than fit a message, which holds the most urgent";
        let remedy = "Watch narrower scopes, by their tags.";
        error.get_or_insert(Error::new(Reason::MessageTooLarge, message).with_remedy(remedy));
    }
    WatchNoticesResponse { notices, error: error.map(Into::into) }
}

/// Those of `notices` that still apply to `instance`, with its provider id. A stopped VM keeps its
/// scheduled events, but its interruption is over.
pub(in crate::driver) fn about(instance: &Instance, notices: Vec<Notice>) -> Vec<Notice> {
    let applies = |notice: &Notice| match reason(notice) {
        Some(Reason::SpotInterruptionAnnounced) => instance.is_up(),
        _ => instance.is_live(),
    };
    let provider_id = &instance.vm.provider_id;
    let notices = notices.into_iter().filter(applies);
    notices.map(|notice| Notice { provider_id: provider_id.clone(), ..notice }).collect()
}

/// The most urgent first: those that end a VM, and among equals the earliest.
pub(in crate::driver) fn sort(notices: &mut [Notice]) {
    notices.sort_by_key(|notice| (!notice.ends_vm, notice.not_before.map(|time| time.seconds)));
}

fn reason(notice: &Notice) -> Option<Reason> {
    Reason::parse(&notice.cause.as_ref()?.reason)
}
