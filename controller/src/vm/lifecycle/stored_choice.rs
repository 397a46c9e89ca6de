//! Reads `status.choice`, in which format 2 kept a machine's progress through its choices.

use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::Value;

use super::choices::describe_refusal;

/// The API server drops whatever a schema does not cover, so this one covers any contents.
pub(super) fn schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": "object", "nullable": true, "x-kubernetes-preserve-unknown-fields": true })
}

/// Why the VM was not the first choice, as the lines of `status.passedOver`. The choice itself shows
/// in the VM's details.
pub(super) fn passed_over(choice: &Value) -> Vec<String> {
    let describe = |refused: &Value| {
        let [market, instance_type, zone, reason] =
            ["market", "instanceType", "zone", "reason"].map(|key| refused[key].as_str());
        Some(describe_refusal(market?, instance_type?, zone?, reason?))
    };
    let refused = choice["refused"].as_array().into_iter().flatten();
    let lines: Vec<_> = refused.filter_map(describe).collect();
    if lines.is_empty() {
        // The machine skipped a choice that others had been refused.
        return choice["passedOver"].as_str().map(str::to_owned).into_iter().collect();
    }
    lines
}
