//! A VM's life cycle, which both programs share. Nothing here knows a custom resource: a kind joins
//! in by implementing [`lifecycle::VmOwner`].

pub mod accounts;
pub mod cluster_uid;
pub mod credentials;
pub mod details;
pub mod lifecycle;
pub mod metrics;
pub mod notices;
pub mod orphans;
pub mod secrets;
pub mod shapes;
pub mod spec;
pub mod user_data;
pub mod watch;
pub mod wiring;
