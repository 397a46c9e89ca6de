//! What happens around every request to the API server. Each function wraps a client in another.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use http::{HeaderMap, Request, Response, StatusCode, header::DATE};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use kube::{Client, client::Body};
use regex::Regex;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};
use tower::{BoxError, service_fn};

use super::{clock::Clock, telemetry::Telemetry};

/// How many requests may wait for an answer at once. An open watch does not count.
pub const MAX_IN_FLIGHT: usize = 32;
/// The API server itself gives up on a request after a minute.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(70);

/// How the authorizer's refusals begin. Quotas, admission webhooks and a terminating namespace answer
/// 403 too, in other words.
static NOT_AUTHORIZED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"^([^:]*forbidden: )?User "[^"]*" cannot [a-zA-Z]+ resource ""#)
        .expect("it is valid")
});

/// Tells `telemetry` of each answer that shows that the controller lacks a permission.
pub(super) fn note_missing_permissions(client: Client, telemetry: Arc<Telemetry>) -> Client {
    let namespace = client.default_namespace().to_owned();
    let service = service_fn(move |request: Request<Body>| {
        let (client, telemetry) = (client.clone(), telemetry.clone());
        async move {
            let path = request.uri().path().to_owned();
            let response = client.send(request).await?;
            if response.status() != StatusCode::FORBIDDEN {
                return Ok::<_, BoxError>(response);
            }
            let (head, body) = response.into_parts();
            let body = body.collect_bytes().await?;
            let status: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
            let message = status["message"].as_str().unwrap_or_default();
            if lacks_permission(message, &path, client.default_namespace()) {
                telemetry.note_missing_permission();
            }
            Ok(Response::from_parts(head, Body::from(body)))
        }
    });
    Client::new(service, namespace)
}

/// Whether a 403 with `message` is a fault of the controller's installation. One Secret of another
/// namespace concerns only that tenant, whose objects show the failure.
fn lacks_permission(message: &str, path: &str, own_namespace: &str) -> bool {
    let is_tenants_secret = match path.split('/').collect::<Vec<_>>().as_slice() {
        [.., "namespaces", namespace, "secrets", _] => *namespace != own_namespace,
        _ => false,
    };
    NOT_AUTHORIZED.is_match(message) && !is_tenants_secret
}

/// Sets `clock` by the date of each answer.
pub(super) fn synchronize_clock(client: Client, clock: Clock) -> Client {
    let namespace = client.default_namespace().to_owned();
    let service = service_fn(move |request: Request<Body>| {
        let (client, clock) = (client.clone(), clock.clone());
        async move {
            let sent_at = Instant::now();
            let response = client.send(request).await?;
            if let Some(date) = date(response.headers()) {
                clock.synchronize(date, sent_at.elapsed());
            }
            Ok::<_, BoxError>(response)
        }
    });
    Client::new(service, namespace)
}

/// Queues the requests beyond [`MAX_IN_FLIGHT`], so that a slow API server is not sent ever more.
pub(super) fn limit_in_flight(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    let permits = Arc::new(Semaphore::new(MAX_IN_FLIGHT));
    let service = service_fn(move |request: Request<Body>| {
        let (client, permits) = (client.clone(), permits.clone());
        async move {
            let _permit = permits.acquire().await?;
            Ok::<_, BoxError>(timeout(REQUEST_TIMEOUT, client.send(request)).await??)
        }
    });
    Client::new(service, namespace)
}

fn date(headers: &HeaderMap) -> Option<Timestamp> {
    DateTimeParser::new().parse_timestamp(headers.get(DATE)?.as_bytes()).ok()
}

#[cfg(test)]
mod tests {
    use super::lacks_permission;

    #[test]
    fn only_the_authorizers_refusal_is_a_missing_permission() {
        let denied = r#"secrets "a" is forbidden: User "system:serviceaccount:own:b" cannot get resource "secrets""#;
        let webhook =
            r#"admission webhook "a" denied the request: User "b" cannot get resource "c""#;
        let terminating = r#"events "a" is forbidden: unable to create new content in namespace b because it is being terminated"#;
        let quota = r#"machines "a" is forbidden: exceeded quota: b"#;
        for (message, path, wanted) in [
            (denied, "/api/v1/namespaces/own/secrets/a", true),
            (denied, "/api/v1/namespaces/tenant/secrets", true),
            (denied, "/api/v1/namespaces/tenant/pods/a/eviction", true),
            (denied, "/api/v1/namespaces/tenant/secrets/a", false),
            (webhook, "/api/v1/nodes/a", false),
            (terminating, "/api/v1/namespaces/own/events", false),
            (quota, "/apis/vmdriver.internal/v1alpha1/namespaces/own/machines", false),
        ] {
            assert_eq!(lacks_permission(message, path, "own"), wanted, "{message} at {path}");
        }
    }
}
