//! Leader election on a Lease.
//!
//! No time in the Lease is ever read. A standby measures on its own clock how long the Lease has been
//! unchanged, so neither the holder's clock nor a time that is out of range matters.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{
    api::{coordination::v1 as coordination, core::v1::ObjectReference},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Resource,
    api::{ApiResource, DynamicObject, PostParams},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tracing::{info, warn};

use super::{
    api_server::{ApiServer, brief},
    clock::Clock,
    telemetry::Telemetry,
};

/// A release delays the exit, so it must fit well into the pod's grace period.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Lease {
    api: Api<DynamicObject>,
    name: &'static str,
    clock: Clock,
    telemetry: Arc<Telemetry>,
    identity: String,
    duration: Duration,
    /// The Lease as last read or written. It has no resource version if it does not exist.
    seen: DynamicObject,
    /// When another's change to the Lease was first seen, or when our last successful write was sent.
    unchanged_since: Instant,
}

impl Lease {
    /// The Lease that has the controller's name, in the client's default namespace. With no
    /// `identity`, this process uses a random one.
    pub fn new(
        server: &ApiServer,
        telemetry: Arc<Telemetry>,
        identity: Option<String>,
        duration: Duration,
    ) -> Self {
        let random = || format!("{}-{:016x}", server.manager, fastrand::u64(..));
        Self {
            api: Api::default_namespaced_with(server.lease_client.clone(), &resource()),
            name: server.manager,
            clock: server.clock.clone(),
            telemetry,
            identity: identity.unwrap_or_else(random),
            duration,
            seen: blank(server.manager),
            unchanged_since: Instant::now(),
        }
    }

    /// Waits until this process leads.
    pub async fn acquire(&mut self) -> ObjectReference {
        info!(identity = self.identity, "waiting for the lease");
        loop {
            let next_attempt = Instant::now() + self.retry_period();
            let outcome = within(self.renew_deadline(), self.read_and_claim()).await;
            if self.report(outcome) {
                info!(identity = self.identity, "leading");
                return self.seen.object_ref(&resource());
            }
            sleep_until(next_attempt).await;
        }
    }

    /// Renews the Lease, and returns once this process may no longer act.
    pub async fn keep(&mut self) {
        let mut next_attempt = self.unchanged_since + self.retry_period();
        while self.is_ours() || self.holder().is_empty() {
            let deadline = self.unchanged_since + self.renew_deadline();
            let attempt = async {
                sleep_until(next_attempt).await;
                next_attempt = Instant::now() + self.retry_period();
                self.renew().await
            };
            let Ok(outcome) = timeout_at(deadline, attempt).await else { return };
            self.report(outcome);
        }
    }

    /// Lets a standby take over without waiting.
    pub async fn release(mut self) {
        let release = async {
            // A renewal that was cancelled half-way may have changed the version.
            self.read().await?;
            if self.is_ours() {
                self.seen.data["spec"]["holderIdentity"] = Value::Null;
                self.api.replace(self.name, &PostParams::default(), &self.seen).await?;
            }
            kube::Result::<()>::Ok(())
        };
        if let Err(error) = within(RELEASE_TIMEOUT, release).await {
            warn!("cannot release the lease, which will expire instead: {}", brief(&error));
        }
    }

    /// How long a renewal lets the holder act. It is well short of when others may take over.
    fn renew_deadline(&self) -> Duration {
        self.duration * 2 / 3
    }

    fn retry_period(&self) -> Duration {
        self.duration / 8
    }

    fn holder(&self) -> &str {
        self.seen.data["spec"]["holderIdentity"].as_str().unwrap_or_default()
    }

    fn is_ours(&self) -> bool {
        self.holder() == self.identity
    }

    fn has_expired(&self) -> bool {
        let seconds = self.seen.data["spec"]["leaseDurationSeconds"].as_u64().unwrap_or_default();
        self.unchanged_since.elapsed() >= Duration::from_secs(seconds)
    }

    /// Publishes the outcome of an attempt, and returns whether it wrote the Lease.
    fn report(&self, outcome: kube::Result<bool>) -> bool {
        let (reached, claimed) = match outcome {
            Ok(claimed) => (true, claimed),
            // Another process wrote first.
            Err(kube::Error::Api(status)) if status.code == 409 => (true, false),
            Err(error) => {
                warn!("cannot claim the lease: {}", brief(&error));
                (false, false)
            }
        };
        self.telemetry.note_lease(reached, self.is_ours());
        claimed
    }

    /// Takes one write, unless the Lease has changed or gone since the last one.
    async fn renew(&mut self) -> kube::Result<bool> {
        if self.is_ours() {
            // A write that is never answered must leave time for another.
            match within(self.renew_deadline() / 2, self.write()).await {
                Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
                outcome => return outcome.map(|()| true),
            }
        }
        self.read_and_claim().await
    }

    /// Writes the Lease unless another process holds it, and returns whether it did.
    async fn read_and_claim(&mut self) -> kube::Result<bool> {
        self.read().await?;
        if self.is_ours() || self.holder().is_empty() || self.has_expired() {
            return self.write().await.map(|()| true);
        }
        Ok(false)
    }

    async fn read(&mut self) -> kube::Result<()> {
        let stored = self.api.get_opt(self.name).await?.unwrap_or_else(|| blank(self.name));
        let has_changed = stored.data["spec"] != self.seen.data["spec"];
        self.seen = stored;
        if has_changed && !self.is_ours() && !self.holder().is_empty() {
            self.unchanged_since = Instant::now();
        }
        Ok(())
    }

    /// Fails with a conflict if the Lease has changed since it was last seen.
    async fn write(&mut self) -> kube::Result<()> {
        let sent_at = Instant::now();
        let now = json!(MicroTime(self.clock.now()));
        let mut lease = self.seen.clone();
        let spec = &mut lease.data["spec"];
        if !self.is_ours() {
            let transitions = spec["leaseTransitions"].as_i64().map_or(0, |count| count + 1);
            spec["leaseTransitions"] = json!(transitions.min(i32::MAX.into()));
            spec["holderIdentity"] = json!(self.identity);
            spec["acquireTime"] = now.clone();
        }
        spec["renewTime"] = now;
        spec["leaseDurationSeconds"] = json!(self.duration.as_secs_f64().ceil() as i32);
        self.seen = match lease.metadata.resource_version {
            Some(_) => self.api.replace(self.name, &PostParams::default(), &lease).await?,
            None => self.api.create(&PostParams::default(), &lease).await?,
        };
        self.unchanged_since = sent_at;
        Ok(())
    }
}

fn resource() -> ApiResource {
    ApiResource::erase::<coordination::Lease>(&())
}

fn blank(name: &str) -> DynamicObject {
    DynamicObject::new(name, &resource()).data(json!({ "spec": {} }))
}

async fn within<T>(
    limit: Duration,
    requests: impl Future<Output = kube::Result<T>>,
) -> kube::Result<T> {
    timeout(limit, requests).await.map_err(|elapsed| kube::Error::Service(elapsed.into()))?
}
