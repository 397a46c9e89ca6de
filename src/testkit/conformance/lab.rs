//! What one case works with: a cluster, an access key, and the mock cloud as that key sees it.

use std::{iter::repeat_with, time::Duration};

use humantime::format_duration;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tonic::transport::Channel;

use super::{
    Outcome, Timing,
    expect::{Answer, Verdict, failed, present},
};
use crate::{
    testkit::mock::{self, Call, Control, Fault, Resource, Seed, Settings, VmChange, ready},
    v1::{
        choice_service_client::ChoiceServiceClient, credentials::Source,
        diagnosis_service_client::DiagnosisServiceClient,
        driver_service_client::DriverServiceClient, *,
    },
};

/// The deadline of a call. It is long, so that only a driver that is stuck reaches it.
pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// Longer than any case runs. A state that lasts this long ends only when the case ends it.
pub(super) const LONG: Duration = Duration::from_hours(24);
/// The name of the VM in a case that has only one.
pub(super) const NAME: &str = "worker";

pub(super) struct Lab {
    pub cloud: Control,
    pub cluster: String,
    pub key_id: String,
    /// A driver paces by account, so each case has its own and waits behind no other's launches.
    pub account: String,
    pub timing: Timing,
    channel: Channel,
    /// The resources to remove when the case ends.
    resources: Mutex<Vec<String>>,
    seeded: Mutex<Vec<String>>,
}

fn random(alphabet: &str, len: usize) -> String {
    repeat_with(|| fastrand::choice(alphabet.as_bytes()))
        .flatten()
        .take(len)
        .map(|&it| char::from(it))
        .collect()
}

/// A well-formed id that nothing has, such as `ami-0…`.
pub(super) fn fresh_id(prefix: &str) -> String {
    format!("{prefix}-0{}", random("0123456789abcdef", 16))
}

fn fresh_key_id() -> String {
    format!("AKIA{}", random("ABCDEFGHIJKLMNOPQRSTUVWXYZ234567", 16))
}

pub(super) fn access_key(id: &str, secret: &str) -> Credentials {
    let key = AccessKey { id: id.into(), secret: secret.into(), ..AccessKey::default() };
    Credentials { source: Some(Source::AccessKey(key)), assume_roles: Vec::new() }
}

impl Lab {
    pub fn new(channel: Channel, control: &Control, timing: Timing) -> Self {
        let key_id = fresh_key_id();
        Self {
            cloud: control.for_caller(&key_id),
            cluster: fresh_id("conformance"),
            key_id,
            account: random("0123456789", 12),
            timing,
            channel,
            resources: Mutex::default(),
            seeded: Mutex::default(),
        }
    }

    pub async fn open(&self, failure_binds_token: bool) -> Verdict {
        self.add(self.key(&self.key_id)).await?;
        let (start_time, end_time) = (Duration::ZERO, Duration::ZERO);
        let settings =
            Settings { start_time, end_time, failure_binds_token, ..Settings::default() };
        self.configure(|it| *it = settings).await
    }

    fn key(&self, id: &str) -> Resource {
        Resource::Key(mock::Key { account: self.account.clone(), ..mock::Key::new(id) })
    }

    /// Tidies up as far as it can. What stays behind harms no other case.
    pub async fn close(&self) {
        let launched = self.cloud.vms_of(&self.cluster).await.unwrap_or_default();
        let mut ids = self.seeded.lock().clone();
        ids.extend(launched.into_iter().map(|vm| vm.id));
        ids.sort();
        ids.dedup();
        for id in ids {
            let _ = self.cloud.change_vm(&id, VmChange::Forget).await;
        }
        let _ = self.cloud.clear_capacity().await;
        let resources = self.resources.lock().clone();
        for id in resources {
            let _ = self.cloud.for_caller(&id).clear_faults().await;
            let _ = self.cloud.remove(&id).await;
        }
    }

    pub fn driver(&self) -> DriverServiceClient<Channel> {
        DriverServiceClient::new(self.channel.clone())
    }

    pub fn choices(&self) -> ChoiceServiceClient<Channel> {
        ChoiceServiceClient::new(self.channel.clone())
    }

    pub fn diagnosis(&self) -> DiagnosisServiceClient<Channel> {
        DiagnosisServiceClient::new(self.channel.clone())
    }

    // Requests that succeed as they are.

    pub fn scope(&self) -> Scope {
        self.scope_as(access_key(&self.key_id, ready::SECRET))
    }

    pub fn scope_as(&self, credentials: Credentials) -> Scope {
        let (region, cluster) = (ready::REGION.into(), self.cluster.clone());
        Scope { region, cluster, credentials: Some(credentials), ..Scope::default() }
    }

    pub fn scope_with_wrong_secret(&self) -> Scope {
        self.scope_as(access_key(&self.key_id, "not-the-secret"))
    }

    pub fn create_request(&self) -> CreateVmRequest {
        self.create_with(|_| {})
    }

    pub fn create_with(&self, change: impl FnOnce(&mut VmSpec)) -> CreateVmRequest {
        let mut spec = ready::spec();
        change(&mut spec);
        let (scope, name) = (Some(self.scope()), NAME.into());
        CreateVmRequest { scope, name, spec: Some(spec), ..CreateVmRequest::default() }
    }

    pub fn get_request(&self) -> GetVmRequest {
        GetVmRequest { scope: Some(self.scope()), name: NAME.into(), ..GetVmRequest::default() }
    }

    pub fn get_by_id(&self, id: &str) -> GetVmRequest {
        GetVmRequest { name: String::new(), provider_id: id.into(), ..self.get_request() }
    }

    pub fn list_request(&self) -> ListVmsRequest {
        ListVmsRequest { scope: Some(self.scope()), ..ListVmsRequest::default() }
    }

    pub fn delete_request(&self) -> DeleteVmRequest {
        let scope = Some(self.scope());
        DeleteVmRequest { scope, name: NAME.into(), ..DeleteVmRequest::default() }
    }

    pub fn delete_by_id(&self, id: &str) -> DeleteVmRequest {
        DeleteVmRequest { name: String::new(), provider_id: id.into(), ..self.delete_request() }
    }

    // Calls that most cases make.

    pub async fn created(&self, request: CreateVmRequest) -> Verdict<Vm> {
        present("a VM in the reply to CreateVm", self.create(request).await?.vm)
    }

    pub async fn launch(&self) -> Verdict<Vm> {
        self.created(self.create_request()).await
    }

    pub async fn got(&self, request: GetVmRequest) -> Verdict<Vm> {
        present("a VM in the reply to GetVm", self.get(request).await?.vm)
    }

    /// The instance ids on all pages, sorted.
    pub async fn listed(&self, request: ListVmsRequest) -> Answer<Vec<String>> {
        let vms = self.pages(request).await?.into_iter().flatten();
        let mut ids: Vec<_> = vms.map(|vm| vm.instance_id).collect();
        ids.sort();
        Ok(ids)
    }

    /// Repeats a call while it is TRANSIENT, as a controller would.
    pub async fn retry_transient<T, F>(&self, call: impl Fn() -> F) -> Answer<T>
    where
        F: Future<Output = Answer<T>>,
    {
        let began = Instant::now();
        loop {
            let answer = call().await;
            let error = answer.as_ref().err().and_then(|refused| refused.error());
            if error.is_none_or(|it| it.code() != ErrorCode::Transient)
                || began.elapsed() > CALL_TIMEOUT
            {
                return answer;
            }
            sleep(Duration::from_millis(250)).await;
        }
    }

    // The cloud.

    pub async fn configure(&self, change: impl FnOnce(&mut Settings)) -> Verdict {
        self.cloud.configure(change).await?;
        Ok(())
    }

    pub async fn inject(&self, fault: Fault) -> Verdict {
        Ok(self.cloud.inject(fault.caller(&self.key_id)).await?)
    }

    pub async fn add(&self, resource: Resource) -> Verdict {
        self.resources.lock().extend([resource.id().to_owned()]);
        Ok(self.cloud.add(resource).await?)
    }

    /// Adds a second access key, which no fault or setting of the case applies to.
    pub async fn other_key(&self) -> Verdict<String> {
        let id = fresh_key_id();
        self.add(self.key(&id)).await.map(|()| id)
    }

    /// A seed for VMs in the case's cluster, as if another vmdriver had launched them.
    pub fn seed_of(&self, count: usize, name: &str) -> Seed {
        Seed {
            count,
            name: name.into(),
            cluster: self.cluster.clone(),
            by_driver: true,
            ..Seed::default()
        }
    }

    /// The new VMs' ids, sorted.
    pub async fn seed(&self, seed: Seed) -> Verdict<Vec<String>> {
        let mut ids = self.cloud.seed(seed).await?;
        self.seeded.lock().extend(ids.clone());
        ids.sort();
        Ok(ids)
    }

    pub async fn seed_one(&self, seed: Seed) -> Verdict<String> {
        present("the mock cloud to add a VM", self.seed(seed).await?.pop())
    }

    pub async fn change(&self, id: &str, change: VmChange) -> Verdict {
        Ok(self.cloud.change_vm(id, change).await?)
    }

    /// Checks that the cluster has had `launched` VMs, of which `live` are live, and returns them.
    pub async fn count_vms(&self, launched: usize, live: usize) -> Verdict<Vec<mock::Vm>> {
        let vms = self.cloud.vms_of(&self.cluster).await?;
        let truth = (vms.len(), vms.iter().filter(|vm| vm.state.is_live()).count());
        if truth == (launched, live) {
            return Ok(vms);
        }
        let tally = |(launched, live)| format!("{launched} launched, {live} of them live");
        Err(failed(tally((launched, live)), tally(truth)))
    }

    /// The cluster's one VM, which is live.
    pub async fn only_vm(&self) -> Verdict<mock::Vm> {
        present("a VM", self.count_vms(1, 1).await?.pop())
    }

    /// The case's calls whose action starts with `action`.
    pub async fn calls(&self, action: &str) -> Verdict<Vec<Call>> {
        let mut calls = self.cloud.calls().await?;
        calls.retain(|call| call.action.starts_with(action));
        Ok(calls)
    }

    /// Skips the case unless the run allows it to wait for `time`.
    pub fn may_wait(&self, time: Duration) -> Verdict {
        if time <= self.timing.max_wait {
            return Ok(());
        }
        let time = format_duration(time);
        Err(Outcome::Skipped(format!("it waits {time}, which is more than --max-wait")))
    }

    /// Waits until the cloud has launched a VM in the cluster.
    pub async fn until_launched(&self) -> Verdict {
        let began = Instant::now();
        while self.cloud.vms_of(&self.cluster).await?.is_empty() {
            if began.elapsed() > CALL_TIMEOUT {
                return Err(failed("a launch", "none"));
            }
            sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }
}
