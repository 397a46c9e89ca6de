//! Finds the account whose rate limits an identity uses.
//!
//! EC2's rate limits belong to an account and a region, whoever signs. So all identities of one
//! account share one [`Pacer`], and rotating a key or token does not refill its buckets. Identities
//! never share look-ups, since their policies may let them see different things.
//!
//! A role's ARN names its account, and so do most of EC2's replies, but an access key does not. The
//! first identity in a region has nobody to share with, so its account does not matter yet. For
//! later identities the driver asks STS. An identity whose account stays unknown uses the pacer of
//! the region's first account, which is right for every driver that serves one account.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::ec2::pace::{Pacer, RateLimits};

/// How long requests wait for STS to name the account. A private network may have no way to STS.
const MAX_WAIT_FOR_STS: Duration = Duration::from_secs(1);
const ASK_STS_AGAIN_AFTER: Duration = Duration::from_secs(600);

/// The twelve digits of an AWS account.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct AccountId(u64);

impl AccountId {
    pub fn parse(text: &str) -> Option<Self> {
        if text.len() == 12 { text.parse().ok().map(Self) } else { None }
    }

    /// From `arn:<partition>:iam::<account>:role/<name>`.
    pub fn of_arn(arn: &str) -> Option<Self> {
        Self::parse(arn.split(':').nth(4)?)
    }
}

/// The pacers of all accounts. A pacer is dropped only when no identity holds it and its buckets
/// are full, so its replacement cannot exceed the rate limit.
pub(in crate::ec2) struct Accounts {
    limits: RateLimits,
    regions: Mutex<HashMap<String, Arc<Mutex<Region>>>>,
}

struct Region {
    limits: RateLimits,
    /// The first known account's pacer, which identities of unknown account also use.
    first: Arc<Pacer>,
    first_account: Option<AccountId>,
    others: HashMap<AccountId, Arc<Pacer>>,
    identities_seen: usize,
}

/// One identity's access to its account's pacer.
pub(in crate::ec2) struct AccountPacer {
    region: Arc<Mutex<Region>>,
    state: Mutex<State>,
}

struct State {
    account: Option<AccountId>,
    pacer: Arc<Pacer>,
    /// When STS was last asked for the account, and a signal for the end of that request.
    asked: Option<(Instant, CancellationToken)>,
}

impl Accounts {
    pub fn new(limits: RateLimits) -> Self {
        Self { limits, regions: Mutex::default() }
    }

    /// Registers a new identity, whose account may be known already.
    pub fn join(&self, region: &str, account: Option<AccountId>) -> Arc<AccountPacer> {
        let mut regions = self.regions.lock();
        if !regions.contains_key(region) {
            regions.retain(|_, region| Arc::strong_count(region) > 1 || !region.lock().is_idle());
        }
        let new_region = || Arc::new(Mutex::new(Region::new(self.limits.clone())));
        let region = Arc::clone(regions.entry(region.to_owned()).or_insert_with(new_region));
        let pacer = {
            let mut region = region.lock();
            region.identities_seen += 1;
            region.pacer_of(account)
        };
        Arc::new(AccountPacer { region, state: Mutex::new(State { account, pacer, asked: None }) })
    }
}

impl Region {
    fn new(limits: RateLimits) -> Self {
        let first = Arc::new(Pacer::new(&limits));
        Self { limits, first, first_account: None, others: HashMap::new(), identities_seen: 0 }
    }

    fn pacer_of(&mut self, account: Option<AccountId>) -> Arc<Pacer> {
        self.first_account = self.first_account.or(account);
        let other = match account {
            Some(id) if account != self.first_account => id,
            _ => return Arc::clone(&self.first),
        };
        if !self.others.contains_key(&other) {
            self.others.retain(|_, pacer| Arc::strong_count(pacer) > 1 || !pacer.is_idle());
        }
        Arc::clone(self.others.entry(other).or_insert_with(|| Arc::new(Pacer::new(&self.limits))))
    }

    fn is_idle(&self) -> bool {
        self.first.is_idle() && self.others.values().all(|pacer| pacer.is_idle())
    }
}

impl AccountPacer {
    pub fn pacer(&self) -> Arc<Pacer> {
        Arc::clone(&self.state.lock().pacer)
    }

    /// Takes note of the account that a reply names. The driver's own credentials can be replaced by
    /// another account's while it runs, so the latest reply counts.
    pub fn record_account(&self, account: Option<&str>) {
        let account = account.and_then(AccountId::parse);
        let mut state = self.state.lock();
        if account.is_some() && account != state.account {
            (state.account, state.pacer) = (account, self.region.lock().pacer_of(account));
        }
    }

    pub fn account(&self) -> Option<AccountId> {
        self.state.lock().account
    }

    /// Whether there is no other identity to share a pacer with.
    pub fn is_alone_in_region(&self) -> bool {
        self.region.lock().identities_seen == 1
    }

    /// Runs `ask_sts` in the background, if the account is unknown.
    pub fn identify<F>(self: &Arc<Self>, ask_sts: impl FnOnce() -> F)
    where
        F: Future<Output = Option<String>> + Send + 'static,
    {
        let mut state = self.state.lock();
        let asked_lately =
            state.asked.as_ref().is_some_and(|(at, _)| at.elapsed() < ASK_STS_AGAIN_AFTER);
        if state.account.is_some() || asked_lately {
            return;
        }
        let done = CancellationToken::new();
        state.asked = Some((Instant::now(), done.clone()));
        let (account_pacer, answer) = (Arc::clone(self), ask_sts());
        tokio::spawn(async move {
            account_pacer.record_account(answer.await.as_deref());
            done.cancel();
        });
    }

    /// Waits briefly for a pending answer from STS, leaving most of the time before `deadline`.
    pub async fn until_identified(&self, deadline: Instant) {
        let Some((asked, done)) = self.state.lock().asked.clone() else { return };
        let now = Instant::now();
        let give_up =
            (asked + MAX_WAIT_FOR_STS).min(now + deadline.saturating_duration_since(now) / 4);
        if give_up > now {
            let _ = timeout_at(give_up, done.cancelled()).await;
        }
    }
}
