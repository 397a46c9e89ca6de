//! Systems Manager's Parameter Store, of which the mock has GetParameter.

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::incoming::Incoming;
use crate::testkit::mock::{
    World,
    protocol::{Refusal, Service, ensure},
    ready::ACCOUNT,
    state::{Rejection, throttle},
};

/// What the `X-Amz-Target` header has before the action's name.
pub(crate) const TARGET: &str = "AmazonSSM.";
pub(crate) const GET_PARAMETER: &str = "GetParameter";

const MAX_NAME: usize = 2048;

pub(crate) fn act(world: &mut World, call: &Incoming, now: Timestamp) -> Result<String, Refusal> {
    ensure(call.params.action() == GET_PARAMETER, || {
        Refusal::client("UnknownOperationException", "")
    })?;
    let speed = world.settings_for(&call.caller.origin).rate_limit_speed;
    let disabled = || Rejection::UnknownKey.refusal(Service::Ssm);
    let region = world.regions.open(&call.region, now).ok_or_else(disabled)?;
    let account = world.account.number_of(&call.caller.principal);
    ensure(speed <= 0.0 || region.buckets.admit(account, &call.params, speed, now), || {
        throttle::refusal(Service::Ssm, GET_PARAMETER)
    })?;

    let form = call.params.form();
    let (name, selector) = split_name(form.get("Name").unwrap_or(""))?;
    let arn = arn(name, &call.region);
    ensure(world.account.permits(&call.caller.principal, GET_PARAMETER), || {
        let user = &call.caller.arn;
        let message = format!(
            "User: {user} is not authorized to perform: ssm:GetParameter on resource: {arn} \
             because no identity-based policy allows the ssm:GetParameter action"
        );
        Refusal::client("AccessDeniedException", message)
    })?;

    // A name at the top of the hierarchy is the same with and without its slash.
    let bare = name.trim_start_matches('/');
    let parameters = &world.account.resources.parameters;
    let parameter = (parameters.get(bare).or_else(|| parameters.get(&format!("/{bare}"))))
        .filter(|it| it.region.as_ref().is_none_or(|only| *only == call.region))
        // SSM gives this error no message.
        .ok_or_else(|| Refusal::client("ParameterNotFound", ""))?;
    if let Some(selector) = selector {
        ensure(selector == parameter.version.to_string(), || {
            let message = format!("Systems Manager could not find version {selector} of {name}.");
            Refusal::client("ParameterVersionNotFound", message)
        })?;
    }
    let value = if parameter.kind == "SecureString" && !form.flag("WithDecryption")? {
        // It stands for the ciphertext, which SSM returns with no error.
        format!("AQICAH{}", BASE64_STANDARD.encode(Sha256::digest(&parameter.value)))
    } else {
        parameter.value.clone()
    };
    let reply = json!({"Parameter": {
        "ARN": arn,
        "DataType": "text",
        "Name": parameter.name,
        "Type": parameter.kind,
        "Value": value,
        "Version": parameter.version,
    }});
    Ok(reply.to_string())
}

/// The parameter's name, and the version or label that may follow it after a colon.
fn split_name(given: &str) -> Result<(&str, Option<&str>), Refusal> {
    ensure((1..=MAX_NAME).contains(&given.chars().count()), || {
        let message = format!(
            "1 validation error detected: Value at 'name' failed to satisfy constraint: Member \
             must have length between 1 and {MAX_NAME}"
        );
        Refusal::client("ValidationException", message)
    })?;
    // API model: spaces around a name are removed.
    let given = given.trim();
    let path = match given.split_once(":parameter") {
        Some((_, path)) if given.starts_with("arn:") => path,
        _ => given,
    };
    let (name, selector) = path.split_once(':').map_or((path, None), |(a, b)| (a, Some(b)));
    let well_formed = name.chars().all(|it| it.is_ascii_alphanumeric() || "._-/".contains(it))
        && (name.starts_with('/') || !name.contains('/'))
        && !name.trim_start_matches('/').to_lowercase().starts_with("ssm");
    // SSM has these words for any fault in a name (localstack/localstack#7712, dmno-dev/varlock#389).
    ensure(well_formed, || {
        let message = "Parameter name: can't be prefixed with \"ssm\" (case-insensitive). If formed \
                       as a path, it can consist of sub-paths divided by slash symbol; each \
                       sub-path can be formed as a mix of letters, numbers and the following 3 \
                       symbols .-_";
        Refusal::client("ValidationException", message)
    })?;
    Ok((name, selector))
}

/// AWS's public parameters belong to no account.
fn arn(name: &str, region: &str) -> String {
    let account = if name.starts_with("/aws/service/") { "" } else { ACCOUNT };
    format!("arn:aws:ssm:{region}:{account}:parameter/{}", name.trim_start_matches('/'))
}
