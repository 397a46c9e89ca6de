//! The actions of EC2, SSM and STS. Each reads one decoded call, changes the state and replies.

pub(super) mod ec2;
pub(super) mod incoming;
pub(super) mod ssm;
pub(super) mod sts;
