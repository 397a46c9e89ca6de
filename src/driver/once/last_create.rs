//! What a request's `last_create_time` says about a VM that EC2 may still hide.
//!
//! The caller read that time off its own clock, which may be wrong. Taking a create for older than it
//! is could double its VM, while taking it for newer only makes the caller wait. So the driver reads
//! the time by the slowest clock that it knows: EC2's, its own host's (a sidecar's caller shares
//! that), and the caller's if the call brings a reading of it.

use std::time::SystemTime;

use tokio::time::Instant;

use crate::driver::{Driver, scope::Scope};

/// The region, the cluster, the VM's name or id, and the time that the caller sent.
pub(in crate::driver) type Key = (String, String, String, SystemTime);

/// A create of the caller's whose visibility window is still open.
pub(in crate::driver) struct RecentCreate {
    /// The latest that it can have begun, by EC2's clock.
    pub began: SystemTime,
    pub window_ends: Instant,
}

impl Driver {
    /// The create of `vm` at `time`, unless its window had ended when a look-up began at `asked`.
    ///
    /// Call this after the look-up, whose reply may be the first to show EC2's clock.
    pub(in crate::driver) fn recent_create(
        &self,
        scope: &Scope,
        vm: &str,
        time: SystemTime,
        asked: Instant,
    ) -> Option<RecentCreate> {
        let clocks = self.clients.clocks();
        let callers_lag = self.callers_clock.map(|clock| clocks.lag_of(clock));
        let lag = clocks.lag_of(clocks.host()).max(callers_lag.unwrap_or_default());
        let began = time.checked_add(lag).unwrap_or(time);

        // Whatever the clocks say, the create began before this driver first heard of it. That ends
        // the window of a time in the future, which would otherwise stay open until then.
        let key = (scope.region.clone(), scope.cluster.clone(), vm.to_owned(), time);
        let window = self.window.0;
        let window_ends = match self.ec2_time_at(asked).duration_since(began) {
            Ok(age) => {
                let by_the_clocks = asked + window.checked_sub(age)?;
                let heard = self.future_creates.get(&key);
                heard.map_or(by_the_clocks, |heard| by_the_clocks.min(heard + window))
            }
            Err(_) => self.future_creates.see(key, asked) + window,
        };
        (window_ends > asked).then_some(RecentCreate { began, window_ends })
    }
}
