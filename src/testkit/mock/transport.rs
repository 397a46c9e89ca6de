//! How a request reaches a service: over TCP or in memory, and then through `exchange`.

mod connector;
mod exchange;
pub(super) mod server;
