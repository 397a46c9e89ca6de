//! The calls that make one VM.

use std::time::{Duration, SystemTime};

use crate::{
    Error, Reason,
    cli::{attempts::Attempts, output::Output, recent_creates::CreatesOfName, render, resolve},
    v1::{CreateVmRequest, CreateVmResponse, ErrorCode, GetVmRequest, PassedOver, VmState},
};

/// How long a command that has its VM may still take, to find out whether it can drop its record.
const TIME_TO_CONFIRM: Duration = Duration::from_secs(3);

pub struct Creation<'a> {
    request: CreateVmRequest,
    attempts: Attempts<'a>,
    earlier: CreatesOfName,
    output: &'a Output,
    /// Unset if the command was interrupted first.
    result: Option<Result<CreateVmResponse, Error>>,
}

impl<'a> Creation<'a> {
    pub fn new(
        request: CreateVmRequest,
        attempts: Attempts<'a>,
        earlier: CreatesOfName,
        output: &'a Output,
    ) -> Self {
        Self { request, attempts, earlier, output, result: None }
    }

    pub fn name(&self) -> &str {
        &self.request.name
    }

    pub async fn run(&mut self, progress: impl Fn(&str)) {
        let result = self.create_and_wait(progress).await;
        let has_vm = result.is_ok();
        self.result = Some(result);
        if has_vm && !self.earlier.is_empty() && self.is_shown().await {
            self.earlier.clear();
        }
    }

    /// What came of it. A failure never hides a VM.
    pub fn finish(self) -> Result<CreateVmResponse, Error> {
        let interrupted =
            || Err(Error::new(Reason::Cancelled, "interrupted").with_outcome_unknown(true));
        self.result.unwrap_or_else(interrupted).map_err(|error| {
            let id = &self.request.provider_id;
            if !id.is_empty() {
                return error.with_metadata("provider_id", id);
            }
            if error.outcome_unknown() {
                self.output
                    .warn_once("a VM may have been launched. Repeat this command to find out");
            }
            error
        })
    }

    /// Launches first and waits second, so that a VM that dies while it starts is reported, not replaced.
    async fn create_and_wait(
        &mut self,
        progress: impl Fn(&str),
    ) -> Result<CreateVmResponse, Error> {
        self.attempts.check_time_left()?;
        let waits = std::mem::take(&mut self.request.wait);
        progress(&format!("creating {}", self.request.name));
        let created = self.create().await?;
        tell_how_it_was_chosen(&created, self.output);
        let starting = created.vm.as_ref().filter(|vm| waits && vm.state() != VmState::Running);
        let Some(vm) = starting else { return Ok(created) };

        self.adopt(&vm.provider_id);
        progress(&format!("waiting for {} to run", render::title(vm)));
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
            let error = match self.call().await {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            if let Some(vm) = error.vm() {
                self.adopt(&vm.provider_id);
            }
            self.attempts.wait_before_retry(error).await?;
        }
    }

    /// One CreateVm. It keeps the promise of `allow_batch`: until it has definitely failed, every later
    /// call for the name, in this command or another, sends its start as `last_create_time`.
    async fn call(&mut self) -> Result<CreateVmResponse, Error> {
        let mut request = self.request.clone();
        let may_launch = request.provider_id.is_empty();
        if !may_launch || (!request.allow_batch && self.earlier.is_empty()) {
            return self.attempts.client().create_vm(request).await;
        }

        let start = SystemTime::now();
        request.start_time = Some(start.into());
        request.last_create_time = self.earlier.latest(request.last_create_time);
        if let Err(cause) = self.earlier.add(start) {
            request.allow_batch = false;
            self.output.warn_once(&format!(
                "launching one by one, since a batch needs a record on the disk ({cause}). Set \
                 XDG_STATE_HOME to a folder that you can write"
            ));
        }
        let result = self.attempts.client().create_vm(request).await;
        if result.as_ref().is_err_and(|error| !error.outcome_unknown()) {
            self.earlier.remove(start);
        }
        result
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

    /// Whether a look-up by name finds the VM, as the next create's would.
    async fn is_shown(&self) -> bool {
        let CreateVmRequest { scope, name, .. } = &self.request;
        let request =
            GetVmRequest { scope: scope.clone(), name: name.clone(), ..GetVmRequest::default() };
        self.attempts.client().with_timeout(TIME_TO_CONFIRM).get_vm(request).await.is_ok()
    }
}

fn tell_how_it_was_chosen(created: &CreateVmResponse, output: &Output) {
    resolve::warn_of(&created.left_out, output);
    for PassedOver { choice, error } in &created.passed_over {
        let (Some(choice), Some(error)) = (choice, error) else { continue };
        let note = format!("passed over {}: {}", resolve::describe(choice), error.reason);
        if output.is_new(&note) {
            output.note(&note);
        }
        // Capacity comes back by itself, but any other refusal lasts until someone acts.
        if error.code() != ErrorCode::Transient && output.is_new(&error.reason) {
            output.warn(&format!("{}. {}", error.message.trim_end_matches('.'), error.remedy));
        }
    }
}
