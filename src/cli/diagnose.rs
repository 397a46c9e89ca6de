//! `vmdriver diagnose`

use anstream::adapter::strip_str;

use super::{
    attempts::Attempts,
    output::Output,
    render::{self, Level},
    target::{Connection, Limit, ScopeFlags, Which},
};
use crate::{
    Error, Reason,
    v1::{self, DiagnoseVmRequest, DiagnoseVmResponse, Notice, Retry},
};

#[derive(clap::Args)]
#[command(mut_arg("last_create_time", |arg| arg.hide(true)))]
pub struct Args {
    #[command(flatten)]
    which: Which,
    /// Also print the VM's console, which may hold secrets. The driver must run with --allow-console-output
    #[arg(long)]
    console: bool,
    #[command(flatten)]
    limit: Limit,
    #[command(flatten)]
    scope: ScopeFlags,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args, output: &Output) -> Result<(), Error> {
    if args.which.last_create_time.is_some() {
        return Err(Error::invalid("--last-create-time", "is for get and delete alone"));
    }
    let (name, provider_id) = args.which.name_and_id();
    let scope = Some(args.scope.scope()?);
    let request = DiagnoseVmRequest { scope, name, provider_id, console_output: args.console };
    let mut attempts = Attempts::new(args.connection.client()?, args.limit.for_reading(), output);
    output.progress("reading the VM's console and status checks");
    let response =
        attempts.repeat(async |client| client.diagnose_vm(request.clone()).await).await?;
    output.answer("DiagnoseVmResponse", &response, || report(&response));
    // A script must not take a check that could not be made for one that passed.
    if let Some(first) = response.findings.first().or(failed_checks(&response).next()) {
        output.exit_with(first.code());
    }
    Ok(())
}

/// The checks that could not be made. A console that EC2 returned empty was read: many healthy VMs
/// have written nothing there.
fn failed_checks(response: &DiagnoseVmResponse) -> impl Iterator<Item = &v1::Error> {
    response.unchecked.iter().filter(|why| why.reason != Reason::ConsoleEmpty.as_str())
}

/// The console comes first, so that the findings are what stays on the screen.
fn report(response: &DiagnoseVmResponse) -> String {
    let DiagnoseVmResponse { vm, findings, unchecked, console_output, notices } = response;
    let verdict = if !findings.is_empty() {
        "The likeliest cause comes first."
    } else if failed_checks(response).next().is_some() {
        "Nothing was found, but not everything could be checked."
    } else if unchecked.is_empty() {
        "Its console and status checks show nothing wrong."
    } else {
        "Its status checks show nothing wrong, and its console is empty."
    };
    let vm = vm.clone().unwrap_or_default();
    let summary = format!("{} is {}. {verdict}", render::title(&vm), render::state(&vm));

    let mut parts = vec![console(console_output), render::safe(&summary) + "\n"];
    parts.extend(findings.iter().map(|finding| render::error(Level::Problem, finding)));
    // A failed status check is both a finding and a notice.
    let is_new = |notice: &&Notice| notice.cause.as_ref().is_none_or(|it| !findings.contains(it));
    parts.extend(notices.iter().filter(is_new).map(notice));
    if !findings.is_empty() || failed_checks(response).next().is_some() {
        parts.extend(unchecked.iter().map(|why| render::error(Level::Unchecked, why)));
    }
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

/// Any program on the VM can write to its console, so the text is untrusted. Escape sequences are
/// dropped, other control characters are escaped, and a bar before each line keeps it from being
/// mistaken for the report.
fn console(bytes: &[u8]) -> String {
    let quoted = |line: &str| {
        let plain = strip_str(line.trim_matches('\r')).to_string().replace('\t', "    ");
        format!("| {}\n", render::safe(&plain))
    };
    String::from_utf8_lossy(bytes).lines().map(quoted).collect()
}

fn notice(notice: &Notice) -> String {
    let mut cause = notice.cause.clone().unwrap_or_default();
    if let Some(time) =
        notice.not_before.and_then(|at| jiff::Timestamp::from_second(at.seconds).ok())
    {
        cause.message = format!("{}, not before {time}", cause.message);
    }
    // A notice is not a failed call, so print no advice to retry.
    cause.set_retry(Retry::Unspecified);
    render::error(Level::Warning, &cause)
}
