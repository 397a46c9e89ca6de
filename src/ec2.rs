//! All use of the AWS SDK. What this module hands to the driver is in types of our own.
//!
//! No trait stands between the driver and this module. Tests speak HTTP to the mock cloud instead, so
//! they cover signing, parsing and resending too.

mod action;
mod calls;
mod clients;
mod digest;
mod instance;
mod pace;
pub(crate) mod resource;
pub(crate) mod roster;
mod session;

pub use action::{Action, Feature, Service};
pub use clients::Aws;
pub use pace::{RateLimit, RateLimits};
pub use session::{config, credentials, metrics::Metrics};
pub(crate) use {
    calls::{
        Ec2,
        describe::MAX_PAGE,
        inspect::Inspector,
        interface::says_prefix_is_taken,
        launch::{InstancePermit, Launch, LaunchAnswer},
        notices::{Health, Notices},
        probe::Probe,
        query::Query,
        search::{Named, Search},
        tags::Part,
    },
    clients::Clients,
    digest::digest,
    instance::{Instance, Interface},
    pace::Poll,
    session::{
        Due,
        clock::{ClockReading, Clocks},
        resends::Resends,
    },
};
