//! Tells a missing permission from a VM that EC2 does not know yet.
//!
//! A policy may allow a change only on VMs with certain tags, as that of `vmdriver iam-policy` does. A
//! VM that EC2 does not know has no tags, so EC2 denies the change and does not say "not found". The
//! answer is the same as for a missing permission, and only the VM's age can rule one of them out.

use std::time::Duration;

use tokio::time::Instant;

use super::Driver;
use crate::{Error, ec2::Instance};

const RETRY_AFTER: Duration = Duration::from_secs(2);

impl Driver {
    /// Whether some part of EC2 may not know the VM yet, even if a look-up has shown it.
    pub(super) fn is_new(&self, instance: &Instance) -> bool {
        instance.is_younger_than(self.window.0, self.ec2_time_at(Instant::now()))
    }

    /// Makes the denial of a change to `instance` retryable, for as long as the VM may be hidden.
    pub(super) fn judge_denial(&self, error: Error, instance: &Instance) -> Error {
        if !may_be_about_hidden_vm(&error) || !self.is_new(instance) {
            return error;
        }
        let remedy = format!(
            "Retry after the delay: EC2 may deny this only because the VM is new. If the denial lasts: {}",
            error.remedy()
        );
        error.with_retry_after(RETRY_AFTER).with_remedy(remedy)
    }
}

/// Whether `error` is what EC2 would answer for a VM that it does not know. No policy can limit a
/// look-up to tagged resources, so a denied look-up is always a missing permission.
pub(crate) fn may_be_about_hidden_vm(error: &Error) -> bool {
    error.cloud().is_some_and(|said| {
        said.code == "UnauthorizedOperation" && !said.action.starts_with("Describe")
    })
}
