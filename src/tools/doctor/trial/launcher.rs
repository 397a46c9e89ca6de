//! Sends the trial's launches, and records each before and after, so that every VM gets cleaned up.

use std::{collections::BTreeMap, sync::Arc};

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{CLUSTER_TAG, clean_up::CleanUp};
use crate::{
    driver::origin,
    ec2::{Ec2, Launch, LaunchAnswer, Resends, resource::Image},
    tools::doctor::call_deadline,
    v1::VmSpec,
};

pub(super) struct Launcher<'a> {
    pub ec2: &'a Ec2,
    pub image: Arc<Image>,
    pub clean_up: &'a CleanUp,
    pub stop: &'a CancellationToken,
}

/// The client token and the tags of a launch. They have the driver's form, which the policy requires.
pub(super) fn token_and_tags(name: &str, spec: &VmSpec) -> (String, BTreeMap<String, String>) {
    let own =
        [("Name", name), (CLUSTER_TAG, "owned")].map(|(key, value)| (key.into(), value.into()));
    origin::mark(name, spec.tags.clone().into_iter().chain(own).collect())
}

impl Launcher<'_> {
    /// Sends the launch of `name`, and again after a transient fault. Returns `None` if the trial was
    /// stopped. A request that was sent is always awaited, since its reply names the VM to terminate.
    pub async fn send(&self, name: &str, spec: &VmSpec) -> Option<LaunchAnswer> {
        let (token, tags) = token_and_tags(name, spec);
        let mut resends = Resends::until(call_deadline());
        loop {
            let permit =
                self.ec2.acquire_launch_permit(CLUSTER_TAG, name, spec, false, call_deadline());
            if let Err(error) = self.stop.run_until_cancelled(permit).await? {
                return Some(LaunchAnswer::Refused(error));
            }
            let earlier_unanswered = self.clean_up.sending(name, Instant::now());
            let answer = self.ec2.launch(Launch::new(spec, &tags, &self.image), &token).await;
            self.clean_up.answered(name, &answer, earlier_unanswered);
            let (LaunchAnswer::Refused(error) | LaunchAnswer::Unknown(error)) = &answer else {
                return Some(answer);
            };
            if self.stop.run_until_cancelled(resends.after(error.clone())).await?.is_err() {
                return Some(answer);
            }
        }
    }
}
