//! Empties a VM's Nodes before the VM ends: first their pods, then their volumes.

mod budget;
mod cost;
mod evict;
mod pod;
mod round;
mod status;

pub use cost::{DrainCost, costs};
pub use round::Drainer;
