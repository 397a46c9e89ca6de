//! A call to EC2, SSM or STS, decoded and with its signature checked.

use crate::testkit::mock::{
    protocol::{Params, Service},
    state::{Caller, Rejection},
};

pub(crate) struct Incoming {
    pub service: Service,
    pub params: Params,
    pub region: String,
    pub caller: Caller,
    pub request_id: String,
    /// What is wrong with its credentials, if anything.
    pub rejection: Option<Rejection>,
}
