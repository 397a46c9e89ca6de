//! The server for cluster-autoscaler, called as the autoscaler calls it.

mod failures;
mod sizes;
mod templates;

use std::time::Duration;

use clap::Parser;
use serde_json::{Value, json};
use tokio::{task::JoinSet, time::sleep};
use tonic::{
    Response, Status,
    transport::{Channel, Endpoint},
};
use vmdriver_controller::pools::{
    app,
    autoscaler::{
        self, Sources,
        contract::{
            DeleteNodes, Empty, Instance, InstanceError, Node, NodeRef, Resize, WhichGroup,
            WhichNode, cloud_provider_client::CloudProviderClient,
        },
    },
    options::Options,
};

use crate::{
    api_server::{NAMESPACE, text},
    world::World,
};

/// A client, with one replica's server. It acts on the pool "pool".
struct Autoscaler {
    channel: Channel,
    _server: JoinSet<()>,
}

impl Autoscaler {
    async fn start(world: &World) -> Self {
        let flags = [app::NAME, "--cluster=demo", "--autoscaler-listen=127.0.0.1:0"];
        let (options, leader) = (Options::parse_from(flags).autoscaler, world.leader());
        let (server, driver) = (&leader.server, &leader.driver);
        let sources = Sources { server, driver, namespace: NAMESPACE, cluster: "demo" };
        let mut tasks = JoinSet::new();
        let address = autoscaler::start(&options, sources, &mut tasks).await.unwrap().unwrap();
        let endpoint = Endpoint::from_shared(format!("http://{address}")).unwrap();
        Self { channel: endpoint.timeout(Duration::from_secs(5)).connect_lazy(), _server: tasks }
    }

    fn client(&self) -> CloudProviderClient<Channel> {
        CloudProviderClient::new(self.channel.clone())
    }

    async fn groups(&self) -> Vec<(String, i32, i32)> {
        let groups = answer(self.client().node_groups(Empty {})).await.unwrap().groups;
        groups.into_iter().map(|group| (group.id, group.min_size, group.max_size)).collect()
    }

    async fn group_of(&self, node: &NodeRef) -> Option<String> {
        let request = WhichNode { node: Some(node.clone()) };
        Some(answer(self.client().node_group_for_node(request)).await.unwrap().group?.id)
    }

    async fn size(&self) -> i32 {
        answer(self.client().node_group_target_size(the_pool())).await.unwrap().size
    }

    async fn instances(&self) -> Vec<Instance> {
        answer(self.client().node_group_nodes(the_pool())).await.unwrap().instances
    }

    /// The instances that the autoscaler would delete in this loop.
    async fn failed(&self) -> Vec<(NodeRef, InstanceError)> {
        let failed = |it: Instance| Some((unregistered(&it.id), it.status?.error?));
        self.instances().await.into_iter().filter_map(failed).collect()
    }

    async fn template(&self) -> Result<Node, Status> {
        let template = answer(self.client().node_group_template_node_info(the_pool())).await?;
        assert_eq!(template.old_node, template.node);
        Ok(template.node.unwrap())
    }

    async fn increase(&self, delta: i32) -> Result<Empty, Status> {
        answer(self.client().node_group_increase_size(Resize { delta, id: "pool".into() })).await
    }

    async fn decrease(&self, delta: i32) -> Result<Empty, Status> {
        let request = Resize { delta, id: "pool".into() };
        answer(self.client().node_group_decrease_target_size(request)).await
    }

    async fn delete(&self, nodes: &[NodeRef]) -> Result<Empty, Status> {
        let request = DeleteNodes { nodes: nodes.to_vec(), id: "pool".into() };
        answer(self.client().node_group_delete_nodes(request)).await
    }
}

/// Awaits a call. A paused clock would jump to its deadline while its bytes are in the socket.
async fn answer<T>(call: impl Future<Output = Result<Response<T>, Status>>) -> Result<T, Status> {
    let tick = async {
        loop {
            sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::select! {
        reply = call => reply.map(Response::into_inner),
        () = tick => unreachable!(),
    }
}

fn the_pool() -> WhichGroup {
    WhichGroup { id: "pool".into() }
}

/// How the autoscaler names an instance that has no Node.
fn unregistered(id: &str) -> NodeRef {
    NodeRef { provider_id: id.to_owned(), name: id.to_owned() }
}

fn node_of(world: &World, machine: &str) -> NodeRef {
    let name = text(&world.machine(machine)["status"]["nodeName"]).to_owned();
    let node = world.api.get("nodes", &name).unwrap();
    NodeRef { provider_id: node["spec"]["providerID"].as_str().unwrap_or_default().into(), name }
}

/// Adds a pool that may have from 0 to 5 machines, and waits until `size` of them are ready.
async fn autoscaled_pool(world: &mut World, size: u32, template: Value) -> Autoscaler {
    world.add_pool(size, template);
    world.edit_pool(json!({ "minReplicas": 0, "maxReplicas": 5 }));
    let autoscaler = Autoscaler::start(world).await;
    if size > 0 {
        world.until_pool_is_ready(size as usize).await;
    }
    world.pass(3).await;
    autoscaler
}
