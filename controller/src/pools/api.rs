//! The custom resources. deploy/crds.yaml is generated from these types.

// The lint takes two columns of one type for a repeated attribute.
#![allow(clippy::duplicated_attributes)]

mod drain;
mod launch;
mod machine;
mod node;
mod owner;
mod pool;
mod schema;
mod size;

pub use super::nodes::STARTUP_TAINT;
pub use drain::{DRAINED, DrainLimits, VOLUMES_DETACHED, drain_wait};
pub use launch::Wanted;
pub use machine::{
    DELETE_FIRST_ANNOTATION, FORCE_ANNOTATION, HOLD_ANNOTATION, MADE_BY_ANNOTATION, MARKET_LABEL,
    Machine, MachineSpec, MachineStatus, POOL_LABEL, REPLACED_FOR_ANNOTATION, RETRY_ANNOTATION,
    SecretKeyRef,
};
pub use node::{NodeTaint, TaintEffect};
pub use owner::MachineTerm;
pub use pool::{
    BLOCKED, Backoff, ImageUpdates, IssuedToken, JOIN_TOKEN_PLACEHOLDER, JoinToken, MachinePool,
    MachinePoolSpec, MachinePoolStatus, MachineTemplate, NOTICES_WATCHED, PoolImages,
    REPAIR_ALLOWED, UPDATE_IMAGE_ANNOTATION,
};
