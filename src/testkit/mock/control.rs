//! The control API, with which a test in another process scripts and inspects the cloud.

pub(super) mod client;
pub(super) mod routes;
