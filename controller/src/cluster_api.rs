//! An infrastructure provider for Cluster API, under its v1beta2 contract.
//!
//! Cluster API scales, rolls, drains and removes Nodes. For each worker it clones a
//! [`VmdriverMachineTemplate`] into a [`VmdriverMachine`], and this provider gives that one VM, with the
//! steps in [`vm::lifecycle`](crate::vm::lifecycle). It never talks to a workload cluster.

mod app;
mod bootstrap;
mod caches;
mod capa;
mod contract;
mod identity;
mod inherit;
mod inherited;
mod kinds;
mod machine;
mod options;
mod orphans;
mod owner;
mod ready;
mod replacement;
mod secrets;
mod template;

pub use app::{NAME, start};
pub use kinds::{VmdriverMachine, VmdriverMachineTemplate};
pub use options::Options;
