//! What users and this project test with: a mock cloud, and a conformance suite for any driver.

pub mod conformance;
pub mod mock;
