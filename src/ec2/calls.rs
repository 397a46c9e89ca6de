//! The calls to EC2 that the driver makes, a file for each kind.

pub(super) mod batch;
pub(super) mod console;
pub(super) mod describe;
pub(super) mod image;
pub(super) mod inspect;
pub(super) mod interface;
pub(super) mod launch;
pub(super) mod notices;
pub(super) mod pages;
pub(super) mod probe;
pub(super) mod query;
pub(super) mod recent;
pub(super) mod search;
pub(super) mod terminate;
