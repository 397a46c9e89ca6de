//! Spec files, and Gardener and Cluster API manifests.

mod as_written;
mod choices;
mod cluster_api;
mod cluster_class;
mod gardener;
mod kinds;
mod related_objects;
mod spec_file;

use vmdriver::{
    Error, Reason,
    manifest::{self, Contents},
    v1::{ConvertSpecsRequest, ConvertedSpec, CreateVmRequest, VmSpec},
};

const MACHINE_CLASS: &str = include_str!("manifest/fixtures/machine-class.yaml");
const CLUSTER: &str = include_str!("manifest/fixtures/cluster.yaml");

fn try_convert(text: &str, variables: &[(&str, &str)]) -> Result<Vec<ConvertedSpec>, Error> {
    let variables = variables.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    Ok(manifest::convert(&ConvertSpecsRequest { manifests: text.into(), variables })?.specs)
}

fn convert(text: &str, variables: &[(&str, &str)]) -> Vec<ConvertedSpec> {
    try_convert(text, variables).unwrap()
}

fn paths(converted: &ConvertedSpec, blocking: bool) -> Vec<&str> {
    let notes = converted.notes.iter().filter(|note| note.blocking == blocking);
    let mut paths: Vec<_> = notes.map(|note| note.path.as_str()).collect();
    paths.sort_unstable();
    paths
}

fn request(file: impl AsRef<[u8]>) -> CreateVmRequest {
    match manifest::read(file.as_ref(), &Default::default()).unwrap() {
        Contents::Request(request) => *request,
        Contents::Manifests(_) => panic!("read as manifests"),
    }
}

fn spec(file: impl AsRef<[u8]>) -> VmSpec {
    request(file).spec.unwrap()
}

fn refusal(file: impl AsRef<[u8]>) -> String {
    let error = manifest::read(file.as_ref(), &Default::default()).unwrap_err();
    assert!(error.is(Reason::InvalidManifest), "{error}");
    error.message().to_owned()
}

#[test]
fn lists_are_looked_into() {
    let class = "{kind: MachineClass, metadata: {name: a}}";
    let machine = "{kind: AwsMachine, metadata: {name: b}}";
    for file in
        [format!("kind: List\nitems: [{class}, {machine}]"), format!("[{class}, {machine}]")]
    {
        let found: Vec<_> = convert(&file, &[]).into_iter().map(|it| [it.kind, it.name]).collect();
        assert_eq!(found, [["MachineClass", "a"], ["AWSMachine", "b"]]);
    }
}

#[test]
fn a_file_with_nothing_to_convert_is_an_error() {
    for file in ["", "kind: Secret", "image: ami-1"] {
        let error = try_convert(file, &[]).unwrap_err();
        assert!(error.message().contains("holds no MachineClass"), "{error}");
    }
}

#[test]
fn no_value_reaches_an_error_or_a_note() {
    let secret = "wJalrXUtnFEMIK7MDENGbPxRfiCYs3cret";
    for file in [
        format!("kind: Secret\ndata: [{secret}"),
        format!("kind: Secret\ndata: *{secret}"),
        format!("kind: AWSMachine\nspec: {{userData: {secret}, publicIP: {secret}}}"),
        format!("kind: AWSMachine\nspec: {{{secret}: a, marketType: {secret}}}"),
        format!("kind: AWSMachine\nspec: {{subnet: {{id: '${{A/{secret}}}'}}}}"),
        format!("{CLUSTER}\n---\nkind: Secret\ndata: {{{secret}: a, {secret}: b}}"),
        format!("user_data: echo {secret}"),
        format!("scope: {{credentials: {{access_key: {{secret:{secret}}}}}}}"),
        format!("export TOKEN={secret}: x"),
    ] {
        let read = manifest::read(file.as_bytes(), &Default::default());
        let said = format!("{read:?}");
        assert!(!said.contains("s3cret"), "{said}");
    }
}

#[test]
fn hostile_files_are_refused() {
    let mut bomb = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n".to_owned();
    let mut tower = "a0: &a0 x\n".to_owned();
    for n in 1..100 {
        bomb += &format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
        tower += &format!("a{n}: &a{n} [*a{}]\n", n - 1);
    }
    let long_text = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(100));
    for (file, problem) in [
        (bomb, "too many values"),
        (long_text, "too many values"),
        ("a: b\n".repeat(5001), "line 5001: more than 5000 keys"),
        (tower, "nested more than 64 deep"),
        ("[".repeat(100) + &"]".repeat(100), "nested more than 64 deep"),
        (format!("[{}", "/* ".repeat(300_000)), "not YAML or JSON"),
        ("a: &a [*a]".to_owned(), "line 1: "),
        ("#".repeat(manifest::MAX_FILE_BYTES + 1), "larger than 1 MiB"),
        ("kind: AWSMachine\n---\n".repeat(501), "more than 500 specs"),
        (
            format!("kind: AWSMachine\nspec: {{nonRootVolumes: [{}]}}", "a,".repeat(999)),
            "100 faults",
        ),
    ] {
        let refusal = refusal(file);
        assert!(refusal.contains(problem), "{refusal}, not {problem}");
    }
}

#[test]
fn variables_cannot_multiply_a_file() {
    let file =
        format!("kind: AWSMachine\nspec: {{networkInterfaces: [{}]}}", "'${A}',".repeat(999));
    let error = try_convert(&file, &[("A", &"x".repeat(4000))]).unwrap_err();
    assert!(error.message().contains("too large"), "{error}");
}

#[test]
fn damaged_files_are_read_or_refused_by_type() {
    let mut random = fastrand::Rng::with_seed(6);
    let damage = ["", ":", "- ", "[", "{", "}", "${", "*a", "&a ", "<<: ", "\"", "\n", "é", "!t "];
    for sample in [MACHINE_CLASS, CLUSTER, include_str!("../../examples/spec.yaml")].repeat(100) {
        let at = random.usize(..sample.len() - 8);
        let (head, tail) = (&sample[..at], &sample[at + random.usize(..8)..]);
        let file = [head, random.choice(damage).unwrap(), tail].concat();
        if let Err(error) = manifest::read(file.as_bytes(), &Default::default()) {
            assert!(error.is(Reason::InvalidManifest), "{error}");
        }
    }
}
