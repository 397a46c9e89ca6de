//! The calls of the contract.

use std::sync::Arc;

use kube::ResourceExt;
use tonic::{Request, Response, Status};

use super::{
    contract::{
        DeleteNodes, Empty, GpuLabel, Groups, InstanceError, Instances, NodeGroup, NodesGroup,
        Resize, TargetSize, Template, WhichGroup, WhichNode, cloud_provider_server::CloudProvider,
    },
    failure,
    group::size_limits,
    look_up::LookUps,
    pools::Pools,
    template,
};
use crate::pools::api::MachinePool;

/// The autoscaler counts a Node with this label as starting until its GPUs show. The key is the one
/// that it uses for Auto Scaling groups, so that pools can keep the labels that those had.
const GPU_LABEL: &str = "k8s.amazonaws.com/accelerator";

pub struct Service {
    pub pools: Pools,
    pub look_ups: Arc<LookUps>,
}

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl CloudProvider for Service {
    async fn refresh(&self, _: Request<Empty>) -> Reply<Empty> {
        Ok(Response::new(Empty {}))
    }

    async fn cleanup(&self, _: Request<Empty>) -> Reply<Empty> {
        Ok(Response::new(Empty {}))
    }

    async fn node_groups(&self, _: Request<Empty>) -> Reply<Groups> {
        let pools = self.pools.all_cached();
        let mut groups: Vec<_> = pools.iter().filter_map(|pool| node_group(pool)).collect();
        groups.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(Response::new(Groups { groups }))
    }

    async fn node_group_for_node(&self, request: Request<WhichNode>) -> Reply<NodesGroup> {
        let node = request.into_inner().node;
        let node = node.ok_or_else(|| Status::invalid_argument("node is missing"))?;
        let group = self.pools.pool_of(&node).and_then(|pool| node_group(&pool));
        Ok(Response::new(NodesGroup { group }))
    }

    async fn gpu_label(&self, _: Request<Empty>) -> Reply<GpuLabel> {
        Ok(Response::new(GpuLabel { key: GPU_LABEL.to_owned() }))
    }

    async fn get_available_gpu_types(&self, _: Request<Empty>) -> Reply<Empty> {
        Ok(Response::new(Empty {}))
    }

    async fn node_group_target_size(&self, request: Request<WhichGroup>) -> Reply<TargetSize> {
        let pool = self.pools.read(&request.get_ref().id).await?;
        Ok(Response::new(TargetSize { size: pool.desired().cast_signed() }))
    }

    async fn node_group_nodes(&self, request: Request<WhichGroup>) -> Reply<Instances> {
        let pool = self.pools.read(&request.get_ref().id).await?;
        let cannot_create = self.why_no_image(&pool);
        let instances = self.pools.group(pool, cannot_create).instances();
        Ok(Response::new(Instances { instances }))
    }

    async fn node_group_template_node_info(&self, request: Request<WhichGroup>) -> Reply<Template> {
        let pool = self.pools.cached(&request.get_ref().id)?;
        let not_yet =
            || Status::unavailable("the pool's instance types have not been looked up yet");
        let candidates = self.look_ups.candidates(&pool).ok_or_else(not_yet)?;
        // The driver's own status could be UNIMPLEMENTED, which the autoscaler would not log.
        let candidates = candidates.map_err(|error| {
            let (reason, message, remedy) = (error.reason(), error.message(), error.remedy());
            Status::failed_precondition(format!("{reason}: {message}. {remedy}"))
        })?;
        let node = Some(template::node(&pool, &candidates));
        Ok(Response::new(Template { old_node: node.clone(), node }))
    }

    async fn node_group_increase_size(&self, request: Request<Resize>) -> Reply<Empty> {
        let Resize { delta, id } = request.into_inner();
        if delta <= 0 {
            return Err(Status::invalid_argument("delta must be above zero"));
        }
        self.pools.increase(&id, delta).await?;
        Ok(Response::new(Empty {}))
    }

    async fn node_group_decrease_target_size(&self, request: Request<Resize>) -> Reply<Empty> {
        let Resize { delta, id } = request.into_inner();
        if delta >= 0 {
            return Err(Status::invalid_argument("delta must be below zero"));
        }
        self.pools.take_back(&id, delta.unsigned_abs() as usize).await?;
        Ok(Response::new(Empty {}))
    }

    async fn node_group_delete_nodes(&self, request: Request<DeleteNodes>) -> Reply<Empty> {
        let DeleteNodes { nodes, id } = request.into_inner();
        self.pools.delete(&id, &nodes).await?;
        Ok(Response::new(Empty {}))
    }
}

impl Service {
    /// A pool makes no machine until it has found an image, so no machine would show that failure.
    fn why_no_image(&self, pool: &MachinePool) -> Option<InstanceError> {
        if !pool.status.as_ref()?.images.as_ref()?.pinned.is_empty() {
            return None;
        }
        failure::of_look_up(&self.look_ups.candidates(pool)?.err()?)
    }
}

fn node_group(pool: &MachinePool) -> Option<NodeGroup> {
    let (min_size, max_size) = size_limits(pool)?.into_inner();
    let id = pool.name_any();
    let debug = format!("MachinePool {id} ({min_size} to {max_size} machines)");
    Some(NodeGroup { id, min_size, max_size, debug })
}
