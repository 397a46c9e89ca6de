//! All that the cloud remembers: the account, its regions and VMs, and what a test has scripted.

pub(super) mod account;
pub(super) mod auth;
pub(super) mod calls;
pub(super) mod capacity;
pub(super) mod fault;
pub(super) mod region;
pub(super) mod settings;
pub(super) mod vm;

pub(super) use {
    account::Account,
    auth::{Caller, Rejection, Session, Signature},
    capacity::Capacities,
    fault::Faults,
    region::{Binding, MAX_LIVE, Region, Serial, TokenKey, prefixes, throttle, zone},
    vm::{
        Tags, cluster_tag,
        console::Consoles,
        health::Health,
        instance::{Instance, Interruption, Launch, SpotRequest},
        options,
    },
};
