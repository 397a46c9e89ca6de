//! Tells a dependency that is still propagating from one that is missing, by how long its error lasts.

use std::{num::NonZeroUsize, time::Duration};

use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::scope::Scope;
use crate::{Error, v1::VmSpec};

const MAX_FAULTS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// No resource has a longer name, and a caller's text must not fill the memory.
const MAX_RESOURCE_BYTES: usize = 2048;
/// A fault that has not been seen for this long counts as new when it comes back. That is well over
/// the ten minutes that controllers wait between retries of a permanent failure.
const FORGET_AFTER: Duration = Duration::from_secs(3600);

pub(super) struct Grace {
    period: Duration,
    faults: Mutex<LruCache<Fault, Seen>>,
}

struct Seen {
    first: Instant,
    last: Instant,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Fault {
    region: String,
    principal: String,
    reason: String,
    /// Empty for a fault of the whole account, such as a quota.
    resources: Vec<String>,
    /// EC2 accepted the launch and then ended the VM.
    after_launch: bool,
}

impl Grace {
    pub fn new(period: Duration) -> Self {
        Self { period, faults: Mutex::new(LruCache::sparse(MAX_FAULTS)) }
    }

    /// Makes `error` permanent if its fault has outlasted the grace period.
    pub fn judge(&self, scope: &Scope, spec: &VmSpec, error: Error) -> Error {
        self.judge_fault_of(scope, error, |error| at_fault(spec, error))
    }

    /// As [`judge`](Self::judge), for look-ups that found nothing. `subject` identifies them.
    pub fn judge_look_up(&self, scope: &Scope, subject: &str, error: Error) -> Error {
        self.judge_fault_of(scope, error, |_| vec![subject.to_owned()])
    }

    fn judge_fault_of(
        &self,
        scope: &Scope,
        error: Error,
        at_fault: impl FnOnce(&Error) -> Vec<String>,
    ) -> Error {
        if !error.has_grace() {
            return error;
        }
        let fault = Fault {
            region: scope.region.clone(),
            principal: scope.ec2.session.principal().to_owned(),
            reason: error.reason().to_owned(),
            resources: at_fault(&error),
            after_launch: error.is_state_reason(),
        };
        let now = Instant::now();
        let mut faults = self.faults.lock();
        let seen = faults.get_or_insert_mut(fault, || Seen { first: now, last: now });
        if now - seen.last >= FORGET_AFTER.max(self.period) {
            seen.first = now;
        }
        seen.last = now;
        if now - seen.first >= self.period { error.permanent() } else { error }
    }

    /// EC2 accepted a launch of `spec`.
    pub fn launched(&self, scope: &Scope, spec: &VmSpec) {
        self.forget(scope, spec, false, Duration::ZERO);
    }

    /// A VM of `spec` is running, so the faults that began before its launch, `age` ago, are cured.
    pub fn ran(&self, scope: &Scope, spec: &VmSpec, age: Duration) {
        // Launch times are cut to whole seconds.
        self.forget(scope, spec, true, age.saturating_sub(Duration::from_secs(1)));
    }

    fn forget(&self, scope: &Scope, spec: &VmSpec, after_launch: bool, min_age: Duration) {
        let used = resources(spec);
        self.forget_if(scope, |fault, seen| {
            fault.after_launch == after_launch
                && seen.first.elapsed() >= min_age
                && fault.resources.iter().all(|name| used.iter().any(|(_, used)| used == name))
        });
    }

    /// The look-ups of `subject` have found all that they sought.
    pub fn found(&self, scope: &Scope, subject: &str) {
        self.forget_if(scope, |fault, _| fault.resources == [subject]);
    }

    fn forget_if(&self, scope: &Scope, is_cured: impl Fn(&Fault, &Seen) -> bool) {
        let is_ours = |fault: &Fault| {
            fault.region == scope.region && fault.principal == scope.ec2.session.principal()
        };
        let mut faults = self.faults.lock();
        let cured = faults.iter().filter(|(fault, seen)| is_ours(fault) && is_cured(fault, seen));
        for fault in cured.map(|(fault, _)| fault.clone()).collect::<Vec<_>>() {
            faults.pop(&fault);
        }
    }
}

/// The resource that the error names, or else all that the spec has at the error's field.
fn at_fault(spec: &VmSpec, error: &Error) -> Vec<String> {
    let used = resources(spec);
    let named = used.iter().find(|(_, name)| Some(*name) == error.metadata("resource"));
    match named {
        Some((_, name)) => vec![(*name).to_owned()],
        None => {
            let at_field = used.iter().filter(|(field, _)| error.field().contains(field));
            at_field.take(16).map(|(_, name)| (*name).to_owned()).collect()
        }
    }
}

/// What the spec uses of the account, each with the name of its field.
fn resources(spec: &VmSpec) -> Vec<(&'static str, &str)> {
    let mut used = vec![
        ("image", &spec.image),
        ("instance_type", &spec.instance_type),
        ("instance_profile", &spec.instance_profile),
        ("key_name", &spec.key_name),
        ("subnet", &spec.subnet),
    ];
    used.extend(spec.security_groups.iter().map(|group| ("security_groups", group)));
    for nic in &spec.network_interfaces {
        used.extend([("subnet", &nic.subnet), ("network_interfaces", &nic.id)]);
        used.extend(nic.security_groups.iter().map(|group| ("security_groups", group)));
    }
    for device in &spec.block_devices {
        used.extend(
            [&device.volume_type, &device.snapshot, &device.kms_key]
                .map(|it| ("block_devices", it)),
        );
    }
    used.extend(spec.market.iter().map(|market| ("market", &market.r#type)));
    if let Some(reservation) = &spec.capacity_reservation {
        used.extend(
            [&reservation.id, &reservation.resource_group_arn]
                .map(|it| ("capacity_reservation", it)),
        );
    }
    if let Some(placement) = &spec.placement {
        used.extend([&placement.group, &placement.host_id].map(|it| ("placement", it)));
    }
    let named = used.into_iter().filter(|(_, name)| (1..=MAX_RESOURCE_BYTES).contains(&name.len()));
    named.map(|(field, name)| (field, name.as_str())).collect()
}
