//! `explain` knows every reason that `status`, a controller or `doctor` shows.
//!
//! The check reads the source of both crates. It is here because the driver's crate is published
//! without the controller's.

use std::{collections::BTreeSet, fs, path::Path};

use regex::Regex;
use vmdriver::tools::explain::explain;

/// Literals that look like a reason and are none: kinds, condition types, columns, pod phases.
const NOT_REASONS: &str = "ClusterStatus CredentialsMoved DaemonSet Desired Diagnosed Failed \
    Finding HealthCheck ImageUpToDate MachineMetrics MachinePool MachinePoolStatus MachineStatus \
    MachinesReady NoticesWatched RepairAllowed Running Succeeded TemplateStatus Updated VmSpec \
    VmdriverMachine VmdriverMachineStatus VmdriverMachineTemplate Warning";

/// Adds the literals that look like a reason in the source under `path`, leaving out its tests.
fn collect(path: &Path, literal: &Regex, found: &mut BTreeSet<String>) {
    if path.is_dir() {
        for entry in fs::read_dir(path).unwrap() {
            collect(&entry.unwrap().path(), literal, found);
        }
    } else if !path.ends_with("tests.rs") {
        let source = fs::read_to_string(path).unwrap();
        let product = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
        found.extend(literal.captures_iter(product).map(|it| it[1].to_owned()));
    }
}

#[test]
fn every_reason_in_the_source_is_explained() {
    let literal = Regex::new(r#""((?:[A-Z][a-z]+){2,}|[A-Z][a-z]+(?:ing|ed))""#).unwrap();
    let mut found = BTreeSet::new();
    for path in ["src", "../src/tools/doctor", "../src/status"] {
        collect(&Path::new(env!("CARGO_MANIFEST_DIR")).join(path), &literal, &mut found);
    }
    assert!(found.len() > 20, "the search has lost its way: {found:?}");
    found.retain(|name| !NOT_REASONS.split_whitespace().any(|it| it == name));
    found.retain(|name| !explain(name).is_ok_and(|meaning| meaning.reason() == name));
    assert!(
        found.is_empty(),
        "add {found:?} to src/tools/explain/shown.rs or, if no reasons, to NOT_REASONS"
    );
}
