//! gRPC's standard services, health and reflection. They have limits of their own, so that they
//! answer while the driver's calls are refused.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    middleware::{Next, from_fn_with_state},
    response::Response,
};
use tokio::sync::Semaphore;
use tonic::{Status, codec::CompressionEncoding::Gzip, service::Routes};
use tonic_health::pb::health_server::{Health, HealthServer};

use crate::{Error, Reason, server::limits::reply, v1};

const MAX_HEALTH_CALLS: usize = 8192;
const MAX_REFLECTION_CALLS: usize = 128;
/// A request holds one name.
const MAX_REQUEST_BYTES: usize = 4 << 10;

pub(in crate::server) fn add(
    routes: Routes,
    health: HealthServer<impl Health>,
) -> Result<Routes, tonic_reflection::server::Error> {
    // The three services have these methods in common, but no trait.
    macro_rules! limited {
        ($service:expr) => {
            $service.accept_compressed(Gzip).max_decoding_message_size(MAX_REQUEST_BYTES)
        };
    }
    let routes = routes
        .add_service(limited!(health))
        .add_service(limited!(reflection().build_v1()?))
        .add_service(limited!(reflection().build_v1alpha()?));
    let permits = [MAX_HEALTH_CALLS, MAX_REFLECTION_CALLS].map(|it| Arc::new(Semaphore::new(it)));
    Ok(routes.into_axum_router().route_layer(from_fn_with_state(permits, limit_calls)).into())
}

async fn limit_calls(
    State([health, reflection]): State<[Arc<Semaphore>; 2]>,
    request: Request,
    next: Next,
) -> Response {
    let permits = match request.uri().path() {
        path if path.starts_with("/grpc.health.") => health,
        path if path.starts_with("/grpc.reflection.") => reflection,
        _ => return next.run(request).await,
    };
    let Ok(permit) = permits.try_acquire_owned() else {
        let problem = "the driver is at its limit of health or reflection calls";
        return Status::from(Error::new(Reason::Overloaded, problem)).into_http();
    };
    reply::hold_until_sent(next.run(request).await.map(reply::one_frame_at_a_time), permit)
}

/// Offers `google.rpc`'s types too, so that a client with no proto files can read error details.
fn reflection() -> tonic_reflection::server::Builder<'static> {
    tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(v1::FILE_DESCRIPTOR_SET)
        .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        .register_encoded_file_descriptor_set(tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET)
        .register_encoded_file_descriptor_set(tonic_reflection::pb::v1alpha::FILE_DESCRIPTOR_SET)
}
