//! `vmdriver list`

use super::{
    attempts::Attempts,
    output::Output,
    render,
    target::{Connection, Limit, ScopeFlags, place},
};
use crate::{
    Error,
    v1::{ListVmsRequest, ListVmsResponse, Vm},
};

#[derive(clap::Args)]
pub struct Args {
    /// Also the terminated VMs that EC2 still shows
    #[arg(short, long)]
    all: bool,
    #[command(flatten)]
    limit: Limit,
    #[command(flatten)]
    scope: ScopeFlags,
    #[command(flatten)]
    connection: Connection,
}

/// Prints nothing until it has every page: half a list would pass for the whole.
pub async fn run(args: Args, output: &Output) -> Result<(), Error> {
    let scope = args.scope.scope()?;
    let none = format!("no VMs in {}", place(&scope));
    let mut request =
        ListVmsRequest { scope: Some(scope), include_terminated: args.all, ..Default::default() };
    let mut attempts = Attempts::new(args.connection.client()?, args.limit.for_reading(), output);
    let mut all = ListVmsResponse::default();
    loop {
        output.progress(&format!("listing: {} VMs so far", all.vms.len()));
        let page = attempts.repeat(async |client| client.list_vms(request.clone()).await).await?;
        all.vms.extend(page.vms);
        if page.next_page_token.is_empty() {
            break;
        }
        request.page_token = page.next_page_token;
    }
    all.vms.sort_by(|a, b| (&a.name, &a.instance_id).cmp(&(&b.name, &b.instance_id)));
    output.answer("ListVmsResponse", &all, || {
        if all.vms.is_empty() {
            output.note(&none);
            return String::new();
        }
        render::table(&all.vms)
    });
    warn_of_shared_names(&all.vms, output);
    Ok(())
}

/// `vms` are sorted by name. The VMs of a node group all have one name, which is no fault, so a name
/// that only foreign VMs have is left alone.
fn warn_of_shared_names(vms: &[Vm], output: &Output) {
    let live: Vec<_> =
        vms.iter().filter(|vm| vm.state().is_live() && !vm.name.is_empty()).collect();
    for namesakes in live.chunk_by(|one, next| one.name == next.name) {
        if namesakes.len() > 1 && namesakes.iter().any(|vm| !vm.foreign) {
            let ids: Vec<_> = namesakes.iter().map(|vm| vm.instance_id.as_str()).collect();
            output.warn(&format!(
                "{} live VMs have the name {}: {}. Delete all but one, by id",
                ids.len(),
                namesakes[0].name,
                ids.join(", ")
            ));
        }
    }
}
