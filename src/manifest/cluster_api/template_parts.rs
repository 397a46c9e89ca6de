//! What a template for our Cluster API provider takes from an `AWSMachineTemplate`, besides the spec.

use std::collections::BTreeMap;

use super::class::ClassUse;
use crate::manifest::fields::Field;

/// The start of the labels that mark a template as a ClusterClass's own.
const CLUSTER_CLASS_LABELS: &str = "topology.cluster.x-k8s.io/";
/// kubectl's copy of the old object, which nobody would miss.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Debug, Default)]
pub struct TemplateParts {
    pub namespace: String,
    pub labels: BTreeMap<String, String>,
    /// For each machine that is made from the template.
    pub machine_labels: BTreeMap<String, String>,
    pub machine_annotations: BTreeMap<String, String>,
    /// `sshKeyName` is set and empty, which keeps the cluster's key pair from being inherited.
    pub has_no_key_pair: bool,
}

impl TemplateParts {
    pub(super) fn of(template: &Field, class_uses: &[ClassUse]) -> Self {
        let texts = |map: Field| -> BTreeMap<_, _> {
            map.map().into_iter().map(|(key, value)| (key, value.text())).collect()
        };
        let metadata = template.get("metadata");
        // The new template has this name, so a variable in it needs a value.
        metadata.get("name").require(&metadata.get("name").text(), "name");
        let machine = template.at(&["spec", "template"]);
        let key_name = machine.at(&["spec", "sshKeyName"]);
        let mut labels = texts(metadata.get("labels"));
        let is_copy_by_class = labels.keys().any(|key| key.starts_with(CLUSTER_CLASS_LABELS));
        if is_copy_by_class || !class_uses.is_empty() {
            template.get("kind").inform(
                "a ClusterClass cannot change the kind of a worker class: add a new worker class for the new template, and move the workers to it",
            );
        }
        if is_copy_by_class {
            labels.retain(|key, _| !key.starts_with(CLUSTER_CLASS_LABELS));
            metadata.get("labels").inform(
                "those of a ClusterClass are not carried over, since it would replace or delete the new template",
            );
        }
        let annotations = metadata.get("annotations");
        if annotations.map().iter().any(|(key, _)| key != LAST_APPLIED) {
            annotations.inform("not carried over");
        }
        Self {
            namespace: metadata.get("namespace").text(),
            labels,
            machine_labels: texts(machine.at(&["metadata", "labels"])),
            machine_annotations: texts(machine.at(&["metadata", "annotations"])),
            has_no_key_pair: key_name.is_set() && key_name.peek().is_none(),
        }
    }
}
