//! Launches.

mod request;

use std::{collections::BTreeMap, sync::Arc};

use aws_sdk_ec2::{
    Client,
    operation::{RequestId, run_instances::builders::RunInstancesFluentBuilder},
    types as sdk,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use prost::Message;
use tokio::time::Instant;

use super::Ec2;
use crate::{
    Error, Reason, classify,
    ec2::{
        action::Action,
        digest::digest,
        instance::{Instance, unreadable},
        pace::{Meter, Pacer, Priority},
        resource::Image,
    },
    v1::VmSpec,
};

const ACTION: Action = Action::RunInstances;

/// What to launch. The same parts give the same request, byte for byte.
#[derive(Clone, Copy)]
pub(crate) struct Launch<'a> {
    spec: &'a VmSpec,
    tags: &'a BTreeMap<String, String>,
    image: &'a sdk::Image,
}

/// The result of sending a client token once.
#[derive(Clone, Debug)]
pub(crate) enum LaunchAnswer {
    /// The token's VM, which this send or an earlier one launched.
    Live(Instance),
    /// The token's VM has ended. EC2 once returned that VM, and now answers with an error.
    Dead(Option<Instance>),
    /// The token was sent before, with other parameters. That send may or may not have launched a VM.
    Mismatch,
    /// This send launched nothing. That says nothing of earlier ones.
    Refused(Error),
    /// This send may have launched a VM.
    Unknown(Error),
}

/// One VM's token from the account's bucket of instances. If it is dropped unused, it goes back.
pub(crate) struct InstancePermit {
    /// `None` once it is used.
    pacer: Option<Arc<Pacer>>,
}

impl InstancePermit {
    /// Uses up the permit, unless EC2 has refused the launch.
    pub fn settle(&mut self, answer: &LaunchAnswer) {
        if !matches!(answer, LaunchAnswer::Refused(_)) {
            self.pacer = None;
        }
    }
}

impl Drop for InstancePermit {
    fn drop(&mut self) {
        if let Some(pacer) = &self.pacer {
            pacer.give_back(Meter::LaunchedInstances);
        }
    }
}

impl From<Result<Instance, Error>> for LaunchAnswer {
    fn from(result: Result<Instance, Error>) -> Self {
        match result {
            Ok(instance) if instance.is_live() => Self::Live(instance),
            Ok(instance) => Self::Dead(Some(instance)),
            Err(error) if error.is(Reason::TokenSpent) => Self::Dead(None),
            Err(error) if error.is(Reason::TokenMismatch) => Self::Mismatch,
            Err(error) if error.outcome_unknown() => Self::Unknown(error),
            Err(error) => Self::Refused(error),
        }
    }
}

impl<'a> Launch<'a> {
    pub fn new(spec: &'a VmSpec, tags: &'a BTreeMap<String, String>, image: &'a Image) -> Self {
        Self { spec, tags, image: &image.0 }
    }

    pub(super) fn request(self, client: &Client) -> RunInstancesFluentBuilder {
        request::build(client.run_instances(), self)
    }

    /// Wipes the user data from an error in which EC2 has echoed it.
    pub(super) fn redact(self, error: Error) -> Error {
        let data = &self.spec.user_data;
        error.redact(&[&BASE64_STANDARD.encode(data), &String::from_utf8_lossy(data)])
    }
}

impl Ec2 {
    /// Waits until the rate limit allows one more VM. Its launch needs a permit for the request too.
    pub async fn acquire_instance_permit(
        &self,
        cluster: &str,
        name: &str,
        spec: &VmSpec,
        resend: bool,
        deadline: Instant,
    ) -> Result<InstancePermit, Error> {
        let caller = Some(digest((cluster, name)));
        let priority = Priority { group: self.group(spec), resend, caller };
        let pacer = self.session.find_pacer(deadline).await;
        pacer.acquire(Meter::LaunchedInstances, priority, deadline).await?;
        Ok(InstancePermit { pacer: Some(pacer) })
    }

    /// Waits until the rate limit allows one request that launches `spec`, as the VM `name`.
    pub async fn acquire_launch_permit(
        &self,
        cluster: &str,
        name: &str,
        spec: &VmSpec,
        resend: bool,
        deadline: Instant,
    ) -> Result<(), Error> {
        let caller = Some(digest((cluster, name)));
        self.session
            .acquire(ACTION, Priority { group: self.group(spec), resend, caller }, deadline.into())
            .await
    }

    /// Sends a launch of one VM once.
    pub async fn launch(&self, launch: Launch<'_>, token: &str) -> LaunchAnswer {
        let launched = self.launch_batch(launch, token, 1).await;
        launched.map(|mut instances| instances.swap_remove(0)).into()
    }

    /// Sends a launch of up to `count` VMs once. The result has at least one.
    pub async fn launch_batch(
        &self,
        launch: Launch<'_>,
        token: &str,
        count: usize,
    ) -> Result<Vec<Instance>, Error> {
        let result = self.run_instances(launch, token, count).await;
        result.map_err(|error| classify::locate(error, launch.spec))
    }

    async fn run_instances(
        &self,
        launch: Launch<'_>,
        token: &str,
        count: usize,
    ) -> Result<Vec<Instance>, Error> {
        let group = self.group(launch.spec);
        let request = |client: &Client| {
            launch.request(client).max_count(count as i32).client_token(token).send()
        };
        self.session.metrics.batched(ACTION, count);
        let sent = self.session.send(ACTION, request).await;
        let output = sent.map_err(|error| launch.redact(error)).inspect_err(|error| {
            if !classify::worth_resending(error) && !error.is(Reason::TokenSpent) {
                self.session.pacer().set_failing(ACTION, group, true);
            }
        })?;
        self.session.account_pacer.record_account(output.owner_id());
        self.session.pacer().set_failing(ACTION, group, false);
        tracing::Span::current().record("aws_request_id", output.request_id());

        let mut instances = Vec::new();
        for mut raw in output.instances.into_iter().flatten() {
            // The tags are on the instance from its start, but a reply does not always list them.
            if raw.tags().is_empty() {
                raw.tags = Some(request::tags(launch.tags));
            }
            raw.client_token = Some(token.to_owned());
            let instance = Instance::from_sdk(ACTION, raw);
            instances.push(instance.map_err(|error| error.with_outcome_unknown(true))?);
        }
        if instances.is_empty() {
            return Err(unreadable(ACTION, "no instance").with_outcome_unknown(true));
        }
        Ok(instances)
    }

    /// The launch's group in the rate limiter's queue. Launches with the same principal and the
    /// same spec, apart from user data and tags, are likely to succeed or fail together.
    fn group(&self, spec: &VmSpec) -> u64 {
        let shared = VmSpec { user_data: Vec::new(), tags: BTreeMap::new(), ..spec.clone() };
        digest((self.session.principal(), shared.encode_to_vec()))
    }
}
