//! A file in our own format: a `CreateVmRequest`, or a `VmSpec` with `choices` beside its fields.

use super::{message, names, yaml::Node};
use crate::{Error, v1::CreateVmRequest};

pub fn read(document: &Node) -> Result<CreateVmRequest, Error> {
    if ["spec", "scope"].iter().any(|key| document.get(key).is_some()) {
        return message::read(document, "CreateVmRequest");
    }
    let is_choices = |key: &str| names::same(key, "choices");
    let spec = message::read(&document.without(is_choices), "VmSpec")?;
    let only_choices = document.without(|key| !is_choices(key));
    Ok(CreateVmRequest { spec: Some(spec), ..message::read(&only_choices, "CreateVmRequest")? })
}
