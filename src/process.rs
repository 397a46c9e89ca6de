//! What every program of this project needs, whatever its job.

#[cfg(feature = "driver")]
pub mod log;
pub mod tcp;
pub mod version;
