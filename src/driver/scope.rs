//! Where a call acts, and as whom.

pub(super) mod tags;

use std::{collections::BTreeMap, sync::Arc};

use crate::ec2::{Ec2, Instance};

/// A request's scope, checked.
pub(super) struct Scope {
    pub ec2: Arc<Ec2>,
    pub region: String,
    pub cluster: String,
    /// The key of the tag that makes a VM the cluster's.
    pub cluster_tag: String,
    pub tags: BTreeMap<String, String>,
}

impl Scope {
    pub fn contains(&self, instance: &Instance) -> bool {
        let has = |(key, wanted): (&String, &String)| {
            instance.tag(key).is_some_and(|value| wanted.is_empty() || value == wanted)
        };
        instance.tag(&self.cluster_tag).is_some() && self.tags.iter().all(has)
    }
}
