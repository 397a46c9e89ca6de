//! One poll. Its answer is merged with the previous one, since EC2 can miss a VM or show an old state.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{
    Error,
    ec2::{Clocks, Due, Ec2, Instance, Poll, Query},
    v1::VmState,
};

/// Long, since a round may have to queue behind the polls of a thousand other clusters. Each of its
/// requests has the usual time-out.
const MAX_ROUND: Duration = Duration::from_secs(600);

/// Instances by id. An unchanged instance is shared with the previous snapshot, and an unchanged
/// snapshot is the previous one, so `Arc::ptr_eq` is a quick test for "no change".
pub(in crate::driver) type Snapshot = Arc<BTreeMap<Arc<str>, Arc<Instance>>>;

pub(super) struct Source {
    pub clocks: Clocks,
    pub ec2: Arc<Ec2>,
    /// The tag of the cluster to list. With none, only the awaited instances are asked for.
    pub cluster_tag: Option<String>,
    pub window: Duration,
}

impl Source {
    /// The `awaited` instances, and all of the cluster's if there is one to list.
    pub async fn round(&self, before: &Snapshot, awaited: Vec<String>) -> Result<Snapshot, Error> {
        let asked = Instant::now();
        let poll = if self.cluster_tag.is_some() { Poll::Watchers } else { Poll::Waiters };
        let due = Due { deadline: asked + MAX_ROUND, poll: Some(poll) };
        let mut now = BTreeMap::new();

        let mut by_id = awaited;
        if let Some(tag) = &self.cluster_tag {
            self.ec2
                .for_each(&Query::tagged(tag), due, |it| now.extend([merge(before, it)]))
                .await?;
            // A listing misses a VM that moves between pages, or that has lost its tags on dying.
            // Asking by id tells those from one that is really gone.
            let expected = before
                .values()
                .filter(|it| it.vm.state() != VmState::Terminated && it.tag(tag).is_some());
            let missed = expected.filter(|it| !now.contains_key(it.id()));
            by_id.extend(missed.map(|it| it.id().to_owned()));
        }
        let found = self.ec2.by_ids(&by_id, due).await?;
        now.extend(found.into_iter().map(|it| merge(before, it)));

        // One look-up can show a new VM and the next one miss it, so a new VM stays as it last was.
        let asked_at = self.clocks.ec2().at(asked);
        for (id, instance) in by_id.iter().filter_map(|id| before.get_key_value(id.as_str())) {
            if instance.is_younger_than(self.window, asked_at) {
                now.entry(Arc::clone(id)).or_insert_with(|| Arc::clone(instance));
            }
        }

        Ok(snapshot_of(now, before))
    }

    /// `before`, with those of `ids` that EC2 shows brought up to date.
    pub async fn refresh(&self, before: &Snapshot, ids: &[String]) -> Result<Snapshot, Error> {
        let due = Due { deadline: Instant::now() + MAX_ROUND, poll: Some(Poll::Watchers) };
        let found = self.ec2.by_ids(ids, due).await?;
        let mut now = BTreeMap::clone(before);
        now.extend(found.into_iter().map(|instance| merge(before, instance)));
        Ok(snapshot_of(now, before))
    }
}

fn snapshot_of(now: BTreeMap<Arc<str>, Arc<Instance>>, before: &Snapshot) -> Snapshot {
    let same = now.len() == before.len()
        && now.values().zip(before.values()).all(|(a, b)| Arc::ptr_eq(a, b));
    if same { Arc::clone(before) } else { Arc::new(now) }
}

/// The entry for `latest`, sharing the earlier one where nothing has changed.
fn merge(before: &Snapshot, mut latest: Instance) -> (Arc<str>, Arc<Instance>) {
    let Some((id, earlier)) = before.get_key_value(latest.id()) else {
        return (latest.id().into(), Arc::new(latest));
    };
    // A dead VM loses its tags, but its end still belongs to the scopes that it was in.
    if !latest.is_live() && latest.vm.tags.len() < earlier.vm.tags.len() {
        latest.vm.set_tags(earlier.vm.tags.clone());
    }
    // No VM comes back to life, so such an answer is from a server that lags.
    let stale = latest.is_live() && !earlier.is_live();
    (
        Arc::clone(id),
        if stale || latest == **earlier { Arc::clone(earlier) } else { Arc::new(latest) },
    )
}
