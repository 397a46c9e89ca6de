//! The control API: the methods of [`Cloud`] as JSON over HTTP.

use axum::{
    Json, Router,
    extract::{Path, Query, State},
    routing::{delete, get, post},
};
use bytes::Bytes;
use http::StatusCode;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use crate::testkit::mock::{
    Call, Capacity, Cloud, Effect, Fault, Resource, Seed, Settings, Vm,
    services::{ec2, ssm, sts},
    state::cluster_tag,
};

pub(crate) const PREFIX: &str = "/_mock";

type Answer<T = StatusCode> = Result<T, (StatusCode, String)>;

const DONE: StatusCode = StatusCode::NO_CONTENT;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Denial {
    pub caller: String,
    pub action: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ByCaller {
    caller: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ByCluster {
    cluster: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ById {
    id: String,
}

pub(crate) fn router(cloud: Cloud) -> Router {
    let routes = Router::new()
        .route("/settings", get(settings).patch(configure))
        .route("/faults", post(inject).delete(clear_faults))
        .route("/capacity", post(set_capacity).delete(clear_capacity))
        .route("/consoles", post(add_console).delete(clear_consoles))
        .route("/resources", post(add).delete(remove))
        .route("/denials", post(deny).delete(allow))
        .route("/sessions", delete(expire_sessions))
        .route("/vms", get(vms).post(seed))
        .route("/vms/{id}", get(vm).post(change_vm))
        .route("/leftovers", get(async |cloud: State<Cloud>| Json(cloud.leftovers())))
        .route("/counts", get(async |cloud: State<Cloud>| Json(cloud.counts())))
        .route("/calls", get(calls).delete(clear_calls))
        .route("/reset", post(reset));
    Router::new().nest(PREFIX, routes).with_state(cloud)
}

/// Unlike axum's extractor this asks for no content type, so that a plain `curl -d` works.
fn parse<T: DeserializeOwned>(body: &[u8]) -> Answer<T> {
    serde_json::from_slice(body).map_err(bad_request)
}

fn bad_request(problem: impl std::fmt::Display) -> (StatusCode, String) {
    (StatusCode::BAD_REQUEST, format!("{problem}\n"))
}

/// Refuses an unknown action, since a fault that never applies would let a test pass unnoticed.
fn check_action(action: &str, others: &[&str]) -> Answer<()> {
    let known = ["*", ssm::GET_PARAMETER].contains(&action)
        || ec2::has_action(action)
        || others.contains(&action);
    known.then_some(()).ok_or_else(|| bad_request(format_args!("there is no action {action:?}")))
}

fn not_found(id: &str) -> (StatusCode, String) {
    (StatusCode::NOT_FOUND, format!("there is no {id}\n"))
}

async fn settings(cloud: State<Cloud>, Query(by): Query<ByCaller>) -> Json<Settings> {
    Json(cloud.world().settings_for(&by.caller.unwrap_or_default()))
}

async fn configure(
    cloud: State<Cloud>,
    Query(by): Query<ByCaller>,
    body: Bytes,
) -> Answer<Json<Settings>> {
    let patch: Map<String, Value> = parse(&body)?;
    let mut world = cloud.world();
    let current = world.settings_for(by.caller.as_deref().unwrap_or(""));
    let mut merged = serde_json::to_value(current).map_err(bad_request)?;
    patch.into_iter().for_each(|(name, value)| merged[name] = value);
    let settings: Settings = serde_json::from_value(merged).map_err(bad_request)?;
    if !(0.0..=1.0).contains(&settings.flicker) {
        return Err(bad_request("flicker must be from 0 to 1"));
    }
    if settings.rate_limit_speed < 0.0 {
        return Err(bad_request("rate_limit_speed must be 0 or more"));
    }
    match by.caller {
        Some(caller) => drop(world.caller_settings.insert(caller, settings)),
        None => world.settings = settings,
    }
    Ok(Json(settings))
}

async fn inject(cloud: State<Cloud>, body: Bytes) -> Answer {
    let fault: Fault = parse(&body)?;
    if let Effect::Error { status, .. } | Effect::Raw { status, .. } = fault.effect
        && !(200..600).contains(&status)
    {
        return Err(bad_request("status must be from 200 to 599"));
    }
    check_action(&fault.action, &["AssumeRole", sts::WEB_IDENTITY, "GetCallerIdentity"])?;
    if matches!(fault.effect, Effect::Kill { .. })
        && !matches!(&*fault.action, "RunInstances" | "*")
    {
        return Err(bad_request("kill can strike only RunInstances"));
    }
    cloud.inject(fault);
    Ok(DONE)
}

async fn clear_faults(cloud: State<Cloud>, Query(by): Query<ByCaller>) -> StatusCode {
    cloud.world().faults.clear(by.caller.as_deref());
    DONE
}

/// Refuses a rule that can match no launch, since it would let a test pass unnoticed.
async fn set_capacity(cloud: State<Cloud>, body: Bytes) -> Answer {
    let capacity: Capacity = parse(&body)?;
    if !matches!(capacity.market.as_deref(), None | Some("spot" | "on-demand")) {
        return Err(bad_request("market must be spot or on-demand"));
    }
    if let Some(name) = &capacity.instance_type
        && !cloud.world().account.resources.instance_types.contains_key(name)
    {
        return Err(bad_request(format_args!("there is no instance type {name:?}")));
    }
    cloud.set_capacity(capacity);
    Ok(DONE)
}

async fn clear_capacity(cloud: State<Cloud>, Query(by): Query<ByCaller>) -> StatusCode {
    cloud.world().capacity.clear(by.caller.as_deref());
    DONE
}

async fn add_console(cloud: State<Cloud>, body: Bytes) -> Answer {
    cloud.add_console(parse(&body)?);
    Ok(DONE)
}

async fn clear_consoles(cloud: State<Cloud>) -> StatusCode {
    cloud.clear_consoles();
    DONE
}

async fn add(cloud: State<Cloud>, body: Bytes) -> Answer {
    let resource: Resource = parse(&body)?;
    if resource.id().is_empty() {
        return Err(bad_request("the resource needs its id, name or arn"));
    }
    cloud.add(resource);
    Ok(DONE)
}

async fn remove(cloud: State<Cloud>, Query(by): Query<ById>) -> Answer {
    cloud.remove(&by.id).then_some(DONE).ok_or_else(|| not_found(&by.id))
}

async fn deny(cloud: State<Cloud>, body: Bytes) -> Answer {
    let Denial { caller, action } = parse(&body)?;
    check_action(&action, &["AssumeRole", "PassRole"])?;
    cloud.deny(&caller, &action);
    Ok(DONE)
}

async fn allow(cloud: State<Cloud>, body: Bytes) -> Answer {
    let Denial { caller, action } = parse(&body)?;
    cloud.allow(&caller, &action);
    Ok(DONE)
}

async fn expire_sessions(cloud: State<Cloud>, Query(by): Query<ByCaller>) -> StatusCode {
    cloud.world().sessions.expire(by.caller.as_deref(), cloud.clock.timestamp());
    DONE
}

async fn vms(cloud: State<Cloud>, Query(by): Query<ByCluster>) -> Json<Vec<Vm>> {
    let key = by.cluster.as_deref().map(cluster_tag);
    Json(cloud.vms_where(|vm| key.as_ref().is_none_or(|key| vm.tags.contains_key(key))))
}

async fn seed(cloud: State<Cloud>, body: Bytes) -> Answer<Json<Vec<String>>> {
    let seed: Seed = parse(&body)?;
    let count = seed.count;
    let ids = cloud.seed(seed);
    if ids.is_empty() && count > 0 {
        return Err(bad_request(
            "the subnet or the ready-made image is missing, or the region is full",
        ));
    }
    Ok(Json(ids))
}

async fn vm(cloud: State<Cloud>, Path(id): Path<String>) -> Answer<Json<Vm>> {
    cloud.vm(&id).map(Json).ok_or_else(|| not_found(&id))
}

async fn change_vm(cloud: State<Cloud>, Path(id): Path<String>, body: Bytes) -> Answer {
    let outcome = cloud.try_change_vm(&id, parse(&body)?).ok_or_else(|| not_found(&id))?;
    outcome.map(|()| DONE).map_err(bad_request)
}

async fn calls(cloud: State<Cloud>, Query(by): Query<ByCaller>) -> Json<Vec<Call>> {
    Json(cloud.world().calls.list(by.caller.as_deref()))
}

async fn clear_calls(cloud: State<Cloud>) -> StatusCode {
    cloud.clear_calls();
    DONE
}

async fn reset(cloud: State<Cloud>) -> StatusCode {
    cloud.reset();
    DONE
}
