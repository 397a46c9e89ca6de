//! The checks that change nothing: credentials, account, region, clock, permissions and the spec.

use futures::future::join_all;

use super::{Plan, call_deadline, report::Report};
use crate::{
    ControllerReason, Error, Reason,
    driver::{Driver, HASH_TAG, choices, origin},
    ec2::{Action, Ec2, Feature, Instance, MAX_PAGE, Probe, Query},
    v1::{Choices, ErrorCode, ResolveSpecRequest, Scope, ValidateVmRequest, VmSpec},
};

/// The driver's log mentions a clock from this many seconds of skew.
const NOTABLE_SKEW: u64 = 5;
/// STS and SSM may refuse a signature from five minutes of skew.
const DANGEROUS_SKEW: u64 = 240;

/// Returns the plan's spec with its first choice filled in, if the checks got that far.
pub(super) async fn check(driver: &Driver, plan: &Plan, report: &Report<'_>) -> Option<VmSpec> {
    let ec2 = driver.ec2(&plan.scope).map_err(|error| match error.field() {
        "scope.region" => error.with_remedy("Name a region with --region, or in AWS_REGION."),
        _ => error,
    });
    let (ec2, region) = report.ok_or_report("settings", ec2)?;
    identity(&ec2, plan.account.as_deref(), report).await?;
    let vms = reach_ec2(&ec2, &region, &plan.scope.cluster, report).await?;
    clock(driver.clock_skew(), report);
    permissions(&ec2, plan, vms.example.as_ref(), report).await;
    warn_of_untagged(&vms.untagged, report);

    let (spec, choices) = plan.spec.as_ref()?;
    let spec = first_choice(driver, &plan.scope, spec, choices, report).await?;
    validate(driver, plan.scope.clone(), spec.clone(), report).await?;
    Some(spec)
}

/// Checks whose the credentials are. Returns `None` if no later check would make sense.
async fn identity(ec2: &Ec2, expected: Option<&str>, report: &Report<'_>) -> Option<()> {
    let caller = match ec2.session.caller(call_deadline()).await {
        // The driver works without STS, and a private network may have no route to it.
        Err(error) if error.code() == ErrorCode::Transient && expected.is_none() => {
            let why = format!("STS did not say whose they are: {}", error.message());
            report.unchecked("credentials", &why);
            return Some(());
        }
        answer => report.ok_or_report("credentials", answer)?,
    };
    report.passed("credentials", &caller.arn);
    if let Some(expected) = expected.filter(|expected| *expected != caller.account) {
        let message = format!("the credentials are in {}, not in {expected}", caller.account);
        let error = ControllerReason::WrongAccount.error(message);
        report.failed("account", &error);
        return None;
    }
    report.passed("account", &caller.account);
    Some(())
}

/// The cluster's VMs, or `None` if EC2 cannot be used in the region.
async fn reach_ec2(ec2: &Ec2, region: &str, cluster: &str, report: &Report<'_>) -> Option<OwnVms> {
    let query = Query::tagged(&format!("kubernetes.io/cluster/{cluster}")).not_terminated();
    let vms = match own_vms(ec2, &query).await {
        // A denial shows that EC2 answers. The check of that permission reports it.
        Err(error) if error.is(Reason::AccessDenied) => OwnVms::default(),
        answer => report.ok_or_report("region", answer)?,
    };
    report.passed("region", &format!("EC2 answers in {region}"));
    Some(vms)
}

/// The cluster's live VMs that a vmdriver launched. The policy is meant to deny actions on foreign
/// ones, so a dry run on one of those would prove nothing.
#[derive(Default)]
struct OwnVms {
    /// One that the policy should cover.
    example: Option<Instance>,
    /// The ids of those that lack the tag by which the policy recognises them.
    untagged: Vec<String>,
}

async fn own_vms(ec2: &Ec2, query: &Query) -> Result<OwnVms, Error> {
    const MAX_PAGES: usize = 20;
    let mut vms = OwnVms::default();
    let mut token = None;
    for _ in 0..MAX_PAGES {
        let page = ec2.page(query, MAX_PAGE, token.as_deref(), call_deadline()).await?;
        for vm in page.instances.into_iter().filter(|vm| vm.is_live() && !origin::is_foreign(vm)) {
            if origin::is_known_to_iam(&vm.vm.tags) {
                vms.example.get_or_insert(vm);
            } else {
                vms.untagged.push(vm.vm.instance_id);
            }
        }
        token = page.next;
        if token.is_none() {
            break;
        }
    }
    Ok(vms)
}

fn warn_of_untagged(ids: &[String], report: &Report) {
    if let Some(first) = ids.first() {
        let found = format!(
            "{} of vmdriver's VMs, such as {first}, had too many tags to also get {HASH_TAG}; the policy lets the driver terminate them only if it was made with --allow-foreign",
            ids.len()
        );
        report.warning("VMs with many tags", &found);
    }
}

fn clock(seconds_ahead: Option<i64>, report: &Report) {
    let Some(seconds_ahead) = seconds_ahead else {
        return report.unchecked("clock", "no reply of EC2 has shown its time");
    };
    let direction = if seconds_ahead > 0 { "ahead of" } else { "behind" };
    let skew = seconds_ahead.unsigned_abs();
    let found = format!("this host is {skew} s {direction} EC2");
    match skew {
        ..NOTABLE_SKEW => report.passed("clock", "this host agrees with EC2"),
        NOTABLE_SKEW..DANGEROUS_SKEW => {
            report.warning(
                "clock",
                &format!("{found}; the driver copes, but check its time service"),
            );
        }
        _ => report.failed("clock", &Error::new(Reason::ClockSkew, found)),
    }
}

pub(super) fn is_used(action: Action, plan: &Plan) -> bool {
    action.features().iter().any(|it| *it == Feature::Always || plan.features.contains(it))
}

async fn permissions(ec2: &Ec2, plan: &Plan, vm: Option<&Instance>, report: &Report<'_>) {
    let actions = Action::ALL.iter().copied().filter(|&action| is_used(action, plan));
    let probes = actions.map(async |action| (action, ec2.probe(action, vm, call_deadline()).await));
    for (action, probe) in join_all(probes).await {
        // The check of the spec covers the permissions for a launch.
        if !(matches!(probe, Ok(Probe::NeedsSpec)) && plan.spec.is_some()) {
            report_permission(action, probe, plan, report);
        }
    }
}

pub(super) fn report_permission(
    action: Action,
    probe: Result<Probe, Error>,
    plan: &Plan,
    report: &Report,
) {
    let Some(&permission) = action.rights().first() else { return };
    let left_to_the_trial = |why| {
        if plan.launch {
            report.put_off(permission, why)
        } else {
            report.unchecked(permission, why)
        }
    };
    match probe {
        Ok(Probe::Allowed) => report.passed(permission, "allowed"),
        Ok(Probe::NeedsVm) => left_to_the_trial("the cluster has no VM of vmdriver's to ask about"),
        Ok(Probe::NeedsSpec) => {
            report.unchecked(permission, "this needs a spec; give one with --file")
        }
        Ok(Probe::Impossible) => left_to_the_trial("only a real use can show it"),
        Ok(Probe::Needless) => {}
        Err(error) if error.is(Reason::AccessDenied) => {
            let mut remedy = "Grant it as `vmdriver iam-policy` does.".to_owned();
            if !action.features().contains(&Feature::Always) {
                remedy +=
                    " If you do not use the features that need it, name yours with --features.";
            }
            report.failed(permission, &error.with_remedy(remedy));
        }
        Err(error) => report.failed(permission, &error),
    }
}

async fn first_choice(
    driver: &Driver,
    scope: &Scope,
    spec: &VmSpec,
    choices: &Choices,
    report: &Report<'_>,
) -> Option<VmSpec> {
    if *choices == Choices::default() {
        return Some(spec.clone());
    }
    let (scope, choices) = (Some(scope.clone()), Some(choices.clone()));
    let request =
        ResolveSpecRequest { scope, spec: Some(spec.clone()), choices, ..Default::default() };
    let resolved =
        report.ok_or_report("choices", driver.resolve(request, call_deadline()).await)?;
    for cause in &resolved.left_out {
        report.warning("choices", &format!("left out: {}", cause.message));
    }
    let found = resolved.candidates;
    let first = found.first().and_then(|it| it.choice.clone()).unwrap_or_default();
    let filled = report.ok_or_report("choices", choices::fill(spec, &first))?;
    let (count, instance_type, zone) = (found.len(), &first.instance_type, &first.zone);
    report.passed("choices", &format!("{count} to try; the first is {instance_type} in {zone}"));
    Some(filled)
}

/// `None` if the spec has a problem, or if an outage kept it from being checked.
async fn validate(driver: &Driver, scope: Scope, spec: VmSpec, report: &Report<'_>) -> Option<()> {
    let subject = "spec";
    // A spec's own Name tag has to agree with the VM's name.
    let name = spec.tags.get("Name").filter(|it| !it.is_empty()).cloned();
    let name = name.unwrap_or_else(|| super::CLUSTER.to_owned());
    let request = ValidateVmRequest { scope: Some(scope), name, spec: Some(spec) };
    let found = report.ok_or_report(subject, driver.validate(request, call_deadline()).await)?;
    let (outages, unchecked): (Vec<_>, Vec<_>) =
        found.unchecked.into_iter().partition(|it| it.code() == ErrorCode::Transient);
    let failures: Vec<_> = found.problems.into_iter().chain(outages).map(Error::from).collect();
    failures.iter().for_each(|failure| report.failed(subject, failure));
    if failures.is_empty() {
        report.passed(subject, "a dry run of its launch found no problem");
    }
    found.warnings.iter().for_each(|warning| report.warning(subject, &warning.message));
    unchecked.iter().for_each(|check| report.unchecked(subject, &check.message));
    failures.is_empty().then_some(())
}
