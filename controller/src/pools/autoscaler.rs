//! Serves cluster-autoscaler's `externalgrpc` contract, with a node group for each autoscaled pool.
//!
//! Every replica serves, since a Service sends the autoscaler to any of them. That needs no Lease: the
//! only write is one to a pool, which fails if the pool has changed since it was read. The leader then
//! acts on it, as it would on `kubectl scale`.

mod failure;
mod group;
mod look_up;
mod options;
mod pools;
mod service;
mod stand_in;
mod template;

/// The generated messages and stubs.
pub mod contract {
    tonic::include_proto!("clusterautoscaler.cloudprovider.v1.externalgrpc");
}

use std::{io, sync::Arc, time::Duration};

use futures::future::join4;
use k8s_openapi::api::core::v1::Secret;
use tokio::task::JoinSet;
use tracing::error;
use vmdriver::{
    client::Client,
    process::transport::{Address, Listener, tls::Acceptor},
};

use super::{
    api::{Machine, MachinePool},
    caches::Caches,
    nodes::Node,
};
use crate::{
    runtime::{
        api_server::ApiServer,
        cache::{Cache, Cached},
        selection::Selection,
    },
    vm::secrets::Secrets,
};
use contract::cloud_provider_server::CloudProviderServer;
use look_up::LookUps;
pub use options::AutoscalerOptions;
use pools::Pools;
use service::Service;

/// An autoscaler keeps one connection. The rest is room for peers that stall in a handshake.
const MAX_CONNECTIONS: usize = 64;
/// The autoscaler makes one call at a time, but for the deletes of a scale-down.
const MAX_CALLS_PER_CONNECTION: u32 = 64;
/// Room for a delete of all the machines of the largest pool.
const MAX_REQUEST_BYTES: usize = 4 << 20;
/// For a caller that sends no deadline, or a longer one. The autoscaler's is 5 s unless set.
const CALL_LIMIT: Duration = Duration::from_secs(60);
/// Pings find the connections whose caller has vanished.
const PING_INTERVAL: Duration = Duration::from_secs(60);

/// Whose pools are served.
pub struct Sources<'a> {
    pub server: &'a ApiServer,
    pub driver: &'a Client,
    pub namespace: &'a str,
    pub cluster: &'a str,
}

/// Listens, and spawns tasks that serve for ever. Returns the address, with the real port in place of 0,
/// or `None` if the options do not ask for a server.
pub async fn start(
    options: &AutoscalerOptions,
    sources: Sources<'_>,
    tasks: &mut JoinSet<()>,
) -> io::Result<Option<Address>> {
    let Some((address, tls_files)) = options.endpoint()? else { return Ok(None) };
    let tls = match tls_files {
        Some(files) => Some(Acceptor::load(files).await?),
        None => None,
    };
    let listener = Listener::bind(address).await?;
    let address = listener.address()?;

    let Sources { server, driver, namespace, cluster } = sources;
    let caches = Caches::default();
    let secrets = Secrets::new(server.clone(), caches.secrets.clone(), cluster);
    let look_ups = Arc::new(LookUps::new(driver.clone(), secrets, caches.pools.clone()));
    let woken = look_ups.clone();
    let pools = Selection::of::<MachinePool>(Some(namespace));
    tasks.spawn(caches.pools.clone().follow(server.clone(), pools, move |_| woken.wake()));
    tasks.spawn(follow(&caches.machines, server, Selection::of::<Machine>(Some(namespace))));
    tasks.spawn(follow(&caches.secrets, server, Selection::of::<Secret>(Some(namespace))));
    tasks.spawn(follow(&caches.nodes, server, Selection::of::<Node>(None)));

    let pools = Pools::new(server.clone(), namespace, caches.clone());
    let service = CloudProviderServer::new(Service { pools, look_ups: look_ups.clone() });
    let grpc = tonic::transport::Server::builder()
        .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
        .timeout(CALL_LIMIT)
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .add_service(service.max_decoding_message_size(MAX_REQUEST_BYTES));
    tasks.spawn(async move {
        // Callers wait meanwhile. An empty cache would tell them that there are no pools.
        let Caches { machines, pools, secrets, nodes } = caches;
        join4(machines.filled(), pools.filled(), secrets.filled(), nodes.filled()).await;
        tokio::select! {
            never = look_ups.keep_fresh() => match never {},
            outcome = grpc.serve_with_incoming(listener.incoming(tls, MAX_CONNECTIONS)) => {
                error!(?outcome, "the autoscaler's server has ended");
            }
        }
    });
    Ok(Some(address))
}

fn follow<K: Cached>(
    cache: &Cache<K>,
    server: &ApiServer,
    selection: Selection,
) -> impl Future<Output = ()> + use<K> {
    cache.clone().follow(server.clone(), selection, |_| {})
}
