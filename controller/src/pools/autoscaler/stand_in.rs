//! The ids of instances that have no VM, and so no provider id.

use std::fmt;

const SCHEME: &str = "vmdriver://";

/// `vmdriver://POOL/MACHINE`, or `vmdriver://POOL/#3` for a third machine that has not been made yet.
#[derive(Clone, Copy)]
pub struct StandIn<'a> {
    pub pool: &'a str,
    pub name: &'a str,
}

impl<'a> StandIn<'a> {
    pub fn parse(id: &'a str) -> Option<Self> {
        let (pool, name) = id.strip_prefix(SCHEME)?.split_once('/')?;
        Some(Self { pool, name })
    }
}

impl fmt::Display for StandIn<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{SCHEME}{}/{}", self.pool, self.name)
    }
}
