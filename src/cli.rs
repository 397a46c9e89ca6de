//! The commands: wiring and printing only.

mod attempts;
mod conformance;
mod convert;
mod create;
mod delete;
mod diagnose;
mod doctor;
mod duration;
mod explain;
mod features;
mod files;
mod get;
mod iam_policy;
mod launch;
mod list;
mod mock_cloud;
mod output;
mod recent_creates;
mod render;
mod resolve;
mod serve;
mod several;
mod source;
mod target;
mod validate;
mod watch;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

use output::{Format, Output};

const EXIT_STATUSES: &str = "\
Exit status of create, get, list, delete, validate, resolve, convert, watch, diagnose and explain:
  0  success
  1  the output could not be written
  2  wrong usage
  3  UNAUTHORIZED: the owner of the credentials must act
  4  INVALID_PARAMETER: the author of the spec must act
  5  FAILED_DEPENDENCY: the account's operator must act
  6  TRANSIENT: try again
130  a create was interrupted
Of several failures, one that is not TRANSIENT gives the status.";

/// Creates, lists and deletes EC2 virtual machines for a Kubernetes machine controller.
#[derive(Parser)]
#[command(name = "vmdriver", version, after_long_help = EXIT_STATUSES)]
enum Command {
    /// Run the driver
    Serve(Box<serve::Args>),
    /// Create a VM for each name, unless a live VM already has it
    ///
    /// It is safe to run again after a failure or Ctrl-C. It fails if the name is that of a VM that no
    /// vmdriver launched, and warns if another spec launched the VM.
    ///
    /// Several names are launched in batches. So that a repeat is safe even if the driver has lost its
    /// journal, the command records when each began, in vmdriver/creates under $XDG_STATE_HOME or
    /// ~/.local/state. If it cannot, it launches them one by one. If the driver restarts meanwhile, a
    /// name that was not yet launched waits for up to five minutes.
    Create(Box<Printing<create::Args>>),
    /// Show a VM
    Get(Box<Printing<get::Args>>),
    /// List a cluster's VMs
    ///
    /// ORIGIN is "foreign" for a VM that no vmdriver launched, such as a node group's. The command warns
    /// of a name that two live VMs have, unless both are foreign.
    List(Box<Printing<list::Args>>),
    /// Terminate VMs
    ///
    /// It does not ask first. A VM that is already gone counts as a success.
    Delete(Box<Printing<delete::Args>>),
    /// Report everything that would stop a create, and launch nothing
    ///
    /// It checks every pool or template in the file. Of a spec with choices it checks up to 12
    /// candidates, picked to cover every image, type, subnet and market. Only a real launch can test
    /// quotas, capacity and access to a KMS key.
    ///
    /// The exit status is that of the first problem. With no problem it is 0, or 6 if a transient error
    /// prevented a check. A check that the credentials may not make does not change it.
    Validate(Box<Printing<validate::Args>>),
    /// List the ways to launch a spec's choices, best first, and launch nothing
    ///
    /// The column NO CAPACITY appears if EC2 has recently refused a candidate for lack of capacity.
    Resolve(Box<Printing<resolve::Args>>),
    /// Turn Cluster API's AWSMachineTemplate into a VmdriverMachineTemplate, offline
    ///
    /// It converts every AWSMachineTemplate in the file, apart from those that only a control plane uses.
    /// The new template keeps the name, namespace and labels. It has only the fields that the old one
    /// set, because the provider takes the rest from the live cluster.
    ///
    /// It also has "defaults: cluster-api", so that its VMs are like those of Cluster API's AWS provider.
    /// Remove that line to get IMDSv2 and encrypted volumes. An image look-up has the current version of
    /// Kubernetes written into it, so change it when you upgrade.
    Convert(Printing<convert::Args>),
    /// List a cluster's VMs, and then each change
    ///
    /// It exits when the driver goes away or the credentials are rejected.
    Watch(Box<Printing<watch::Args>>),
    /// Say what is wrong with a VM, such as why its Node has not joined
    Diagnose(Box<Printing<diagnose::Args>>),
    /// Say what an AWS error or a boot log means and who must act, offline
    Explain(Printing<explain::Args>),
    /// Print the least IAM policy for the features in use
    IamPolicy(iam_policy::Args),
    /// Check credentials, region, clock and rights, and on request what the driver assumes of EC2
    Doctor(Box<doctor::Args>),
    /// Run a mock of EC2, SSM and STS, for any AWS client
    MockCloud(mock_cloud::Args),
    /// Test a driver against the contract
    Conformance(conformance::Args),
    /// Print a shell's completion script
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(clap::Args)]
struct Printing<A: clap::Args> {
    /// How to print the answer
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    args: A,
}

impl<A: clap::Args> Printing<A> {
    /// For a command whose answer has only one form.
    fn text(args: A) -> Self {
        Self { output: Format::Table, args }
    }

    async fn run(self, run: impl AsyncFnOnce(A, &Output) -> Result<(), crate::Error>) -> ExitCode {
        let output = Output::new(self.output);
        let outcome = run(self.args, &output).await;
        output.finish(outcome)
    }
}

pub async fn run(version: &'static str) -> ExitCode {
    let matches = Command::command().version(version).get_matches();
    match Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()) {
        Command::Serve(args) => serve::run(*args).await,
        Command::Create(command) => command.run(create::run).await,
        Command::Get(command) => command.run(get::run).await,
        Command::List(command) => command.run(list::run).await,
        Command::Delete(command) => command.run(delete::run).await,
        Command::Validate(command) => command.run(validate::run).await,
        Command::Resolve(command) => command.run(resolve::run).await,
        Command::Convert(command) => command.run(convert::run).await,
        Command::Watch(command) => command.run(watch::run).await,
        Command::Diagnose(command) => command.run(diagnose::run).await,
        Command::Explain(command) => command.run(explain::run).await,
        Command::IamPolicy(args) => Printing::text(args).run(iam_policy::run).await,
        Command::Doctor(args) => {
            Printing::text(*args)
                .run(async |args, output| doctor::run(args, version, output).await)
                .await
        }
        Command::MockCloud(args) => mock_cloud::run(args).await,
        Command::Conformance(args) => conformance::run(args).await,
        Command::Completions { shell } => completions(shell),
    }
}

fn completions(shell: clap_complete::Shell) -> ExitCode {
    // clap_complete panics when it cannot write, so it gets a buffer.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "vmdriver", &mut script);
    let output = Output::new(Format::Table);
    output.print(&String::from_utf8_lossy(&script));
    output.finish(Ok(()))
}
