//! Spec files, and the manifests of Gardener, Cluster API and our own controller, read as specs.

mod cluster_api;
mod fields;
mod foreign;
mod gardener;
mod json;
mod machine;
mod message;
mod names;
mod paste;
mod spec_file;
mod text;
mod variables;
mod yaml;

use std::{collections::BTreeMap, fmt};

use crate::{
    Error, Reason,
    v1::{
        Choices, ConversionNote, ConvertSpecsRequest, ConvertSpecsResponse, ConvertedSpec,
        CreateVmRequest, Credentials, Scope, VmSpec,
    },
};
pub use cluster_api::TemplateParts;
use fields::Reader;
pub use text::decode;
use yaml::Node;

/// The largest file that is read.
pub const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_SPECS: usize = 500;

/// How manifests are read.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The values of `${NAME}`.
    pub variables: BTreeMap<String, String>,
    /// The result is a template for our Cluster API provider. It then takes nothing from the
    /// machine's cluster, since the provider does that itself.
    pub is_for_provider: bool,
    /// The cluster whose subnets and groups are looked up, if the file names none.
    pub cluster: Option<String>,
    /// The type that the caller will put in place of the file's. An EKS image depends on it.
    pub instance_type: Option<String>,
}

/// What a file holds.
#[derive(Debug)]
pub enum Contents {
    /// A spec of our own, alone or as part of a request.
    Request(Box<CreateVmRequest>),
    /// Kubernetes objects: at least one.
    Manifests(Vec<Conversion>),
}

/// One object of a manifest, as a spec.
#[derive(Debug, Default)]
pub struct Conversion {
    pub kind: &'static str,
    pub name: String,
    pub scope: Scope,
    pub spec: VmSpec,
    pub choices: Choices,
    /// Set for an `AWSMachineTemplate` that is read with [`Options::is_for_provider`].
    pub template: Option<TemplateParts>,
    /// Why an `AWSMachineTemplate` is not for workers, if it is not.
    pub not_for_workers: Option<String>,
    pub notes: Vec<Note>,
}

/// A [`ConversionNote`], with the part of the request that a caller could supply to resolve it.
#[derive(Debug)]
pub struct Note {
    pub path: String,
    pub message: String,
    pub blocking: bool,
    pub gap: Option<Gap>,
}

/// A part of a request that manifests often leave to a look-up or to another object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap {
    Cluster,
    Region,
    Image,
    InstanceType,
    InstanceProfile,
    KeyName,
    Subnet,
    SecurityGroups,
}

/// The `ConvertSpecs` call.
pub fn convert(request: &ConvertSpecsRequest) -> Result<ConvertSpecsResponse, Error> {
    let options = Options { variables: request.variables.clone(), ..Options::default() };
    let conversions = convert_documents(&yaml::parse(&request.manifests)?, &options)?;
    Ok(ConvertSpecsResponse { specs: conversions.into_iter().map(Into::into).collect() })
}

/// Reads a `VmSpec`, a `CreateVmRequest` or manifests, whichever the file holds.
pub fn read(file: &[u8], options: &Options) -> Result<Contents, Error> {
    let documents = yaml::parse(file)?;
    if objects(&documents).any(|object| kind(object).is_some()) {
        return convert_documents(&documents, options).map(Contents::Manifests);
    }
    if documents.iter().any(|document| foreign::aws_format(document).is_some()) {
        return Err(foreign::refusal(&documents, objects(&documents)));
    }
    Ok(Contents::Request(Box::new(spec_file::read(only_document(&documents)?)?)))
}

/// Reads a file that holds a `Credentials` message.
pub fn read_credentials(file: &[u8]) -> Result<Credentials, Error> {
    let credentials: Credentials =
        message::read(only_document(&yaml::parse(file)?)?, "Credentials")?;
    // Empty credentials would mean the driver's own identity.
    if credentials == Credentials::default() {
        return Err(refuse("the file holds no access_key, web_identity or assume_roles"));
    }
    Ok(credentials)
}

fn only_document(documents: &[Node]) -> Result<&Node, Error> {
    match documents {
        [] => Err(refuse("the file is empty")),
        [document] => Ok(document),
        [_, second, ..] => Err(refuse_at(second.line, "a second document; the file may hold one")),
    }
}

/// Each document, or each item of one that is a list, as `kubectl get` and `jq` write them.
fn objects(documents: &[Node]) -> impl Iterator<Item = &Node> {
    documents.iter().flat_map(|document| {
        let list = document.get("items").unwrap_or(document);
        list.items().unwrap_or(std::slice::from_ref(document))
    })
}

const KINDS: [&str; 3] = ["MachineClass", "AWSMachine", "AWSMachineTemplate"];

fn kind(object: &Node) -> Option<&str> {
    let Some(stated) = object.text_at(&["kind"]).map(str::trim).filter(|it| !it.is_empty()) else {
        // Go's typed clients hand out objects with no kind.
        return object.get("providerSpec").map(|_| "MachineClass");
    };
    // Accept any spelling of these kinds, or the object would be skipped silently.
    KINDS.into_iter().find(|kind| names::same(kind, stated)).or(Some(stated))
}

fn convert_documents(documents: &[Node], options: &Options) -> Result<Vec<Conversion>, Error> {
    let clusters = cluster_api::Clusters::among(objects(documents));
    let reader = Reader::new(&options.variables);
    let mut conversions = Vec::new();
    // If the file has another project's machines, ours are skipped like any other object.
    let reads_our_own = !objects(documents).filter_map(kind).any(|kind| KINDS.contains(&kind));
    for object in objects(documents) {
        let root = reader.root("", object);
        let (kind, converted) = match kind(object) {
            Some("MachineClass") => {
                let (scope, spec) = gardener::convert(&root);
                ("MachineClass", Conversion { scope, spec, ..Conversion::default() })
            }
            Some("AWSMachine") => ("AWSMachine", cluster_api::machine(&root, &clusters, options)),
            Some("AWSMachineTemplate") => {
                ("AWSMachineTemplate", cluster_api::template(&root, &clusters, options))
            }
            Some(stated) if reads_our_own && let Some(kind) = machine::kind(stated, object) => {
                (kind, machine::convert(kind, &root)?)
            }
            Some(other) => match KINDS.iter().find(|kind| names::is_typo_of(other, kind)) {
                Some(meant) => {
                    let line = object.get("kind").unwrap_or(object).line;
                    return Err(refuse_at(
                        line,
                        format_args!("unknown kind; did you mean {meant}?"),
                    ));
                }
                None => continue,
            },
            None => continue,
        };
        object.refuse_repeated_keys()?;
        if conversions.len() == MAX_SPECS {
            return Err(refuse(format_args!("the file holds more than {MAX_SPECS} specs")));
        }
        let name = reader.name(object);
        reader.count(&converted.choices);
        conversions.push(Conversion { kind, name, notes: reader.take_notes()?, ..converted });
    }
    if conversions.is_empty() {
        return Err(foreign::refusal(documents, objects(documents)));
    }
    Ok(conversions)
}

/// The message must not quote a value from the file, since any value could be a secret.
fn refuse(problem: impl fmt::Display) -> Error {
    Error::new(Reason::InvalidManifest, problem.to_string())
}

fn refuse_at(line: usize, problem: impl fmt::Display) -> Error {
    refuse(format_args!("line {line}: {problem}")).with_metadata("line", line.to_string())
}

/// `None` for an empty value, so that equivalent specs are equal.
fn unless_empty<T: Default + PartialEq>(message: T) -> Option<T> {
    (message != T::default()).then_some(message)
}

impl From<Conversion> for ConvertedSpec {
    fn from(conversion: Conversion) -> Self {
        let note =
            |Note { path, message, blocking, .. }| ConversionNote { path, message, blocking };
        Self {
            kind: conversion.kind.to_owned(),
            name: conversion.name,
            scope: Some(conversion.scope),
            spec: Some(conversion.spec),
            notes: conversion.notes.into_iter().map(note).collect(),
            choices: unless_empty(conversion.choices),
        }
    }
}
