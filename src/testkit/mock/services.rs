//! The actions of EC2, SSM and STS. Each reads one decoded call, changes the state and replies.
//!
//! Comments name the documents and reports that the refusals follow, or say that a rule is
//! inferred. Where no source quotes EC2's error, the mock's code and text are invented. Where AWS
//! leaves a behaviour open, a setting chooses between the possibilities.
//!
//! The mock does not evaluate IAM or session policies, relaunch persistent spot requests, count a
//! reservation's capacity, or take presigned URLs. It has no default VPC, and no VPC Block Public
//! Access or encryption control. Launch parameters that a `VmSpec` cannot produce, such as a launch
//! template or a fixed address, are recorded and have no effect.

pub(super) mod ec2;
pub(super) mod incoming;
pub(super) mod ssm;
pub(super) mod sts;
