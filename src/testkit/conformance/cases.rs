//! The cases, by group. Each file begins with its sentences of the contract.

/// Rows of a name, a sentence, and the function that tests it, with any further arguments.
macro_rules! cases {
    ($($name:literal: $sentence:literal => $run:ident $(($($argument:expr),*))?;)*) => {
        pub(super) const CASES: &[$crate::testkit::conformance::Case] = &[$($crate::testkit::conformance::Case {
            name: $name,
            sentence: $sentence,
            run: |lab| Box::pin($run(lab $($(, $argument)*)?)),
        }),*];
    };
}

mod batches;
mod choices;
mod codes;
mod credentials;
mod deadlines;
mod dependencies;
mod diagnosis;
mod fallback;
mod isolation;
mod leaks;
mod lifecycle;
mod listing;
mod messages;
mod notices;
mod once;
mod requests;
mod spec;
mod steps;
mod tags;
mod times;
mod validate;
mod watch;

use super::Case;

/// What every group needs.
mod prelude {
    pub(super) use crate::{
        testkit::{
            conformance::{expect::*, lab::*, rpc::Rpc},
            mock::{Fault, Resource, Seed, VmChange, ready},
        },
        v1::*,
    };
}

/// Every case. The groups that have to wait come early, so that the rest run meanwhile.
pub fn all() -> impl Iterator<Item = &'static Case> {
    let groups = [
        lifecycle::CASES,
        once::CASES,
        times::CASES,
        batches::CASES,
        leaks::CASES,
        watch::CASES,
        notices::CASES,
        dependencies::CASES,
        deadlines::CASES,
        steps::CASES,
        tags::CASES,
        spec::CASES,
        listing::CASES,
        isolation::CASES,
        codes::CASES,
        requests::CASES,
        messages::CASES,
        credentials::CASES,
        validate::CASES,
        fallback::CASES,
        choices::CASES,
        diagnosis::CASES,
    ];
    groups.into_iter().flatten()
}
