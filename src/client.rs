//! A client for the driver, whose every failure is a typed [`Error`].
//!
//! ```no_run
//! # async fn example() -> Result<(), vmdriver::Error> {
//! use std::time::Duration;
//! use vmdriver::{client::Client, v1};
//!
//! let driver = Client::connect_lazy("unix:///run/vmdriver/driver.sock")?
//!     .with_timeout(Duration::from_secs(10));
//! let scope = v1::Scope { cluster: "prod".into(), ..Default::default() };
//! match driver.list_vms(v1::ListVmsRequest { scope: Some(scope), ..Default::default() }).await {
//!     Ok(page) => println!("{} VMs", page.vms.len()),
//!     Err(error) => println!("{error}. {}", error.remedy()),
//! }
//! # Ok(()) }
//! ```

mod endpoint;

use std::{
    error::Error as StdError,
    iter,
    sync::Arc,
    time::{Duration, SystemTime},
};

use tonic::{Code, Request, Response, Status, Streaming, transport::Channel};

use crate::{
    Error, Reason,
    v1::{
        self, choice_service_client::ChoiceServiceClient,
        diagnosis_service_client::DiagnosisServiceClient,
        driver_service_client::DriverServiceClient,
    },
};
pub use endpoint::Tls;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// A cap that keeps a timeout from overflowing `grpc-timeout` or a timer.
const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// A connection to the driver. Clones share it, and it reconnects by itself.
///
/// The client never retries: [`Error::retry_after`] says when the caller should.
#[derive(Clone, Debug)]
pub struct Client {
    channel: Channel,
    address: Arc<str>,
    timeout: Duration,
    clock: CallerClock,
}

#[derive(Clone)]
struct CallerClock(Arc<dyn Fn() -> jiff::Timestamp + Send + Sync>);

impl std::fmt::Debug for CallerClock {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", (self.0)())
    }
}

/// The stream of a [`Client::watch_vms`] call. Dropping it ends the call.
#[derive(Debug)]
pub struct Watch {
    stream: Streaming<v1::WatchVmsResponse>,
    client: Client,
}

/// The stream of a [`Client::watch_notices`] call. Dropping it ends the call.
#[derive(Debug)]
pub struct NoticeWatch {
    stream: Streaming<v1::WatchNoticesResponse>,
    client: Client,
}

/// Whether a call can change anything in the cloud.
#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Reads,
    Writes,
}

impl Client {
    /// A client for the driver at `host:port`, `http://host:port` or `unix:///path`.
    ///
    /// It connects at the first call, so only a malformed address is an error here.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn connect_lazy(address: &str) -> Result<Self, Error> {
        Self::new(address, None)
    }

    /// As [`connect_lazy`](Self::connect_lazy), over TLS to `host:port` or `https://host:port`.
    pub fn connect_lazy_tls(address: &str, tls: Tls) -> Result<Self, Error> {
        Self::new(address, Some(tls))
    }

    fn new(address: &str, tls: Option<Tls>) -> Result<Self, Error> {
        let channel = endpoint::parse(address, tls)?.connect_lazy();
        let clock = CallerClock(Arc::new(jiff::Timestamp::now));
        Ok(Self { channel, address: address.into(), timeout: DEFAULT_TIMEOUT, clock })
    }

    /// Sets each call's deadline, which is a minute unless set. The driver is told of it, and
    /// answers before it with the last real cause.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(MAX_TIMEOUT), ..self }
    }

    /// Names the clock that the caller reads each `last_create_time` from, if that is not the system's.
    /// A request with no `start_time` gets it from this clock, so that the driver can tell such a time's age.
    #[must_use]
    pub fn with_clock(self, now: impl Fn() -> jiff::Timestamp + Send + Sync + 'static) -> Self {
        Self { clock: CallerClock(Arc::new(now)), ..self }
    }

    /// Makes the VM, or returns the live one that already has the name.
    pub async fn create_vm(
        &self,
        mut request: v1::CreateVmRequest,
    ) -> Result<v1::CreateVmResponse, Error> {
        request.start_time = request.start_time.or_else(|| self.now());
        self.answer(Effect::Writes, self.driver().create_vm(self.with_deadline(request))).await
    }

    /// Returns one VM, or [`Reason::VmNotFound`] when there is known to be none.
    pub async fn get_vm(&self, mut request: v1::GetVmRequest) -> Result<v1::GetVmResponse, Error> {
        request.start_time = request.start_time.or_else(|| self.now());
        self.answer(Effect::Reads, self.driver().get_vm(self.with_deadline(request))).await
    }

    /// Returns one page of the scope's VMs.
    pub async fn list_vms(
        &self,
        request: v1::ListVmsRequest,
    ) -> Result<v1::ListVmsResponse, Error> {
        self.answer(Effect::Reads, self.driver().list_vms(self.with_deadline(request))).await
    }

    /// Terminates the VM. One that is already gone is a success.
    pub async fn delete_vm(
        &self,
        mut request: v1::DeleteVmRequest,
    ) -> Result<v1::DeleteVmResponse, Error> {
        request.start_time = request.start_time.or_else(|| self.now());
        self.answer(Effect::Writes, self.driver().delete_vm(self.with_deadline(request))).await
    }

    /// Changes the tags of a live VM, and of the volumes and interfaces that its launch made.
    pub async fn update_vm_tags(
        &self,
        mut request: v1::UpdateVmTagsRequest,
    ) -> Result<v1::UpdateVmTagsResponse, Error> {
        request.start_time = request.start_time.or_else(|| self.now());
        self.answer(Effect::Writes, self.driver().update_vm_tags(self.with_deadline(request))).await
    }

    /// Reports all that would stop a create, and launches nothing.
    pub async fn validate_vm(
        &self,
        request: v1::ValidateVmRequest,
    ) -> Result<v1::ValidateVmResponse, Error> {
        self.answer(Effect::Reads, self.driver().validate_vm(self.with_deadline(request))).await
    }

    /// Reads Gardener and Cluster API manifests as specs, with their look-ups as choices.
    pub async fn convert_specs(
        &self,
        request: v1::ConvertSpecsRequest,
    ) -> Result<v1::ConvertSpecsResponse, Error> {
        self.answer(Effect::Reads, self.driver().convert_specs(self.with_deadline(request))).await
    }

    /// Follows the scope's VMs. The deadline covers only the opening of the stream.
    pub async fn watch_vms(&self, request: v1::WatchVmsRequest) -> Result<Watch, Error> {
        let stream = self.answer(Effect::Reads, self.driver().watch_vms(request)).await?;
        Ok(Watch { stream, client: self.clone() })
    }

    /// Looks up what the choices name, and lists the ways to launch the spec, best first.
    pub async fn resolve_spec(
        &self,
        request: v1::ResolveSpecRequest,
    ) -> Result<v1::ResolveSpecResponse, Error> {
        self.answer(Effect::Reads, self.choices().resolve_spec(self.with_deadline(request))).await
    }

    /// Says what is wrong with a VM, such as why its Node has not joined.
    pub async fn diagnose_vm(
        &self,
        request: v1::DiagnoseVmRequest,
    ) -> Result<v1::DiagnoseVmResponse, Error> {
        self.answer(Effect::Reads, self.diagnosis().diagnose_vm(self.with_deadline(request))).await
    }

    /// Follows what AWS announces of the scope's VMs. The deadline covers only the opening of the
    /// stream.
    pub async fn watch_notices(
        &self,
        request: v1::WatchNoticesRequest,
    ) -> Result<NoticeWatch, Error> {
        let stream = self.answer(Effect::Reads, self.diagnosis().watch_notices(request)).await?;
        Ok(NoticeWatch { stream, client: self.clone() })
    }

    fn now(&self) -> Option<prost_types::Timestamp> {
        Some(SystemTime::from((self.clock.0)()).into())
    }

    fn driver(&self) -> DriverServiceClient<Channel> {
        DriverServiceClient::new(self.channel.clone())
    }

    fn choices(&self) -> ChoiceServiceClient<Channel> {
        ChoiceServiceClient::new(self.channel.clone())
    }

    fn diagnosis(&self) -> DiagnosisServiceClient<Channel> {
        DiagnosisServiceClient::new(self.channel.clone())
    }

    async fn next_message<T>(&self, stream: &mut Streaming<T>) -> Result<T, Error> {
        match stream.message().await {
            Ok(Some(message)) => Ok(message),
            Ok(None) => Err(self.connection_broke()),
            Err(status) => Err(self.failure(Effect::Reads, status)),
        }
    }

    fn with_deadline<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        request.set_timeout(self.timeout);
        request
    }

    async fn answer<T>(
        &self,
        effect: Effect,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> Result<T, Error> {
        // tonic's own timer covers neither connecting nor reading the body.
        match tokio::time::timeout(self.timeout, call).await {
            Ok(Ok(response)) => Ok(response.into_inner()),
            Ok(Err(status)) => Err(self.failure(effect, status)),
            Err(_) => Err(self.timed_out().with_outcome_unknown(effect == Effect::Writes)),
        }
    }

    fn failure(&self, effect: Effect, status: Status) -> Error {
        if status.metadata().contains_key("vmdriver-code") {
            // Without its details, an error says that its outcome is unknown. A read's never is.
            let is_definite = effect == Effect::Reads && status.details().is_empty();
            let error = Error::from(status);
            return if is_definite { error.with_definite_outcome() } else { error };
        }
        let causes = || iter::successors(status.source(), |&cause| cause.source());
        if causes().any(<dyn StdError>::is::<tonic::ConnectError>) {
            let cause = causes().last().map(ToString::to_string).unwrap_or_default();
            let message = format!("cannot connect to the driver at {}: {cause}", self.address);
            return Error::new(Reason::DriverUnreachable, message);
        }
        // The driver's timer can fire just ahead of ours, and its status then has no source.
        let expired = status.code() == Code::DeadlineExceeded
            || status.message() == tonic::TimeoutExpired(()).to_string();
        let (error, may_have_run) = if expired {
            (self.timed_out(), true)
        } else if status.source().is_some() {
            (self.connection_broke(), true)
        } else {
            let error = Error::from(status);
            let may_have_run = error.outcome_unknown();
            (error, may_have_run)
        };
        match effect {
            Effect::Writes => error.with_outcome_unknown(may_have_run),
            Effect::Reads => error.with_definite_outcome(),
        }
    }

    fn timed_out(&self) -> Error {
        let message = format!("the driver at {} did not answer in time", self.address);
        Error::new(Reason::DeadlineExceeded, message)
    }

    fn connection_broke(&self) -> Error {
        let message = format!("the connection to the driver at {} broke", self.address);
        Error::new(Reason::DriverUnreachable, message)
    }
}

impl Watch {
    /// Waits for the next message. An error ends the watch, and a watch ends only with an error.
    ///
    /// Cancelling the wait loses no message.
    pub async fn next(&mut self) -> Result<v1::WatchVmsResponse, Error> {
        self.client.next_message(&mut self.stream).await
    }
}

impl NoticeWatch {
    /// Waits for the next message, as [`Watch::next`] does. Each has all the current notices.
    pub async fn next(&mut self) -> Result<v1::WatchNoticesResponse, Error> {
        self.client.next_message(&mut self.stream).await
    }
}
