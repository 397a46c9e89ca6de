//! Applies a ClusterClass's patches to one of its templates.
//!
//! A class's templates often hold placeholders, so a patch that cannot be applied leaves a blocking
//! note. That is so for one with a Go template or a condition, and for an external one.

use super::class::{ClassUse, Part, written};
use crate::manifest::{
    Gap,
    fields::Field,
    yaml::{Edit, Node},
};

const SPEC: &str = "/spec/template/spec/";
/// Each edit copies part of the template, so their number and depth are bounded.
const MAX_EDITS: usize = 200;
const MAX_DEPTH: usize = 16;
const USE_THE_COPY: &str =
    "convert the patched copy that Cluster API has made for the live Cluster instead";

/// The keys of a cluster's spec that a machine inherits.
const INHERITED: [&str; 8] = [
    "region",
    "sshKeyName",
    "additionalTags",
    "network",
    "secondaryCidrBlock",
    "identityRef",
    "eksClusterName",
    "imageLookup",
];

/// One of a patch's `jsonPatches`.
struct Step<'a> {
    field: Field<'a>,
    path: &'a str,
    /// Or why it cannot be known.
    edit: Result<Edit<'a>, &'static str>,
}

/// The `AWSMachineTemplate` as its `uses` have it. If they disagree, that is a blocking note.
pub fn machine_template<'a>(template: &'a Node, uses: &[ClassUse<'a>]) -> Node {
    let Some((first, others)) = uses.split_first() else { return template.clone() };
    for patch in first.class.at(&["spec", "patches"]).list() {
        if patch.get("external").is_set() {
            patch.block(format_args!("an extension may change the template: {USE_THE_COPY}"));
        }
    }
    let steps = steps("AWSMachineTemplate", first);
    let edits =
        |steps: &[Step<'a>]| -> Vec<_> { steps.iter().map(|it| (it.path, it.edit)).collect() };
    if others.iter().any(|other| edits(&self::steps("AWSMachineTemplate", other)) != edits(&steps))
    {
        first.class.at(&["spec", "patches"]).block(format_args!(
            "the template gets other values in each of its uses: {USE_THE_COPY}"
        ));
    }
    apply(template, &steps)
}

/// The template of an `AWSCluster` or an `AWSManagedControlPlane`, as far as a machine depends on it.
pub fn cluster_template<'a>(
    kind: &str,
    template: &'a Node,
    its_use: &ClassUse<'a>,
    is_for_provider: bool,
) -> Node {
    // The provider reads all else from the live cluster.
    let keys = if is_for_provider { &["imageLookup"][..] } else { &INHERITED[..] };
    let mut steps = steps(kind, its_use);
    steps.retain(|step| {
        let key = step.path.strip_prefix(SPEC).unwrap_or_default();
        keys.iter().any(|start| key.starts_with(start))
    });
    apply(template, &steps)
}

fn steps<'a>(kind: &str, its_use: &ClassUse<'a>) -> Vec<Step<'a>> {
    let mut steps = Vec::new();
    for patch in its_use.class.at(&["spec", "patches"]).list() {
        let definitions = patch.get("definitions").list();
        let selected = definitions.iter().filter(|it| selects(&it.get("selector"), kind, its_use));
        for field in selected.flat_map(|definition| definition.get("jsonPatches").list()) {
            let edit = if patch.get("enabledIf").is_set() {
                Err("its patch has a condition, which is not evaluated")
            } else {
                edit(&field, its_use)
            };
            steps.push(Step { path: written(&field.get("path")).unwrap_or_default(), field, edit });
        }
    }
    steps
}

fn selects(selector: &Field, kind: &str, its_use: &ClassUse) -> bool {
    if written(&selector.get("kind")) != Some(kind) {
        return false;
    }
    let resources = selector.get("matchResources");
    match &its_use.part {
        Part::ControlPlane => resources.get("controlPlane").boolean() == Some(true),
        Part::Infrastructure => resources.get("infrastructureCluster").boolean() == Some(true),
        Part::Workers(workers) => {
            let class = written(&workers.get("class")).unwrap_or_default();
            let patterns = resources.at(&["machineDeploymentClass", "names"]).list();
            patterns.iter().filter_map(written).any(|pattern| match pattern.split_once('*') {
                Some((start, end)) => class.starts_with(start) && class.ends_with(end),
                None => class == pattern,
            })
        }
    }
}

fn edit<'a>(step: &Field<'a>, its_use: &ClassUse<'a>) -> Result<Edit<'a>, &'static str> {
    let value = || match written(&step.at(&["valueFrom", "variable"])) {
        Some(name) => its_use
            .variable(name)
            .ok_or("its variable has no value, or the Cluster that sets it is not in the file"),
        None => {
            step.get("value").node().ok_or("its value is a Go template, which is not evaluated")
        }
    };
    match written(&step.get("op")) {
        Some("add") => value().map(Edit::Add),
        Some("replace") => value().map(Edit::Replace),
        Some("remove") => Ok(Edit::Remove),
        _ => Err("its op is not add, replace or remove"),
    }
}

fn apply(template: &Node, steps: &[Step]) -> Node {
    let mut patched = template.clone();
    for (number, step) in steps.iter().enumerate() {
        // RFC 6901's escapes.
        let keys =
            step.path.split('/').skip(1).map(|key| key.replace("~1", "/").replace("~0", "~"));
        let keys: Vec<_> = keys.take(MAX_DEPTH + 1).collect();
        let result = step.edit.and_then(|edit| {
            if number >= MAX_EDITS || keys.len() > MAX_DEPTH {
                return Err("the template has too many patches, or this one goes too deep");
            }
            patched.edited(&keys, edit).ok_or("its path is not in the template")
        });
        match result {
            Ok(node) => patched = node,
            Err(problem) => {
                let field = step.field.clone();
                let field = gap_at(step.path).map_or(field.clone(), |gap| field.fills(gap));
                field.block(format_args!("cannot be applied, since {problem}: {USE_THE_COPY}"));
            }
        }
    }
    patched
}

/// What a caller can supply in place of a patch of `path`.
fn gap_at(path: &str) -> Option<Gap> {
    match path.strip_prefix(SPEC)?.split('/').next()? {
        "region" => Some(Gap::Region),
        "instanceType" => Some(Gap::InstanceType),
        "iamInstanceProfile" => Some(Gap::InstanceProfile),
        "sshKeyName" => Some(Gap::KeyName),
        "subnet" => Some(Gap::Subnet),
        key if key == "ami" || key.starts_with("imageLookup") => Some(Gap::Image),
        _ => None,
    }
}
