//! Caches credentials while they are valid, and loads them once however many calls wait.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use aws_credential_types::{
    Credentials,
    provider::{ProvideCredentials, error::CredentialsError, future},
};
use aws_smithy_async::time::SharedTimeSource;
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use tokio::{
    task::unconstrained,
    time::{Instant, timeout},
};

use crate::{Error, Reason};

const LOAD_TIMEOUT: Duration = Duration::from_secs(10);
/// How long before it expires a session is renewed in the background.
const RENEW_AHEAD: Duration = Duration::from_secs(5 * 60);
/// How long before it expires a session is no longer used, so that it cannot expire in flight.
const EXPIRY_MARGIN: Duration = Duration::from_secs(10);
/// The pause between background renewals that fail or do not extend the session.
const RENEW_PAUSE: Duration = Duration::from_secs(15);

/// Where credentials come from.
pub(in crate::ec2) trait Load: Send + Sync + 'static {
    /// Changes whenever what was loaded before is out of date.
    type Version: PartialEq + Send;

    fn version(&self) -> Self::Version;

    fn load(&self) -> impl Future<Output = Result<Credentials, Error>> + Send;
}

/// A provider that loads on first use, and again when its credentials are about to expire, are
/// invalidated, or their source has changed. A failure is not cached: the next call tries again.
pub(in crate::ec2) struct Cache<L: Load>(Arc<Inner<L>>);

struct Inner<L: Load> {
    source: L,
    clock: SharedTimeSource,
    state: Mutex<State<L::Version>>,
}

struct State<V> {
    version: Option<V>,
    held: Option<Credentials>,
    loading: Option<Loading>,
    last_load: Instant,
}

type Loading = Shared<BoxFuture<'static, Result<Credentials, Error>>>;

/// Attached to cached credentials, so that a request which AWS refuses can invalidate them.
#[derive(Clone, Debug)]
pub(super) struct Lease {
    invalidated: Arc<AtomicBool>,
    since: Instant,
    session: bool,
}

impl Lease {
    pub(super) fn of(credentials: &Credentials) -> Option<Self> {
        credentials.get_property().cloned()
    }

    pub(super) fn invalidate(&self) {
        self.invalidated.store(true, Ordering::Relaxed);
    }

    pub(super) fn age(&self) -> Duration {
        self.since.elapsed()
    }

    /// Whether the credentials are temporary, so that loading again gives new ones.
    pub(super) fn is_session(&self) -> bool {
        self.session
    }
}

impl<L: Load> Cache<L> {
    pub(in crate::ec2) fn new(source: L, clock: SharedTimeSource) -> Self {
        let state = State { version: None, held: None, loading: None, last_load: Instant::now() };
        Self(Arc::new(Inner { source, clock, state: Mutex::new(state) }))
    }

    /// Credentials that are valid now, or the load to wait for.
    fn get(&self) -> Result<Credentials, Loading> {
        let mut state = self.0.state.lock();
        let version = Some(self.0.source.version());
        if state.version != version {
            *state = State { version, held: None, loading: None, last_load: state.last_load };
        }
        if let Some(Some(loaded)) =
            state.loading.as_ref().map(|loading| unconstrained(loading.clone()).now_or_never())
        {
            state.loading = None;
            state.held = loaded.ok().or(state.held.take());
        }

        let now = self.0.clock.now();
        let ends_within =
            |held: &Credentials, time| held.expiry().is_some_and(|end| end <= now + time);
        let invalidated =
            |held| Lease::of(held).is_some_and(|lease| lease.invalidated.load(Ordering::Relaxed));
        let valid = state
            .held
            .as_ref()
            .filter(|held| !invalidated(held) && !ends_within(held, EXPIRY_MARGIN));
        let Some(valid) = valid.cloned() else { return Err(self.load(&mut state)) };
        if ends_within(&valid, RENEW_AHEAD) && state.last_load.elapsed() >= RENEW_PAUSE {
            drop(self.load(&mut state));
        }
        Ok(valid)
    }

    /// Joins the load that is under way, or starts one that goes on even if its caller leaves.
    fn load(&self, state: &mut State<L::Version>) -> Loading {
        if let Some(loading) = &state.loading {
            return loading.clone();
        }
        let unavailable = |message| Error::new(Reason::CredentialSourceUnavailable, message);
        let inner = self.0.clone();
        let task = tokio::spawn(async move {
            let loaded = timeout(LOAD_TIMEOUT, inner.source.load()).await;
            let mut credentials =
                loaded.map_err(|_| unavailable("loading the credentials timed out"))??;
            let session = credentials.expiry().is_some();
            credentials.set_property(Lease {
                invalidated: Arc::default(),
                since: Instant::now(),
                session,
            });
            Ok(credentials)
        });
        let panicked =
            |_| Err(Error::new(Reason::DriverPanicked, "loading the credentials panicked"));
        state.last_load = Instant::now();
        state
            .loading
            .insert(task.map(move |done| done.unwrap_or_else(panicked)).boxed().shared())
            .clone()
    }
}

impl<L: Load> ProvideCredentials for Cache<L> {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        match self.get() {
            Ok(credentials) => future::ProvideCredentials::ready(Ok(credentials)),
            Err(loading) => future::ProvideCredentials::new(async {
                loading.await.map_err(CredentialsError::provider_error)
            }),
        }
    }
}

impl<L: Load> fmt::Debug for Cache<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").finish_non_exhaustive()
    }
}
