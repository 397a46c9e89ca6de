//! What happens around every request to the API server. Each function wraps a client in another.

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, Request, header::DATE};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use kube::{Client, client::Body};
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};
use tower::{BoxError, service_fn};

use super::clock::Clock;

/// How many requests may wait for an answer at once. An open watch does not count.
pub const MAX_IN_FLIGHT: usize = 32;
/// The API server itself gives up on a request after a minute.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(70);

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
