//! `vmdriver create`

use std::{collections::HashSet, io, time::SystemTime};

use tokio::signal::{
    ctrl_c,
    unix::{SignalKind, signal},
};

use super::{
    attempts::Attempts,
    launch::Launch,
    output::{Output, set_fields},
    render, resolve,
    target::{self, Connection, Limit, not_empty},
};
use crate::{
    Error, Reason,
    v1::{CreateVmRequest, CreateVmResponse, ErrorCode, GetVmRequest, PassedOver, VmState},
};

#[derive(clap::Args)]
pub struct Args {
    /// The VM's name [default: the file's]
    #[arg(value_parser = not_empty)]
    name: Option<String>,
    /// Wait until the VM runs
    #[arg(short, long)]
    wait: bool,
    /// Tells apart machines that had the same name
    #[arg(long)]
    uid: Option<String>,
    /// Finish setting up this VM, and never launch one
    #[arg(long, value_name = "ID", value_parser = not_empty)]
    provider_id: Option<String>,
    /// When an earlier create of this name began, if its driver has lost its journal. Nothing is launched while EC2 may be hiding that VM. Of several times, the latest counts
    #[arg(long, value_name = "TIME", value_parser = target::time)]
    last_create_time: Vec<prost_types::Timestamp>,
    /// Print the request, less credentials and user data, and call nothing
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
    request.name = args.name.unwrap_or(request.name);
    request.uid = args.uid.unwrap_or(request.uid);
    request.provider_id = args.provider_id.unwrap_or(request.provider_id);
    let latest = args.last_create_time.into_iter().max_by_key(|time| (time.seconds, time.nanos));
    request.last_create_time = latest.or(request.last_create_time);
    request.wait |= args.wait;
    if args.print_request {
        print_request(request, output);
        return Ok(());
    }
    if request.name.is_empty() {
        return Err(Error::invalid("name", "name the VM, as in: vmdriver create NAME --file FILE"));
    }

    let scope_flags = request.scope.as_ref().and_then(|scope| args.launch.flags_to_find(scope));
    let attempts = Attempts::new(args.connection.client()?, args.limit.for_changing(), output);
    let mut creation = Creation { request, attempts };
    let outcome = tokio::select! {
        outcome = creation.run(output) => outcome,
        Ok(()) = interruption() => {
            output.exit_interrupted();
            Err(Error::new(Reason::Cancelled, "interrupted").with_outcome_unknown(true))
        }
    };
    let response = outcome.map_err(|error| creation.report(error, output))?;
    if let Some(flags) = scope_flags {
        output.note(&format!("other commands find it with {flags}"));
    }
    output.answer("CreateVmResponse", &response, || render::table(response.vm.as_slice()));
    Ok(())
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

struct Creation<'a> {
    request: CreateVmRequest,
    attempts: Attempts<'a>,
}

impl Creation<'_> {
    /// Launches first and waits second, so that a VM that dies while it starts is reported, not replaced.
    async fn run(&mut self, output: &Output) -> Result<CreateVmResponse, Error> {
        let waits = std::mem::take(&mut self.request.wait);
        output.progress(&format!("creating {}", self.request.name));
        let created = self.create().await?;
        tell_how_it_was_chosen(&created, output);
        let starting = created.vm.as_ref().filter(|vm| waits && vm.state() != VmState::Running);
        let Some(vm) = starting else { return Ok(created) };

        self.adopt(&vm.provider_id);
        output.progress(&format!("waiting for {} to run", render::title(vm)));
        let wait = GetVmRequest {
            scope: self.request.scope.clone(),
            provider_id: vm.provider_id.clone(),
            last_create_time: self.request.last_create_time,
            wait: true,
            ..GetVmRequest::default()
        };
        let running = self.attempts.repeat(async |client| client.get_vm(wait.clone()).await).await;
        Ok(CreateVmResponse { vm: running?.vm, ..created })
    }

    async fn create(&mut self) -> Result<CreateVmResponse, Error> {
        loop {
            let error = match self.attempts.client().create_vm(self.request.clone()).await {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            if let Some(vm) = error.vm() {
                self.adopt(&vm.provider_id);
            }
            self.attempts.wait_before_retry(error).await?;
        }
    }

    /// Later calls name the VM by its id, and so launch nothing. With the time, even a driver that has
    /// lost its journal does not call the hidden VM gone.
    fn adopt(&mut self, provider_id: &str) {
        if self.request.provider_id.is_empty() {
            provider_id.clone_into(&mut self.request.provider_id);
            self.request.last_create_time = Some(SystemTime::now().into());
            self.attempts.record_change();
        }
    }

    /// Makes sure that a failure never hides a VM.
    fn report(&self, error: Error, output: &Output) -> Error {
        let id = &self.request.provider_id;
        if !id.is_empty() {
            return error.with_metadata("provider_id", id);
        }
        if error.outcome_unknown() {
            output.warn("a VM may have been launched. Repeat this command to find out");
        }
        error
    }
}

fn tell_how_it_was_chosen(created: &CreateVmResponse, output: &Output) {
    resolve::warn_of(&created.left_out, output);
    let mut explained = HashSet::new();
    for PassedOver { choice, error } in &created.passed_over {
        let (Some(choice), Some(error)) = (choice, error) else { continue };
        output.note(&format!("passed over {}: {}", resolve::describe(choice), error.reason));
        // Capacity comes back by itself, but any other refusal lasts until someone acts.
        if error.code() != ErrorCode::Transient && explained.insert(&error.reason) {
            output.warn(&format!("{}. {}", error.message.trim_end_matches('.'), error.remedy));
        }
    }
    if created.spec_differs {
        output.warn("a VM of this name was already there, and was not launched from this spec");
    }
}
