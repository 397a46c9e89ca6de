//! Turns a Machine's bootstrap data into user data.

use std::io::Read;

use flate2::{Compression, read::GzEncoder};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use vmdriver::{ControllerReason, Error};

use super::contract::Machine;
use crate::{
    runtime::api_server::{ApiServer, brief},
    vm::user_data::check_source,
};

/// The field of a failure that the bootstrap data is to blame for.
pub const FIELD: &str = "Machine.spec.bootstrap";
/// EC2's limit.
const MAX_USER_DATA: usize = 16 * 1024;
/// How the formats that cloud-init reads begin.
const CLOUD_INIT_HEADERS: [&str; 5] =
    ["#cloud-config", "## template: jinja", "#!", "Content-Type: multipart/", "MIME-Version:"];

/// The Secret is read for each launch, so that the cache need not hold every cluster's keys.
pub async fn user_data(server: &ApiServer, machine: &Machine) -> Result<Vec<u8>, Error> {
    let name = machine.spec.bootstrap.data_secret_name.as_deref();
    let name = name.ok_or_else(|| unavailable("is not named"))?;
    let api = server.api::<Secret>(&machine.namespace().unwrap_or_default());
    let secret = match api.get_opt(name).await {
        Ok(secret) => secret.ok_or_else(|| unavailable("does not exist"))?,
        Err(error) => return Err(unavailable(&format!("cannot be read: {}", brief(&error)))),
    };
    check_source(&secret)?;
    let mut data = secret.data.unwrap_or_default();
    let value = data.remove("value").ok_or_else(|| unavailable("has no key value"))?.0;
    fit(value, data.get("format").map(|format| format.0.trim_ascii()))
}

/// Compresses data that is too large, if its reader is known to unpack it. Ignition does not, and a VM
/// that boots and never joins is worse than an error.
fn fit(data: Vec<u8>, format: Option<&[u8]>) -> Result<Vec<u8>, Error> {
    if data.len() <= MAX_USER_DATA {
        return Ok(data);
    }
    // The key `format` is a custom of kubeadm's provider, which others need not follow.
    let is_cloud_init = match format {
        Some(format) => format == b"cloud-config",
        None => CLOUD_INIT_HEADERS.iter().any(|header| data.starts_with(header.as_bytes())),
    };
    if !is_cloud_init {
        return Err(too_large("and only cloud-init's can be compressed"));
    }
    // The header gets no time. So every retry sends the same bytes, and has the same client token.
    let mut packed = Vec::new();
    let mut encoder = GzEncoder::new(&data[..], Compression::best());
    match encoder.read_to_end(&mut packed) {
        Ok(size) if size <= MAX_USER_DATA => Ok(packed),
        _ => Err(too_large("even when compressed")),
    }
}

// No message gives the Secret's name or size, which differ between machines.
fn too_large(detail: &str) -> Error {
    let message = format!("the bootstrap data is over EC2's limit of 16 KiB, {detail}");
    ControllerReason::BootstrapDataTooLarge.error(message).with_field(FIELD)
}

fn unavailable(problem: &str) -> Error {
    let message = format!("the Machine's bootstrap Secret {problem}");
    ControllerReason::BootstrapDataUnavailable.error(message).with_field(FIELD)
}
