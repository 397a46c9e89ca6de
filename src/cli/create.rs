//! `vmdriver create`

mod fallback;

use std::{io, time::SystemTime};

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
    v1::{Choice, Choices, CreateChosenVmRequest, CreateVmRequest, CreateVmResponse, VmState},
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
    /// When a create of this name from another spec, or from choices, began, if its outcome is unknown. Nothing is launched while EC2 may be hiding that VM. Of several times, the latest counts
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
    let (mut request, choices) = args.launch.request(output)?;
    request.name = args.name.unwrap_or(request.name);
    request.uid = args.uid.unwrap_or(request.uid);
    request.provider_id = args.provider_id.unwrap_or(request.provider_id);
    let latest = args.last_create_time.into_iter().max_by_key(|time| (time.seconds, time.nanos));
    request.last_create_time = latest.or(request.last_create_time);
    request.wait |= args.wait;
    if args.print_request {
        print_request(request, choices, output);
        return Ok(());
    }
    if request.name.is_empty() {
        return Err(Error::invalid("name", "name the VM, as in: vmdriver create NAME --file FILE"));
    }

    let scope_flags = request.scope.as_ref().and_then(|scope| args.launch.flags_to_find(scope));
    let attempts =
        Attempts::new(args.connection.client()?, args.limit.timeout(request.wait), output);
    let has_choices = choices.is_some();
    let mut creation = Creation { request, choice: None, attempts, began: jiff::Timestamp::now() };
    let outcome = tokio::select! {
        outcome = creation.run(choices, output) => outcome,
        Ok(()) = interruption() => {
            output.exit_interrupted();
            let is_resolving = has_choices && creation.choice.is_none();
            Err(Error::new(Reason::Cancelled, "interrupted").with_outcome_unknown(!is_resolving))
        }
    };
    let response = outcome.map_err(|error| creation.report(error, output))?;
    if response.spec_differs {
        output.warn("a VM of this name was already there, and was not launched from this spec");
    } else if let Some(choice) = &creation.choice {
        output.note(&format!("the VM is {}", resolve::describe(choice)));
        output.note(&format!(
            "EC2 may hide a new VM for a few minutes, and a second run may choose differently. To repeat this command in that time, add {}",
            creation.time_flag()
        ));
    }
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

fn print_request(mut request: CreateVmRequest, choices: Option<Choices>, output: &Output) {
    let had_credentials = request.scope.as_mut().and_then(|it| it.credentials.take()).is_some();
    let user_data = request.spec.as_mut().map(|spec| std::mem::take(&mut spec.user_data));
    if had_credentials {
        output.note("the credentials are not shown");
    }
    if let Some(user_data) = user_data.filter(|data| !data.is_empty()) {
        output.note(&format!("{} bytes of user data are not shown", user_data.len()));
    }
    let mut file = set_fields("CreateVmRequest", &request);
    if let Some(choices) = choices {
        file["choices"] = set_fields("Choices", &choices);
    }
    output.file(file);
}

struct Creation<'a> {
    request: CreateVmRequest,
    /// The choice that completes the spec, once the choices have been resolved.
    choice: Option<Choice>,
    attempts: Attempts<'a>,
    /// The start of the latest call that could launch a VM.
    began: jiff::Timestamp,
}

impl Creation<'_> {
    /// Launches first and waits second, so that the VM's id is known while it starts. Every later
    /// call carries that id: a VM that dies is then reported, not replaced.
    async fn run(
        &mut self,
        choices: Option<Choices>,
        output: &Output,
    ) -> Result<CreateVmResponse, Error> {
        let waits = std::mem::take(&mut self.request.wait);
        output.progress(&format!("creating {}", self.request.name));
        let launched = match choices {
            Some(choices) => self.call_with_fallback(choices, output).await?,
            None => self.call().await?,
        };
        let starting = launched.vm.as_ref().filter(|vm| waits && vm.state() != VmState::Running);
        let Some(vm) = starting else { return Ok(launched) };

        // This VM came from another spec. Given its id, the driver would apply this spec's
        // source/destination check to it, so leave that out.
        if launched.spec_differs && self.request.provider_id.is_empty() {
            self.request.spec.get_or_insert_default().source_dest_check = None;
        }
        self.pin_to_vm(&vm.provider_id);
        self.request.wait = true;
        output.progress(&format!("waiting for {} to run", render::title(vm)));
        Ok(CreateVmResponse { spec_differs: launched.spec_differs, ..self.call().await? })
    }

    async fn call(&mut self) -> Result<CreateVmResponse, Error> {
        loop {
            if self.request.provider_id.is_empty() {
                self.began = jiff::Timestamp::now();
            }
            let error = match self.send().await {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            if error.outcome_unknown()
                && let Some(id) = error.metadata("provider_id")
            {
                self.pin_to_vm(id);
            }
            // Do not retry if the VM has died, whatever the cause.
            if error.is_state_reason() || error.is(Reason::VmTerminated) {
                return Err(error);
            }
            self.attempts.wait_before_retry(error).await?;
        }
    }

    async fn send(&self) -> Result<CreateVmResponse, Error> {
        let (client, create) = (self.attempts.client(), self.request.clone());
        if self.choice.is_none() {
            return client.create_vm(create).await;
        }
        let request = CreateChosenVmRequest { create: Some(create), choice: self.choice.clone() };
        let chosen = client.create_chosen_vm(request).await?;
        Ok(CreateVmResponse { vm: chosen.vm, spec_differs: chosen.spec_differs })
    }

    /// Pins later calls to this VM. They also carry the launch's time, so that a restarted driver
    /// does not report the VM as gone while EC2 still hides it.
    fn pin_to_vm(&mut self, provider_id: &str) {
        if self.request.provider_id.is_empty() {
            provider_id.clone_into(&mut self.request.provider_id);
            self.request.last_create_time = Some(SystemTime::from(self.began).into());
            self.attempts.record_change();
        }
    }

    /// With this flag, a later command launches nothing while EC2 may be hiding this one's VM.
    fn time_flag(&self) -> String {
        format!("--last-create-time {:.0}", self.began)
    }

    /// Adds to `error` the VM's id, if there is one, and what is needed to repeat the command
    /// without launching a second VM.
    fn report(&self, mut error: Error, output: &Output) -> Error {
        let (flag, id) = (self.time_flag(), &self.request.provider_id);
        if error.outcome_unknown() && id.is_empty() {
            output.warn(&match self.choice {
                None => format!(
                    "a VM may have been launched. Repeat this command as it is to find out; to delete the VM or change its spec, add {flag}"
                ),
                Some(_) => format!(
                    "a VM may have been launched, and a second run may choose differently. To find out, to delete the VM or to change its spec, add {flag}"
                ),
            });
        }
        // The driver held this run back only because it remembers an earlier one. A restarted
        // driver would not, so a repeat needs the flag.
        let was_held_back =
            error.is(Reason::LaunchUnsettled) && self.request.last_create_time.is_none();
        if self.choice.is_some() && (error.outcome_unknown() || was_held_back) {
            let remedy = format!("Add {flag} to any repeat. {}", error.remedy());
            error = error.with_remedy(remedy).with_metadata(render::REPEAT_WITH, flag);
        }
        if id.is_empty() { error } else { error.with_metadata("provider_id", id) }
    }
}
