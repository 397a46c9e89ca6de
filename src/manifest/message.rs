//! A document as one of the contract's messages. The proto gives the keys and their types.
//!
//! Case, `_` and `-` do not matter in a key, except in a tag's, and a key whose value is null is
//! unset. A number is an integer with no unit, quoted or not. `010` is refused, because YAML's
//! versions disagree on whether it is octal. An error gives the line and never quotes a value,
//! which may be a secret.

use std::collections::HashMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use prost_reflect::{
    DynamicMessage, FieldDescriptor, Kind, MapKey, MessageDescriptor, ReflectMessage, Value,
};

use super::{
    names, refuse_at,
    yaml::{self, Entry, Node},
};
use crate::{Error, v1::descriptor};

pub fn read<T: prost::Message + Default>(document: &Node, name: &str) -> Result<T, Error> {
    read_at(document, name, "")
}

/// As [`read`], for the part of a document that errors are to call `path`.
pub fn read_at<T>(node: &Node, name: &str, path: &str) -> Result<T, Error>
where
    T: prost::Message + Default,
{
    node.refuse_repeated_keys()?;
    let message = message(node, descriptor(name), path)?;
    message.transcode_to().map_err(|error| refuse_at(node.line, error))
}

fn message(node: &Node, shape: MessageDescriptor, path: &str) -> Result<DynamicMessage, Error> {
    let mut message = DynamicMessage::new(shape.clone());
    let mut lines = HashMap::new();
    for entry in node.entries().ok_or_else(|| expected(node, path, yaml::A_MAPPING))? {
        let field = shape.fields().find(|field| names::same(field.name(), &entry.key));
        let field = field.ok_or_else(|| unknown(entry, &shape, path))?;
        if let Some(first) = lines.insert(field.number(), entry.line) {
            return Err(refuse_at(entry.line, names::repeated(&entry.key, first)));
        }
        if entry.value.is_null() {
            continue;
        }
        let path =
            if path.is_empty() { entry.key.to_string() } else { format!("{path}.{}", entry.key) };
        let oneof = field.containing_oneof();
        if let Some(other) = oneof.and_then(|of| of.fields().find(|f| message.has_field(f))) {
            let problem = format_args!("{path} cannot be set together with {}", other.name());
            return Err(refuse_at(entry.line, problem));
        }
        message.set_field(&field, value(&entry.value, &field, &path)?);
    }
    Ok(message)
}

fn value(node: &Node, field: &FieldDescriptor, path: &str) -> Result<Value, Error> {
    if field.is_map()
        && let Kind::Message(entry_shape) = field.kind()
    {
        let kind = entry_shape.map_entry_value_field().kind();
        let entries = node.entries().ok_or_else(|| expected(node, path, yaml::A_MAPPING))?;
        let pair = |Entry { key, value, .. }: &Entry| {
            let value = if value.is_null() {
                kind.default_value()
            } else {
                single(value, kind.clone(), &format!("{path}.{}", names::shown(key)))?
            };
            Ok((MapKey::String(key.to_string()), value))
        };
        entries.iter().map(pair).collect::<Result<_, _>>().map(Value::Map)
    } else if field.is_list() {
        let items = node.items().ok_or_else(|| expected(node, path, yaml::A_LIST))?;
        let item = |(index, item)| single(item, field.kind(), &format!("{path}[{index}]"));
        items.iter().enumerate().map(item).collect::<Result<_, _>>().map(Value::List)
    } else {
        single(node, field.kind(), path)
    }
}

fn single(node: &Node, kind: Kind, path: &str) -> Result<Value, Error> {
    let text = node.text();
    let (value, wanted) = match kind {
        Kind::String => (text.map(|text| Value::String(text.to_owned())), "text"),
        Kind::Uint32 => (text.and_then(yaml::number).map(Value::U32), yaml::A_NUMBER),
        Kind::Bool => (text.and_then(yaml::boolean).map(Value::Bool), yaml::A_BOOLEAN),
        Kind::Bytes => (
            node.base64().and_then(bytes),
            "base64; give plain text in a file of its own, with --user-data",
        ),
        Kind::Message(shape) => match shape.full_name() {
            "google.protobuf.Timestamp" => {
                (text.and_then(timestamp), "a time such as 2026-01-31T12:00:00Z")
            }
            "google.protobuf.Duration" => (text.and_then(duration), "a duration such as 900s"),
            _ => return message(node, shape, path).map(Value::Message),
        },
        _ => (None, "left out: a file cannot set it"),
    };
    value.ok_or_else(|| expected(node, path, wanted))
}

fn bytes(text: &str) -> Option<Value> {
    let unwrapped: String = text.lines().map(str::trim).collect();
    BASE64_STANDARD.decode(unwrapped).ok().map(|bytes| Value::Bytes(bytes.into()))
}

fn timestamp(text: &str) -> Option<Value> {
    let time = std::time::SystemTime::from(text.parse::<jiff::Timestamp>().ok()?);
    Some(Value::Message(prost_types::Timestamp::from(time).transcode_to_dynamic()))
}

fn duration(text: &str) -> Option<Value> {
    let duration = prost_types::Duration::try_from(humantime::parse_duration(text).ok()?).ok()?;
    Some(Value::Message(duration.transcode_to_dynamic()))
}

fn expected(node: &Node, path: &str, wanted: &str) -> Error {
    let subject = if path.is_empty() { "the document" } else { path };
    let has_variable = node.text().is_some_and(|text| text.contains("${"));
    let unfilled = "; variables are filled in only in Gardener and Cluster API manifests";
    let hint = if has_variable { unfilled } else { "" };
    refuse_at(node.line, format_args!("{subject} {}{hint}", node.must_be(wanted)))
}

/// What EC2, Gardener and Cluster API call our fields, where the two are not alike.
const SYNONYMS: [(&str, &str); 9] = [
    ("ami", "image"),
    ("machine_type", "instance_type"),
    ("iam", "instance_profile"),
    ("volume_size", "size_gib"),
    ("root_volume", "block_devices"),
    ("volumes", "block_devices"),
    ("disks", "block_devices"),
    ("spot", "market"),
    ("labels", "tags"),
];

fn unknown(entry: &Entry, shape: &MessageDescriptor, path: &str) -> Error {
    let key = &*entry.key;
    let fields: Vec<_> = shape.fields().collect();
    let spelling = if key.contains(char::is_uppercase) {
        FieldDescriptor::json_name
    } else {
        FieldDescriptor::name
    };
    let known: Vec<_> = fields.iter().map(spelling).collect();
    let synonym = SYNONYMS.iter().find(|(theirs, _)| names::same(theirs, key));
    let meant = names::nearest(synonym.map_or(key, |(_, ours)| ours), &known);
    let has_key = |shape: &MessageDescriptor| shape.fields().any(|f| names::same(f.name(), key));
    let parent = fields.iter().find(|f| !f.is_map() && f.kind().as_message().is_some_and(has_key));
    let is_spec = shape.name() == "VmSpec";

    let hint = if names::same(key, "user_data_file") {
        "name that file with --user-data".to_owned()
    } else if is_spec && names::nearest(key, &["choices"]).is_some() {
        match path {
            "" => "did you mean choices?".to_owned(),
            _ => format!("choices belongs beside {path}"),
        }
    } else if is_spec && parent.is_none() && has_key(&descriptor("Choices")) {
        "it belongs under choices".to_owned()
    } else if let Some(parent) = parent {
        format!("it belongs under {}", spelling(parent))
    } else if let Some(meant) = meant {
        format!("did you mean {meant}?")
    } else if path.is_empty()
        && ["CreateVmRequest", "Scope"].iter().any(|m| has_key(&descriptor(m)))
    {
        "give it on the command line, or write a whole request, with scope and spec".to_owned()
    } else {
        format!("the keys here are {}", known.join(", "))
    };
    let place = if path.is_empty() { String::new() } else { format!(" in {path}") };
    refuse_at(entry.line, format_args!("unknown key {}{place}; {hint}", names::shown(key)))
}
