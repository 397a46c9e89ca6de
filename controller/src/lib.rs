//! A Kubernetes machine controller that runs beside vmdriver.
//!
//! This library is the workspace's own. It is **not stable**: any release may change it. A
//! controller outside the workspace builds on `vmdriver::client` and `vmdriver::status`.
//!
//! It has two programs: [`pools`], with `Machine` and `MachinePool`, and [`cluster_api`], an
//! infrastructure provider for Cluster API. Both build on [`vm`], which builds on [`runtime`].

// Items are public for the workspace's binaries and tests, and documented where a name is not enough.
#![allow(missing_docs)]

pub mod cluster_api;
pub mod pools;
pub mod runtime;
pub mod vm;
