//! `vmdriver.v1.VmSpec` and `Choices` as fields of a custom resource. Both their schemas and their
//! parsing come from the contract's descriptors, so the two cannot drift apart.

mod canonical;

use std::{borrow::Cow, collections::BTreeMap, sync::LazyLock};

use prost_reflect::{
    DescriptorPool, DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, prost::Message,
};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use vmdriver::{Error, Reason, v1};

pub use canonical::canonical;

static CONTRACT: LazyLock<DescriptorPool> = LazyLock::new(|| {
    DescriptorPool::decode(v1::FILE_DESCRIPTOR_SET).expect("it was built with us")
});
static VM_SPEC: LazyLock<MessageDescriptor> = LazyLock::new(|| descriptor("vmdriver.v1.VmSpec"));
static CHOICES: LazyLock<MessageDescriptor> = LazyLock::new(|| descriptor("vmdriver.v1.Choices"));

/// A spec is kept as JSON. If this release cannot read one, only its own machine fails, and not the
/// listing of all machines.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VmSpec(Map<String, Value>);

/// Choices are kept as JSON, like a spec.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Choices(Map<String, Value>);

impl VmSpec {
    pub fn to_proto(&self) -> Result<v1::VmSpec, Error> {
        parse_message(&VM_SPEC, "spec.vm", &self.0)
    }

    /// Its tags, which cost much less to read than the whole spec.
    pub fn tags(&self) -> BTreeMap<String, String> {
        let tags = self.0.get("tags").and_then(Value::as_object).into_iter().flatten();
        tags.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))).collect()
    }
}

impl Choices {
    pub fn to_proto(&self) -> Result<v1::Choices, Error> {
        parse_message(&CHOICES, "spec.choices", &self.0)
    }
}

impl JsonSchema for Choices {
    fn schema_name() -> Cow<'static, str> {
        "Choices".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        message_schema(&CHOICES)
    }
}

impl JsonSchema for VmSpec {
    fn schema_name() -> Cow<'static, str> {
        "VmSpec".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        message_schema(&VM_SPEC)
    }
}

/// The field of a Machine that a field of the driver's request comes from. Any other stays as it is.
pub fn machine_field(field: &str) -> String {
    let is_in_vm = |path: &&str| {
        path.split(['.', '[']).next().is_some_and(|name| VM_SPEC.get_field_by_name(name).is_some())
    };
    match field {
        "name" => "metadata.name".to_owned(),
        "scope.region" => "spec.region".to_owned(),
        "spec" => "spec.vm".to_owned(),
        "spec.user_data" => "spec.userDataSecretRef".to_owned(),
        _ if field.starts_with("scope.credentials") => "spec.credentialsSecretRef".to_owned(),
        _ if field.starts_with("choices") => format!("spec.{}", camel_case(field)),
        _ => match field.strip_prefix("spec.").filter(is_in_vm) {
            Some(path) => format!("spec.vm.{}", camel_case(path)),
            None => field.to_owned(),
        },
    }
}

fn descriptor(name: &str) -> MessageDescriptor {
    CONTRACT.get_message_by_name(name).expect("the contract has it")
}

fn parse_message<M: Message + Default>(
    descriptor: &MessageDescriptor,
    field: &str,
    json: &Map<String, Value>,
) -> Result<M, Error> {
    let wrong = |problem| {
        Error::new(Reason::InvalidRequest, format!("{field}: {problem}")).with_field(field)
    };
    let message = DynamicMessage::deserialize(descriptor.clone(), Value::from(json.clone()));
    let message = message.map_err(|error| wrong(error.to_string()))?;
    message.transcode_to().map_err(|error| wrong(error.to_string()))
}

fn camel_case(path: &str) -> String {
    // What follows "tags" is the user's own key.
    let (snake, key) = path.split_at(path.find("tags").unwrap_or(path.len()));
    let mut words = snake.split('_');
    let mut camel = words.next().unwrap_or_default().to_owned();
    for mut letters in words.map(str::chars) {
        camel.extend(letters.next().map(|first| first.to_ascii_uppercase()));
        camel.extend(letters);
    }
    camel + key
}

fn message_schema(message: &MessageDescriptor) -> Schema {
    // Whoever may read a Machine need not be trusted with its join token.
    let fields = message.fields().filter(|field| field.name() != "user_data");
    let properties: Map<_, _> =
        fields.map(|field| (field.json_name().to_owned(), field_schema(&field).into())).collect();
    json_schema!({ "type": "object", "properties": properties })
}

fn field_schema(field: &FieldDescriptor) -> Schema {
    let one = match field.kind() {
        Kind::String => json_schema!({ "type": "string" }),
        Kind::Bool => json_schema!({ "type": "boolean" }),
        Kind::Uint32 => json_schema!({ "type": "integer", "minimum": 0, "maximum": i32::MAX }),
        Kind::Message(entry) if field.is_map() => {
            let value = field_schema(&entry.map_entry_value_field());
            json_schema!({ "type": "object", "additionalProperties": value })
        }
        Kind::Message(message) => message_schema(&message),
        // The messages have no other kind. Should they gain one, this fails the test that generates the CRDs.
        other => panic!("{} is a {other:?}: give that kind a schema here", field.full_name()),
    };
    let mut schema =
        if field.is_list() { json_schema!({ "type": "array", "items": one }) } else { one };
    if let Some(comment) = comment(field) {
        schema.insert("description".to_owned(), json!(comment));
    }
    schema
}

fn comment(field: &FieldDescriptor) -> Option<String> {
    let file = field.parent_file();
    let locations = &file.file_descriptor_proto().source_code_info.as_ref()?.location;
    let location = locations.iter().find(|location| location.path == field.path())?;
    Some(location.leading_comments.as_ref()?.split_whitespace().collect::<Vec<_>>().join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(spec: Value) -> Result<v1::VmSpec, Error> {
        serde_json::from_value::<VmSpec>(spec).unwrap().to_proto()
    }

    #[test]
    fn reads_the_contracts_json() {
        let disk = json!({ "sizeGib": 20, "deleteOnTermination": false });
        let spec = parse(json!({ "instanceType": "m5.large", "blockDevices": [disk] })).unwrap();
        assert_eq!(spec.instance_type, "m5.large");
        assert_eq!(spec.block_devices[0].size_gib, Some(20));
        assert_eq!(spec.block_devices[0].delete_on_termination, Some(false));
    }

    #[test]
    fn a_field_at_fault_is_named_as_the_machine_has_it() {
        for (request, machine) in [
            ("spec.instance_profile", "spec.vm.instanceProfile"),
            ("spec.block_devices[1].size_gib", "spec.vm.blockDevices[1].sizeGib"),
            ("spec.tags[cost_centre]", "spec.vm.tags[cost_centre]"),
            ("spec.user_data", "spec.userDataSecretRef"),
            ("scope.credentials.assume_roles[0]", "spec.credentialsSecretRef"),
            ("scope.region", "spec.region"),
            ("choices.instance_types[1]", "spec.choices.instanceTypes[1]"),
            ("choices.security_groups[0].tags[a_b]", "spec.choices.securityGroups[0].tags[a_b]"),
            ("", ""),
        ] {
            assert_eq!(machine_field(request), machine);
            assert_eq!(machine_field(machine), machine);
        }
    }

    #[test]
    fn a_field_from_a_newer_release_is_not_dropped_in_silence() {
        let error = parse(json!({ "enclave": true })).unwrap_err();
        assert!(error.is(Reason::InvalidRequest) && error.message().contains("enclave"), "{error}");
    }
}
