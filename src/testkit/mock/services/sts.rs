//! STS: roles are assumed, and callers are told who they are.

use std::{iter::repeat_with, ops::RangeInclusive, time::Duration};

use jiff::Timestamp;

use super::incoming::Incoming;
use crate::testkit::mock::{
    Role, World,
    clock::after,
    protocol::{Form, Refusal, Xml, ensure, xml},
    ready::ACCOUNT,
    state::{Caller, Session},
};

pub(crate) const VERSION: &str = "2011-06-15";
/// The one action that needs no signature.
pub(crate) const WEB_IDENTITY: &str = "AssumeRoleWithWebIdentity";

const SESSION_SECONDS: RangeInclusive<u32> = 900..=43_200;
const MAX_CHAINED_SECONDS: u32 = 3600;

pub(crate) fn act(world: &mut World, call: &Incoming, now: Timestamp) -> Result<String, Refusal> {
    let action = call.params.action();
    match action {
        "GetCallerIdentity" => Ok(xml::sts_reply(action, &call.request_id, |xml| {
            xml.text("Arn", &call.caller.arn);
            xml.text("UserId", &call.caller.key_id);
            xml.text("Account", world.account.number_of(&call.caller.principal));
        })),
        "AssumeRole" | WEB_IDENTITY => {
            let session = assume(world, call, now)?;
            let reply = xml::sts_reply(action, &call.request_id, |xml| render(xml, &session));
            world.sessions.insert(session);
            Ok(reply)
        }
        _ => Err(Refusal::unknown_action(action)),
    }
}

fn assume(world: &mut World, call: &Incoming, now: Timestamp) -> Result<Session, Refusal> {
    let form = call.params.form();
    let arn = constrained(&form, "RoleArn", "roleArn", |arn| arn.len() >= 20)?;
    let name = constrained(&form, "RoleSessionName", "roleSessionName", |name| {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "_+=,.@-".contains(c);
        (2..=64).contains(&name.len()) && name.chars().all(allowed)
    })?;
    let seconds = form.parse("DurationSeconds")?.unwrap_or(3600);
    ensure(SESSION_SECONDS.contains(&seconds), || {
        violation("durationSeconds", &seconds.to_string())
    })?;
    if let Some(policy) = form.get("Policy") {
        ensure(serde_json::from_str::<serde_json::Value>(policy).is_ok(), || {
            // STS quotes its JSON parser, and so the address of a Java object.
            let address = world.rng.u32(..);
            let message = format!(
                "Unexpected character at [Source: java.io.StringReader@{address:x}; line: 1, column: 2]"
            );
            Refusal::client("MalformedPolicyDocument", message)
        })?;
    }

    let role = if call.params.action() == WEB_IDENTITY {
        trusted_token(world, arn, form.get("WebIdentityToken").unwrap_or(""))?
    } else {
        trusted_caller(world, arn, &call.caller, form.get("ExternalId"))?
    };
    let too_long = |limit| {
        Refusal::client(
            "ValidationError",
            format!("The requested DurationSeconds exceeds {limit}."),
        )
    };
    ensure(seconds <= role.max_session_seconds, || {
        too_long("the MaxSessionDuration set for this role")
    })?;
    let chained = call.params.action() != WEB_IDENTITY && call.caller.is_role();
    ensure(!chained || seconds <= MAX_CHAINED_SECONDS, || {
        too_long("the 1 hour session limit for roles assumed by role chaining")
    })?;

    let mut random = |len| repeat_with(|| world.rng.alphanumeric()).take(len).collect::<String>();
    let role_name = arn.rsplit('/').next().unwrap_or(arn);
    let caller = Caller {
        key_id: format!("ASIA{}", random(16).to_uppercase()),
        principal: arn.to_owned(),
        origin: call.caller.origin.clone(),
        arn: format!("arn:aws:sts::{ACCOUNT}:assumed-role/{role_name}/{name}"),
    };
    let expires = after(now, Duration::from_secs(seconds.into()));
    Ok(Session { caller, secret: random(40), token: random(120), expires })
}

fn trusted_caller<'a>(
    world: &'a World,
    arn: &str,
    caller: &Caller,
    external_id: Option<&str>,
) -> Result<&'a Role, Refusal> {
    let admits = |role: &&Role| {
        world.account.permits(&caller.principal, "AssumeRole")
            && (role.trusts.is_empty() || role.trusts.contains(&caller.principal))
            && role.external_id.as_deref().is_none_or(|needed| external_id == Some(needed))
    };
    // STS does not tell a missing role from one that refuses the caller.
    world.account.resources.roles.get(arn).filter(admits).ok_or_else(|| {
        let user = &caller.arn;
        let message =
            format!("User: {user} is not authorized to perform: sts:AssumeRole on resource: {arn}");
        Refusal::new(403, "AccessDenied", message)
    })
}

fn trusted_token<'a>(world: &'a World, arn: &str, token: &str) -> Result<&'a Role, Refusal> {
    let roles = &world.account.resources.roles;
    let admits = |role: &&Role| role.web_tokens.iter().any(|known| known == token);
    ensure(roles.values().any(|role| admits(&role)), || {
        let message = "The web identity token provided could not be validated.";
        Refusal::client("InvalidIdentityToken", message)
    })?;
    roles.get(arn).filter(admits).ok_or_else(|| {
        Refusal::new(403, "AccessDenied", "Not authorized to perform sts:AssumeRoleWithWebIdentity")
    })
}

fn constrained<'a>(
    form: &Form<'a>,
    parameter: &str,
    member: &str,
    holds: impl Fn(&str) -> bool,
) -> Result<&'a str, Refusal> {
    let value = form.get(parameter).unwrap_or("");
    ensure(holds(value), || violation(member, value)).map(|()| value)
}

fn violation(member: &str, value: &str) -> Refusal {
    let message = format!(
        "1 validation error detected: Value '{value}' at '{member}' failed to satisfy constraint"
    );
    Refusal::client("ValidationError", message)
}

fn render(xml: &mut Xml, session: &Session) {
    xml.nest("Credentials", |xml| {
        xml.text("AccessKeyId", &session.caller.key_id);
        xml.text("SecretAccessKey", &session.secret);
        xml.text("SessionToken", &session.token);
        xml.time("Expiration", session.expires);
    });
    xml.nest("AssumedRoleUser", |xml| {
        xml.text("Arn", &session.caller.arn);
        xml.text("AssumedRoleId", &session.caller.key_id);
    });
}
