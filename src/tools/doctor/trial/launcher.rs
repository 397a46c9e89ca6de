//! Sends the trial's launches, and records each before and after, so that none is lost sight of.

use std::{collections::BTreeMap, sync::Arc};

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::made::Made;
use crate::{
    ec2::{Ec2, Launch, LaunchAnswer, Resends, resource::Image},
    tools::doctor::soon,
    v1::VmSpec,
};

pub(super) const CLUSTER_TAG: &str = "kubernetes.io/cluster/vmdriver-doctor";

pub(super) struct Launcher<'a> {
    pub ec2: &'a Ec2,
    pub image: Arc<Image>,
    pub made: &'a Made,
    pub stop: &'a CancellationToken,
}

pub(super) fn tags(name: &str, spec: &VmSpec) -> BTreeMap<String, String> {
    let own =
        [("Name", name), (CLUSTER_TAG, "owned")].map(|(key, value)| (key.into(), value.into()));
    spec.tags.clone().into_iter().chain(own).collect()
}

impl Launcher<'_> {
    /// Launches with `name` as the client token, resending after a passing fault. `None` if the trial
    /// was stopped. A request that has left is always awaited, since its reply names the VM to end.
    pub async fn send(&self, name: &str, spec: &VmSpec) -> Option<LaunchAnswer> {
        let tags = tags(name, spec);
        let mut resends = Resends::until(soon());
        loop {
            let turn = self.ec2.acquire_launch_permit(CLUSTER_TAG, name, spec, false, soon());
            if let Err(error) = self.stop.run_until_cancelled(turn).await? {
                return Some(LaunchAnswer::Refused(error));
            }
            let earlier_doubt = self.made.sending(name, Instant::now());
            let answer = self.ec2.launch(Launch::new(spec, &tags, &self.image), name).await;
            self.made.answered(name, &answer, earlier_doubt);
            let (LaunchAnswer::Refused(error) | LaunchAnswer::Unknown(error)) = &answer else {
                return Some(answer);
            };
            if self.stop.run_until_cancelled(resends.after(error.clone())).await?.is_err() {
                return Some(answer);
            }
        }
    }
}
