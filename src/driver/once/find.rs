//! Finds the VM that a call names, and knows when "not found" does not mean "none".

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::{
    last_create::{CallerTimes, recognise_launch},
    ledger::Entry,
};
use crate::{
    Error, Reason,
    driver::{Driver, checks, provider_id, scope::Scope},
    ec2::Instance,
};

/// How a get or a delete names its VM.
#[derive(Clone, Copy)]
pub(in crate::driver) enum Target<'a> {
    Name(&'a str),
    Id { id: &'a str, name: Option<&'a str> },
}

impl<'a> Target<'a> {
    pub fn new(scope: &Scope, name: &'a str, provider_id: &'a str) -> Result<Self, Error> {
        let name = (!name.is_empty()).then_some(name);
        name.map(checks::name).transpose()?;
        match (name, provider_id) {
            (None, "") => Err(Error::invalid("name", "is required, unless provider_id is set")),
            (Some(name), "") => Ok(Self::Name(name)),
            _ => Ok(Self::Id { id: provider_id::instance_id(provider_id, &scope.region)?, name }),
        }
    }
}

/// What one look-up showed of a name, in the whole cluster.
pub(in crate::driver) struct NameLookup<'a> {
    name: &'a str,
    pub asked: Instant,
    pub live: Vec<Instance>,
    pub dead: Vec<Instance>,
    /// Until when the VM of the caller's last create may be hidden, if it may have been missed.
    pub callers_launch: Option<Instant>,
}

impl Driver {
    /// Learns from a VM that a call has come across. Only a dead one teaches anything.
    pub(in crate::driver) async fn saw(
        &self,
        scope: &Scope,
        instance: &Instance,
        deadline: Instant,
    ) {
        self.capacity_errors.saw(scope, instance);
        self.ledger.saw(scope, instance, deadline).await;
    }

    /// The instance with this id, in any state; `None` only if there is known to be none in the scope.
    pub(in crate::driver) async fn find_by_id(
        &self,
        scope: &Scope,
        id: &str,
        name: Option<&str>,
        times: &CallerTimes,
        deadline: Instant,
    ) -> Result<Option<Instance>, Error> {
        let entry = name.map(|name| self.ledger.open(scope, name));
        if let Some(name) = name {
            self.callers_creates.recognise(scope, name, times);
        }
        let asked = Instant::now();
        let Some(instance) = scope.ec2.by_id(id, deadline).await? else {
            // The ledger forgets a launch when its window ends, which a slow look-up can outlast.
            let slow = (asked.elapsed() > self.window.time_to_send()).then(Instant::now);
            let remembered = match &entry {
                Some(entry) => {
                    entry.update(&[], deadline).await?;
                    let launch = entry.read(|memory| memory.unsettled(asked).cloned());
                    let launch = launch.filter(|launch| launch.may_have_launched(id));
                    launch.map(|launch| launch.until).max(launching_until(entry))
                }
                None => self.ledger.any_hidden_until(scope, id, asked, deadline).await?,
            };
            let recent = self.recent_create(scope, id, times, asked);
            let callers_launch = recent.map(|create| create.window_ends);
            return match callers_launch.max(remembered).or(slow) {
                None => Ok(None),
                Some(until) => {
                    let message =
                        format!("EC2 does not show {id}, which may be too new to be seen");
                    Err(Error::new(Reason::VmNotVisible, message).with_retry_after(pause(until)))
                }
            };
        };
        self.saw(scope, &instance, deadline).await;

        let named = name.is_none_or(|name| name == instance.vm.name);
        match (scope.contains(&instance) && named, instance.is_live()) {
            (true, _) => Ok(Some(instance)),
            // A dead VM loses its tags.
            (false, false) => Ok(None),
            (false, true) => {
                let how = if scope.contains(&instance) {
                    "has another name"
                } else {
                    "is outside the scope"
                };
                Err(Error::new(Reason::VmNotOwned, format!("the live VM {id} {how}"))
                    .with_field("provider_id"))
            }
        }
    }

    /// Looks up by cluster and name alone: a name is taken even by a VM without the scope's tags.
    pub(in crate::driver) async fn find_by_name<'a>(
        &self,
        scope: &Scope,
        name: &'a str,
        entry: &Entry,
        times: &CallerTimes,
        deadline: Instant,
    ) -> Result<NameLookup<'a>, Error> {
        self.callers_creates.recognise(scope, name, times);
        let asked = Instant::now();
        let mut found = scope.ec2.by_name(&scope.cluster_tag, name, deadline).await?;
        found.sort_by(|a, b| a.id().cmp(b.id()));
        let (live, dead): (Vec<_>, Vec<_>) = found.into_iter().partition(Instance::is_live);
        dead.iter().for_each(|instance| self.capacity_errors.saw(scope, instance));
        // A live VM is the answer whatever the journal has, so most calls need not read it.
        if live.is_empty() {
            entry.update(&dead, deadline).await?;
            recognise_launch(entry, times);
            // The journal drops a launch one window after its own has ended.
            if asked.elapsed() > self.window.0 {
                return Err(unsettled(name, asked));
            }
        }

        // A VM that was launched since the create began is taken to be that create's. It is dead, so
        // there is nothing left to be hidden. docs/design.md says when this can be mistaken.
        let callers_launch = self
            .recent_create(scope, name, times, asked)
            .filter(|create| !dead.iter().any(|instance| instance.launched_since(create.began)))
            .map(|create| create.window_ends);
        Ok(NameLookup { name, asked, live, dead, callers_launch })
    }
}

impl NameLookup<'_> {
    /// Takes the name's one live VM, if it has one.
    pub fn take_live(&mut self, scope: &Scope) -> Result<Option<Instance>, Error> {
        self.check_owned(scope)?;
        if self.live.len() > 1 { Err(self.duplicates()) } else { Ok(self.live.pop()) }
    }

    /// Fails if a live VM with the name is outside the scope.
    pub fn check_owned(&self, scope: &Scope) -> Result<(), Error> {
        match self.live.iter().filter(|instance| scope.contains(instance)).count() {
            owned if owned == self.live.len() => Ok(()),
            0 => {
                let message =
                    format!("a live VM outside the scope's tags has the name {}", self.name);
                Err(Error::new(Reason::VmNotOwned, message).with_field("name"))
            }
            _ => Err(self.duplicates()),
        }
    }

    pub fn duplicates(&self) -> Error {
        let ids: Vec<_> =
            self.live.iter().map(|instance| instance.vm.provider_id.as_str()).collect();
        let message =
            format!("{} live VMs have the name {}: {}", ids.len(), self.name, ids.join(", "));
        Error::new(Reason::DuplicateVms, message).with_metadata("provider_ids", ids.join(","))
    }

    /// Fails if the name may have a VM that this look-up missed.
    pub fn check_settled(&self, entry: &Entry) -> Result<(), Error> {
        let launching = launching_until(entry);
        let remembered = entry.read(|memory| memory.unsettled(self.asked).map(|it| it.until));
        // A name has at most one live VM. If one is visible, the caller's create has no other.
        let callers = if self.live.is_empty() { self.callers_launch } else { None };
        launching
            .max(remembered)
            .max(callers)
            .map_or(Ok(()), |until| Err(unsettled(self.name, until)))
    }
}

pub(in crate::driver) fn unsettled(name: &str, until: Instant) -> Error {
    let message =
        format!("an earlier create of {name} may have launched a VM that EC2 does not show yet");
    Error::new(Reason::LaunchUnsettled, message).with_retry_after(pause(until))
}

pub(in crate::driver) fn not_found(what: &str) -> Error {
    Error::new(Reason::VmNotFound, format!("the scope has no VM {what}"))
}

/// Most VMs show within seconds, long before their window ends.
const MAX_PAUSE: Duration = Duration::from_secs(2);

/// A launch that has no answer yet is not in the name's memory, but may have its VM already.
fn launching_until(entry: &Entry) -> Option<Instant> {
    entry.is_launching().then(|| Instant::now() + MAX_PAUSE)
}

fn pause(until: Instant) -> Duration {
    until.saturating_duration_since(Instant::now()).clamp(Duration::from_millis(100), MAX_PAUSE)
}

/// Makes a call. If the caller asked to `wait`, repeats it for as long as its VM may be hidden and there
/// is time.
pub(in crate::driver) async fn while_hidden<T, F: Future<Output = Result<T, Error>>>(
    wait: bool,
    deadline: Instant,
    call: impl Fn() -> F,
) -> Result<T, Error> {
    let mut has_changed = false;
    loop {
        let error = match call().await {
            Ok(answer) => return Ok(answer),
            Err(error) => error.with_outcome_unknown(has_changed),
        };
        has_changed = error.outcome_unknown();
        let may_be_hidden = error.is(Reason::LaunchUnsettled) || error.is(Reason::VmNotVisible);
        let next = Instant::now() + error.retry_after().unwrap_or(MAX_PAUSE).min(MAX_PAUSE);
        // The next look-up needs time too, or a time-out would take the place of the real cause.
        if !wait || !may_be_hidden || next + MAX_PAUSE > deadline {
            return Err(error);
        }
        sleep_until(next).await;
    }
}
