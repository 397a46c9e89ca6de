//! The whole controller in one process: against a double of the API server, and the real driver on
//! the mock cloud. The clock is paused, so minutes pass in a moment.
//!
//! What needs the real API server (schemas, RBAC, garbage collection) is in `e2e/test_kubernetes.py`.

// Clippy allows it in test functions, but not in their helpers.
#![allow(clippy::unwrap_used)]

mod api_server;
mod autoscaler;
mod choices;
mod clock;
mod cluster_api;
mod crds;
mod deletion;
mod diagnosis;
mod drain;
mod false_claims;
mod harm;
mod images;
mod join_tokens;
mod leader;
mod life;
mod max_age;
mod node_marks;
mod nodes;
mod notices;
mod outages;
mod ownership;
mod permissions;
mod repair;
mod restore;
mod scale;
mod secrets;
mod sizing;
mod storms;
mod tags;
mod uninstall;
mod upgrade;
mod user_data;
mod world;
