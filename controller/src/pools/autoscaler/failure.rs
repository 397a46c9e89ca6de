//! Which failures make the autoscaler give up on a pool.
//!
//! It then leaves the pool alone for five minutes or more, and tries another. That is right for a
//! failure that will last, and too costly for one that passes in seconds, such as throttling or a
//! launch whose answer was lost.

use vmdriver::{
    Error, Reason,
    status::{Operation, Retry},
};

use super::contract::{ErrorClass, InstanceError};
use crate::pools::api::Machine;

/// These are retryable, but another pool is likelier to succeed than a retry is.
const OUT_OF_RESOURCES: [Reason; 11] = [
    Reason::InsufficientCapacity,
    Reason::InsufficientSpotCapacity,
    Reason::SpotPriceTooLow,
    Reason::SpotInterrupted,
    Reason::InstanceQuotaExceeded,
    Reason::SpotQuotaExceeded,
    Reason::VolumeQuotaExceeded,
    Reason::QuotaExceeded,
    Reason::SubnetFull,
    Reason::ReservationFull,
    Reason::HostFull,
];

/// Why a new machine is not going to have a Node.
pub fn of_machine(machine: &Machine) -> Option<InstanceError> {
    let status = machine.core()?;
    let failure = status.last_failure.as_ref()?;
    // A failed look-up says nothing about the VM. A machine that has been in service says nothing
    // about new ones, and its pool replaces it.
    if failure.operation == Operation::Get || status.joined_at.is_some() {
        return None;
    }
    // A Secret that is missing, for example, stays retryable however long it takes to come.
    let awaits_a_person = failure.warned && failure.code != "TRANSIENT";
    let will_last = failure.retry == Retry::Permanent || awaits_a_person;
    report(&failure.reason, &failure.message, will_last)
}

/// Why a pool is not going to make a machine.
pub fn of_look_up(error: &Error) -> Option<InstanceError> {
    report(error.reason(), error.message(), !error.is_retryable())
}

fn report(reason: &str, message: &str, will_last: bool) -> Option<InstanceError> {
    let class = if OUT_OF_RESOURCES.iter().any(|listed| listed.as_str() == reason) {
        ErrorClass::OutOfResources
    } else if will_last {
        ErrorClass::Other
    } else {
        return None;
    };
    Some(InstanceError { code: reason.into(), message: message.into(), class: class.into() })
}
