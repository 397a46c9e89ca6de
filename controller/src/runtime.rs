//! What any Kubernetes controller needs. Nothing here knows of VMs or of a custom resource: a kind
//! joins in by implementing [`cache::Cached`].

pub mod api_server;
pub mod cache;
pub mod clock;
pub mod digest;
pub mod events;
pub mod leader;
mod lenient;
pub mod options;
pub mod patch;
pub mod process;
pub mod queue;
pub mod telemetry;
