//! The labels and taints that a Machine asks for on its Node.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Kubernetes' syntax for the key of a label or a taint: a name, after an optional domain and slash.
const KEY_PATTERN: &str = "^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?\
                           [A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$";
const VALUE_PATTERN: &str = "^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$";

/// A taint of a Node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeTaint {
    /// A name, with an optional domain and slash before it.
    #[schemars(length(max = 253), extend("pattern" = KEY_PATTERN))]
    #[schemars(extend("x-kubernetes-validations" = taint_key_rules()))]
    pub key: String,
    /// Empty unless set.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 63), extend("pattern" = VALUE_PATTERN))]
    pub value: String,
    /// What happens to pods that do not tolerate it.
    pub effect: TaintEffect,
}

/// What a taint does to pods that do not tolerate it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum TaintEffect {
    /// They are not scheduled to the Node.
    NoSchedule,
    /// They are scheduled elsewhere if they fit there.
    PreferNoSchedule,
    /// They are not scheduled to the Node, and those that run there are evicted.
    NoExecute,
}

impl TaintEffect {
    /// As Kubernetes spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NoSchedule => "NoSchedule",
            Self::PreferNoSchedule => "PreferNoSchedule",
            Self::NoExecute => "NoExecute",
        }
    }
}

/// A schema has no pattern for the keys of a map, so they take rules.
pub(super) fn labels_schema(_: &mut SchemaGenerator) -> Schema {
    let rule = |is_bad: &str, problem: &str| {
        json!({
            "rule": format!("!self.exists(key, {is_bad})"),
            "message": format!("a key {problem}"),
        })
    };
    let malformed = rule(
        &format!("size(key) > 253 || !key.matches('{KEY_PATTERN}')"),
        "must be a name of at most 63 letters, digits, '-', '_' and '.', with an optional domain \
         and '/' before it",
    );
    // The kubelet would put its own values back, and the controller its own, for ever.
    let reserved = rule(
        "key.startsWith('vmdriver.internal/') || \
         key in ['kubernetes.io/hostname', 'kubernetes.io/os', 'kubernetes.io/arch']",
        "cannot begin with vmdriver.internal/, or be kubernetes.io/hostname, os or arch: the \
         controller and the kubelet set those",
    );
    json_schema!({
        "type": "object",
        "maxProperties": 64,
        "additionalProperties": { "type": "string", "maxLength": 63, "pattern": VALUE_PATTERN },
        "x-kubernetes-validations": [malformed, reserved],
    })
}

/// Others remove these taints, and the controller would put them back for ever.
fn taint_key_rules() -> Value {
    json!([{
        "rule": "!['vmdriver.internal/', 'node.kubernetes.io/', 'node.cloudprovider.kubernetes.io/', \
                 'startup-taint.cluster-autoscaler.kubernetes.io/'].exists(it, self.startsWith(it))",
        "message": "is a taint that Kubernetes or a controller adds and removes. Register a \
                    start-up taint in the user data",
    }])
}
