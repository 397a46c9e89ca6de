//! What every program of this project needs, whatever its job.

#[cfg(feature = "process")]
pub mod log;
#[cfg(feature = "process")]
pub mod metrics;
pub mod tcp;
#[cfg(feature = "process")]
pub mod transport;
pub mod version;
