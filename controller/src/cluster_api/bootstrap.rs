//! Turns a Machine's bootstrap data into user data.

use std::io::Read;

use flate2::{Compression, read::GzEncoder};
use vmdriver::{ControllerReason, Error};

use super::contract::Machine;
use crate::{
    runtime::api_server::{Key, brief},
    vm::{secrets::Contents, user_data::check_source},
};

/// The field of a failure that the bootstrap data is to blame for.
pub const FIELD: &str = "Machine.spec.bootstrap";
/// EC2's limit.
const MAX_USER_DATA: usize = 16 * 1024;
/// How the formats that cloud-init reads begin.
const CLOUD_INIT_HEADERS: [&str; 5] =
    ["#cloud-config", "## template: jinja", "#!", "Content-Type: multipart/", "MIME-Version:"];

/// The Secret is fetched only for a worker that is to launch, so the cache holds no cluster's keys.
pub async fn user_data(secrets: &Contents, machine: &Machine) -> Result<Vec<u8>, Error> {
    let name = machine.spec.bootstrap.data_secret_name.as_deref();
    let key = Key::beside(machine, name.ok_or_else(|| unavailable("is not named"))?);
    if let Err(error) = secrets.load(&key).await {
        return Err(unavailable(&format!("cannot be read: {}", brief(&error))));
    }
    let secret = secrets.get(&key).ok_or_else(|| unavailable("does not exist"))?;
    check_source(&secret)?;
    let entry = |key: &str| Some(secret.data.as_ref()?.get(key)?.0.as_slice());
    let value = entry("value").ok_or_else(|| unavailable("has no key value"))?;
    fit(value.to_vec(), entry("format").map(<[u8]>::trim_ascii))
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
