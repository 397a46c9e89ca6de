//! `vmdriver doctor`: checks an AWS account for what the driver needs, and EC2 for what it assumes.
//!
//! The checks in `access` change nothing. The `trial` launches VMs, and runs only when it is asked
//! for and every check before it has passed.

mod access;
mod report;
mod trial;

use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{
    driver::Driver,
    ec2::Feature,
    v1::{Choices, ErrorCode, Scope, VmSpec},
};
use report::Report;
pub use report::{Check, Verdict};
use trial::CleanUp;

/// The cluster of the trial's VM. It is the same in every run, so that a policy can name it.
pub const CLUSTER: &str = "vmdriver-doctor";

/// The deadline for one call to AWS.
fn call_deadline() -> Instant {
    Instant::now() + Duration::from_secs(20)
}

/// What to check.
#[derive(Default)]
pub struct Plan {
    pub scope: Scope,
    /// The account that the credentials must be in.
    pub account: Option<String>,
    /// The features in use, besides [`Feature::Always`].
    pub features: Vec<Feature>,
    pub spec: Option<(VmSpec, Choices)>,
    /// Whether to launch a VM from the spec.
    pub launch: bool,
}

pub struct Doctor<'a> {
    driver: Driver,
    plan: Plan,
    report: Report<'a>,
    clean_up: CleanUp,
}

impl<'a> Doctor<'a> {
    /// `show` gets each check as soon as it is made.
    pub fn new(driver: Driver, plan: Plan, show: &'a dyn Fn(&Check)) -> Self {
        Self { driver, plan, report: Report::new(show), clean_up: CleanUp::default() }
    }

    /// Makes the checks. Once `stop` is cancelled, it only terminates the VMs that it has launched.
    pub async fn run(&self, stop: &CancellationToken) {
        let checks = Box::pin(access::check(&self.driver, &self.plan, &self.report));
        let Some(checked) = stop.run_until_cancelled(checks).await else { return };
        match checked {
            _ if !self.plan.launch => {
                self.report.unchecked("assumptions about EC2", "this needs --launch and a spec");
            }
            Some(spec) if self.report.first_failure().is_none() => {
                let trial =
                    trial::run(&self.driver, &self.plan, spec, &self.report, &self.clean_up, stop);
                Box::pin(trial).await;
            }
            _ => self.report.unchecked(
                "assumptions about EC2",
                "nothing is launched until the checks above pass",
            ),
        }
    }

    /// Reports what is left in the account, also if [`run`](Self::run) was abandoned. Returns a
    /// summary, and who must act on the first failure.
    pub fn finish(&self) -> (String, Option<ErrorCode>) {
        self.report.show_put_off();
        self.clean_up.report_what_is_left(&self.report);
        (self.report.summary(), self.report.first_failure())
    }
}
