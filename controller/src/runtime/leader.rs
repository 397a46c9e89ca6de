//! Leader election on a Lease.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{
    api::{coordination::v1 as coordination, core::v1::ObjectReference},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Resource,
    api::{ObjectMeta, PostParams},
};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

use super::{
    api_server::{ApiServer, brief},
    clock::Clock,
    telemetry::Telemetry,
};

pub struct Lease {
    api: Api<coordination::Lease>,
    name: &'static str,
    clock: Clock,
    telemetry: Arc<Telemetry>,
    identity: String,
    duration: Duration,
    /// The Lease as last seen, and since when it has been so. Expiry is measured from that, on our
    /// own clock, so that the holder's clock does not matter.
    seen: coordination::Lease,
    unchanged_since: Instant,
}

impl Lease {
    /// The Lease of the controller's name in the client's default namespace. With no `identity`,
    /// this process goes by a random one.
    pub fn new(
        server: &ApiServer,
        telemetry: Arc<Telemetry>,
        identity: Option<String>,
        duration: Duration,
    ) -> Self {
        let random = || format!("{}-{:016x}", server.manager, fastrand::u64(..));
        Self {
            api: Api::default_namespaced(server.client.clone()),
            name: server.manager,
            clock: server.clock,
            telemetry,
            identity: identity.unwrap_or_else(random),
            duration,
            seen: coordination::Lease::default(),
            unchanged_since: Instant::now(),
        }
    }

    /// Waits until this process leads.
    pub async fn acquire(&mut self) -> ObjectReference {
        info!(identity = self.identity, "waiting for the lease");
        while timeout(self.term(), self.claim()).await != Ok(true) {
            sleep(self.duration / 8).await;
        }
        info!(identity = self.identity, "leading");
        self.seen.object_ref(&())
    }

    /// Renews the Lease, and returns once this process may no longer act.
    pub async fn keep(&mut self) {
        while self.holder() == self.identity {
            let deadline = self.unchanged_since + self.term();
            let renewal = async {
                sleep(self.duration / 8).await;
                self.claim().await
            };
            if timeout_at(deadline, renewal).await.is_err() {
                return;
            }
        }
    }

    /// Lets a standby take over without waiting.
    pub async fn release(mut self) {
        let limit = self.duration / 8;
        let release = async {
            // A renewal that was dropped half-way may have moved the version on.
            self.seen = self.api.get(self.name).await?;
            if self.holder() == self.identity {
                self.seen.spec.get_or_insert_default().holder_identity = None;
                self.api.replace(self.name, &PostParams::default(), &self.seen).await?;
            }
            kube::Result::<()>::Ok(())
        };
        if !matches!(timeout(limit, release).await, Ok(Ok(()))) {
            warn!("could not release the lease, which will expire instead");
        }
    }

    /// How long a renewal entitles its holder to act: well short of when others may take over.
    fn term(&self) -> Duration {
        self.duration * 2 / 3
    }

    fn holder(&self) -> &str {
        self.seen.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
    }

    async fn claim(&mut self) -> bool {
        let (reached, claimed) = match self.try_claim().await {
            Ok(claimed) => (true, claimed),
            // Another process was quicker.
            Err(kube::Error::Api(status)) if status.code == 409 => (true, false),
            Err(error) => {
                warn!("cannot claim the lease: {}", brief(&error));
                (false, false)
            }
        };
        self.telemetry.note_lease(reached, self.holder() == self.identity);
        claimed
    }

    async fn try_claim(&mut self) -> kube::Result<bool> {
        let began = Instant::now();
        let stored = self.api.get_opt(self.name).await?;
        let exists = stored.is_some();
        let metadata = ObjectMeta { name: Some(self.name.to_owned()), ..ObjectMeta::default() };
        let mut lease = stored.unwrap_or(coordination::Lease { metadata, spec: None });
        let spec = lease.spec.get_or_insert_default();

        let holder = spec.holder_identity.as_deref().unwrap_or_default();
        let ours = holder == self.identity;
        if !ours && !holder.is_empty() {
            let granted = spec.lease_duration_seconds.unwrap_or_default().unsigned_abs();
            if self.seen.spec.as_ref() != Some(spec) {
                (self.seen, self.unchanged_since) = (lease, Instant::now());
                return Ok(false);
            }
            if self.unchanged_since.elapsed() < Duration::from_secs(granted.into()) {
                return Ok(false);
            }
        }

        let now = Some(MicroTime(self.clock.now()));
        if !ours {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time.clone_from(&now);
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |n| n.saturating_add(1)));
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = Some(self.duration.as_secs_f64().ceil() as i32);
        self.seen = match exists {
            true => self.api.replace(self.name, &PostParams::default(), &lease).await?,
            false => self.api.create(&PostParams::default(), &lease).await?,
        };
        self.unchanged_since = began;
        Ok(true)
    }
}
