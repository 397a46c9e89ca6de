//! `vmdriver conformance`

use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
    pin::pin,
    process::ExitCode,
    time::Duration,
};

use futures::StreamExt;
use tokio::time::Instant;

use super::duration;
use crate::{
    driver::{self, Driver},
    server::Server,
    testkit::{
        conformance::{
            self, Case, SetupError, Target, Timing,
            report::{self, Tally},
        },
        mock,
    },
};

#[derive(clap::Args)]
pub struct Args {
    /// A running driver to test, as host:port or unix:///path [default: one of its own]
    #[arg(long, value_name = "ADDR", requires = "mock_cloud")]
    driver: Option<String>,
    /// The mock cloud that this driver is pointed at
    #[arg(long, value_name = "URL", requires = "driver")]
    mock_cloud: Option<String>,
    /// The driver's grace for a missing dependency [default: 2m with --driver, else 5s]
    #[arg(long, value_name = "DURATION", value_parser = duration::any)]
    dependency_grace: Option<Duration>,
    /// The driver's visibility window [default: 5m with --driver, else 20s]
    #[arg(long, value_name = "DURATION", value_parser = duration::positive)]
    visibility_window: Option<Duration>,
    /// Skip the cases that would have to sit out a longer grace or window
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = duration::any)]
    max_wait: Duration,
    /// Have the mock cloud bind a client token to the parameters of a launch that it refused
    #[arg(long)]
    failure_binds_token: bool,
    /// Run only the cases with this text in their names; may be repeated
    #[arg(long, value_name = "TEXT")]
    filter: Vec<String>,
    /// Name the cases, and run none
    #[arg(long)]
    list: bool,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// How many cases to run at once
    #[arg(long, value_name = "NUMBER", default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..))]
    jobs: u16,
}

#[derive(Debug, thiserror::Error)]
enum RunError {
    #[error("no case matches the filter; --list names them all")]
    NoCase,
    #[error(transparent)]
    Setup(#[from] SetupError),
    #[error("cannot start a driver and a mock cloud: {0}")]
    Start(io::Error),
    #[error("cannot write {}: {}", .0.display(), .1)]
    Junit(PathBuf, io::Error),
    #[error("cannot write the results: {0}")]
    Output(#[from] io::Error),
}

pub async fn run(args: Args) -> ExitCode {
    match run_cases(&args).await {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(RunError::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => {
            ExitCode::from(2)
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(2)
        }
    }
}

async fn run_cases(args: &Args) -> Result<bool, RunError> {
    let wanted = |case: &&Case| {
        args.filter.is_empty() || args.filter.iter().any(|text| case.name.contains(text))
    };
    let cases: Vec<_> = conformance::all().filter(wanted).collect();
    if cases.is_empty() {
        return Err(RunError::NoCase);
    }
    let mut out = anstream::stdout();
    if args.list {
        cases.iter().try_for_each(|case| writeln!(out, "{:<36}{}", case.name, case.sentence))?;
        return Ok(true);
    }

    // Create the file first, so that a bad path fails before the run and old results are cleared.
    let create = |path: &Path| File::create(path).map_err(|it| RunError::Junit(path.into(), it));
    let junit = args.junit.as_deref().map(create).transpose()?;
    let timing = args.timing();
    let (target, _running) = match args.driver.as_ref().zip(args.mock_cloud.as_ref()) {
        Some((driver, mock_cloud)) => (Target::connect(driver, mock_cloud, timing).await?, None),
        None => {
            let (driver, cloud) = start_driver_and_mock(timing).await.map_err(RunError::Start)?;
            (Target::connect(&driver.url(), &cloud.url(), timing).await?, Some((driver, cloud)))
        }
    };
    let target = target.with_failure_binding_token(args.failure_binds_token);

    let began = Instant::now();
    let mut findings = Vec::new();
    let mut running = pin!(target.run(cases, args.jobs.into()));
    while let Some(finding) = running.next().await {
        writeln!(out, "{finding}")?;
        findings.push(finding);
    }
    let tally = Tally::of(&findings);
    writeln!(out, "\n{tally} in {:.1}s", began.elapsed().as_secs_f64())?;
    let missing = report::missing_rpcs(&findings).join(", ");
    if !missing.is_empty() {
        writeln!(out, "NOT TESTED, since the driver does not implement them: {missing}")?;
    }
    if let Some((mut file, path)) = junit.zip(args.junit.clone()) {
        file.write_all(report::junit(&findings).as_bytes())
            .map_err(|it| RunError::Junit(path, it))?;
    }
    Ok(tally.is_success())
}

/// Starts this program's driver and a mock cloud, on loopback. They run until they are dropped.
async fn start_driver_and_mock(timing: Timing) -> io::Result<(Server, mock::Server)> {
    let Timing { dependency_grace, visibility_window, .. } = timing;
    let config = driver::Config { dependency_grace, visibility_window, ..Default::default() };
    let cloud = mock::Cloud::new();
    let mock = cloud.spawn(([127, 0, 0, 1], 0).into()).await?;
    let driver = Driver::new(cloud.sdk_config(&mock.url()), config);
    Ok((Server::loopback(driver).await?, mock))
}

impl Args {
    fn timing(&self) -> Timing {
        let usual = driver::Config::default();
        let (grace, window) = match self.driver {
            Some(_) => (usual.dependency_grace, usual.visibility_window),
            None => (Timing::SHORT.dependency_grace, Timing::SHORT.visibility_window),
        };
        Timing {
            dependency_grace: self.dependency_grace.unwrap_or(grace),
            visibility_window: self.visibility_window.unwrap_or(window),
            max_wait: self.max_wait,
        }
    }
}
