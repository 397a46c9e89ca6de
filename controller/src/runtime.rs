//! What any Kubernetes controller needs. Nothing here knows of VMs or of a custom resource. To be
//! cached, a kind implements [`cache::Cached`].

pub mod api_server;
pub mod cache;
pub mod checks;
pub mod clock;
pub mod digest;
pub mod events;
pub mod leader;
mod lenient;
pub mod memo;
pub mod middleware;
pub mod options;
pub mod patch;
pub mod process;
pub mod queue;
pub mod selection;
pub mod telemetry;
