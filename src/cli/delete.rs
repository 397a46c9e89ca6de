//! `vmdriver delete`

use super::{
    attempts::Attempts,
    output::Output,
    recent_creates::RecentCreates,
    render,
    several::{self, Outcome},
    target::{Connection, Limit, ScopeFlags, Which, name_or_id, not_empty, place},
};
use crate::{
    Error, Reason,
    v1::{DeleteVmRequest, DeleteVmResponse, GetVmRequest, Vm},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    /// More VMs to delete, each by its name or id
    #[arg(value_name = "MORE", value_parser = not_empty, conflicts_with = "provider_id")]
    more: Vec<String>,
    /// Wait until each VM is terminated
    #[arg(short, long)]
    wait: bool,
    /// Delete the VM even if no vmdriver launched it, as with a node group's VM
    #[arg(long)]
    allow_foreign: bool,
    #[command(flatten)]
    limit: Limit,
    #[command(flatten)]
    scope: ScopeFlags,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args, output: &Output) -> Result<(), Error> {
    let scope = args.scope.scope()?;
    let attempts = Attempts::new(args.connection.client()?, args.limit.for_changing(), output);
    let recent = RecentCreates::load();
    let deletion_of = |(name, provider_id): (String, String)| Deletion {
        request: DeleteVmRequest {
            scope: Some(scope.clone()),
            last_create_time: recent.of(&scope.cluster, &name).latest(args.which.last_create_time),
            name,
            provider_id,
            allow_foreign: args.allow_foreign,
            ..Default::default()
        },
        waits: args.wait,
        attempts: attempts.clone(),
        report: String::new(),
    };
    if args.more.is_empty() {
        let mut deletion = deletion_of(args.which.name_and_id());
        let left = deletion.run(|doing| output.progress(doing)).await?;
        output.answer("DeleteVmResponse", &left, || deletion.report);
        return Ok(());
    }

    let vms = [args.which.as_typed()].into_iter().chain(args.more.iter().cloned()).collect();
    let mut jobs = Vec::new();
    for name in several::distinct(vms, output) {
        let deletion = deletion_of(name_or_id(name.clone()));
        jobs.push((deletion, Outcome { name, result: Ok(DeleteVmResponse::default()) }));
    }
    several::run_all(&mut jobs, "deleting", output, async |(deletion, outcome)| {
        outcome.result = deletion.run(|_| {}).await;
    })
    .await;
    let (reports, outcomes): (String, Vec<_>) =
        jobs.into_iter().map(|(deletion, outcome)| (deletion.report, outcome)).unzip();
    several::report("DeleteVmResponse", &outcomes, output, || reports);
    Ok(())
}

struct Deletion<'a> {
    request: DeleteVmRequest,
    waits: bool,
    attempts: Attempts<'a>,
    /// What was done, as safe lines for people. Empty unless it succeeded.
    report: String,
}

impl Deletion<'_> {
    /// Returns the VMs that are still on their way out.
    async fn run(&mut self, progress: impl Fn(&str)) -> Result<DeleteVmResponse, Error> {
        let Self { request, waits, attempts, report } = self;
        let request = &*request;
        attempts.check_time_left()?;
        let is_by_id = !request.provider_id.is_empty();
        let subject = if is_by_id { &request.provider_id } else { &request.name };
        progress(&format!("deleting {subject}"));
        if is_by_id && !request.allow_foreign {
            check_not_foreign(request, attempts).await?;
        }
        let terminating =
            attempts.repeat(async |client| client.delete_vm(request.clone()).await).await?;
        if *waits {
            attempts.record_change();
            for vm in &terminating.vms {
                progress(&format!("waiting for {} to terminate", render::title(vm)));
                until_terminated(vm, request, attempts).await?;
            }
        }

        let state = if *waits { "terminated" } else { "terminating" };
        let mut lines: Vec<_> =
            terminating.vms.iter().map(|vm| format!("{} is {state}.", render::title(vm))).collect();
        if lines.is_empty() {
            let place = request.scope.as_ref().map(place).unwrap_or_default();
            lines.push(format!("Nothing to delete: no live VM {subject} in {place}."));
        }
        *report = lines.iter().map(|line| render::safe(line) + "\n").collect();
        Ok(if *waits { DeleteVmResponse::default() } else { terminating })
    }
}

/// Asks by id alone: the name is free now, and a new VM may already have it.
async fn until_terminated(
    vm: &Vm,
    delete: &DeleteVmRequest,
    attempts: &mut Attempts<'_>,
) -> Result<(), Error> {
    let request = DeleteVmRequest {
        scope: delete.scope.clone(),
        provider_id: vm.provider_id.clone(),
        wait: true,
        ..DeleteVmRequest::default()
    };
    attempts.repeat(async |client| client.delete_vm(request.clone()).await).await.map(drop)
}

/// The driver trusts a caller that has a VM's id. But a person may have copied it from the wrong row.
async fn check_not_foreign(
    delete: &DeleteVmRequest,
    attempts: &mut Attempts<'_>,
) -> Result<(), Error> {
    let DeleteVmRequest { scope, name, provider_id, last_create_time, .. } = delete.clone();
    let request = GetVmRequest {
        scope,
        name,
        provider_id,
        last_create_time,
        allow_foreign: true,
        ..Default::default()
    };
    let vm = match attempts.repeat(async |client| client.get_vm(request.clone()).await).await {
        Ok(found) => found.vm.unwrap_or_default(),
        Err(error) if error.is(Reason::VmNotFound) => return Ok(()),
        Err(error) => return Err(error),
    };
    if vm.foreign && vm.state().is_live() {
        let message = format!("no vmdriver launched {}", render::title(&vm));
        return Err(Error::new(Reason::VmNotOwned, message)
            .with_field("provider_id")
            .with_remedy("If you do mean this VM, add --allow-foreign."));
    }
    Ok(())
}
