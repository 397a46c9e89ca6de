//! A call to EC2, SSM or STS, decoded and with its signature checked.

use super::{
    auth::{Caller, Rejection},
    form::Params,
    xml::Service,
};

pub(super) struct Incoming {
    pub service: Service,
    pub params: Params,
    pub region: String,
    pub caller: Caller,
    pub request_id: String,
    /// What is wrong with its credentials, if anything.
    pub rejection: Option<Rejection>,
}
