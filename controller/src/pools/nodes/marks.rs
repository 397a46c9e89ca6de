//! Works out the write that gives a Node its Machine's labels and taints. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::node::{APPLIED_ANNOTATION, Node, STARTUP_TAINT};

/// The labels and taints that a Machine wants on its Node.
pub struct Marks {
    /// The Machine's namespace and name.
    pub machine: String,
    pub labels: BTreeMap<String, String>,
    /// As a Node has them.
    pub taints: Vec<Value>,
}

/// What the controller has put on a Node, and so may remove again. The Node's annotation holds it, so
/// that one write changes both.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Applied {
    machine: String,
    /// Their keys.
    labels: BTreeSet<String>,
    /// Each as `key:effect`.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    taints: BTreeSet<String>,
}

impl Marks {
    /// The merge patch that applies the marks and removes the start-up taint, unless that is all done.
    pub fn patch(&self, node: &Node) -> Option<Value> {
        let before = Applied::on(node);
        let mut after = Applied { machine: self.machine.clone(), ..Applied::default() };
        let labels = self.label_changes(node, &before.labels, &mut after.labels);
        let taints = self.new_taints(node, &before.taints, &mut after.taints);
        if labels.is_empty() && taints == node.taints() && after == before {
            return None;
        }
        // A merge patch replaces the whole list of taints, so without the version it could undo
        // another's write.
        Some(json!({
            "metadata": {
                "resourceVersion": node.resource_version(),
                "labels": labels,
                "annotations": { APPLIED_ANNOTATION: json!(after).to_string() },
            },
            "spec": { "taints": taints },
        }))
    }

    /// Whether the Node has had this Machine's marks before.
    pub fn were_applied_to(&self, node: &Node) -> bool {
        Applied::on(node).machine == self.machine
    }

    /// A label that someone else has already set to the wanted value stays theirs.
    fn label_changes(
        &self,
        node: &Node,
        were_ours: &BTreeSet<String>,
        are_ours: &mut BTreeSet<String>,
    ) -> Map<String, Value> {
        let mut changes = Map::new();
        for key in were_ours.iter().filter(|key| !self.labels.contains_key(*key)) {
            changes.insert(key.clone(), Value::Null);
        }
        for (key, value) in &self.labels {
            let differs = node.labels().get(key) != Some(value);
            if differs {
                changes.insert(key.clone(), json!(value));
            }
            if differs || were_ours.contains(key) {
                are_ours.insert(key.clone());
            }
        }
        changes
    }

    /// The Node's whole list. As with labels, an equal taint of someone else's stays theirs.
    fn new_taints(
        &self,
        node: &Node,
        were_ours: &BTreeSet<String>,
        are_ours: &mut BTreeSet<String>,
    ) -> Vec<Value> {
        let mut taints = node.taints().to_vec();
        taints.retain(|taint| {
            let is_wanted = self.taints.iter().any(|wanted| identity(wanted) == identity(taint));
            let is_dropped = were_ours.contains(&identity(taint)) && !is_wanted;
            !is_dropped && taint["key"] != STARTUP_TAINT
        });
        for wanted in &self.taints {
            let id = identity(wanted);
            let is_there = |taint: &Value| {
                identity(taint) == id && text(&taint["value"]) == text(&wanted["value"])
            };
            let differs = !taints.iter().any(is_there);
            if differs {
                taints.retain(|taint| identity(taint) != id);
                taints.push(wanted.clone());
            }
            if differs || were_ours.contains(&id) {
                are_ours.insert(id);
            }
        }
        taints
    }
}

impl Applied {
    fn on(node: &Node) -> Self {
        let annotation = node.annotations().get(APPLIED_ANNOTATION);
        annotation.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }
}

/// A Node has at most one taint with a given key and effect.
fn identity(taint: &Value) -> String {
    format!("{}:{}", text(&taint["key"]), text(&taint["effect"]))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
