//! Lists an account's live VMs, and backs off from an account that cannot be listed.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;
use tracing::info;
use vmdriver::{Error, client::Client, v1};

use crate::{
    runtime::api_server::Key,
    vm::{lifecycle::Services, secrets::Account},
};

/// The wait after a permanent failure. A driver need not have an AWS identity of its own, and the
/// refusals of that account must be too rare to raise the driver's alerts.
const MAX_BACKOFF: Duration = Duration::from_mins(30);
/// How long an account that nothing uses any more may fail before the search gives it up.
const GIVE_UP_AFTER: Duration = Duration::from_hours(2);

#[derive(Default)]
pub(super) struct Lister {
    failures: HashMap<Account, Failure>,
}

pub(super) struct Listing {
    pub scope: v1::Scope,
    pub own_uid: String,
    /// The live VMs that a vmdriver launched. A copy that someone made in the console has our tags too.
    pub vms: Vec<v1::Vm>,
}

#[derive(Clone)]
pub(super) struct Failure {
    /// With other credentials, the next attempt is due at once.
    scope: Option<v1::Scope>,
    is_retryable: bool,
    since: Instant,
    next_attempt: Instant,
}

impl Failure {
    /// Whether to go on searching the account even if nothing uses it.
    pub fn is_worth_retrying(&self, has_orphans: bool) -> bool {
        (self.is_retryable || has_orphans) && self.since.elapsed() < GIVE_UP_AFTER
    }
}

impl Lister {
    pub async fn list(
        &mut self,
        services: &Services,
        account: &Account,
    ) -> Result<Listing, Failure> {
        let now = Instant::now();
        self.failures.retain(|_, failure| now < failure.next_attempt + MAX_BACKOFF);
        // No reconcile loads a Secret that nothing names any more. If this fails, its last data serve.
        if let Some(name) = &account.secret {
            let _ = services.secrets.contents.load(&Key::new(&account.namespace, name)).await;
        }
        let scope = services.secrets.scope(account);
        let earlier = self.failures.get(account);
        if let Some(failure) = earlier
            && now < failure.next_attempt
            && failure.scope.as_ref() == scope.as_ref().ok()
        {
            return Err(failure.clone());
        }
        let failing_since = earlier.map(|failure| failure.since);
        let error = match listing(services, scope.clone()).await {
            Ok(listing) => {
                self.failures.remove(account);
                return Ok(listing);
            }
            Err(error) => error,
        };
        if failing_since.is_none() {
            let Account { region, secret, .. } = account;
            info!(region, secret, "cannot search for orphans: {error}");
        }
        let since = failing_since.unwrap_or(now);
        let is_retryable = error.is_retryable();
        let wait = if is_retryable { (now - since).min(MAX_BACKOFF) } else { MAX_BACKOFF };
        let failure = Failure { scope: scope.ok(), is_retryable, since, next_attempt: now + wait };
        self.failures.insert(account.clone(), failure.clone());
        Err(failure)
    }
}

async fn listing(services: &Services, scope: Result<v1::Scope, Error>) -> Result<Listing, Error> {
    let scope = scope?;
    let own_uid = services.cluster_uid().await?.to_owned();
    let vms = live_vms(&services.driver, &scope).await?;
    Ok(Listing { scope, own_uid, vms })
}

async fn live_vms(driver: &Client, scope: &v1::Scope) -> Result<Vec<v1::Vm>, Error> {
    let mut request = v1::ListVmsRequest { scope: Some(scope.clone()), ..Default::default() };
    let mut vms = Vec::new();
    // The driver ends a listing whose pages do not.
    loop {
        let page = driver.list_vms(request.clone()).await?;
        vms.extend(
            page.vms
                .into_iter()
                .filter(|vm| vm.state().is_live() && !vm.foreign && !vm.name.is_empty()),
        );
        if page.next_page_token.is_empty() {
            return Ok(vms);
        }
        request.page_token = page.next_page_token;
    }
}
