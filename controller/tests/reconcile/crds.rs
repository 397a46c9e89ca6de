//! Keeps what is stored in step with the types.

use std::{env, fs};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use serde_json::{Value, json};
use vmdriver_controller::{
    cluster_api::{VmdriverMachine, VmdriverMachineTemplate},
    pools::api::{Machine, MachinePool},
};

const REGENERATE: &str = "UPDATE_CRDS=1 cargo test --test reconcile crds";

#[test]
fn the_controllers_are_current() {
    check("deploy/crds.yaml", "controller/src/api.rs", [Machine::crd(), MachinePool::crd()]);
}

#[test]
fn the_providers_are_current() {
    let crds = [VmdriverMachine::crd(), VmdriverMachineTemplate::crd()];
    check("deploy/cluster-api/crds.yaml", "controller/src/cluster_api/kinds.rs", crds);
}

/// Without the label, a move of a provider that Helm or kubectl installed would leave its machines
/// behind, to be deleted with their owners.
#[test]
fn clusterctl_move_sees_the_providers_kinds() {
    for crd in [VmdriverMachine::crd(), VmdriverMachineTemplate::crd()] {
        assert!(crd.metadata.labels.unwrap().contains_key("clusterctl.cluster.x-k8s.io"));
    }
}

fn check(file: &str, source: &str, crds: [CustomResourceDefinition; 2]) {
    let mut wanted = format!("# Generated from {source} by\n#   {REGENERATE}\n");
    for crd in crds {
        let mut crd = json!(crd);
        tidy(&mut crd);
        crd.sort_all_objects();
        wanted += &format!("---\n{}", serde_saphyr::to_string(&crd).unwrap());
    }
    let path = format!("{}/../{file}", env!("CARGO_MANIFEST_DIR"));
    if env::var_os("UPDATE_CRDS").is_some() {
        fs::write(&path, &wanted).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == wanted,
        "{file} is out of date; run: {REGENERATE}"
    );
}

/// Unwraps doc comments, and spells Rust's types as Kubernetes does.
fn tidy(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(tidy),
        Value::Object(schema) => {
            // Null is never written, and the API server drops one where it is not allowed.
            schema.remove("nullable");
            if let Some(Value::Array(variants)) = schema.get_mut("enum") {
                variants.retain(|variant| !variant.is_null());
            }
            if let Some(Value::String(description)) = schema.get_mut("description") {
                *description = description.replace('\n', " ");
            }
            if schema.get("format").is_some_and(|format| format == "uint32") {
                schema.insert("format".to_owned(), json!("int64"));
                schema.insert("maximum".to_owned(), json!(u32::MAX));
            }
            schema.values_mut().for_each(tidy);
        }
        Value::Number(number) if number.is_f64() => *value = json!(number.as_f64().unwrap() as i64),
        _ => {}
    }
}
