//! Keeps one [`Ec2`] client for each identity and region.

use std::{
    collections::HashMap,
    num::NonZeroUsize,
    sync::{Arc, Weak},
};

use aws_config::SdkConfig;
use lru::LruCache;
use parking_lot::Mutex;

use super::{
    calls::Ec2,
    pace::RateLimits,
    session::{
        Session,
        account::{AccountId, Accounts},
        clock::Clocks,
        credentials::Identity,
        metrics::Metrics,
        reply,
    },
};

const MAX_IDLE_CLIENTS: NonZeroUsize = NonZeroUsize::new(256).unwrap();

/// The way to AWS: endpoints, HTTP client, and the driver's own region and credentials.
pub struct Aws(SdkConfig);

impl From<SdkConfig> for Aws {
    fn from(config: SdkConfig) -> Self {
        Self(config)
    }
}

pub(crate) struct Clients {
    aws: SdkConfig,
    clocks: Clocks,
    accounts: Accounts,
    metrics: Metrics,
    cache: Mutex<Cache>,
}

/// An identity and a region.
type Key = (Identity, String);

struct Cache {
    /// Keeps the latest clients alive between calls.
    recent: LruCache<Key, Arc<Ec2>>,
    /// Those that dropped out of `recent`. A call or a watch that still uses one keeps it alive.
    displaced: HashMap<Key, Weak<Ec2>>,
}

impl Clients {
    pub fn new(Aws(aws): Aws, limits: RateLimits) -> Self {
        let metrics = Metrics::default();
        let cache = Cache { recent: LruCache::new(MAX_IDLE_CLIENTS), displaced: HashMap::new() };
        Self {
            clocks: Clocks::new(aws.time_source().unwrap_or_default(), metrics.clock_skew()),
            aws: reply::bounded(aws),
            accounts: Accounts::new(limits),
            metrics,
            cache: Mutex::new(cache),
        }
    }

    pub fn get(&self, identity: Identity, region: &str) -> Arc<Ec2> {
        let key = (identity, region.to_owned());
        let mut cache = self.cache.lock();
        if let Some(client) = cache.recent.get(&key) {
            return Arc::clone(client);
        }
        let still_in_use = cache.displaced.remove(&key).and_then(|client| client.upgrade());
        let client = still_in_use.unwrap_or_else(|| self.open(key.0.clone(), region));
        if let Some((key, oldest)) = cache.recent.push(key, Arc::clone(&client)) {
            cache.displaced.insert(key, Arc::downgrade(&oldest));
            drop(oldest);
            cache.displaced.retain(|_, client| client.strong_count() > 0);
        }
        client
    }

    fn open(&self, identity: Identity, region: &str) -> Arc<Ec2> {
        let connection = identity.connect_with(&self.aws, region, Some(self.clocks.clone()));
        let account_pacer = self.accounts.join(region, AccountId::of_arn(identity.principal()));
        Arc::new(Ec2::new(Session::new(identity, connection, account_pacer, self.metrics.clone())))
    }

    pub fn default_region(&self) -> Option<&str> {
        self.aws.region().map(AsRef::as_ref)
    }

    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    pub fn clocks(&self) -> &Clocks {
        &self.clocks
    }
}
