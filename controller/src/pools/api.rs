//! The custom resources. deploy/crds.yaml is generated from these types.

// The lint takes two columns of one type for a repeated attribute.
#![allow(clippy::duplicated_attributes)]

mod launch;
mod machine;
mod owner;
mod pool;
mod schema;

pub use launch::Wanted;
pub use machine::{
    DELETE_FIRST_ANNOTATION, HOLD_ANNOTATION, MADE_BY_ANNOTATION, Machine, MachineSpec,
    MachineStatus, POOL_LABEL, RETRY_ANNOTATION, SecretKeyRef,
};
pub use owner::MachineTerm;
pub use pool::{
    Backoff, ImageUpdates, MachinePool, MachinePoolSpec, MachinePoolStatus, MachineTemplate,
    NOTICES_WATCHED, PoolImages, UPDATE_IMAGE_ANNOTATION,
};
