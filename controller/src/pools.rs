//! `vmdriver-controller`: Machines, MachinePools and their Nodes.

mod access;
pub mod api;
pub mod app;
pub mod autoscaler;
mod caches;
mod claim;
mod dead_nodes;
mod drain;
mod gate;
mod health;
mod join_tokens;
mod machine;
mod metrics;
mod node_marks;
mod nodes;
pub mod options;
mod orphans;
mod pool;
