//! `vmdriver create`

mod creation;

use std::io;

use tokio::signal::{
    ctrl_c,
    unix::{SignalKind, signal},
};

use super::{
    attempts::Attempts,
    launch::Launch,
    output::{Output, set_fields},
    recent_creates::RecentCreates,
    render,
    several::{self, Outcome},
    target::{self, Connection, Limit, not_empty},
};
use crate::{
    Error,
    v1::{CreateVmRequest, CreateVmResponse},
};
use creation::Creation;

#[derive(clap::Args)]
pub struct Args {
    /// The VM's name [default: the file's]. Several names get a VM each, launched in batches
    #[arg(value_name = "NAME", value_parser = not_empty)]
    names: Vec<String>,
    /// Wait until each VM runs
    #[arg(short, long)]
    wait: bool,
    /// An id that tells this machine from an earlier one with the same name
    #[arg(long)]
    uid: Option<String>,
    /// Finish setting up this VM, and never launch one
    #[arg(long, value_name = "ID", value_parser = not_empty)]
    provider_id: Option<String>,
    /// When an earlier create of this name began, if its driver has lost its journal. Nothing is launched while EC2 may be hiding that VM. Of several times, the latest counts
    #[arg(long, value_name = "TIME", value_parser = target::time)]
    last_create_time: Vec<prost_types::Timestamp>,
    /// Print the request without credentials and user data, and do not send it
    #[arg(long)]
    print_request: bool,
    #[command(flatten)]
    limit: Limit,
    #[command(flatten)]
    launch: Launch,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args, output: &Output) -> Result<(), Error> {
    let mut request = args.launch.request(output)?;
    // The shape of the output follows what was typed, even if the names are all the same.
    let has_several = args.names.len() > 1;
    let names = several::distinct(args.names, output);
    request.name = names.first().cloned().unwrap_or(request.name);
    request.uid = args.uid.unwrap_or(request.uid);
    request.provider_id = args.provider_id.unwrap_or(request.provider_id);
    let latest = args.last_create_time.into_iter().max_by_key(|time| (time.seconds, time.nanos));
    request.last_create_time = latest.or(request.last_create_time);
    request.wait |= args.wait;
    request.allow_batch |= has_several;
    if has_several && !request.provider_id.is_empty() {
        return Err(Error::invalid("--provider-id", "is one VM's, so give one name"));
    }
    if has_several && args.print_request {
        return Err(Error::invalid("--print-request", "prints one request, so give one name"));
    }
    if args.print_request {
        print_request(request, output);
        return Ok(());
    }
    if request.name.is_empty() {
        return Err(Error::invalid("name", "name the VM, as in: vmdriver create NAME --file FILE"));
    }

    let scope = request.scope.clone().unwrap_or_default();
    let attempts = Attempts::new(args.connection.client()?, args.limit.for_changing(), output);
    let recent = RecentCreates::load();
    let creation_of = |name: &str| {
        let request = CreateVmRequest { name: name.to_owned(), ..request.clone() };
        Creation::new(request, attempts.clone(), recent.of(&scope.cluster, name), output)
    };
    let tell_how_to_find = || {
        if let Some(flags) = args.launch.flags_to_find(&scope) {
            let which = if has_several { "them" } else { "it" };
            output.note(&format!("other commands find {which} with {flags}"));
        }
    };
    if has_several {
        create_several(names.iter().map(|name| creation_of(name)).collect(), output).await;
        tell_how_to_find();
        return Ok(());
    }

    let mut creation = creation_of(&request.name);
    until_interrupted(creation.run(|doing| output.progress(doing)), output).await;
    let response = creation.finish()?;
    if response.spec_differs {
        output.warn("a VM of this name was already there, and was not launched from this spec");
    }
    tell_how_to_find();
    output.answer("CreateVmResponse", &response, || render::table(response.vm.as_slice()));
    Ok(())
}

async fn create_several(mut creations: Vec<Creation<'_>>, output: &Output) {
    let all = several::run_all(&mut creations, "creating", output, async |creation| {
        creation.run(|_| {}).await;
    });
    until_interrupted(all, output).await;
    let outcomes: Vec<_> = creations
        .into_iter()
        .map(|creation| Outcome { name: creation.name().to_owned(), result: creation.finish() })
        .collect();

    let (mut vms, mut from_other_specs) = (Vec::new(), Vec::new());
    for Outcome { name, result } in &outcomes {
        if let Ok(CreateVmResponse { vm, spec_differs, .. }) = result {
            vms.extend(vm.clone());
            if *spec_differs {
                from_other_specs.push(name.as_str());
            }
        }
    }
    let table = || if vms.is_empty() { String::new() } else { render::table(&vms) };
    several::report("CreateVmResponse", &outcomes, output, table);
    if !from_other_specs.is_empty() {
        let names = from_other_specs.join(", ");
        output.warn(&format!("already there, and not launched from this spec: {names}"));
    }
}

async fn until_interrupted(work: impl Future<Output = ()>, output: &Output) {
    tokio::select! {
        // The handlers must be in place before the first call is sent.
        biased;
        Ok(()) = interruption() => output.exit_interrupted(),
        () = work => {}
    }
}

/// Ctrl-C, or the signal with which `timeout` and CI systems end a command.
async fn interruption() -> io::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        interrupted = ctrl_c() => interrupted,
        _ = terminate.recv() => Ok(()),
    }
}

fn print_request(mut request: CreateVmRequest, output: &Output) {
    let had_credentials = request.scope.as_mut().and_then(|it| it.credentials.take()).is_some();
    let user_data = request.spec.as_mut().map(|spec| std::mem::take(&mut spec.user_data));
    if had_credentials {
        output.note("the credentials are not shown");
    }
    if let Some(user_data) = user_data.filter(|data| !data.is_empty()) {
        output.note(&format!("{} bytes of user data are not shown", user_data.len()));
    }
    output.file(set_fields("CreateVmRequest", &request));
}
