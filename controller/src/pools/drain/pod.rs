//! What a drain does with each pod.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::{
    Api, Resource, ResourceExt,
    api::{ListParams, ObjectMeta},
};
use serde::Deserialize;

use crate::{
    pools::nodes::Node,
    runtime::{api_server::ApiServer, clock::between},
};

/// Karpenter's annotation. Its value is `true`, or how long after its start the pod is protected.
const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
/// The cluster autoscaler's annotation.
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
/// Cluster API's label. Its value is `skip` or `wait-completed`.
const DRAIN_LABEL: &str = "cluster.x-k8s.io/drain";
/// The taint that Kubernetes puts on a cordoned Node.
const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";
/// A pod that is still there this long after its grace period is held by a finalizer, or is stuck.
const STUCK_AFTER: Duration = Duration::from_mins(1);

/// The parts of a pod that a drain reads.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = "core::Pod")]
pub struct Pod {
    #[serde(default)]
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    priority_class_name: String,
    tolerations: Vec<core::Toleration>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    start_time: Option<String>,
    conditions: Vec<core::PodCondition>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Treatment {
    /// It is neither evicted nor waited for.
    Ignore,
    /// It is evicted, and waited for.
    Evict,
    /// It is already being deleted, and is waited for.
    AwaitEnd,
    /// It asks with this annotation or label not to be evicted, and is waited for.
    Protect(&'static str),
    /// It tolerates the cordon, so its replacement may land on the same Node. It is evicted just before
    /// the VM ends, which still respects its budget, and is not waited for.
    EvictAtTheEnd,
}

/// The pods on a Node.
pub async fn on_node(
    server: &ApiServer,
    node: &Node,
    params: ListParams,
) -> kube::Result<Vec<Pod>> {
    let params = params.fields(&format!("spec.nodeName={}", node.name_any()));
    Ok(Api::<Pod>::all(server.client.clone()).list(&params).await?.items)
}

impl Pod {
    pub fn treatment(&self, node_is_ready: bool, now: Timestamp) -> Treatment {
        let has_finished = matches!(self.status.phase.as_str(), "Succeeded" | "Failed");
        let belongs_to_node = self.annotations().contains_key("kubernetes.io/config.mirror")
            || self.owner_references().iter().any(|owner| owner.kind == "DaemonSet");
        if has_finished || belongs_to_node || self.drain_label() == Some("skip") {
            return Treatment::Ignore;
        }
        let tolerates_cordon = self.spec.tolerations.iter().any(tolerates_cordon);
        if let Some(grace_ends) = &self.metadata.deletion_timestamp {
            // Only a working kubelet can finish deleting a pod.
            let will_end = node_is_ready && between(grace_ends.0, now) < STUCK_AFTER;
            let is_awaited = will_end && !tolerates_cordon;
            return if is_awaited { Treatment::AwaitEnd } else { Treatment::Ignore };
        }
        match self.protection(now) {
            Some(key) => Treatment::Protect(key),
            None if tolerates_cordon => Treatment::EvictAtTheEnd,
            None => Treatment::Evict,
        }
    }

    /// Whether other pods may need it while they shut down.
    pub fn is_critical(&self) -> bool {
        let class = self.spec.priority_class_name.as_str();
        matches!(class, "system-node-critical" | "system-cluster-critical")
    }

    /// Only the eviction of a Ready pod uses up its budget.
    pub fn is_ready(&self) -> bool {
        self.status.conditions.iter().any(|it| it.type_ == "Ready" && it.status == "True")
    }

    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace().unwrap_or_default(), self.name_any())
    }

    /// The annotation or label with which it asks not to be evicted.
    fn protection(&self, now: Timestamp) -> Option<&'static str> {
        let annotation = |key| self.annotations().get(key).map(String::as_str);
        let started = self.status.start_time.as_ref().and_then(|time| time.parse().ok());
        let age = between(started.unwrap_or(now), now);
        let protects = |value: &str| {
            value == "true" || humantime::parse_duration(value).is_ok_and(|period| age < period)
        };
        if annotation(DO_NOT_DISRUPT).is_some_and(protects) {
            Some(DO_NOT_DISRUPT)
        } else if annotation(SAFE_TO_EVICT) == Some("false") {
            Some(SAFE_TO_EVICT)
        } else if self.drain_label() == Some("wait-completed") {
            Some(DRAIN_LABEL)
        } else {
            None
        }
    }

    fn drain_label(&self) -> Option<&str> {
        self.labels().get(DRAIN_LABEL).map(String::as_str)
    }
}

/// An empty key or effect matches every one. The cordon's taint has no value.
fn tolerates_cordon(toleration: &core::Toleration) -> bool {
    let [key, effect, operator, value] =
        [&toleration.key, &toleration.effect, &toleration.operator, &toleration.value]
            .map(|field| field.as_deref().unwrap_or_default());
    let matches_key = match operator {
        "Exists" => key.is_empty() || key == CORDON_TAINT,
        _ => key == CORDON_TAINT && value.is_empty(),
    };
    matches_key && matches!(effect, "" | "NoSchedule")
}

#[cfg(test)]
mod tests {
    use Treatment::{AwaitEnd, Evict, EvictAtTheEnd, Ignore, Protect};
    use serde_json::{Value, json};

    use super::*;

    fn treatment(pod: &Value, node_is_ready: bool) -> Treatment {
        let now = "2030-01-01T00:10:00Z".parse().unwrap();
        Pod::deserialize(pod).unwrap().treatment(node_is_ready, now)
    }

    #[test]
    fn each_kind_of_pod_gets_its_treatment() {
        let owned_by = |kind| {
            let owner = json!({ "apiVersion": "apps/v1", "kind": kind, "name": "a", "uid": "1" });
            json!({ "metadata": { "ownerReferences": [owner] } })
        };
        let annotated = |key: &str, value: &str| {
            let status = json!({ "startTime": "2030-01-01T00:00:00Z" });
            json!({ "metadata": { "annotations": { key: value } }, "status": status })
        };
        let labelled = |value| json!({ "metadata": { "labels": { DRAIN_LABEL: value } } });
        let tolerating = |toleration| json!({ "spec": { "tolerations": [toleration] } });
        let deleted = |time| json!({ "metadata": { "deletionTimestamp": time } });
        for (pod, wanted) in [
            (owned_by("ReplicaSet"), Evict),
            (owned_by("DaemonSet"), Ignore),
            (annotated("kubernetes.io/config.mirror", ""), Ignore),
            (json!({ "status": { "phase": "Succeeded" } }), Ignore),
            (annotated(DO_NOT_DISRUPT, "true"), Protect(DO_NOT_DISRUPT)),
            (annotated(DO_NOT_DISRUPT, "1h30m"), Protect(DO_NOT_DISRUPT)),
            (annotated(DO_NOT_DISRUPT, "5m"), Evict),
            (annotated(DO_NOT_DISRUPT, "false"), Evict),
            (annotated(SAFE_TO_EVICT, "false"), Protect(SAFE_TO_EVICT)),
            (annotated(SAFE_TO_EVICT, "true"), Evict),
            (labelled("wait-completed"), Protect(DRAIN_LABEL)),
            (labelled("skip"), Ignore),
            (tolerating(json!({ "operator": "Exists" })), EvictAtTheEnd),
            (tolerating(json!({ "key": CORDON_TAINT, "effect": "NoSchedule" })), EvictAtTheEnd),
            (tolerating(json!({ "operator": "Exists", "effect": "NoExecute" })), Evict),
            (tolerating(json!({ "key": "gpu", "operator": "Exists" })), Evict),
            (deleted("2030-01-01T00:09:30Z"), AwaitEnd),
            (deleted("2030-01-01T00:08:30Z"), Ignore),
        ] {
            assert_eq!(treatment(&pod, true), wanted, "{pod}");
        }
        assert_eq!(treatment(&deleted("2030-01-01T00:09:30Z"), false), Ignore);
    }
}
