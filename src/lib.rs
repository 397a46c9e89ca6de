//! A gRPC driver for EC2 virtual machines, and what a controller links to use it.
//!
//! A controller needs [`client`] to call the driver, [`Error`] to learn who must act on a failure,
//! and [`status`] to record it. With `default-features = false` they build without the AWS SDK.
//!
//! Build the messages in [`v1`] with `..Default::default()` rather than by naming every field: in
//! protobuf a message may grow, and what you leave out stays unset.
//!
//! Only what these pages show is stable. The hidden modules are the parts of the `vmdriver` program,
//! visible for its binary, tests and benchmark, and may change in any release.

pub mod client;
mod error;
pub mod status;
pub mod v1;

pub use error::{ControllerReason, Error, Reason};

// The controllers' programs use this too.
#[doc(hidden)]
pub mod process;

#[cfg(feature = "driver")]
#[doc(hidden)]
pub mod boot_log;
#[cfg(feature = "driver")]
#[doc(hidden)]
pub mod classify;
#[cfg(feature = "driver")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "driver")]
#[doc(hidden)]
pub mod driver;
#[cfg(feature = "driver")]
#[doc(hidden)]
pub mod ec2;
#[cfg(feature = "driver")]
#[doc(hidden)]
pub mod manifest;
#[cfg(feature = "driver")]
mod pattern;
#[cfg(feature = "driver")]
#[doc(hidden)]
pub mod server;
#[cfg(feature = "driver")]
#[doc(hidden)]
pub mod testkit;
#[cfg(feature = "driver")]
#[doc(hidden)]
pub mod tools;
