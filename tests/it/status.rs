//! The status rules: the vectors in testdata/status, and what must hold for any history.

mod properties;
mod vectors;
