//! What the polls of one identity and region have found, and which clusters are being watched.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Error,
    driver::scope::Scope,
    ec2::Instance,
    v1::{Notice, Vm},
};

#[derive(Default)]
pub(super) struct Board {
    /// How many watch each cluster, by its tag.
    pub watchers: BTreeMap<String, usize>,
    pub unhealthy: Polled<Vec<Flagged>>,
    /// The tags of the clusters that have a spot VM, watched or not.
    pub spot_clusters: Polled<BTreeSet<String>>,
    /// Polled only while a watched cluster has a spot VM.
    pub interrupted: Polled<Vec<Flagged>>,
}

/// A VM, and the notices that apply to it.
#[derive(PartialEq)]
pub(super) struct Flagged {
    pub instance: Instance,
    pub notices: Vec<Notice>,
}

#[derive(Default)]
pub(super) struct Polled<T> {
    /// From the latest poll that succeeded.
    pub found: T,
    /// How the latest poll went. Unset until the first has ended.
    pub outcome: Option<Result<(), Error>>,
}

/// The part of the board that concerns one scope.
pub(super) struct View {
    pub notices: Vec<Notice>,
    /// The spot VMs that EC2 is about to take back.
    pub interrupted: Vec<Vm>,
    pub errors: Vec<Error>,
    /// Whether every poll that the scope needs has an outcome.
    pub is_complete: bool,
}

impl Board {
    pub fn needs_spot_polls(&self) -> bool {
        self.spot_clusters.found.iter().any(|cluster| self.watchers.contains_key(cluster))
    }

    pub fn view(&self, scope: &Scope) -> View {
        let mut outcomes = vec![&self.unhealthy.outcome, &self.spot_clusters.outcome];
        // A cluster without a spot VM loses nothing when the spot poll fails or is denied.
        if self.spot_clusters.found.contains(&scope.cluster_tag) {
            outcomes.push(&self.interrupted.outcome);
        }
        let flagged = self.interrupted.found.iter().chain(&self.unhealthy.found);
        let in_scope = flagged.filter(|it| scope.contains(&it.instance));
        let interrupted = self.interrupted.found.iter().filter(|it| scope.contains(&it.instance));
        View {
            interrupted: interrupted.map(|it| it.instance.vm.clone()).collect(),
            notices: in_scope.flat_map(|it| it.notices.iter().cloned()).collect(),
            errors: outcomes.iter().filter_map(|&outcome| outcome.clone()?.err()).collect(),
            is_complete: outcomes.iter().all(|outcome| outcome.is_some()),
        }
    }
}

impl<T: PartialEq> Polled<T> {
    /// Returns whether anything has changed.
    pub fn record(&mut self, result: Result<T, Error>) -> bool {
        let mut changed = false;
        let outcome = Some(result.map(|found| {
            changed = found != self.found;
            self.found = found;
        }));
        changed |= outcome != self.outcome;
        self.outcome = outcome;
        changed
    }
}
