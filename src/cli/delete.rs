//! `vmdriver delete`

use super::{
    attempts::Attempts,
    output::Output,
    render,
    target::{Connection, Limit, ScopeFlags, Which, place},
};
use crate::{
    Error, Reason,
    v1::{DeleteVmRequest, DeleteVmResponse, GetVmRequest},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    /// Wait until the VM is terminated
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
    let (name, provider_id) = args.which.name_and_id();
    let scope = args.scope.scope()?;
    let subject = if provider_id.is_empty() { &name } else { &provider_id };
    let none = format!("Nothing to delete: no live VM {subject} in {}.", place(&scope));
    output.progress(&format!("deleting {subject}"));
    let last_create_time = args.which.last_create_time;
    let request = DeleteVmRequest {
        scope: Some(scope),
        name,
        provider_id,
        last_create_time,
        allow_foreign: args.allow_foreign,
        ..Default::default()
    };

    let mut attempts = Attempts::new(args.connection.client()?, args.limit.for_changing(), output);
    if !request.provider_id.is_empty() && !args.allow_foreign {
        check_not_foreign(&request, &mut attempts).await?;
    }
    let terminating =
        attempts.repeat(async |client| client.delete_vm(request.clone()).await).await?;
    let mut left = terminating.clone();
    if args.wait {
        attempts.record_change();
        left = DeleteVmResponse::default();
        for vm in &terminating.vms {
            output.progress(&format!("waiting for {} to terminate", render::title(vm)));
            // By id alone: the name is free now, and a new VM may already have it.
            let request = DeleteVmRequest {
                scope: request.scope.clone(),
                provider_id: vm.provider_id.clone(),
                wait: true,
                ..DeleteVmRequest::default()
            };
            attempts.repeat(async |client| client.delete_vm(request.clone()).await).await?;
        }
    }

    let state = if args.wait { "terminated" } else { "terminating" };
    let mut lines: Vec<_> =
        terminating.vms.iter().map(|vm| format!("{} is {state}.", render::title(vm))).collect();
    if lines.is_empty() {
        lines.push(none);
    }
    output.answer("DeleteVmResponse", &left, || {
        lines.iter().map(|line| render::safe(line) + "\n").collect()
    });
    Ok(())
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
