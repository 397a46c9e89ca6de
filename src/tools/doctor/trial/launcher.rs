//! Sends the trial's launches, and records each before and after, so that every VM gets cleaned up.

use std::{collections::BTreeMap, sync::Arc};

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{CLUSTER_TAG, clean_up::CleanUp};
use crate::{
    Error,
    driver::origin,
    ec2::{
        Ec2, Instance, Launch, LaunchAnswer, Resends,
        resource::Image,
        roster::{self, RosterEntry},
    },
    tools::doctor::call_deadline,
    v1::VmSpec,
};

/// EC2's limit for one VM.
const MAX_TAGS: usize = 50;

pub(super) struct Launcher<'a> {
    pub ec2: &'a Ec2,
    pub image: Arc<Image>,
    pub clean_up: &'a CleanUp,
    pub stop: &'a CancellationToken,
}

/// The names, client token and tags of a launch. They have the driver's form, which the policy requires.
pub(super) struct Marks {
    names: Vec<String>,
    token: String,
    pub tags: BTreeMap<String, String>,
}

impl Marks {
    pub fn of(name: &str, spec: &VmSpec) -> Self {
        let own =
            [("Name", name), (CLUSTER_TAG, "owned")].map(|(key, value)| (key.into(), value.into()));
        let (token, tags) = origin::mark(name, spec.tags.clone().into_iter().chain(own).collect());
        Self { names: vec![name.to_owned()], token, tags }
    }

    /// `None` if the spec's tags leave no room for the list of names.
    pub fn of_batch(names: &[String], spec: &VmSpec) -> Option<Self> {
        let Self { token, mut tags, .. } = Self::of(&names.concat(), spec);
        let entry = |name: &String| RosterEntry { name: name.clone(), check: String::new() };
        let has_token_tags = origin::is_known_to_iam(&tags);
        tags.extend(roster::tags(&token, &Vec::from_iter(names.iter().map(entry))));
        if !has_token_tags || tags.len() > MAX_TAGS {
            return None;
        }
        Some(Self { names: names.to_vec(), token, tags })
    }
}

impl Launcher<'_> {
    /// As [`send_marked`](Self::send_marked), for one VM.
    pub async fn send(&self, name: &str, spec: &VmSpec) -> Option<LaunchAnswer> {
        let answer = self.send_marked(&Marks::of(name, spec), spec).await?;
        Some(answer.map(|mut vms| vms.swap_remove(0)).into())
    }

    /// Sends a launch, and again after a transient fault. Returns at least one VM, or `None` if the trial
    /// was stopped. A request that was sent is always awaited, since its reply names the VMs to terminate.
    pub async fn send_marked(
        &self,
        marks: &Marks,
        spec: &VmSpec,
    ) -> Option<Result<Vec<Instance>, Error>> {
        let Marks { names, token, tags } = marks;
        let mut resends = Resends::until(call_deadline());
        loop {
            let permit =
                self.ec2.acquire_launch_permit(CLUSTER_TAG, token, spec, false, call_deadline());
            if let Err(error) = self.stop.run_until_cancelled(permit).await? {
                return Some(Err(error));
            }
            let earlier_unanswered = self.clean_up.sending(names, Instant::now());
            let launch = Launch::new(spec, tags, &self.image);
            let answer = self.ec2.launch_batch(launch, token, names.len()).await;
            self.clean_up.answered(names, &answer, earlier_unanswered);
            let Err(error) = &answer else { return Some(answer) };
            if self.stop.run_until_cancelled(resends.after(error.clone())).await?.is_err() {
                return Some(answer);
            }
        }
    }
}
