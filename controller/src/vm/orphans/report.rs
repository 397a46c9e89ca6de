//! The metrics and the events of the search for orphans.

use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ObjectReference;
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::gauge::Gauge};
use tokio::time::Instant;

use crate::{
    runtime::{api_server::ApiServer, events::Event, telemetry::Telemetry},
    vm::metrics::encode,
};

/// An event is repeated this often, which keeps it from expiring.
const REPEAT: Duration = Duration::from_mins(5);

pub(super) struct Reporter {
    server: ApiServer,
    lease: ObjectReference,
    counts: Arc<Counts>,
    /// The latest event about each subject, and when it was published.
    published: HashMap<String, (Event, Instant)>,
}

#[derive(Debug, Default)]
struct Counts {
    orphaned: Gauge,
    of_other_cluster: Gauge,
}

impl Reporter {
    pub fn new(server: ApiServer, telemetry: &Telemetry, lease: ObjectReference) -> Self {
        let counts = Arc::<Counts>::default();
        telemetry.add(Box::new(counts.clone()));
        Self { server, lease, counts, published: HashMap::new() }
    }

    /// Ends a search, and forgets the subjects that no longer come up.
    pub fn set_counts(&mut self, orphaned: usize, of_other_cluster: usize) {
        self.counts.orphaned.set(orphaned.try_into().unwrap_or(i64::MAX));
        self.counts.of_other_cluster.set(of_other_cluster.try_into().unwrap_or(i64::MAX));
        self.published.retain(|_, (_, at)| at.elapsed() < 2 * REPEAT);
    }

    /// Publishes a new event at once, and a repeat as the next of its series when that is due.
    pub async fn publish(&mut self, subject: &str, event: Event) {
        let event = match self.published.get(subject) {
            Some((earlier, at)) if earlier.note == event.note => {
                if at.elapsed() < REPEAT {
                    return;
                }
                Event { count: earlier.count.saturating_add(1), ..earlier.clone() }
            }
            _ => Event { first_seen: Some(self.server.clock.now()), ..event },
        };
        event.clone().publish(&self.server, self.lease.clone()).await;
        self.published.insert(subject.to_owned(), (event, Instant::now()));
    }
}

impl Collector for Counts {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        encode(&mut encoder, "orphaned_vms", "Live VMs that belong to no Machine", &self.orphaned)?;
        let help = "Live VMs that another Kubernetes cluster launched under this cluster's name";
        encode(&mut encoder, "other_cluster_vms", help, &self.of_other_cluster)
    }
}
