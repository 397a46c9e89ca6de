//! Launches one VM and then a batch of two, and tests on them what docs/design.md assumes of EC2.
//!
//! The launches go straight to EC2. The driver's own create would look the VM up first, and so never
//! show what EC2 does with a repeated client token.

mod batch;
mod clean_up;
mod launcher;
mod prefixes;
mod reads;
mod tokens;

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{CLUSTER, Plan, access, call_deadline, report::Report};
use crate::{
    ControllerReason, Error, Reason,
    driver::{Driver, denial::may_be_about_hidden_vm},
    ec2::{Action, Ec2, Instance, LaunchAnswer},
    v1::{CreateVmRequest, Scope, VmSpec, VmState},
};
pub(super) use clean_up::CleanUp;
use launcher::Launcher;

const CLUSTER_TAG: &str = "kubernetes.io/cluster/vmdriver-doctor";
/// Four fifths of the driver's default visibility window.
const MUST_SHOW_WITHIN: Duration = Duration::from_secs(240);
/// How long a VM may take to start or to terminate.
const STATE_CHANGE_TIMEOUT: Duration = Duration::from_secs(600);
const POLL_PERIOD: Duration = Duration::from_secs(1);

const ONE_VM_FOR_A_TOKEN: &str = "a token launches one VM";
const TOKEN_REMEMBERED: &str = "a spent token is remembered";

/// Each step returns `None` if the trial cannot go on, having reported why unless it was stopped.
struct Trial<'a> {
    driver: &'a Driver,
    plan: &'a Plan,
    scope: Scope,
    ec2: &'a Arc<Ec2>,
    launcher: Launcher<'a>,
    spec: VmSpec,
    name: String,
    report: &'a Report<'a>,
    stop: &'a CancellationToken,
}

pub(super) async fn run(
    driver: &Driver,
    plan: &Plan,
    mut spec: VmSpec,
    report: &Report<'_>,
    clean_up: &CleanUp,
    stop: &CancellationToken,
) -> Option<()> {
    // A policy may require the scope's tags, which the driver puts on every VM that it launches.
    for (key, value) in &plan.scope.tags {
        spec.tags.entry(key.clone()).or_insert_with(|| value.clone());
    }
    let spec = report.ok_or_report("launch", isolate(spec))?;
    let scope = Scope { cluster: CLUSTER.to_owned(), tags: [].into(), ..plan.scope.clone() };
    let (ec2, region) = report.ok_or_report("launch", driver.ec2(&scope))?;
    let image = stop.run_until_cancelled(ec2.image(&spec.image, call_deadline())).await?;
    let image = report.ok_or_report("launch", image)?;

    let name = format!("doctor-{:016x}", fastrand::u64(..));
    let launcher = Launcher { ec2: &ec2, image, clean_up, stop };
    let trial = Trial { driver, plan, scope, ec2: &ec2, launcher, spec, name, report, stop };
    clean_up.set_region(region);
    let finished = Box::pin(trial.test_assumptions()).await;
    clean_up.terminate_all(&ec2, report).await;
    finished
}

/// Removes from the spec whatever would tie its VM to a real cluster, or leave something behind.
fn isolate(mut spec: VmSpec) -> Result<VmSpec, Error> {
    if let Some(index) = spec.network_interfaces.iter().position(|it| !it.id.is_empty()) {
        let field = format!("spec.network_interfaces[{index}].id");
        return Err(Error::invalid(field, "a trial does not take an existing interface"));
    }
    spec.user_data.clear();
    spec.tags.retain(|key, _| key != "Name" && !key.starts_with("kubernetes.io/cluster/"));
    let volumes = spec.block_devices.iter_mut().map(|it| &mut it.delete_on_termination);
    let interfaces = spec.network_interfaces.iter_mut().map(|it| &mut it.delete_on_termination);
    volumes.chain(interfaces).flatten().for_each(|ends_with_vm| *ends_with_vm = true);
    Ok(spec)
}

impl Trial<'_> {
    async fn test_assumptions(&self) -> Option<()> {
        let refusal = self.launch_into_no_subnet().await?;
        let (vm, launched) = self.launch().await?;
        self.repeat_the_launch(&vm).await?;
        self.watch_it_appear(&vm, launched).await?;
        self.look_for_refused_vm(&refusal).await?;
        let prefixes = self.let_the_driver_finish(&vm, launched).await?;
        self.test_prefixes(&vm, &prefixes).await?;
        self.terminate(&vm, launched).await?;
        self.repeat_the_spent_token().await?;
        Box::pin(self.test_batch()).await
    }

    fn broken(&self, assumption: &str, found: String) {
        let error = ControllerReason::AssumptionBroken.error(found);
        self.report.failed(assumption, &error);
    }

    /// Waits for a step that launches nothing, and so can be given up at any moment.
    async fn step<T>(
        &self,
        subject: &str,
        step: impl Future<Output = Result<T, Error>>,
    ) -> Option<T> {
        self.report.ok_or_report(subject, self.stop.run_until_cancelled(Box::pin(step)).await?)
    }

    /// Polls the VM by its id until it is as `wanted`. Returns `None` if `deadline` passes first.
    async fn until(
        &self,
        vm: &Instance,
        deadline: Instant,
        wanted: impl Fn(&Instance) -> bool,
    ) -> Result<Option<Instance>, Error> {
        poll(deadline, async || Ok(self.ec2.by_id(vm.id(), call_deadline()).await?.filter(&wanted)))
            .await
    }

    /// Launches the trial's VM. Returns it, and when the launch was sent.
    async fn launch(&self) -> Option<(Instance, Instant)> {
        let sent = Instant::now();
        let vm = match self.launcher.send(&self.name, &self.spec).await? {
            LaunchAnswer::Live(vm) => Ok(vm),
            LaunchAnswer::Dead(Some(vm)) => Err(vm.why_not_running()),
            LaunchAnswer::Refused(error) if error.is(Reason::AccessDenied) => Err(error
                .with_remedy(format!(
                    "Add --cluster {CLUSTER} to `vmdriver iam-policy`, for the trial's VM."
                ))),
            LaunchAnswer::Refused(error) | LaunchAnswer::Unknown(error) => Err(error),
            LaunchAnswer::Dead(None) | LaunchAnswer::Mismatch => {
                self.broken(ONE_VM_FOR_A_TOKEN, "EC2 took a new token for a used one".into());
                return None;
            }
        };
        let vm = self.report.ok_or_report("launch", vm)?;
        let (id, instance_type) = (vm.id(), &vm.vm.instance_type);
        self.report.passed("launch", &format!("{id} ({instance_type}), in the cluster {CLUSTER}"));
        self.compare_dates(&vm, sent);
        Some((vm, sent))
    }

    /// Waits for the VM to run, does the steps that follow a launch, and returns its IPv6 prefixes.
    async fn let_the_driver_finish(&self, vm: &Instance, launched: Instant) -> Option<Vec<String>> {
        let request = CreateVmRequest {
            scope: Some(self.scope.clone()),
            name: self.name.clone(),
            spec: Some(self.spec.clone()),
            provider_id: vm.vm.provider_id.clone(),
            // The driver did not send the launch, and would otherwise call a hidden VM gone.
            last_create_time: Some(self.driver.ec2_time_at(launched).into()),
            wait: true,
            ..CreateVmRequest::default()
        };
        let deadline = Instant::now() + STATE_CHANGE_TIMEOUT;
        let create = retry_while_hidden(launched, async || {
            self.driver.create(request.clone(), deadline).await
        });
        let running = self.step("start", create).await?.vm.unwrap_or_default();
        self.report.passed("start", "the VM runs, and is as the spec asks");
        for action in [
            Action::GetConsoleOutput,
            Action::ModifyNetworkInterfaceAttribute,
            Action::CreateTags,
            Action::DeleteTags,
        ] {
            if access::is_used(action, self.plan) {
                let probe = async || self.ec2.probe(action, Some(vm), call_deadline()).await;
                let probe =
                    self.stop.run_until_cancelled(Box::pin(retry_while_hidden(launched, probe)));
                access::report_permission(action, probe.await?, self.plan, self.report);
            }
        }
        Some(running.ipv6_prefixes)
    }

    async fn terminate(&self, vm: &Instance, launched: Instant) -> Option<()> {
        const PERMISSION: &str = "ec2:TerminateInstances";
        let terminate = async || self.ec2.terminate(vm.id(), call_deadline()).await;
        self.step(PERMISSION, retry_while_hidden(launched, terminate)).await?;
        self.launcher.clean_up.ended(vm.id());
        self.report.passed(PERMISSION, "allowed");
        let is_terminated = |it: &Instance| it.vm.state() == VmState::Terminated;
        let terminated = self.until(vm, Instant::now() + STATE_CHANGE_TIMEOUT, is_terminated);
        let terminated = self.step(TOKEN_REMEMBERED, terminated).await?;
        if terminated.is_none() {
            self.report.unchecked(TOKEN_REMEMBERED, "EC2 did not show the VM as terminated");
        }
        terminated.map(drop)
    }
}

/// Repeats a call that misses the new VM. One part of EC2 can show it while another does not yet.
async fn retry_while_hidden<T>(
    launched: Instant,
    call: impl AsyncFn() -> Result<T, Error>,
) -> Result<T, Error> {
    let missed_it = |error: &Error| {
        error.is(Reason::VmNotVisible)
            || may_be_about_hidden_vm(error)
            || error.cloud().is_some_and(|said| said.code.ends_with("ID.NotFound"))
    };
    loop {
        match Box::pin(call()).await {
            Err(error) if missed_it(&error) && launched.elapsed() < MUST_SHOW_WITHIN => {
                sleep(POLL_PERIOD).await;
            }
            answer => return answer,
        }
    }
}

/// Repeats `look` until it finds something, or `deadline` has passed.
async fn poll<T>(
    deadline: Instant,
    look: impl AsyncFn() -> Result<Option<T>, Error>,
) -> Result<Option<T>, Error> {
    loop {
        let found = look().await?;
        if found.is_some() || Instant::now() >= deadline {
            return Ok(found);
        }
        sleep(POLL_PERIOD).await;
    }
}
