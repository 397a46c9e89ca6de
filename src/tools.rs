//! What a person runs once, to set up an account or to understand an error.

pub mod doctor;
pub mod explain;
pub mod iam_policy;
