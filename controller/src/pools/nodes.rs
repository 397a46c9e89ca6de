//! Nodes: what is read of one, which ones belong to a VM, and how to read them past the cache.

mod identity;
mod marks;
mod node;
mod reader;

pub use identity::{VmIdentity, terms_of_vm};
pub use marks::Marks;
pub use node::{
    EXCLUDE_FROM_LOAD_BALANCERS, Node, NodeTerm, REPLACEMENT_TAINT, STARTUP_TAINT, instance_id,
};
pub use reader::{NodeList, NodeReader};
