//! WatchVms and WatchNotices, and the polls of EC2 that all their callers share.

pub(super) mod notices;
pub(super) mod poller;
mod vms;
