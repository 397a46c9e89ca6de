//! The integration tests. They are one binary, since each binary links the whole SDK.

#![allow(clippy::unwrap_used)]

mod architecture;
mod authority;
mod classify;
mod cli;
mod client;
mod conformance;
mod credentials;
mod doctor;
mod driver;
mod first_release;
mod iam_policy;
mod manifest;
mod mock;
mod process;
mod roster;
mod server;
mod simulation;
mod status;
mod validate;
mod version;
mod wrong_clock;
