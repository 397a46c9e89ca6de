//! `vmdriver-controller`: Machines, MachinePools and their Nodes.

mod access;
pub mod api;
pub mod app;
mod caches;
mod drain;
mod machine;
mod metrics;
mod nodes;
pub mod options;
mod orphans;
mod pool;
