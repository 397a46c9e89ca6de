//! The parts of the schemas that no derive can write.

use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

/// Faults of a pool's template that no account could cure, as CEL in which `SPEC` is the template's
/// spec. Each has the field at fault and a message.
const NEVER_LAUNCHES: [(&str, &str, &str); 10] = [
    (
        "(SPEC.vm.?image.orValue('') == '') != SPEC.?choices.?image.hasValue()",
        ".vm.image",
        "set either this or choices.image",
    ),
    (
        "(SPEC.vm.?instanceType.orValue('') == '') == (size(SPEC.?choices.?instanceTypes.orValue([])) == 0)",
        ".vm.instanceType",
        "set either this or choices.instanceTypes",
    ),
    (
        "SPEC.?choices.?subnets.hasValue() ? SPEC.vm.?subnet.orValue('') != '' : \
         (SPEC.vm.?subnet.orValue('') == '') == (size(SPEC.vm.?networkInterfaces.orValue([])) == 0)",
        ".vm.subnet",
        "set either this, or else networkInterfaces or choices.subnets",
    ),
    (
        "SPEC.vm.?market.?type.orValue('') != '' && size(SPEC.?choices.?markets.orValue([])) > 0",
        ".vm.market.type",
        "cannot stand beside choices.markets",
    ),
    (
        "SPEC.?choices.?image.hasValue() && SPEC.choices.image.?ssmParameter.orValue('') == '' && \
         size(SPEC.choices.image.?owners.orValue([])) == 0 && \
         size(SPEC.choices.image.?ids.orValue([])) == 0",
        ".choices.image",
        "needs owners, ids or an ssmParameter, since anyone can publish an image under any name",
    ),
    (
        "size(SPEC.?pinnedImages.orValue({})) > 0 && !SPEC.?choices.?image.hasValue()",
        ".pinnedImages",
        "needs choices.image",
    ),
    (
        "size(SPEC.vm.?securityGroups.orValue([])) > 0 && size(SPEC.vm.?networkInterfaces.orValue([])) > 0",
        ".vm.securityGroups",
        "cannot stand beside networkInterfaces: set it on each interface",
    ),
    (
        "size(SPEC.vm.?networkInterfaces.orValue([])) > 0 && !SPEC.?choices.?subnets.hasValue() && \
         SPEC.vm.networkInterfaces[0].?subnet.orValue('') == '' && \
         SPEC.vm.networkInterfaces[0].?id.orValue('') == ''",
        ".vm.networkInterfaces",
        "an interface needs a subnet or an id",
    ),
    (
        "SPEC.vm.?market.?maxPrice.orValue('') != '' && SPEC.vm.?market.?type.orValue('') != 'spot' && \
         size(SPEC.?choices.?markets.orValue([])) == 0",
        ".vm.market.maxPrice",
        "needs the market type spot",
    ),
    (
        // The API server cannot bound the cost of a match on the old region, and so would refuse one.
        "SPEC.region == self.spec.region && !self.spec.region.matches('^ *([a-z]+(-[a-z]+)+-[0-9]+)? *$')",
        ".region",
        "must be a region's name, such as eu-west-1",
    ),
];

/// Each rule lets a template keep a fault that it already has. A stored pool may have one, and must
/// still take a new status, a new scale and the removal of its finalizer.
pub(super) fn template_rules() -> Value {
    let rule = |(fault, field, message): (&str, &str, &str)| {
        let (is, was) =
            (fault.replace("SPEC", "self.spec"), fault.replace("SPEC", "oldSelf.value().spec"));
        json!({
            "rule": format!("!({is}) || (oldSelf.hasValue() && ({was}))"),
            "optionalOldSelf": true,
            "fieldPath": format!(".spec{field}"),
            "message": message,
        })
    };
    NEVER_LAUNCHES.into_iter().map(rule).collect()
}

pub(super) fn number_or_percentage(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "x-kubernetes-int-or-string": true,
        "minimum": 0,
        "maximum": 10_000,
        "maxLength": 4,
        "pattern": "^(100|[1-9]?[0-9])%$",
    })
}

/// Kubernetes refuses `uniqueItems`, which the derive gives a set.
pub(super) fn machine_names(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "maxItems": 10_000,
        "items": { "type": "string", "maxLength": 253 },
    })
}
