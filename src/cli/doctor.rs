//! `vmdriver doctor`

use std::{env, io};

use anstyle::AnsiColor;
use clap::{ArgMatches, Command, FromArgMatches};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::{
    features::Features, iam_policy::is_account_number, launch::Launch, output::Output, render,
    target::ScopeFlags,
};
use crate::{
    Error, Reason,
    driver::{self, Driver},
    ec2,
    testkit::mock,
    tools::doctor::{self, Check, Doctor, Plan, Verdict},
    v1::Scope,
};

#[derive(clap::Args)]
pub struct Args {
    /// Launch three VMs from the spec, test what the driver assumes of EC2, and end them. This costs money
    #[arg(long, requires = "file")]
    launch: bool,
    /// Stop unless the credentials are in this account
    #[arg(long, value_name = "NUMBER", value_parser = account)]
    account: Option<String>,
    #[command(flatten)]
    features: Features,
    /// Check a mock cloud in this process, in place of AWS
    #[arg(long)]
    mock: bool,
    #[command(flatten)]
    subject: Subject,
}

/// The flags of a launch, of which all but the scope's are optional here.
enum Subject {
    Spec(Box<Launch>),
    Account(ScopeFlags),
}

impl clap::Args for Subject {
    fn augment_args(command: Command) -> Command {
        Launch::augment_args(command).mut_args(|arg| match arg.get_help_heading() {
            _ if arg.get_id() == "file" => arg.required(false),
            Some("Spec") => arg.requires("file"),
            _ => arg,
        })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Subject {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        if matches.contains_id("file") {
            Launch::from_arg_matches(matches).map(|launch| Self::Spec(Box::new(launch)))
        } else {
            ScopeFlags::from_arg_matches(matches).map(Self::Account)
        }
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|updated| *self = updated)
    }
}

pub async fn run(args: Args, version: &str, output: &Output) -> Result<(), Error> {
    let plan = args.plan(output)?;
    // Catch signals from here on, so that none can end the program while a trial VM is running.
    let mut signals = Signals::listen().map_err(|error| {
        Error::new(Reason::DriverMisconfigured, format!("cannot listen for signals: {error}"))
    })?;
    let (aws, endpoint) = if args.mock {
        (mock::Cloud::new().sdk_config_in_memory(), "a mock cloud")
    } else {
        (ec2::config::load().await?, endpoint())
    };
    output.print(&format!("vmdriver {version}, against {endpoint}\n\n"));

    let show = |check: &Check| output.print(&lines(check));
    let doctor = Doctor::new(Driver::new(aws, driver::Config::default()), plan, &show);
    let stop = CancellationToken::new();
    let abandoned = async {
        signals.any().await;
        stop.cancel();
        output.note("stopping, and ending any VM that was launched; Ctrl-C again to leave it");
        // Only Ctrl-C counts the second time, since `timeout` signals a program and then its group.
        signals.interrupt.recv().await;
    };
    tokio::select! {
        () = Box::pin(doctor.run(&stop)) => {}
        () = abandoned => {}
    }

    let (summary, first_failure) = doctor.finish();
    let interrupted = if stop.is_cancelled() { "Interrupted: " } else { "" };
    output.print(&format!("\n{interrupted}{summary}\n"));
    match first_failure {
        _ if stop.is_cancelled() => output.exit_interrupted(),
        Some(code) => output.exit_with(code),
        None => {}
    }
    Ok(())
}

impl Args {
    fn plan(&self, output: &Output) -> Result<Plan, Error> {
        let (scope, spec) = match &self.subject {
            Subject::Spec(launch) => {
                let request = launch.request(output)?;
                let spec = (request.spec.unwrap_or_default(), request.choices.unwrap_or_default());
                (request.scope.unwrap_or_default(), Some(spec))
            }
            Subject::Account(flags) => {
                let cluster =
                    ScopeFlags::default_cluster().unwrap_or_else(|| doctor::CLUSTER.into());
                (flags.over(Scope { cluster, ..Scope::default() })?, None)
            }
        };
        let (account, features) = (self.account.clone(), self.features.in_use());
        Ok(Plan { scope, account, features, spec, launch: self.launch })
    }
}

fn account(text: &str) -> Result<String, &'static str> {
    // The console writes the number in groups of four.
    let digits = text.replace('-', "");
    is_account_number(&digits).then_some(digits).ok_or("must be twelve digits")
}

/// The URL itself is not shown, since it can hold a password.
fn endpoint() -> &'static str {
    let is_set = |name| env::var_os(name).is_some_and(|url| !url.is_empty());
    if is_set("AWS_ENDPOINT_URL") || is_set("AWS_ENDPOINT_URL_EC2") {
        "the endpoint that the environment names"
    } else {
        "AWS"
    }
}

fn lines(check: &Check) -> String {
    let (word, colour) = match check.verdict {
        Verdict::Passed => ("ok  ", AnsiColor::Green),
        Verdict::Warning => ("warn", AnsiColor::Yellow),
        Verdict::Failed => ("FAIL", AnsiColor::Red),
        Verdict::Unchecked => ("skip", AnsiColor::Yellow),
    };
    let style = colour.on_default().bold();
    let lines: Vec<_> = check.lines.iter().map(|line| render::safe(line)).collect();
    format!("{style}{word}{style:#}  {:<36} {}\n", check.subject, lines.join("\n      "))
}

/// Ctrl-C, the signal of `timeout` and of CI systems, and a terminal that closes.
struct Signals {
    interrupt: Signal,
    terminate: Signal,
    hangup: Signal,
}

impl Signals {
    fn listen() -> io::Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hangup: signal(SignalKind::hangup())?,
        })
    }

    async fn any(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
            _ = self.hangup.recv() => {}
        }
    }
}
