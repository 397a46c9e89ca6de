//! Rules that turn a call's outcome into status and events.
//!
//! The rules are pure: they read no clock, draw no random number and do no I/O. A controller tells
//! [`Rules::machine`] what it observed, writes the status if it changed, publishes the events and
//! comes back after the delay. [`Rules::pool`] sums up a pool's machines.
//!
//! ```
//! use vmdriver::status::{MachineStatus, Moment, Observation, Operation, Rules};
//! use vmdriver::{Error, Reason};
//!
//! let rules = Rules::default();
//! let moment = Moment::at("2030-01-01T00:00:00Z".parse()?);
//! let refused = Error::new(Reason::AuthFailure, "AWS rejected the access key");
//!
//! // Write this status before the call, so that a crash cannot lose the VM.
//! let start = Observation::CreateStarted { spec: "a hash of the request" };
//! let started = rules.machine(&MachineStatus::default(), start, moment);
//!
//! let failure = Observation::Failed { operation: Operation::Create, error: &refused };
//! let failed = rules.machine(&started.status, failure, moment);
//! assert_eq!(failed.status.last_failure.as_ref().map(|f| f.code.as_str()), Some("UNAUTHORIZED"));
//! assert_eq!(failed.events[0].reason, "AuthFailure");
//! assert_eq!(failed.retry_after, Some(rules.permanent_retry));
//! # Ok::<(), jiff::Error>(())
//! ```
//!
//! # What the rules do
//!
//! - A failure is recorded at once, and starting a retry does not erase it. The operation's next
//!   success clears it. After a VM has died at launch, only a running VM does.
//! - A failure that has become permanent stays so, because a restarted driver begins the grace
//!   period again and reports the same failure as retryable.
//! - A permanent failure or a dead VM raises a Warning at once. A retryable failure raises one only
//!   after a minute, so that an instance profile that appears a little late alerts nobody.
//! - A machine whose VM cannot be looked up does not count as failed, because Nodes keep working
//!   while EC2's API is down.
//! - A repeated failure is written at most once a minute, because each write triggers a reconcile.
//! - A pool keeps its last 10 causes for a day, because events expire and replacing a machine
//!   erases its status.
//!
//! # What is left to the controller
//!
//! - Create while [`MachineStatus::needs_create`] is true, and let a pool replace a machine once
//!   [`MachineStatus::needs_replacement`] is.
//! - Wait out [`Step::retry_after`]. Your own status write triggers a reconcile, which must not
//!   make another call unless the spec or a Secret has changed.
//! - Write with the `resourceVersion`. After a conflict, read the object and apply the same
//!   observation to it.
//! - Keep the provider id outside the status too, because restoring a backup drops the status. See
//!   [`Observation::StatusLost`].
//! - Derive each event's name from all its fields except `count`, so that its series continues
//!   after a restart.

mod condition;
mod controls;
mod failure;
mod finding;
mod machine;
mod node;
mod pool;
mod types;
mod update;

use std::time::Duration;

use jiff::Timestamp;

use crate::{Error, v1::Vm};
pub use condition::{Condition, ConditionStatus};
pub use controls::PoolControls;
pub use node::NodeReport;
pub use pool::{FailedMachine, Member, Pool, PoolStatus, RecentFailure};
pub use types::{
    CreateRecord, Failure, Finding, LastOperation, MachineStatus, Operation, OperationState, Retry,
    VmState,
};

/// The figures that the rules use.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rules {
    /// How long a retryable failure lasts before it raises a Warning: a minute.
    pub warn_after: Duration,
    /// The longest wait after a retryable failure: 2 minutes.
    pub max_backoff: Duration,
    /// The wait after a permanent failure, since a fix in AWS sends no signal: 5 minutes.
    pub permanent_retry: Duration,
    /// How often a repeat of the same failure is written: once a minute.
    pub refresh_interval: Duration,
}

/// Something that a controller did or saw.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Observation<'a> {
    /// A create is about to be sent. The status must be written before it is.
    ///
    /// Read [`MachineStatus::last_create_time`] before this, and [`MachineStatus::start_time`] after.
    CreateStarted {
        /// Differs whenever the request's spec does, user data included: a hash, say.
        spec: &'a str,
    },
    /// A create returned this VM.
    Created(&'a Vm),
    /// A get, list or watch showed this VM. It is ignored unless it has the machine's provider id.
    Vm(&'a Vm),
    /// The state of the Node that has the machine's provider id. Once it has joined, its trouble
    /// shows in `Ready` but is no failure; for that, use [`NodeReported`](Self::NodeReported).
    Node {
        /// Its name, or `None` if there is no such Node.
        name: Option<&'a str>,
        /// Whether it is Ready.
        ready: bool,
        /// How long after the create it may take to be Ready for the first time.
        startup_timeout: Duration,
    },
    /// The machine is being deleted.
    DeleteStarted,
    /// A delete succeeded.
    Deleted {
        /// Whether the response listed no VM.
        gone: bool,
    },
    /// A call failed. For a create, it answers the latest `CreateStarted`.
    Failed {
        /// What the call was for.
        operation: Operation,
        /// Why it failed.
        error: &'a Error,
    },
    /// A call could not be made, say for want of a Secret. Unlike `Failed`, this is no answer to a
    /// create that a crash cut short, so that one stays on record.
    NotSent {
        /// What the call was to be for.
        operation: Operation,
        /// What stood in its way.
        error: &'a Error,
    },
    /// What the VM's Node says. One that had joined, and is not Ready or is gone, fails the machine.
    NodeReported {
        /// `None` if the VM has no Node.
        node: Option<NodeReport<'a>>,
        /// How long after the create it may take to be Ready for the first time.
        startup_timeout: Duration,
    },
    /// The status is empty although the object is not new, as after a restore from a backup. So a
    /// create of any spec may have been sent, at any time until now.
    StatusLost,
    /// The provider id was kept outside the status. It is ignored if the status has one.
    Recalled {
        /// The VM's provider id.
        provider_id: &'a str,
        /// When it became known. After `StatusLost` the present stands in, so that the Node gets
        /// its whole startup timeout to register again.
        provisioned_at: Timestamp,
    },
    /// DiagnoseVm has said why the Node has not joined. Observe this before the Node, so that a
    /// `NodeStartupTimeout` names the cause from its first event on.
    Diagnosed {
        /// The first of the findings, or `None` if every check was made and found nothing.
        finding: Option<&'a Error>,
    },
    /// As `Vm`, for a machine that is being deleted. A live VM is believed even if the status has it as
    /// terminated, since its Node would otherwise not be drained.
    VmToDelete(&'a Vm),
}

/// All that the rules would otherwise have to read from the world.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    /// The time. The rules cut it to whole seconds, as Kubernetes does.
    pub now: Timestamp,
    /// A random number from 0 to 1, which spreads retries.
    pub jitter: f64,
    /// The object's `metadata.generation`, for its conditions. 0 leaves it out.
    pub generation: i64,
    /// The previous [`Step::uncounted`]. Losing it only makes a failure's count too low.
    pub uncounted: u32,
}

/// What follows from an observation.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Step {
    /// The new status. Write it only if it differs from the previous one.
    pub status: MachineStatus,
    /// To publish once the status is written.
    pub events: Vec<Event>,
    /// When to try, or to look, again. Do so at once if the spec or its Secret changes.
    pub retry_after: Option<Duration>,
    /// Repeats of the failure that its count does not hold yet.
    pub uncounted: u32,
}

/// A Kubernetes event. Those that differ in `count` alone are one series.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// A Warning, rather than a Normal event.
    pub warning: bool,
    /// The failure's reason, or `Recovered`.
    pub reason: String,
    /// What failed or recovered.
    pub action: Operation,
    /// The message and the remedy, in at most the 1,024 bytes that Kubernetes accepts.
    pub note: String,
    /// When the series began.
    pub first_seen: Timestamp,
    /// How often it has happened.
    pub count: u32,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            warn_after: Duration::from_secs(60),
            max_backoff: Duration::from_secs(120),
            permanent_retry: Duration::from_secs(300),
            refresh_interval: Duration::from_secs(60),
        }
    }
}

impl Moment {
    /// The time alone: no jitter, generation or uncounted repeats.
    pub fn at(now: Timestamp) -> Self {
        Self { now, jitter: 0.0, generation: 0, uncounted: 0 }
    }

    fn in_whole_seconds(self) -> Self {
        Self { now: Timestamp::from_second(self.now.as_second()).unwrap_or(self.now), ..self }
    }

    /// The time since `earlier`, or zero if another writer's clock was ahead.
    fn since(self, earlier: Timestamp) -> Duration {
        self.now.duration_since(earlier).try_into().unwrap_or_default()
    }
}
