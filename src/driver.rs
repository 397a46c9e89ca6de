//! The rules of create, get, list, delete, validate, watch and tag changes.
//!
//! All lasting state is in EC2, as tags and client tokens. The driver's own journal covers only the
//! minutes for which EC2 may hide a new VM. Every call answers by the deadline that it is given.

mod capacity;
mod checks;
pub mod choices;
mod create;
mod delete;
pub(crate) mod denial;
mod diagnose;
mod enter;
mod fallback;
mod finish;
mod first_seen;
mod get;
mod grace;
mod list;
mod naming;
mod once;
pub(crate) mod origin;
mod provider_id;
mod scope;
mod update_tags;
mod validate;
mod wait;
mod watch;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use ipnet::Ipv6Net;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use crate::ec2::{Aws, Clients, Metrics, RateLimits};
use capacity::CapacityErrors;
pub(crate) use checks::cluster as check_cluster;
use fallback::UnfinishedRounds;
use first_seen::FirstSeen;
use grace::Grace;
use naming::Naming;
pub use once::journal;
pub(crate) use once::token::HASH_TAG;
use once::{batch::Batches, last_create::CallersCreates, ledger::Ledger, memory::Window};
use watch::{notices::NoticePollers, poller::Pollers};

#[derive(Clone, Debug)]
pub struct Config {
    /// How long a missing dependency may be one that is still propagating.
    pub dependency_grace: Duration,
    /// How long after a create began its VM may still be hidden.
    pub visibility_window: Duration,
    pub rate_limits: RateLimits,
    /// Where unsettled launches are kept. Without it, a restart forgets them.
    pub journal: Option<Arc<dyn journal::Store>>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            dependency_grace: Duration::from_secs(120),
            visibility_window: Duration::from_secs(300),
            rate_limits: RateLimits::default(),
            journal: None,
        }
    }
}

#[derive(Clone)]
pub struct Driver {
    clients: Arc<Clients>,
    window: Window,
    ledger: Ledger,
    grace: Arc<Grace>,
    capacity_errors: Arc<CapacityErrors>,
    pollers: Arc<Pollers>,
    notice_pollers: Arc<NoticePollers>,
    /// Launches under way, which outlive a caller that hangs up.
    launches: TaskTracker,
    batches: Arc<Batches>,
    naming: Arc<Naming>,
    callers_creates: Arc<CallersCreates>,
    unfinished_rounds: Arc<UnfinishedRounds>,
    /// Each interface and IPv6 prefix that EC2 calls taken, without showing by whom.
    refused_prefixes: Arc<FirstSeen<(String, Ipv6Net)>>,
}

impl Driver {
    pub fn new(aws: impl Into<Aws>, config: Config) -> Self {
        let clients = Arc::new(Clients::new(aws.into(), config.rate_limits));
        let window = Window(config.visibility_window);
        Self {
            pollers: Arc::new(Pollers::new(clients.clocks().clone(), window.0)),
            notice_pollers: Arc::default(),
            ledger: Ledger::new(window, config.journal, clients.clocks()),
            clients,
            window,
            grace: Arc::new(Grace::new(config.dependency_grace)),
            capacity_errors: Arc::default(),
            launches: TaskTracker::new(),
            batches: Arc::default(),
            naming: Arc::default(),
            callers_creates: Arc::default(),
            unfinished_rounds: Arc::default(),
            refused_prefixes: Arc::default(),
        }
    }

    /// What EC2's clock shows at `instant`. Launch times are by that clock.
    pub(crate) fn ec2_time_at(&self, instant: Instant) -> SystemTime {
        self.clients.clocks().ec2().at(instant)
    }

    /// The seconds by which the host's clock is ahead of EC2's, once a reply has shown that.
    pub(crate) fn clock_skew(&self) -> Option<i64> {
        self.clients.clocks().skew()
    }

    /// The region of a scope that names none.
    pub fn default_region(&self) -> Option<&str> {
        self.clients.default_region()
    }

    pub fn metrics(&self) -> &Metrics {
        self.clients.metrics()
    }
}
