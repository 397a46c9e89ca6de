//! The conformance suite: black-box cases, over gRPC and the mock cloud's control API only.
//!
//! Each case has a cluster and an access key of its own, and scripts the mock for that key alone.
//! So cases run side by side, and nothing that an earlier run left behind can disturb them.

mod cases;
mod expect;
mod lab;
pub mod report;
mod rpc;

use std::{sync::Arc, time::Duration};

use futures::{Stream, StreamExt, future::BoxFuture, stream::FuturesOrdered};
use tokio::{sync::Semaphore, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::{Channel, Endpoint};

use super::mock::{Call, Control, ControlError};
pub use cases::all;
use expect::Verdict;
use lab::Lab;

/// One sentence of the contract, and the test of it.
pub struct Case {
    /// `group/case`
    pub name: &'static str,
    pub sentence: &'static str,
    run: for<'a> fn(&'a Lab) -> BoxFuture<'a, Verdict>,
}

/// What the suite has to know of a driver's settings.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub dependency_grace: Duration,
    pub visibility_window: Duration,
    /// A case that would have to wait for a longer grace or window is skipped.
    pub max_wait: Duration,
}

impl Timing {
    /// Short times, for the driver that the suite starts itself. The window cannot be much shorter:
    /// a launch must be sent within a fifth of it, even on a busy machine.
    pub const SHORT: Self = Self {
        dependency_grace: Duration::from_secs(5),
        visibility_window: Duration::from_secs(20),
        max_wait: Duration::from_secs(60),
    };
}

/// A driver, and the mock cloud that it is pointed at.
pub struct Target {
    channel: Channel,
    control: Control,
    timing: Timing,
    failure_binds_token: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("cannot reach the driver at {0}: {1}")]
    Driver(String, String),
    #[error("cannot reach the mock cloud: {0}")]
    MockCloud(#[from] ControlError),
    #[error(
        "the driver failed a ListVms without calling this mock cloud, so it may be pointed at another: {0}"
    )]
    WrongMockCloud(String),
}

/// How one case went.
pub struct Finding {
    pub case: &'static Case,
    pub outcome: Outcome,
    pub took: Duration,
    /// The cloud calls of a case that failed.
    pub calls: Vec<Call>,
}

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Passed,
    Failed { expected: String, got: String },
    Skipped(String),
}

impl Target {
    /// `driver` is `host:port`, `http://host:port` or `unix:///path`.
    pub async fn connect(driver: &str, mock_url: &str, timing: Timing) -> Result<Self, SetupError> {
        let url = if driver.contains("://") { driver.into() } else { format!("http://{driver}") };
        let unreachable = |error: tonic::transport::Error| {
            let causes =
                std::iter::successors(Some(&error as &dyn std::error::Error), |&it| it.source());
            SetupError::Driver(
                driver.into(),
                causes.last().map(ToString::to_string).unwrap_or_default(),
            )
        };
        let endpoint = Endpoint::from_shared(url).map_err(unreachable)?;
        let channel =
            endpoint.connect_timeout(lab::CALL_TIMEOUT).connect().await.map_err(unreachable)?;
        let control = Control::new(mock_url);
        control.counts().await?;
        let target = Self { channel, control, timing, failure_binds_token: false };
        target.check_mock_cloud().await?;
        Ok(target)
    }

    /// Only this mock cloud knows the cases' keys. With a driver that calls another, every case would fail.
    async fn check_mock_cloud(&self) -> Result<(), SetupError> {
        let lab = Lab::new(self.channel.clone(), &self.control, self.timing);
        if lab.open(false).await.is_err() {
            // Each case reports this for itself.
            return Ok(());
        }
        let listed = lab.list(lab.list_request()).await;
        let calls = lab.cloud.calls().await;
        lab.close().await;
        match listed {
            Err(refused) if calls?.is_empty() => {
                Err(SetupError::WrongMockCloud(report::plain(refused.status.message())))
            }
            _ => Ok(()),
        }
    }

    /// Runs every case on a cloud in which a refused launch binds its client token to its parameters.
    /// AWS does not say whether EC2 does that, so a driver has to be right either way.
    pub fn with_failure_binding_token(self, failure_binds_token: bool) -> Self {
        Self { failure_binds_token, ..self }
    }

    /// Runs up to `jobs` cases at once, and gives their findings in the cases' order.
    pub fn run(
        &self,
        cases: impl IntoIterator<Item = &'static Case>,
        jobs: usize,
    ) -> impl Stream<Item = Finding> {
        let slots = Arc::new(Semaphore::new(jobs.clamp(1, Semaphore::MAX_PERMITS)));
        let start = |case: &'static Case| {
            let lab = Lab::new(self.channel.clone(), &self.control, self.timing);
            let (slots, failure_binds_token) = (Arc::clone(&slots), self.failure_binds_token);
            let task = AbortOnDropHandle::new(tokio::spawn(async move {
                let _slot = slots.acquire().await;
                run_case(case, &lab, failure_binds_token).await
            }));
            async move { (case, task.await) }
        };
        cases.into_iter().map(start).collect::<FuturesOrdered<_>>().map(|(case, finding)| {
            finding.unwrap_or_else(|panic| {
                let outcome = expect::failed("the case to run to its end", panic);
                Finding { case, outcome, took: Duration::ZERO, calls: Vec::new() }
            })
        })
    }
}

async fn run_case(case: &'static Case, lab: &Lab, failure_binds_token: bool) -> Finding {
    let began = Instant::now();
    let verdict = async {
        lab.open(failure_binds_token).await?;
        (case.run)(lab).await
    };
    // Each call has a deadline, but a driver could keep a case going with endless pages.
    let limit = lab.timing.max_wait.saturating_add(10 * lab::CALL_TIMEOUT);
    let outcome = match tokio::time::timeout(limit, verdict).await {
        Ok(verdict) => verdict.err().unwrap_or(Outcome::Passed),
        Err(_) => expect::failed("the case to end", format_args!("no end within {limit:?}")),
    };
    let took = began.elapsed();
    let calls = match outcome {
        Outcome::Failed { .. } => lab.cloud.calls().await.unwrap_or_default(),
        _ => Vec::new(),
    };
    lab.close().await;
    Finding { case, outcome, took, calls }
}
